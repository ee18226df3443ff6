"""Turns one thread's checkpoints and writes, in whatever order they arrive, into commits and events."""

from __future__ import annotations

import threading
import time

import attrs

from elsewhen.eventstore import NOTHING, Activity, Blob, Cache, Checkpoint, Classes, Erased, Refused, Thread

from .commits import ENGINE, Parts, is_same
from .outcomes import outcome
from .reading import is_checked_out
from .steps import Step
from .values import LiveState
from .writes import Batch

Key = tuple[str, str]
"""A namespace and a checkpoint id."""

MAX_BYTES = 32 << 20
_MAX_STEPS = 128
_WAIT_FOR_CHECKPOINT = 0.01  # Seconds that a step's last result waits to share its checkpoint's transaction.
_WAIT_FOR_RESULTS = 1.0  # They were submitted before the checkpoint, so they are at most a moment behind.
_KEEP_EARLY_WRITES = 600.0


@attrs.frozen(slots=False)
class Caller:
    """What is known about who calls, and so about the calls still to come."""

    in_run: bool = False
    """LangGraph's loop, which submits its calls in order to a pool of threads and does not wait for each."""
    durability: str = "sync"
    has_threads: bool = True
    classes: Classes | None = None
    origin: str | None = None
    """Set by an import, which flushes when it sees fit."""


def check_engine(thread: Thread) -> Thread:
    if (engine := thread.as_found.engine) not in (None, ENGINE):
        raise Refused(
            f"thread {thread.name!r} was run by the {engine} engine, not by LangGraph",
            f"Continue it with {engine}, or use a new thread_id.",
        )
    return thread


