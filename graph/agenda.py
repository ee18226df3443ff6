"""What runs next: the tasks of a checkpoint, and how one step's results decide the next step's."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
from blake3 import blake3

from elsewhen.eventstore import NOTHING, Blob, Checkpoint, decode, encode

from .program import Program, join_name
from .types import END, TimeoutPolicy

ENGINE = "elsewhen"
STORED: Any = object()
"""Stands for the argument of a `Send` that has not been decoded."""


def derive_id(text: str) -> str:
    """An id in the shape of a UUID that depends on `text` alone."""
    digits = blake3(text.encode()).hexdigest(16)
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


@attrs.define(eq=False, weakref_slot=False)
class Parcel:
    """A `Send` whose argument has been encoded."""

    node: str
    arg: Any
    blob: Blob | None
    timeout: TimeoutPolicy | None = None

    @staticmethod
    def stored(node: str, blob: Blob, limits: Sequence[Any] = ()) -> Parcel:
        if not limits:
            return Parcel(node, STORED, blob)
        run, idle, signs = limits
        return Parcel(node, STORED, blob, TimeoutPolicy(run_timeout=run, idle_timeout=idle, refresh_on=signs))

    @property
    def limits(self) -> Sequence[Any]:
        """Its timeout as plain data."""
        return [*self.timeout.seconds, self.timeout.refresh_on] if self.timeout else ()


Target: TypeAlias = str | Parcel


@attrs.define(eq=False, weakref_slot=False)
class Task:
    node: str
    parcel: Parcel | None = None
    index: int = -1
    """Which of the step's `Send`s it is; -1 for a task that an edge leads to."""
    id: str = ""
    key: str = ""
    """Its idempotency key. Both it and the id derive from the checkpoint, unless kept from an earlier one."""

    @property
    def path(self) -> tuple[Any, ...]:
        return ("__pregel_push", self.index, False) if self.parcel else ("__pregel_pull", self.node)

    def renewed(self, id: str = "", key: str = "") -> Task:
        return Task(self.node, self.parcel, self.index, id, key)


def merge_order(task: Task) -> tuple[int, str]:
    return task.index, task.node


