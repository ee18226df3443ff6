"""Checkpoints as users see them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any

import attrs

from elsewhen.eventstore import Checkpoint, Store, Thread, decode

from .agenda import Agenda, Task, merge_order
from .configs import checkpoint_name, config_at, config_of, thread_name
from .namespaces import current, find_call, named_checkpoint, node_path, task_namespace
from .program import Program
from .progress import Progress, TaskRecord
from .questions import interrupt_of
from .results import stored_result, summary
from .state import apply_writes
from .types import START, Config, Interrupt, PregelTask


@attrs.frozen
class _Later:
    compute: Callable[[], Any]


class StateSnapshot:
    """A checkpoint. It acts as LangGraph's named tuple does, but reads its values and tasks on first use."""

    _fields = ("values", "next", "config", "metadata", "created_at", "parent_config", "tasks", "interrupts")

    def __init__(
        self,
        values: Any,
        next: tuple[str, ...],
        config: Config,
        metadata: dict[str, Any] | None,
        created_at: str | None,
        parent_config: Config | None,
        tasks: Any,
        interrupts: Any,
        *,
        commit: str | None = None,
    ) -> None:
        self.next, self.config, self.metadata = next, config, metadata
        self.created_at, self.parent_config = created_at, parent_config
        self.commit = commit
        """The commit's hash; None if the thread is empty."""
        self._parts = {"values": values, "tasks": tasks, "interrupts": interrupts}

    def _part(self, name: str) -> Any:
        if isinstance(part := self._parts[name], _Later):
            part = self._parts[name] = part.compute()
        return part

    def loaded(self) -> StateSnapshot:
        """Read everything now."""
        for name in self._parts:
            self._part(name)
        return self

    @property
    def values(self) -> Any:
        return self._part("values")

    @property
    def tasks(self) -> tuple[PregelTask, ...]:
        tasks: tuple[PregelTask, ...] = self._part("tasks")
        return tasks

    @property
    def interrupts(self) -> tuple[Interrupt[Any], ...]:
        if (given := self._parts["interrupts"]) is None:
            given = tuple(one for task in self.tasks for one in task.interrupts)
        interrupts: tuple[Interrupt[Any], ...] = given
        return interrupts

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]

    def __eq__(self, other: object) -> bool:
        return tuple(self) == tuple(other) if isinstance(other, StateSnapshot | tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"StateSnapshot({', '.join(f'{name}={value!r}' for name, value in self._asdict().items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(StateSnapshot, commit=self.commit), tuple(self)

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, **changes: Any) -> StateSnapshot:
        return StateSnapshot(**self._asdict() | changes, commit=self.commit)


def timestamp(microseconds: int) -> str:
    return (_EPOCH + timedelta(microseconds=microseconds)).isoformat(timespec="microseconds")


_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _metadata(at: Checkpoint) -> dict[str, Any]:
    commit = at.commit
    own = {"source": commit.source, "step": commit.step, "parents": dict(commit.enclosing)}
    return own if commit.metadata is None else own | decode(commit.metadata) | own


