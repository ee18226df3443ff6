"""The events that tell how a task ended: its result, its questions or its failure."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import attrs

from elsewhen.eventstore import Blob, Event, Recorded, StoreError, encode, now

from .errors import GraphInterrupt, ParentCommand
from .fingerprint import code_fingerprint
from .results import Result

if TYPE_CHECKING:
    from .jobs import Job


def conclude(job: Job, *, set_aside: bool = False) -> None:
    """Log how a job ended. If it is `set_aside` until its step can commit, the event keeps its routes."""
    if job.run.cursor.recorder is None:
        return
    if job.result is not None and not job.logged:
        job.log.append(_result_event(job, job.result, set_aside))
        job.logged = True
    elif set_aside and job.finished and job.record.result is not None:
        _log_routes(job, job.record.result)
    if isinstance(job.error, GraphInterrupt):
        questions = job.run.root.dialogue.question_events(job, job.error.interrupts)
        job.log += questions
        job.has_asked = bool(questions)
    elif job.error is not None and not isinstance(job.error, ParentCommand):
        job.log.append(error_event(job, job.error))


def _log_routes(job: Job, recalled: Recorded) -> None:
    """Restate a result whose routers have succeeded only now."""
    assert job.result is not None
    details, attachments = {**recalled.event.details, "carried": True}, dict(recalled.event.attachments)
    attrs.evolve(job.result, writes=()).describe(details, attachments, with_routes=True)
    job.log.remove(recalled)
    job.log.append(
        attrs.evolve(recalled.event, details=details, attachments=attachments, follows=recalled.hash)
    )


def task_event(job: Job, kind: Any, **fields: Any) -> Event:
    cursor = job.run.cursor
    return Event(kind, cursor.checkpoint_id, cursor.namespace, job.name, job.task.id, **fields)


def _result_event(job: Job, result: Result, set_aside: bool) -> Event:
    run, task, node = job.run, job.task, job.node
    cursor = run.cursor
    assert cursor.recorder is not None
    details: dict[str, Any] = _notes(job)
    attachments: dict[str, Blob] = {"given": task.parcel.blob} if task.parcel and task.parcel.blob else {}
    result.describe(details, attachments, set_aside)
    if job.fault is not None:
        details["handles"] = job.fault.node
    return Event(
        "write" if node else "input",
        cursor.checkpoint_id,
        cursor.namespace,
        job.name,
        task.id,
        result.blobs,
        job.started or now(),
        job.duration,
        code_fingerprint(node.action) if node else None,
        cursor.recorder.actor,
        () if task.parcel or not node else run.program.reads[task.node],
        attachments,
        details,
        job.follows,
    )


def _notes(job: Job) -> dict[str, Any]:
    if not (job.tokens or job.questions or job.calls or job.follows or job.run.context is not None):
        return {}
    notes = {
        "tokens": job.tokens,
        "questions": job.questions,
        "calls": job.calls,
        "children": dict(job.children),
        "subgraphs": dict(job.subgraphs),
        "context": job.node and job.run.context_digest,
        "reused": job.follows is not None,
    }
    return {name: value for name, value in notes.items() if value}


def error_event(job: Job, error: BaseException, *, discards: bool = False) -> Event:
    notes = {"discards": discards, "rejects": job.rejected, "tokens": job.tokens}
    details = {name: value for name, value in notes.items() if value}
    details["error"] = repr(error).encode(errors="backslashreplace").decode()
    try:
        attachments = {"value": encode(error, "error")}
    except StoreError:
        attachments = {}
    return task_event(job, "error", duration=job.duration, attachments=attachments, details=details)
