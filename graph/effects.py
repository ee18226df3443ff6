"""Declared side effects: recording that they start, and pausing a replay or fork that would repeat one."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from elsewhen.eventstore import Checkpoint, Event, Recorded, Thread

from .logs import task_event
from .namespaces import node_path
from .types import START, Interrupt

if TYPE_CHECKING:
    from .jobs import Job

Firings = Mapping[str, list[Event]]
"""The effects that a branch has started, by node path."""


class Turn:
    """All that has followed from one input, and from the other inputs given at the same checkpoint."""

    def __init__(self, thread: Thread, at: Checkpoint) -> None:
        self.thread = thread
        first = at
        while (parent := first.parent()) and (START not in first.commit.next or START in parent.commit.next):
            first = parent
        self.origin = first.parent() or first
        self.has_origin = self.origin is not first
        """Whether `origin` precedes the turn. In a thread's first turn it is the input checkpoint itself."""
        self._children: dict[str | None, list[Checkpoint]] = defaultdict(list)
        self._inner: dict[str, list[Checkpoint]] = defaultdict(list)
        for later in thread.history(None):
            if later.position <= self.origin.position:
                break
            if later.commit.namespace:
                self._inner[later.commit.enclosing.get("", "")].append(later)
            elif later.commit.source != "input" or later.parent_id == self.origin.commit.checkpoint_id:
                self._children[later.parent_id].append(later)

    def children(self, at: Checkpoint) -> Sequence[Checkpoint]:
        """Newest first."""
        return self._children.get(at.commit.checkpoint_id, ())

    @property
    def is_straight(self) -> bool:
        """Whether it was never forked or edited."""
        return all(
            len(children) == 1 and children[0].commit.source in ("input", "loop")
            for children in self._children.values()
        )

    def events(self, at: Checkpoint) -> Iterator[Event]:
        """The events of the step after `at`: those in its subgraphs, then its own."""
        for one in (*reversed(self._inner.get(at.commit.checkpoint_id, ())), at):
            if one.commit.next:
                activity = self.thread.activity(one.commit.checkpoint_id, one.commit.namespace)
                yield from (recorded.event for recorded in activity.events)

    def repeats(self, at: Checkpoint, *, afresh: bool) -> dict[str, list[Event]]:
        """By node path, the firings that other branches have had and the branch through `at` has not.

        A loop's second firing is no repeat of its first, so they are counted. `afresh`: the step after `at`
        would start over in a fork, and not go on.
        """
        furthest: dict[str, list[Event]] = {}
        own: Counter[str] = Counter()
        stack: list[tuple[Checkpoint, _Past]] = [(self.origin, _Past({}, {}))]
        while stack:
            here, past = stack.pop()
            before = past.firings
            started = list({e.details["key"]: e for e in self.events(here) if e.kind == "effect"}.values())
            after = _plus(before, started)
            for path, firings in (before if here is self.origin and self.has_origin else after).items():
                furthest[path] = max(furthest.get(path, []), firings, key=len)
            if here.id == at.id:
                own = Counter({path: len(firings) for path, firings in (before if afresh else after).items()})
            stack += [(child, past.on_to(child, here, started)) for child in self.children(here)]
        return {path: firings[own[path] :] for path, firings in furthest.items() if len(firings) > own[path]}


@attrs.frozen
class _Past:
    firings: Firings
    after_node: Mapping[str, Firings]
    """What `firings` was when each node last finished."""

    def on_to(self, child: Checkpoint, parent: Checkpoint, started: list[Event]) -> _Past:
        """An edit as a node that has finished goes back to just after it, as a fork there would."""
        firings = _plus(self.firings, _completed(started, child))
        finished = parent.commit.next
        if child.commit.source != "loop":
            edits = (one.event for one in child.events() if one.event.kind == "edit")
            finished = [event.node for event in edits if event.node]
            earlier = (
                self.after_node.get(node, firings) for node in finished if node not in parent.commit.next
            )
            firings = min(earlier, key=lambda some: sum(map(len, some.values())), default=firings)
        return _Past(firings, {**self.after_node, **dict.fromkeys(finished, firings)})


