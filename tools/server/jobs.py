"""One run on this server, from its admission to its record's last write."""

from __future__ import annotations

import asyncio
import re
from typing import Any

import attrs

from elsewhen.eventstore import Checkpoint, ConflictError, NotFound, StoreError, Thread, history, now, to_json

from ..starting import starting_point
from . import bodies
from .feeds import Feed
from .records import CancelAction, Run, RunLog, RunStatus

_QUESTION_ID = re.compile("[0-9a-f]{32}")


def failure(error: BaseException) -> dict[str, str]:
    return {"error": type(error).__name__, "message": str(error)}


def head_hash(thread: Thread) -> str | None:
    head = thread.summary().head_id
    return None if head is None else head.hex()


def start_of(thread: Thread, request: bodies.NewRun) -> Checkpoint | None:
    """None stands for HEAD. With an answer, either engine goes on from any checkpoint."""
    at = request.find_in(thread)
    return at if at is None or request.answer is not None else starting_point(thread, at)


def _ids_in(answer: Any) -> set[str]:
    """The questions that an answer names, if it is given by id."""
    return set(answer) if isinstance(answer, dict) and all(map(_QUESTION_ID.fullmatch, answer)) else set()


def refuse_late_answer(thread: Thread, answer: Any) -> None:
    """The engine would take a second answer for a change of mind, and run the node again on a fork."""
    if ids := _ids_in(answer):
        status = history.status(thread)
        # After a failure or a stop, an answer may be given again.
        if status.kind not in ("failed", "paused") and not ids <= {asked.id for asked in status.questions}:
            raise already_answered()


def open_questions(thread: Thread, answer: Any) -> tuple[str | None, list[Any]]:
    """Where HEAD is, and the questions there that `answer` is meant for."""
    ids, questions = _ids_in(answer), history.status(thread).questions
    return head_hash(thread), [(one.id, to_json(one.value)) for one in questions if not ids or one.id in ids]


def already_answered() -> ConflictError:
    return ConflictError(
        "the question is not open: another run has answered it, or is taking the thread further",
        "Read the thread's state to see what it waits for now. To answer anew, replay from the question.",
    )


def roll_back(thread: Thread, run: Run) -> None:
    """Put HEAD back where a run found it. The run's steps stay on their branch."""
    if head_hash(thread) == run.start:
        return
    actor, message = run.metadata.get("actor"), f"run {run.id} was rolled back"
    if run.start is not None:
        history.checkout(thread, run.start, actor=actor, message=message)
        return
    # The thread was empty, so HEAD goes to a branch that has no commit yet.
    branch = f"fork-{thread.summary().forks + 1}"
    details = {"branch": branch, "actor": actor, "message": message}
    thread.change(lambda ledger, index: ledger.point(index, "head", details, None))


@attrs.define(eq=False)
class Job:
    log: RunLog
    run: Run
    request: bodies.NewRun
    at: Checkpoint | None
    """Where it was asked to start, if not at HEAD."""
    feed: Feed
    temporary: bool
    """Its thread was made for it, and goes with it."""
    asked: Any = None
    """If it is an answer that has to wait: the `open_questions` when it arrived."""
    cancelled: CancelAction | None = None
    outcome: RunStatus | None = None
    error: dict[str, str] | None = None
    result: Any = None
    work: asyncio.Task[None] | None = None
    done: asyncio.Event = attrs.Factory(asyncio.Event)

    async def ended(self) -> Run:
        await self.done.wait()
        return self.run

    def begin(self) -> None:
        """Record that its turn has come."""
        thread = self.log.thread
        if self.asked and self.asked != open_questions(thread, self.request.answer):
            raise already_answered()
        self.at = start_of(thread, self.request)

        def running(run: Run) -> Run:
            if run.finished or run.cancel:
                return run
            return attrs.evolve(run, status="running", start=head_hash(thread), updated=now())

        self.run = self.log.change(self.run, running)

    def conclude(self) -> None:
        thread = self.log.thread

        def ended(run: Run) -> Run:
            cancel, status = run.cancel or self.cancelled, self.outcome or "error"
            if cancel == "rollback":
                status = "interrupted"
                if run.status == "running":
                    try:
                        roll_back(thread, run)
                    except NotFound as pruned:
                        status, self.error = "error", failure(pruned)
            return attrs.evolve(
                run,
                status=status,
                error=self.error,
                request=run.request if run.status == "pending" else {},
                end=head_hash(thread),
                updated=now(),
            )

        self.run = self.log.change(self.run, ended)

    def fail(self, error: StoreError) -> None:
        """Tell this server's clients of an end that could not be recorded."""
        self.run = attrs.evolve(self.run, status="error", error=self.error or failure(error))
