"""A step in progress: the checkpoint that it started from, and the events since."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property

import attrs

from elsewhen.eventstore import Activity, Blob, Checkpoint, Classes, Event, Recorded

from .channels import Schedule, is_call, is_state
from .commits import DELTA_COUNTERS, Bookkeeping, Parts, bookkeeping_of, schedule_in
from .deltas import Log, start_log
from .foreign import decode_with
from .values import LiveState, same_bytes, to_blob
from .writes import CALLER, Batch

AnyEvent = Event | Recorded


def plain(event: AnyEvent) -> Event:
    return event.event if isinstance(event, Recorded) else event


def unclaimed(activity: Activity) -> list[Recorded]:
    """The events since the checkpoint's last child. Earlier ones belong to a step that has ended."""
    ended = max((child.position for child in activity.children), default=0)
    return [recorded for recorded in activity.events if recorded.position > ended]


@attrs.define(eq=False, slots=False)
class Step:
    """A stored checkpoint, and what has happened since."""

    start: Checkpoint
    bookkeeping: Bookkeeping
    schedule: Schedule
    live: LiveState | None = None
    weight: int = 0
    recorded: list[Recorded] = attrs.Factory(list)
    unwritten: list[Event] = attrs.Factory(list)
    results: dict[str | None, Event] = attrs.Factory(dict)
    """The last result of each of the step's own tasks."""
    seen: int = 0
    """How many events it had when it was last read, as a run does first."""

    @classmethod
    def at(cls, start: Checkpoint, activity: Activity) -> Step:
        bookkeeping = bookkeeping_of(start)
        step = cls(start, bookkeeping, schedule_in(bookkeeping))
        step.catch_up(activity)
        return step

    def catch_up(self, activity: Activity) -> None:
        newer = [recorded for recorded in self.recorded if not 0 < recorded.position <= activity.last]
        self.recorded, self.results = unclaimed(activity) + newer, {}
        self._count(map(plain, self.events))
        self.seen = len(self.events)

    @property
    def events(self) -> list[AnyEvent]:
        return [*self.recorded, *self.unwritten]

    def _count(self, events: Iterable[Event]) -> None:
        for event in events:
            if event.kind in ("write", "input") and not is_call(event.details.get("path", "")):
                self.results[event.task] = event

    def add(self, batch: Batch, subgraphs: Mapping[str, str], in_run: bool = False) -> None:
        """`subgraphs` has the last commit of each subgraph that has run in this step."""
        if batch.task in self.results and batch.is_carried_by(self.results[batch.task]):
            return
        commit = self.start.commit
        node = self.schedule.node_at(batch.path) or self._task_nodes.get(batch.task.replace("-", ""))
        children = {
            namespace: hash
            for namespace, hash in subgraphs.items()
            if batch.task in namespace or node in namespace.split("|")
        }
        earlier = [] if batch.answer is None else list(map(plain, self.events))
        if in_run and batch.task == CALLER:  # It came first in its run, whatever has overtaken it.
            if any(map(batch.only_repeats, earlier[self.seen :])):
                return
            earlier = earlier[: self.seen]
        events = batch.events(commit.namespace, commit.checkpoint_id, node, earlier, children)
        self.unwritten += events
        self._count(events)

    @cached_property
    def _task_nodes(self) -> dict[str, str]:
        commit = self.start.commit
        return self.schedule.task_nodes(commit.namespace, commit.checkpoint_id, commit.step)

    def ends_with(self, batch: Batch) -> bool:
        """Whether LangGraph is about to put the next checkpoint, without waiting for `batch` to be stored."""
        return (
            batch.task in self.results
            and len(self.results) >= len(self.start.commit.next)
            and not any(self.is_delta(key) for key, _ in batch.writes)
        )

    def only_respelled(
        self, end: Parts, state: Mapping[str, Blob], classes: Classes | None
    ) -> dict[str, Blob]:
        """The stored blobs of values that nobody changed, but that encode differently once they are read.

        That is so for an imported object, and for one whose class has gained a field.
        """
        return {
            key: old
            for key, old in self.start.state().items()
            if key in state
            and self.schedule.versions.get(key, 0) == end.schedule.versions.get(key)
            and not same_bytes(old, state[key])
            and same_bytes(to_blob(decode_with(classes, old), key), state[key])
        }

    def log(self, key: str) -> Log:
        blob, cuts = self.start.state().get(key), self.bookkeeping.get("logs", {}).get(key)
        if blob is not None and cuts is not None:
            return blob, cuts
        return start_log(blob, key in self.bookkeeping.get("snapshots", ()))

    def is_delta(self, key: str) -> bool:
        known = self.bookkeeping
        return (
            key in known.get("logs", ())
            or key in known.get("snapshots", ())
            or key in (known["metadata"].get(DELTA_COUNTERS) or ())
        )

    def logged_keys(self, end: Parts) -> list[str]:
        """The `DeltaChannel` keys that `end` has no snapshot of."""
        counted = end.bookkeeping["metadata"].get(DELTA_COUNTERS) or ()
        return [
            key
            for key in end.schedule.versions
            if key not in end.values and is_state(key) and (key in counted or self.is_delta(key))
        ]
