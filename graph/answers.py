"""Matching `Command(resume=...)` to the questions of a checkpoint, and recording it before anything runs.

A subgraph's questions are relayed to the root graph's step, and are answered there.
"""

from __future__ import annotations

import re
from typing import Any

from elsewhen.eventstore import Blob, Checkpoint, ConflictError, Event, Recorded, Thread, encode

from .branching import Fork, is_live, release
from .cursor import Cursor, Recorder
from .errors import UnknownInterruptError
from .namespaces import chain_to
from .progress import Progress

_QUESTION_ID = re.compile("[0-9a-f]{32}")

Reply = tuple[Event | None, Blob]
"""A question and its answer. Without a question, the answer floats: the next question takes it."""


def encode_answers(resume: Any) -> dict[str | None, Blob]:
    """The answers by question id; under None, one that names no question."""
    if isinstance(resume, dict) and resume and all(map(_is_question_id, resume)):
        return {id: encode(answer, "resume") for id, answer in resume.items()}
    return {None: encode(resume, "resume")}


def _is_question_id(key: Any) -> bool:
    return isinstance(key, str) and _QUESTION_ID.fullmatch(key) is not None


def record_answers(cursor: Cursor, answers: dict[str | None, Blob], named: bool) -> None:
    """Record `answers` at the cursor, or at a fork of it. `named`: the caller chose this checkpoint by id."""
    recorder, progress = cursor.recorder, cursor.progress
    assert recorder is not None and cursor.at is not None
    if progress.claims and not progress.children:
        raise ConflictError(
            f"thread {recorder.name!r} has been answered already, and a run is acting on that answer",
            "If that run died, invoke(None, config) goes on with the recorded answer.",
        )
    if None in answers:
        replies = [(_intended(recorder.thread, progress, named), answers[None])]
        if replies[0][0] is None:
            _refuse_if_ambiguous(recorder.thread, cursor.at, progress)
    else:
        replies = [(_asked(progress, id), blob) for id, blob in answers.items()]
        replies = [reply for reply in replies if progress.children or not _is_repetition(progress, *reply)]
    if progress.children or any(
        _was_acted_on(recorder.thread, progress, question) for question, _ in replies
    ):
        _fork_at_questions(recorder, cursor, [question for question, _ in replies if question])
    if cursor.agenda.tasks:
        events = [_answer(cursor, question, blob, _earlier(progress, question)) for question, blob in replies]
        cursor.progress.add(recorder.writer.record(events, cursor.at, seen=cursor.progress.last))
        recorder.writer.flush()


def _asked(progress: Progress, id: str | None) -> Event:
    for record in progress.tasks.values():
        if id in record.asked:
            return record.asked[id]
    known = [id for record in progress.tasks.values() for id in record.asked]
    raise UnknownInterruptError(
        f"no question with the id {id!r} was asked at this checkpoint"
        + (f"; its questions are {known}" if known else "")
    )


def _earlier(progress: Progress, question: Event | None) -> Recorded | None:
    return progress[question.task].answers.get(question.details["id"]) if question else None


def _is_repetition(progress: Progress, question: Event | None, blob: Blob) -> bool:
    """Clients send all their answers again along with a new one."""
    earlier = _earlier(progress, question)
    if earlier is None or progress[earlier.event.task].error is not None:
        return False
    return earlier.event.attachments["value"].data == blob.data


def _intended(thread: Thread, progress: Progress, named: bool) -> Event | None:
    """The question that an answer without an id is meant for."""
    shown = [question for record in progress.tasks.values() for question in record.questions]
    candidates = shown
    if not progress.children:
        waiting = [question for question in shown if not progress[question.task].finished]
        unanswered = [question for question in waiting if not _earlier(progress, question)]
        failed = [question for question in waiting if not _was_acted_on(thread, progress, question)]
        candidates = unanswered or failed or (shown if named else [])
    if len(candidates) > 1:
        raise RuntimeError(
            "When there are multiple pending interrupts, you must specify the interrupt id when resuming: "
            f"Command(resume={{id: answer}}), with ids among {[q.details['id'] for q in candidates]}"
        )
    if not candidates:
        return None
    [question] = candidates
    edited_since = (
        not progress.children and not _earlier(progress, question) and _is_stale(thread, progress, question)
    )
    return None if edited_since else question


def _refuse_if_ambiguous(thread: Thread, at: Checkpoint, progress: Progress) -> None:
    """After an edit the step starts over, and its first question may not be the one that was shown last."""
    if any(record.asked for record in progress.tasks.values()):
        return
    while at.commit.source == "update" and (parent := at.parent()):
        records = Progress.of(thread, parent).tasks.values()
        questions = [one for record in records for one in record.asked.values() if one.node in at.commit.next]
        if len(questions) > 1:
            raise UnknownInterruptError(
                f"an edit started over a step that had asked {len(questions)} questions, so this answer "
                "could reach the wrong one. invoke(None, config) asks them again."
            )
        if questions:
            return
        at = parent


def _origin(thread: Thread, question: Event) -> Checkpoint | None:
    """Where in a subgraph a relayed question was asked."""
    if "asked_in" not in question.details:
        return None
    namespace, checkpoint_id = question.details["asked_in"]
    return thread.get(checkpoint_id, namespace)


def _is_stale(thread: Thread, progress: Progress, question: Event) -> bool:
    origin = _origin(thread, question)
    return origin is not None and not is_live(thread, chain_to(thread, origin), progress)


def _was_acted_on(thread: Thread, progress: Progress, question: Event | None) -> bool:
    """An answer can be replaced only while the task that asked has got nowhere with it."""
    if question is None or _earlier(progress, question) is None:
        return False
    record = progress[question.task]
    is_latest = any(question.details["id"] == other.details["id"] for other in record.questions)
    return record.finished or not is_latest or _is_stale(thread, progress, question)


def _fork_at_questions(recorder: Recorder, cursor: Cursor, questions: list[Event]) -> None:
    assert cursor.at is not None
    thread, progress = recorder.thread, cursor.progress
    origins = [origin for question in questions if (origin := _origin(thread, question))]
    inner = {at.commit.namespace: at for origin in origins for at in chain_to(thread, origin)[1:]}
    askers = {question.task: question.time for question in questions if question.task}
    answered = {question.details["id"] for question in questions}
    reasked = {origin.id for origin in origins}
    fork = Fork(recorder, list(inner.values()), askers, reasked=reasked, answered=answered)
    at = fork.of(cursor.at)
    for task_id, time in askers.items():
        fork.keep_answers(progress, task_id, time, answered)
    fork.restate(questions)
    cursor.catch_up(at)


def _answer(cursor: Cursor, question: Event | None, blob: Blob, earlier: Recorded | None) -> Event:
    assert cursor.recorder is not None
    return Event(
        "answer",
        cursor.checkpoint_id,
        node=question.node if question else None,
        task=question.task if question else None,
        actor=cursor.recorder.actor,
        attachments={"value": blob},
        details={"id": question and question.details["id"]},
        follows=earlier.hash if earlier else None,
    )


def release_answers(cursor: Cursor) -> None:
    """At the end of a run: let go of the answers whose tasks it did not get to the end of."""
    assert cursor.recorder is not None and cursor.at is not None
    cursor.catch_up()
    nodes: dict[str | None, str] = {task.id: task.node for task in cursor.agenda.tasks}
    cursor.record([[release(cursor.at, nodes.get(id), id) for id in cursor.progress.claims]])