@attrs.define(eq=False, weakref_slot=False)
class Agenda:
    tasks: Sequence[Task] = ()
    joins: Mapping[str, Sequence[str]] = NOTHING
    """The sources that have reached each join so far."""
    deferred: Sequence[str] = ()
    """Nodes that wait until no edge leads to any other."""
    held: Sequence[Target] = ()
    """What follows the part of this step that is already done; it waits for `tasks`."""
    settled: Sequence[Target] = ()
    """Those of the tasks that the last step's own edges did not choose, so that an edit cannot drop them."""
    caller: str | None = None
    """In a persistent subgraph, whose namespace does not say it: the call that this commit belongs to."""

    @staticmethod
    def of(checkpoint: Checkpoint) -> Agenda:
        commit = checkpoint.commit
        notes = decode(commit.bookkeeping) if commit.bookkeeping and commit.engine == ENGINE else NOTHING
        rows = notes.get("tasks") or [()] * len(commit.next)
        agenda = Agenda(
            [_read_task(node, row) for node, row in zip(commit.next, rows, strict=True)],
            notes.get("joins", NOTHING),
            notes.get("deferred", ()),
            [_read_target(row) for row in notes.get("held", ())],
            [_read_target(row) for row in notes.get("settled", ())],
            notes.get("caller"),
        )
        agenda.name_tasks(commit.checkpoint_id)
        return agenda

    def bookkeeping(self) -> Blob | None:
        """All that the names of the tasks do not say. Call it before `name_tasks`."""
        for task in self.tasks:
            if task.parcel or task.id:
                break
        else:
            if not (self.joins or self.deferred or self.held or self.settled or self.caller):
                return None
        notes = {
            "tasks": [_task_row(task) for task in self.tasks],
            "joins": dict(self.joins),
            "deferred": list(self.deferred),
            "held": [_target_row(target) for target in self.held],
            "settled": [_target_row(target) for target in self.settled],
            "caller": self.caller,
        }
        return encode({name: value for name, value in notes.items() if value})

    def name_tasks(self, checkpoint_id: str) -> None:
        for task in self.tasks:
            if not task.key:
                task.key = derive_id(f"{checkpoint_id}:{task.index}:{task.node}")
                task.id = task.id or task.key

    def renewed(self, keep_ids: Container[str] = ()) -> Agenda:
        """The same work, to be done afresh from another checkpoint."""
        tasks = [task.renewed(task.id if task.id in keep_ids else "") for task in self.tasks]
        return attrs.evolve(self, tasks=tasks)

    def cancelled(self, program: Program) -> Agenda:
        """What outlasts an edit as some other node: a complete join stays complete, and its target due."""
        due = [target for target in (*self.settled, *self.held) if isinstance(target, str)]
        joins, held = dict(self.joins), []
        for join in (join for node in due for join in program.joins_before.get(node, ())):
            # A join is reset when its target is scheduled.
            if set(join.sources).issubset(joins.setdefault(join_name(join), sorted(join.sources))):
                held.append(join.target)
        return attrs.evolve(self, joins=joins, held=held)

    def after(
        self,
        program: Program,
        finished: Iterable[tuple[str, Sequence[Target]]],
        remaining: Sequence[Task] = (),
    ) -> Agenda:
        """What follows once each node of `finished` has chosen its targets, and `remaining` have not run."""
        chosen: list[Target] = []
        following = Agenda(remaining, self.joins, self.deferred, caller=self.caller)
        settled = self.held
        for node, targets in finished:
            chosen += program.successors.get(node, ())
            chosen += targets
            if node in program.joins_after:
                settled = [*settled, *following._arrive(program, node)]
        if remaining:
            following.held = [*settled, *chosen]
        else:
            following.schedule(program, settled, chosen)
        return following

    def _arrive(self, program: Program, node: str) -> list[str]:
        """Count `node` in at its joins, and return the targets of those that it completes."""
        self.joins = joins = dict(self.joins)
        completed = []
        for join in program.joins_after[node]:
            name = join_name(join)
            joins[name] = sorted({*joins.get(name, ()), node})
            if set(join.sources).issubset(joins[name]):
                completed.append(join.target)
        return [target for target in completed if target != END]

    def schedule(self, program: Program, settled: Sequence[Target], chosen: Sequence[Target]) -> None:
        """Make tasks of the targets: `Send`s in their order, then each node once."""
        self.settled = settled
        if len(chosen) == 1 and not settled and type(only := chosen[0]) is str and not program.deferred:
            self.tasks = [Task(only)]
            return
        targets = [*settled, *chosen]
        parcels = [target for target in targets if isinstance(target, Parcel)]
        names = {target for target in targets if isinstance(target, str)}.union(self.deferred)
        if not names <= program.deferred:  # As in LangGraph, `Send`s alone do not hold them back.
            self.deferred = sorted(names & program.deferred)
            names -= program.deferred
        else:
            self.settled, self.deferred = [*settled, *self.deferred], ()
        self.tasks = [
            *(Task(parcel.node, parcel, index) for index, parcel in enumerate(parcels)),
            *(Task(name) for name in sorted(names, key=lambda name: program.rank.get(name, -1))),
        ]
        if self.joins:
            self._reset_joins(program)

    def _reset_joins(self, program: Program) -> None:
        """A complete join starts counting again when its target is about to run."""
        starting = (task.node for task in self.tasks if not task.parcel)
        joins = (join for node in (*starting, END) for join in program.joins_before.get(node, ()))
        complete = {
            join_name(join)
            for join in joins
            if set(join.sources).issubset(self.joins.get(join_name(join), ()))
        }
        self.joins = {name: arrived for name, arrived in self.joins.items() if name not in complete}

    def plus(self, targets: Iterable[Target]) -> Agenda:
        """This agenda with more tasks in the same step. Those that it has keep their ids."""
        tasks = list(self.tasks)
        for target in targets:
            if isinstance(target, Parcel):
                tasks.append(Task(target.node, target, max((task.index for task in tasks), default=-1) + 1))
            elif not any(task.node == target and not task.parcel for task in tasks):
                tasks.append(Task(target))
        return attrs.evolve(self, tasks=tasks)


def _task_row(task: Task) -> list[Any]:
    if not task.parcel and not task.id:
        return []
    return [
        task.index,
        task.parcel and _argument(task.parcel),
        task.id,
        task.key,
        *(task.parcel.limits if task.parcel else ()),
    ]


def _read_task(node: str, row: Sequence[Any]) -> Task:
    if not row:
        return Task(node)
    index, argument, id, key, *limits = row
    return Task(
        node, None if argument is None else Parcel.stored(node, Blob(argument), limits), index, id, key
    )


def _target_row(target: Target) -> Any:
    return target if isinstance(target, str) else [target.node, _argument(target), *target.limits]


def _read_target(row: Any) -> Target:
    return row if isinstance(row, str) else Parcel.stored(row[0], Blob(row[1]), row[2:])


def _argument(parcel: Parcel) -> bytes:
    """Kept encoded, so that reading an agenda needs none of the application's classes."""
    assert parcel.blob is not None
    return parcel.blob.data
