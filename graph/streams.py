"""The chunks that a run sends to its listeners, in LangGraph's shapes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, get_args

import attrs

from elsewhen.eventstore import now

from .errors import GraphInterrupt, ParentCommand, Unsupported
from .results import summary
from .schema import ROOT
from .snapshots import Reader, timestamp
from .types import START, Interrupt, PregelTask, StreamMode

if TYPE_CHECKING:
    from .cursor import Cursor
    from .jobs import Job

INTERRUPT = "__interrupt__"

Keys = str | Sequence[str] | None
Path = tuple[str, ...]


@attrs.frozen
class Listener:
    modes: frozenset[str]
    subgraphs: bool
    receive: Callable[[Path, str, Any], None]


def modes_of(stream_mode: str | Sequence[str]) -> frozenset[str]:
    modes = frozenset([stream_mode] if isinstance(stream_mode, str) else stream_mode)
    if "tools" in modes:
        raise Unsupported("the stream mode 'tools'")
    if unknown := modes.difference(get_args(StreamMode)):
        raise ValueError(f"there is no stream mode {min(unknown)!r}; the modes are {get_args(StreamMode)}")
    return modes


def reader(put: Callable[[Any], None], stream_mode: str | Sequence[str], subgraphs: bool) -> Listener:
    """A listener that passes on what `stream` yields."""

    def receive(path: Path, mode: str, payload: Any) -> None:
        parts = (payload,) if isinstance(stream_mode, str) else (mode, payload)
        put((path, *parts) if subgraphs else parts if len(parts) > 1 else payload)

    return Listener(modes_of(stream_mode), subgraphs, receive)


def printer(print_mode: str | Sequence[str], subgraphs: bool) -> Listener:
    def receive(path: Path, mode: str, payload: Any) -> None:
        print(f"[{mode}]{f'[graph={path}]' if path else ''} {payload!r}")

    return Listener(modes_of(print_mode), subgraphs, receive)


def path_of(namespace: str) -> Path:
    return tuple(namespace.split("|")) if namespace else ()


class Streams:
    def __init__(self, cursor: Cursor, listeners: Sequence[Listener], keys: Keys) -> None:
        self._cursor, self._program, self.listeners = cursor, cursor.program, listeners
        self._path = path_of(cursor.namespace)
        self.keys = keys
        """The keys that `values` and `updates` show; None for all."""
        self.modes: Collection[str] = {mode for listener in listeners for mode in listener.modes}
        self.chatty = any(
            one.subgraphs or not one.modes.isdisjoint(("custom", "messages")) for one in listeners
        )
        """Whether chunks may come while a node runs."""
        self._tasks = "tasks" in self.modes or "debug" in self.modes
        self.shows_live_values = not {"updates", "messages", "custom"}.issuperset(self.modes)
        self.shows_checkpoints = "checkpoints" in self.modes or "debug" in self.modes

    def emit(self, mode: str, payload: Any, path: Path | None = None) -> None:
        for listener in self.listeners:
            if mode in listener.modes:
                listener.receive(self._path if path is None else path, mode, payload)

    def _emit_with_debug(self, mode: str, kind: str, step: int, payload: Any) -> None:
        self.emit(mode, payload)
        if "debug" in self.modes:
            self.emit(
                "debug", {"step": step, "timestamp": timestamp(now()), "type": kind, "payload": payload}
            )

    def shows(self, key: str) -> bool:
        return self.keys is None or (key == self.keys if isinstance(self.keys, str) else key in self.keys)

    def shows_any(self, jobs: Sequence[Job]) -> bool:
        return any(self.shows(key) for job in jobs if job.result for key, _ in job.result.writes)

    def values(self, values: Mapping[str, Any], interrupts: Sequence[Interrupt[Any]] = ()) -> None:
        if "values" in self.modes:
            shown = self._program.present(values, self.keys)
            self.emit("values", with_interrupts(shown, interrupts))

    def started(self, jobs: Sequence[Job]) -> None:
        for job in jobs if self._tasks else ():
            if job.task.node != START:
                input = job.input if job.node else job.input_for(self._program.node(job.task.node))
                payload = {"id": job.task.id, "name": job.name, "input": input, "triggers": job.triggers}
                self._emit_with_debug("tasks", "task", job.step, payload | _task_metadata(job))
        for job in jobs:
            if job.finished and job.logged:
                self._update(job, {"__metadata__": {"cached": True}})

    def ended(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            interrupts = job.error.interrupts if isinstance(job.error, GraphInterrupt) else ()
            if interrupts:
                self.paused(interrupts)
            elif job.finished:
                self._update(job, {})
            if self._tasks and job.task.node != START and not isinstance(job.error, ParentCommand):
                payload = {
                    "id": job.task.id,
                    "name": job.name,
                    "error": None if isinstance(job.error, GraphInterrupt) else job.error,
                    "result": summary(self._program, job.result.shown) if job.result and job.finished else {},
                    "interrupts": [vars(one).copy() for one in interrupts],
                }
                self._emit_with_debug("tasks", "task_result", job.step, payload)

    def paused(self, interrupts: Sequence[Interrupt[Any]]) -> None:
        self.emit("updates", {INTERRUPT: tuple(interrupts)})
        if interrupts:
            self.values(self._cursor.state.values, tuple(interrupts))

    def _update(self, job: Job, extra: dict[str, Any]) -> None:
        if "updates" not in self.modes or job.task.node == START or job.result is None:
            return
        writes = [write for write in job.result.shown if self.shows(write[0])]
        update: Any = dict(writes)
        if isinstance(self.keys, str) or ROOT in update:
            update = [value for _, value in writes] if len(writes) > 1 else next(iter(update.values()), None)
        elif len(update) < len(writes):
            update = [dict([write]) for write in writes]
        self.emit("updates", {job.name: update if writes else None, **extra})

    def checkpoint(self) -> None:
        cursor = self._cursor
        if not self.shows_checkpoints or cursor.recorder is None or cursor.at is None:
            return
        reader = Reader(self._program, cursor.recorder.thread)
        snapshot = reader.snapshot(cursor.at, cursor.progress)
        payload = {
            "config": snapshot.config,
            "parent_config": snapshot.parent_config,
            # The input is merged before its checkpoint, which does not hold it, is shown.
            "values": snapshot.values if cursor.state.merged else self._program.present(cursor.state.values),
            "metadata": snapshot.metadata,
            "next": list(snapshot.next),
            "tasks": [_task_summary(task) for task in snapshot.tasks],
        }
        self._emit_with_debug("checkpoints", "checkpoint", cursor.step, payload)


def with_interrupts(values: Any, interrupts: Sequence[Interrupt[Any]]) -> Any:
    if not interrupts:
        return values
    return {**values, INTERRUPT: interrupts} if isinstance(values, dict) else {INTERRUPT: interrupts}


def _task_metadata(job: Job) -> dict[str, Any]:
    given = job.config["metadata"].items()
    metadata = {key: value for key, value in given if key != "thread_id" and not key.startswith("langgraph_")}
    if tags := job.config.get("tags"):
        metadata["tags"] = tags
    return {"metadata": metadata} if metadata else {}


def _task_summary(task: PregelTask) -> dict[str, Any]:
    described: dict[str, Any] = {"id": task.id, "name": task.name}
    if task.error:
        return described | {"error": task.error, "state": task.state}
    if task.result and task.name != START:
        described["result"] = task.result
    interrupts = tuple(vars(one).copy() for one in task.interrupts)
    return described | {"interrupts": interrupts, "state": task.state}
