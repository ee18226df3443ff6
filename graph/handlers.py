"""Error handlers: when a node has failed for good, another node finishes its task.

The task keeps its id and its place in the merge order, so answers, edits and forks find it as before.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs

from elsewhen.eventstore import NOTHING, Event, StoreError, decode

from .errors import GraphBubbleUp, NeedsEventLoop, NodeError, RecordedError
from .logs import error_event

if TYPE_CHECKING:
    from .drivers import Driver
    from .jobs import Job


async def hand_over(job: Job, driver: Driver) -> bool:
    """Give a job that raised to its node's handler, if it should be. Never raises."""
    node, error = job.node, job.error
    if node is None or node.handler is None or error is None or not _is_the_nodes_failure(job, error):
        return False
    problem = None
    try:
        await _record(job, error, node.handler.name, driver)
        job.run.streams.ended([job])
    except BaseException as stopped:
        problem = stopped
    job.restart_as(node.handler, NodeError(node.name, error))
    job.error = problem
    return problem is None


def _is_the_nodes_failure(job: Job, error: BaseException) -> bool:
    """A handler must not hide the store's errors or the caller's, nor displace a finished result."""
    if not isinstance(error, Exception) or isinstance(error, GraphBubbleUp | StoreError | NeedsEventLoop):
        return False
    return job.result is None and not job.root.rejected and not job.run.abandoned


async def _record(job: Job, error: BaseException, handler: str, driver: Driver) -> None:
    """A handler may compensate for the node's work, so after a crash the node must not run again."""
    cursor = job.run.cursor
    if cursor.recorder is None:
        return
    event = error_event(job, error)
    calls = {"children": dict(job.children), "subgraphs": dict(job.subgraphs)}
    details = {**event.details, "handler": handler, **{name: made for name, made in calls.items() if made}}
    job.log.append(attrs.evolve(event, details=details))
    cursor.record([job.log])
    await cursor.recorder.persist(driver, now=True)


def resume_handler(job: Job, failure: Event) -> None:
    """Go on with a task that an earlier run handed over, unless its node deserves another try."""
    if job.node is None or job.node.handler is None or _was_answered_anew(job, failure):
        return
    job.subgraphs = failure.details.get("subgraphs", NOTHING)
    job.restart_as(job.node.handler, NodeError(job.node.name, _recorded_error(failure)))


def _was_answered_anew(job: Job, failure: Event) -> bool:
    answers = job.root.record.answers
    return any(
        question.node == failure.node and id in answers and answers[id].event.time > failure.time
        for id, question in job.record.asked.items()
    )


def _recorded_error(failure: Event) -> BaseException:
    value = decode(failure.attachments["value"]) if "value" in failure.attachments else None
    if isinstance(value, BaseException):
        return value
    shown = failure.details["error"]
    text = getattr(value, "fields", NOTHING).get("text", shown)
    return RecordedError(getattr(value, "class_name", shown.partition("(")[0]), text, shown)