def _plus(firings: Firings, more: Sequence[Event]) -> Firings:
    if not more:
        return firings
    result = {path: list(events) for path, events in firings.items()}
    for event in more:
        result.setdefault(event.details["path"], []).append(event)
    return result


def _completed(started: list[Event], child: Checkpoint) -> list[Event]:
    """The effects of a step that belong to the past of `child`, because it did not start their tasks over."""
    if not started or child.commit.source == "loop":
        return started
    done = {one.event.task for one in child.events() if one.event.kind in ("write", "edit")}
    return [event for event in started if event.details.get("within", event.task) in done]


@attrs.define
class Guard:
    """Stands before the nodes with effects of one run and its subgraphs."""

    allowed: bool
    _owed: Counter[str] | None = None
    _lock: threading.Lock = attrs.Factory(threading.Lock)

    def admit(self, jobs: Sequence[Job]) -> list[Interrupt[Any]]:
        """Make the start of the jobs' effects durable, or return why the step must not run."""
        firing = [job for job in jobs if job.result is None and job.node and job.node.effects]
        if not firing or (saved := firing[0].saved) is None:
            return []
        cursor, run = saved.run.cursor, firing[0].run
        assert cursor.recorder is not None
        with self._lock:
            firing = [job for job in firing if not _has_started(job)]
            if not run.guard.allowed and (repeats := [job for job in firing if self._is_repeat(job)]):
                return [run.root.dialogue.notice(_why(job), job.task.id.replace("-", "")) for job in repeats]
            logs = {id(log := _keeper(job).log): log for job in firing}
            for job in firing:
                _keeper(job).log.append(_effect_event(job))
            cursor.record(list(logs.values()))
        cursor.recorder.writer.flush()
        return []

    def _is_repeat(self, job: Job) -> bool:
        if self._owed is None:
            cursor = job.run.root.cursor
            assert cursor.recorder is not None and cursor.at is not None
            cursor.recorder.writer.flush()
            if job.root is job and _only_loops_since_last_firing(
                cursor.recorder.thread, cursor.at, job.task.node
            ):
                return False
            turn = Turn(cursor.recorder.thread, cursor.at)
            repeats = {} if turn.is_straight else turn.repeats(cursor.at, afresh=False)
            self._owed = Counter({path: len(firings) for path, firings in repeats.items()})
        return self._owed[node_path(job.namespace)] > 0


def _only_loops_since_last_firing(thread: Thread, at: Checkpoint, node: str) -> bool:
    """Whether a thread without branches has simply run on, which spares reading the whole of a long turn."""
    if thread.summary().forks:
        return False
    while at.commit.source == "loop" and (parent := at.parent()):
        if node in parent.commit.next:
            return True
        at = parent
    return at.commit.source == "input"


def _keeper(job: Job) -> Job:
    assert job.saved is not None
    return job.saved


def _has_started(job: Job) -> bool:
    events = (one.event if isinstance(one, Recorded) else one for one in _keeper(job).log)
    return any(event.kind == "effect" and event.details["key"] == job.task.key for event in events)


def _effect_event(job: Job) -> Event:
    keeper = _keeper(job)
    assert job.node is not None and keeper.run.cursor.recorder is not None
    details = {"effect": job.node.effects, "key": job.task.key, "path": node_path(job.namespace)}
    if job.root is not keeper:
        details["within"] = job.root.task.id
    event = task_event(keeper, "effect", actor=keeper.run.cursor.recorder.actor, details=details)
    return attrs.evolve(event, node=job.task.node)


def _why(job: Job) -> str:
    assert job.node is not None
    return (
        f"Paused before {job.task.node!r}, which would repeat an effect that it has already had in this "
        f"thread: {job.node.effects}. Run again with repeat_effects=True to let it."
    )