class Recorder:
    """Safe to share between threads. Whatever it holds between calls, except `early`, is also stored."""

    def __init__(self, thread: Thread) -> None:
        self.thread = check_engine(thread)
        self.writer = thread.writer(exclusive=False)
        self.failed = False
        self.weight = 0
        """The bytes of the live states that it follows."""
        self.early: dict[Key, list[Batch]] = {}
        """Writes that overtook their checkpoint. Nobody can read them without it, so they wait for it."""
        self._early_at = 0.0
        self._changed = threading.Condition(threading.Lock())
        self._steps: dict[Key, Step] = {}
        self._subgraphs: Cache[str, dict[str, str]] = Cache(1024)
        """By the id of the checkpoint that they run under, each subgraph's last commit."""

    def is_current(self, thread: Thread) -> bool:
        """Whether it can go on writing to `thread`, which was just found."""
        mine = self.thread
        return not self.failed and thread.pack is mine.pack and thread.as_found.prunes == mine.as_found.prunes

    @property
    def is_waiting(self) -> bool:
        return bool(self.early) and time.monotonic() < self._early_at + _KEEP_EARLY_WRITES

    def resume(self, start: Checkpoint, activity: Activity, live: LiveState | None, rewound: bool) -> None:
        """Note a checkpoint that was just read, as the next write probably starts from it."""
        key = start.commit.namespace, start.commit.checkpoint_id
        with self._changed:
            if (step := self._steps.get(key)) is not None and step.start.id == start.id:
                step.catch_up(activity)
            else:
                step = Step.at(start, activity)
            if rewound:
                step.bookkeeping["rewound"] = True
            self._remember(key, step, live or step.live)

    def put_writes(self, key: Key, batch: Batch, caller: Caller) -> None:
        with self._changed:
            if (step := self._step(key, caller)) is not None:
                step.add(batch, self._subgraphs.get(key[1]) or NOTHING, caller.in_run)
                self._changed.notify_all()
                if caller.in_run and caller.has_threads and step.ends_with(batch):
                    self._changed.wait_for(lambda: not step.unwritten, _WAIT_FOR_CHECKPOINT)
                self._record(step)
            elif caller.in_run:
                self.early.setdefault(key, []).append(batch)
                self._early_at = time.monotonic()
                return
            else:
                self.writer.record(batch.events(*key))
        self._finish(caller)

    def put(self, namespace: str, parent_id: str | None, parts: Parts, caller: Caller) -> None:
        if not caller.in_run and not caller.origin and (same_id := self.thread.find(parts.id, namespace)):
            if is_same(same_id, parts, LiveState().encode(parts.values)):
                return
            parent_id = same_id.parent_id
        with self._changed:
            step = None if parent_id is None else self._step((namespace, parent_id), caller)
            watched = None if step is None else self._take_live(step)
        live = watched or LiveState()
        state = live.encode(parts.values, racing=caller.in_run and caller.durability != "sync")
        if step is not None and not (caller.in_run and watched):
            state |= step.only_respelled(parts, state, caller.classes)
        with self._changed:
            if caller.in_run and parent_id is not None and parts.source == "loop":
                self._await_results(step, parts, caller)
            made = self._commit(step, namespace, parent_id, parts, state, caller)
            self._begin(Step(made, parts.bookkeeping, parts.schedule), live)
        self._finish(caller)
        with self._changed:
            self._forget((namespace, parent_id or ""))
            self._changed.notify_all()

    def _finish(self, caller: Caller) -> None:
        if caller.origin is None or self.writer.congested:
            try:
                self.writer.flush()
            except BaseException:
                self.failed = True
                raise

    def _await_results(self, step: Step | None, end: Parts, caller: Caller) -> None:
        if step is None:
            raise Erased(f"the history of thread {self.thread.name!r} was erased or pruned under this run")
        if caller.durability != "exit":
            expected = len(step.schedule.ran_before(end.schedule))
            self._changed.wait_for(lambda: len(step.results) >= expected, _WAIT_FOR_RESULTS)

    def _commit(
        self,
        step: Step | None,
        namespace: str,
        parent_id: str | None,
        parts: Parts,
        state: dict[str, Blob],
        caller: Caller,
    ) -> Checkpoint:
        def past() -> Activity:
            self.writer.flush()
            return self.thread.activity(parent_id or "", namespace)

        events = outcome(step, parts, namespace, state, past)
        if step is not None:
            if step.bookkeeping.get("rewound"):
                parts.bookkeeping["rewound"] = True
            named = set(map(id, events))
            self.writer.record([event for event in step.unwritten if id(event) not in named], step.start)
        commit = parts.commit(namespace, parent_id, caller.origin)
        made = self.writer.commit(None if step is None else step.start, commit, state, events)
        if step is not None:
            step.unwritten = []
        return made

    def _begin(self, step: Step, live: LiveState) -> None:
        commit = step.start.commit
        key = commit.namespace, commit.checkpoint_id
        self._remember(key, step, live)
        if commit.enclosing:
            under = commit.enclosing[max(commit.enclosing, key=len)]
            subgraphs = self._subgraphs.get(under) or {}
            subgraphs[commit.namespace] = step.start.hash
            self._subgraphs.put(under, subgraphs, 1)
        for batch in self.early.pop(key, ()):
            step.add(batch, self._subgraphs.get(key[1]) or NOTHING)
        self._record(step)

    def _step(self, key: Key, caller: Caller) -> Step | None:
        if (step := self._steps.get(key)) is not None or key in self.early:
            return step
        if caller.origin:
            self.writer.flush()
        if (start := self.thread.find(key[1], key[0])) is None:
            return None
        step = Step.at(start, self.thread.activity(start.commit.checkpoint_id, key[0]))
        if is_checked_out(self.thread, start):
            step.bookkeeping["rewound"] = True
        self._remember(key, step, None)
        return step

    def _remember(self, key: Key, step: Step, live: LiveState | None) -> None:
        self._forget(key)
        self._steps[key] = step
        step.live, step.weight = live, 0 if live is None else live.size
        self.weight += step.weight
        while len(self._steps) > _MAX_STEPS or (self.weight > MAX_BYTES and len(self._steps) > 2):
            self._forget(next(iter(self._steps)))

    def _forget(self, key: Key) -> None:
        if (step := self._steps.pop(key, None)) is not None:
            self._take_live(step)

    def _take_live(self, step: Step) -> LiveState | None:
        live, self.weight = step.live, self.weight - step.weight
        step.live, step.weight = None, 0
        return live

    def _record(self, step: Step) -> None:
        if step.unwritten:
            step.recorded += self.writer.record(step.unwritten, step.start)
            step.unwritten = []
