"""Writing to a thread: the recorder that one call shares with its subgraphs, and each graph's place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from elsewhen.eventstore import (
    NOTHING,
    Blob,
    Checkpoint,
    Commit,
    Event,
    Recorded,
    Refused,
    Store,
    Thread,
    Tracker,
    Writer,
    encode,
    new_checkpoint_id,
)

from .agenda import ENGINE, Agenda
from .configs import run_id_of, stored_metadata, thread_name
from .program import Program
from .progress import FRESH, Progress
from .state import State
from .types import Config

if TYPE_CHECKING:
    from .drivers import Driver
    from .jobs import Job

Log = list[Event | Recorded]


class Recorder:
    """Stamps each commit with who made it and why, and decides when commits reach the disk."""

    thread: Thread
    writer: Writer

    def __init__(self, store: Store, config: Config, durability: str = "sync") -> None:
        self.store, self.name = store, thread_name(config)
        self.is_open = False
        self.eager = durability == "sync"
        self._run_id = run_id_of(config)
        metadata = stored_metadata(config)
        self._metadata = encode(metadata, "metadata") if metadata else None
        self.actor, self._message = (
            None if (value := config["metadata"].get(key)) is None else str(value)
            for key in ("actor", "message")
        )

    def open(self, thread: Thread | None, start: Checkpoint | None) -> None:
        """Get ready to write after `start`, a commit of the root graph. Creates the thread if need be."""
        if start is not None and start.commit.engine not in (ENGINE, None):
            raise Refused(
                f"thread {self.name!r} was run by the {start.commit.engine} engine, not by {ENGINE}",
                f"Continue it with {start.commit.engine}, or use a new thread_id.",
            )
        self.thread = thread or self.store.start_thread(self.name)
        self.writer = self.thread.writer(start)
        self.is_open = True

    def commit(
        self,
        parent: Checkpoint | None,
        source: str,
        step: int,
        agenda: Agenda,
        state: Mapping[str, Blob],
        events: Sequence[Event | Recorded],
        namespace: str,
        graph: str | None,
        enclosing: Mapping[str, str],
        subgraphs: Mapping[str, str],
    ) -> Checkpoint:
        commit = Commit(
            new_checkpoint_id(parent.commit.checkpoint_id if parent else None),
            namespace,
            source,
            step,
            [task.node for task in agenda.tasks],
            agenda.bookkeeping(),
            ENGINE,
            graph,
            self._run_id,
            self.actor,
            self._message,
            self._metadata,
            enclosing,
            subgraphs,
        )
        agenda.name_tasks(commit.checkpoint_id)
        return self.writer.commit(parent, commit, state, events)

    async def persist(self, driver: Driver, *, now: bool = False) -> None:
        """Write what is queued: before returning if `now` or the durability says so, otherwise soon."""
        if now or self.eager or self.writer.congested:
            await driver.blocking(self.writer.flush)
        else:
            self.writer.flush_soon()


class Cursor:
    """The checkpoint that one graph stands at. Without a recorder it only counts steps."""

    state: State

    def __init__(
        self,
        program: Program,
        recorder: Recorder | None,
        namespace: str = "",
        enclosing: Mapping[str, str] = NOTHING,
    ) -> None:
        self.program, self.recorder = program, recorder
        self.namespace, self.enclosing = namespace, enclosing
        self.at: Checkpoint | None = None
        self.checkpoint_id, self.step = "", -2
        self.agenda, self.progress = Agenda(), FRESH
        self.subgraphs: Mapping[str, str] = NOTHING
        self._seed = "" if recorder else namespace or new_checkpoint_id()

    def load(self, at: Checkpoint | None, warm: Mapping[str, Tracker] = NOTHING) -> None:
        """Take the state and the agenda of `at`, or start empty."""
        self.state = State(self.program, self.recorder is not None, at.state() if at else NOTHING, warm)
        if at is not None:
            self._move(at, Agenda.of(at))
            self.subgraphs = at.commit.subgraphs

    def catch_up(self, at: Checkpoint | None = None) -> None:
        """Read what has happened since this checkpoint, or since `at`, which must have the same state."""
        assert self.recorder is not None and self.at is not None
        self.recorder.writer.flush()
        if at is not None:
            self._move(at, Agenda.of(at))
        self.progress = Progress.of(self.recorder.thread, self.at)
        if not self.progress.children:
            self.progress.load()

    def _move(self, at: Checkpoint, agenda: Agenda) -> None:
        self.at, self.agenda, self.progress = at, agenda, FRESH
        self.checkpoint_id, self.step = at.commit.checkpoint_id, at.commit.step

    def commit(self, source: str, agenda: Agenda, events: Sequence[Event | Recorded] = ()) -> None:
        """Append a checkpoint with the state as it was last sealed."""
        step = self.step + 1 if self.step > -2 or source == "input" else 0
        if self.recorder is None:
            # An unsaved subgraph starts over when resumed, and its questions must get the same ids again.
            self.agenda, self.checkpoint_id, self.step = agenda, f"{self._seed}:{step}", step
            agenda.name_tasks(self.checkpoint_id)
            return
        state = self.state
        if state.defaults:
            details = {"defaults": True}
            events = [
                Event("input", self.checkpoint_id, self.namespace, writes=state.defaults, details=details),
                *events,
            ]
            state.defaults = []
        at = self.recorder.commit(
            self.at,
            source,
            step,
            agenda,
            state.blobs,
            events,
            self.namespace,
            self.program.shape,
            self.enclosing,
            self.subgraphs,
        )
        self._move(at, agenda)

    def record(self, logs: Sequence[Log]) -> None:
        """Queue, in one record, the events in `logs` that the thread does not hold yet."""
        if self.recorder is not None:
            new = [
                (log, index, event)
                for log in logs
                for index, event in enumerate(log)
                if isinstance(event, Event)
            ]
            recorded = self.recorder.writer.record([event for _, _, event in new], self.at)
            for (log, index, _), stored in zip(new, recorded, strict=True):
                log[index] = stored

    def seal(self, jobs: Sequence[Job] = ()) -> Log:
        """End the step. Returns an event if its `jobs` changed the state in place."""
        if not (mutated := self.state.seal()):
            return []
        nodes, tasks = [job.task.node for job in jobs], [job.task.id for job in jobs]
        node, task = (nodes[0], tasks[0]) if len(jobs) == 1 else (None, None)
        details = {"nodes": nodes, "tasks": tasks}
        return [Event("mutation", self.checkpoint_id, self.namespace, node, task, mutated, details=details)]