@attrs.frozen
class Reader:
    """Makes snapshots of one graph's checkpoints in one thread."""

    program: Program
    thread: Thread
    subgraphs: bool = False
    lazy: bool = False
    """Leave all reading for later. Closing the store then copies the thread, for the snapshots' sake."""

    def snapshot(
        self, at: Checkpoint, progress: Progress | None = None, *, latest: bool = False
    ) -> StateSnapshot:
        """The `latest` state of a graph includes what the finished tasks of its unfinished step wrote."""
        commit, name = at.commit, self.thread.name
        waiting, done = tuple(commit.next), {}
        if latest and progress and progress.tasks and not progress.children:
            tasks = Agenda.of(at).tasks
            done = {
                task.id: progress[task.id]
                for task in sorted(tasks, key=merge_order)
                if progress[task.id].finished and task.node != START
            }
            # With all of them done, the run stopped just short of committing the step, and is not over.
            waiting = tuple(task.node for task in tasks if task.id not in done) or waiting
        read_tasks = partial(self._tasks, at, progress, done)
        if self.lazy:
            at.keep()
        else:
            for blob in at.state().values():
                _ = blob.size  # Reads its bytes. Reading the tasks does the same for their writes.
        return StateSnapshot(
            _Later(partial(self._values, at, done.values())),
            waiting,
            config_at(name, at),
            _metadata(at),
            timestamp(commit.time),
            config_of(name, commit.namespace, at.parent_id, commit.enclosing) if at.parent_id else None,
            _Later(read_tasks) if self.lazy else read_tasks(),
            None,
            commit=at.hash,
        )

    def _stored_values(self, at: Checkpoint) -> dict[str, Any]:
        program = self.program
        stored = {
            key: decode(blob, program.classes) for key, blob in at.state().items() if key in program.fields
        }
        return program.blueprint.starting_values() | stored

    def _values(self, at: Checkpoint, done: Collection[TaskRecord]) -> Any:
        if done:
            values = self._stored_values(at)
            results = [
                stored_result(self.program, one.result.event, strict=False) for one in done if one.result
            ]
            with suppress(Exception):  # Writes that cannot be merged fail the run, and must not fail a look.
                apply_writes(self.program, values, [write for result in results for write in result.writes])
                return self.program.present(values)
        return self.program.present(self._stored_values(at))

    def _tasks(
        self, at: Checkpoint, progress: Progress | None, done: Collection[str]
    ) -> tuple[PregelTask, ...]:
        if not at.commit.next:
            return ()
        progress = progress or Progress.of(self.thread, at)
        return tuple(self._task(at, task, progress[task.id], task.id in done) for task in Agenda.of(at).tasks)

    def _task(self, at: Checkpoint, task: Task, record: TaskRecord, done: bool) -> PregelTask:
        program, outcome = self.program, record.result or record.edit
        failure, caller = record.error, task
        if record.handover is not None:  # The task shows how its own node ended, and what the handler asks.
            failure, outcome = record.handover.event, record.edit
            caller = attrs.evolve(task, node=failure.details["handler"])
        return PregelTask(
            task.id,
            task.node,
            task.path,
            failure and failure.details["error"],
            () if done else tuple(interrupt_of(question, program.classes) for question in record.questions),
            self._subgraph_state(at, caller),
            outcome and summary(program, stored_result(program, outcome.event, strict=False).writes),
        )

    def _subgraph_state(self, at: Checkpoint, task: Task) -> Any:
        node = self.program.blueprint.nodes.get(task.node)
        if node is None or node.subgraph is None or node.subgraph.checkpointer is False:
            return None
        call = task_namespace(at.commit.namespace, task)
        config = {"configurable": {"thread_id": self.thread.name, "checkpoint_ns": call}}
        if not self.subgraphs:
            return config
        child = find_call(self.thread, at, call)
        if child is None and (memory := at.commit.subgraphs.get(node_path(call))):
            child = self.thread.find(memory, node_path(call))
        if child is None:
            return _empty(config)
        reader = Reader(node.subgraph.program, self.thread, subgraphs=True)
        progress = Progress.of(self.thread, child, until=self.thread.as_found.length)
        return reader.snapshot(child, progress, latest=True)


def _empty(config: Config) -> StateSnapshot:
    return StateSnapshot({}, (), config, None, None, None, (), ())


@attrs.frozen
class Location:
    """What a config points at."""

    thread: Thread | None
    program: Program
    namespace: str
    at: Checkpoint | None
    named: bool
    """Whether the config names the checkpoint, and not just the thread."""

    @staticmethod
    def of(program: Program, store: Store, config: Config) -> Location:
        thread, name = store.find(thread_name(config)), checkpoint_name(config)
        at = named_checkpoint(thread, thread_name(config), name) if name else None
        namespace = at.commit.namespace if at else config["configurable"].get("checkpoint_ns") or ""
        persistent = False
        for part in node_path(namespace).split("|") if namespace else ():
            node = program.blueprint.nodes.get(part)
            if node is None or node.subgraph is None:
                raise ValueError(f"Subgraph {node_path(namespace)} not found")
            program, persistent = node.subgraph.program, node.subgraph.checkpointer is True
        if persistent:
            namespace = node_path(namespace)
        if at is None and thread is not None:
            at = current(thread, namespace)
        return Location(thread, program, namespace, at, name is not None)


def read_state(program: Program, store: Store, config: Config, subgraphs: bool) -> StateSnapshot:
    found = Location.of(program, store, config)
    if found.thread is None or found.at is None:
        return _empty({"configurable": config["configurable"]})
    then = found.thread.as_found.length  # That HEAD must not be mixed with what a run has done since.
    progress = Progress.of(found.thread, found.at, until=then) if found.at.commit.next else None
    return Reader(found.program, found.thread, subgraphs).snapshot(found.at, progress, latest=not found.named)


def read_history(
    program: Program,
    store: Store,
    config: Config,
    filter: Mapping[str, Any] | None,
    before: Config | None,
    limit: int | None,
) -> Iterator[StateSnapshot]:
    found = Location.of(program, store, config)
    if (thread := found.thread) is None:
        return
    bound = thread.get(name) if before and (name := checkpoint_name(before)) else None
    history = thread.history(found.namespace, before=bound)
    if found.named and found.at is not None:
        history = iter([found.at] if bound is None or found.at.position < bound.position else [])
    if filter:
        history = (at for at in history if filter.items() <= _metadata(at).items())
    reader, parents = Reader(found.program, thread, lazy=True), set()
    for at in islice(history, limit):
        # A step that is not over can still change, so its tasks are read now.
        is_tip = at.commit.next and at.commit.checkpoint_id not in parents
        parents.discard(at.commit.checkpoint_id)
        parents.add(at.parent_id or "")
        yield reader.snapshot(at, Progress.of(thread, at) if is_tip else None)
