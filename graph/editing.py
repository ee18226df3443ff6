"""`update_state`: changing the state by hand, and deciding what runs next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from elsewhen.eventstore import Checkpoint, Event, Recorded, Store, Thread, did_you_mean

from .agenda import Agenda, Parcel, Target, Task, merge_order
from .branching import Fork, carry, is_live, moved, rewind
from .configs import config_at
from .cursor import Cursor, Log, Recorder
from .drivers import Driver
from .errors import InvalidUpdateError
from .jobs import Job
from .logs import conclude
from .namespaces import chain_to, current, within
from .opening import edit_event, read_from_caller, steer
from .progress import Progress
from .results import Result, stored_targets
from .runs import Options, Run
from .snapshots import Location
from .types import END, START, Config, StateUpdate

if TYPE_CHECKING:
    from .compiled import CompiledStateGraph

_INPUT, _COPY = "__input__", "__copy__"


async def edit(
    app: CompiledStateGraph[Any, Any, Any, Any],
    store: Store,
    config: Config,
    supersteps: Sequence[Sequence[Any]],
    driver: Driver,
) -> Config:
    """Commit each of `supersteps`, and return the config of the last."""
    if not supersteps:
        raise ValueError("No supersteps provided")
    if not all(supersteps):
        raise ValueError("No updates provided")
    found = await driver.blocking(Location.of, app.program, store, config)
    recorder = Recorder(store, config)
    cursor = Cursor(found.program, recorder, found.namespace)
    editor = Editor(Run(app, config, cursor, driver, Options()), recorder, found)
    try:
        steps = [[StateUpdate(*update) for update in updates] for updates in supersteps]
        await driver.blocking(editor.load, steps[0][0].as_node == END)
        for update in (update for updates in steps for update in updates):
            editor.read(update)  # So that a mistake in a later step leaves the thread as it was.
        for updates in steps:
            await editor.apply(updates)
        await driver.blocking(editor.finish)
    finally:
        driver.close()
    assert cursor.at is not None
    return config_at(recorder.name, cursor.at)


class Editor:
    def __init__(self, run: Run, recorder: Recorder, found: Location) -> None:
        self._run, self._cursor, self._program = run, run.cursor, run.program
        self._recorder, self._found = recorder, found
        self._chain: list[Checkpoint] = []
        self._live = True
        """Whether the step at the cursor can still go on, so that what it has done so far counts."""
        self._root: Cursor | None = None
        """HEAD, if this edits what a persistent subgraph remembers between its calls."""

    def load(self, ending: bool) -> None:
        """`ending`: the first edit is as END, which applies recorded results even at an old checkpoint."""
        found, cursor = self._found, self._cursor
        if found.namespace and found.at is None:
            raise InvalidUpdateError(f"the subgraph {found.namespace!r} has not run in this thread yet")
        cursor.load(found.at)
        self._run.limit_steps()
        if found.thread is not None and found.at is not None:
            self._chain = chain_to(found.thread, found.at)
            self._live = is_live(found.thread, self._chain)
            cursor.enclosing = found.at.commit.enclosing
            if self._live or ending:
                cursor.progress = Progress.of(found.thread, found.at)
                cursor.progress.load()
            if not self._live and found.namespace and ":" not in found.namespace:
                self._notice_memory(found.thread, found.at)

    def _notice_memory(self, thread: Thread, at: Checkpoint) -> None:
        head, latest = thread.head(), current(thread, at.commit.namespace)
        if (
            head
            and latest
            and latest.id == at.id
            and at.commit.checkpoint_id in head.commit.subgraphs.values()
        ):
            self._root = Cursor(self._run.app.program, self._recorder)
            self._root.load(head)
            self._cursor.enclosing = within(head)
            self._cursor.agenda.caller = at.commit.namespace

    def _open(self) -> None:
        """Called just before the first write. An edit in a subgraph's past forks the graphs around it."""
        if self._recorder.is_open:
            return
        start = self._root.at if self._root else self._chain[0] if self._chain else None
        self._recorder.open(self._found.thread, start)
        if len(self._chain) > 1 and not self._live and self._root is None:
            fork = rewind(self._recorder, self._chain, edited=self._chain[-1])
            self._cursor.enclosing = within(fork.made[self._chain[-2].commit.namespace])

    def finish(self) -> None:
        if (root := self._root) is not None:
            cursor = self._cursor
            root.subgraphs = {**root.subgraphs, **cursor.subgraphs, cursor.namespace: cursor.checkpoint_id}
            steer(root, Result())
        self._recorder.writer.flush()

    def read(self, update: StateUpdate) -> Result:
        values, node = update.values, update.as_node
        nodes = self._program.blueprint.nodes
        if node not in (None, START, END, _INPUT, _COPY) and node not in nodes:
            raise InvalidUpdateError(
                f"Node {node} does not exist. {did_you_mean(str(node), nodes) or ''}".strip()
            )
        if node in (END, _COPY) and values is not None and not (node == _COPY and isinstance(values, list)):
            raise InvalidUpdateError(f"as_node={node!r} takes no values; pass None")
        result = read_from_caller(self._cursor, None if node == _COPY else values, as_input=node == _INPUT)
        for key in result.ignored:
            fields = self._program.blueprint.input.fields if node == _INPUT else self._program.fields
            hint = did_you_mean(key, fields) or f"Its keys are {list(fields)}."
            raise InvalidUpdateError(f"the state has no key {key!r}. {hint}")
        return result

    async def apply(self, updates: list[StateUpdate]) -> None:
        cursor, blocking = self._cursor, self._run.driver.blocking
        if self._recorder.is_open:
            await blocking(cursor.catch_up)
        updates = [self._with_node(update) for update in updates]
        first = updates[0]
        if len(updates) > 1 and any(update.as_node is None for update in updates):
            raise InvalidUpdateError("as_node is required when applying multiple updates")
        if len(updates) > 1 and any(update.as_node in (END, _INPUT, _COPY) for update in updates):
            raise InvalidUpdateError(f"Cannot apply multiple updates with as_node {END}, {_INPUT} or {_COPY}")
        if first.as_node == _COPY:
            await blocking(self._copy)
        elif first.as_node == _INPUT:
            await blocking(self._give_input, self.read(first))
        elif first.as_node is None:
            await self._amend(self.read(first))
        else:
            await self._stand_in(updates)
        self._live = True
        if first.as_node == _COPY and first.values:
            await self.apply([StateUpdate(*update) for update in first.values])

    def _with_node(self, update: StateUpdate) -> StateUpdate:
        if update.as_node is not None:
            return update
        tasks = self._cursor.agenda.tasks
        if update.task_id is not None:
            return update._replace(as_node=self._task(update.task_id).node)
        not_begun = self._cursor.at is None or [task.node for task in tasks] == [START]
        return update._replace(as_node=START) if not_begun else update

    def _task(self, id: str) -> Task:
        tasks = {task.id: task for task in self._cursor.agenda.tasks}
        if id not in tasks:
            raise InvalidUpdateError(f"this checkpoint has no task {id!r}; its tasks are {list(tasks)}")
        return tasks[id]

    def _copy(self) -> None:
        if (at := self._cursor.at) is None:
            raise InvalidUpdateError("Cannot copy a non-existent checkpoint")
        self._open()
        self._cursor.catch_up(Fork(self._recorder).of(at, self._cursor.enclosing, beside=True))

    def _give_input(self, result: Result) -> None:
        cursor = self._cursor
        self._open()
        agenda = cursor.agenda.renewed()
        agenda.tasks = [Task(START), *(task for task in agenda.tasks if task.node != START)]
        cursor.commit("input", agenda)
        job = Job(self._run, agenda.tasks[0], cursor.step + 1, result=result)
        conclude(job)
        cursor.record([job.log])

    async def _amend(self, result: Result) -> None:
        """Change values only. Whatever chose the next nodes chooses again."""
        cursor, program, old = self._cursor, self._program, self._cursor.agenda
        assert cursor.at is not None
        writers, amended = await self._run.driver.blocking(_last_writers, cursor.at)
        cursor.state.merge(result.writes)
        details: dict[str, Any] = {"keeps": True} if result.goto else {}
        agenda = old.renewed()
        if writers:
            jobs = [self._job(str(event.node), Result()) for event in writers]
            await self._route(jobs)
            chosen: list[Target] = []
            for event, job in zip(writers, jobs, strict=True):
                goto = stored_targets(event, "goto") or ()
                chosen += program.successors.get(job.task.node, ())
                chosen += [target for target in goto if isinstance(target, str)] + list(job.choice[1])
                if not amended and (sends := [target.node for target in goto if isinstance(target, Parcel)]):
                    details["cancelled"] = [*details.get("cancelled", ()), *sends]
            agenda.schedule(program, old.settled, chosen)
        if cursor.namespace and self._live:  # The root shows this step's questions, whose ids must hold.
            ids = {task.node: task.id for task in old.tasks if not task.parcel}
            agenda.tasks = [
                task.renewed("" if task.parcel else ids.get(task.node, "")) for task in agenda.tasks
            ]
        started = self._keep_effects(old, agenda)
        await self._commit(agenda.plus(result.goto), [edit_event(cursor, result, None, None, details)])
        self._recorder.writer.record([moved(effect, cursor.at) for effect in started], cursor.at)

    def _keep_effects(self, old: Agenda, new: Agenda) -> list[Recorded]:
        """A node that waits for an answer goes on with the effect that it has started, under the same key."""
        successors, started = {task.node: task for task in new.tasks if not task.parcel}, []
        for task in old.tasks:
            record = self._cursor.progress[task.id]
            if task.parcel or task.node not in successors or record.error or record.result or record.claimed:
                continue
            if record.handover is not None:
                continue  # The question is its error handler's, and the node's effect is over.
            for effect in (one for one in record.events if one.event.details.get("key") == task.key):
                if record.questions or "carried" in effect.event.details:
                    successors[task.node].id, successors[task.node].key = task.id, task.key
                    started.append(effect)
        return started

    async def _stand_in(self, updates: list[StateUpdate]) -> None:
        """Act as nodes. If they are among those of a step, the rest of that step stays as it is."""
        cursor, source = self._cursor, self._cursor.at
        ending = updates[0].as_node == END
        progress = cursor.progress
        replaced = [self._replaced_by(update) for update in updates]
        gone = {task.id for tasks in replaced for task in tasks}
        others = [task for task in cursor.agenda.tasks if (gone or ending) and task.id not in gone]
        finished = sorted((task for task in others if progress[task.id].finished), key=merge_order)
        remaining = [] if ending else [task for task in others if not progress[task.id].finished]
        siblings = [Job(self._run, task, cursor.step + 1, progress[task.id]) for task in finished]
        edits = [self._job(str(update.as_node), self.read(update)) for update in updates]
        await self._route([*siblings, *edits])
        events: Log = [event for job in siblings for event in job.log]
        for job, tasks in zip(edits, replaced, strict=True):
            assert job.result is not None
            events += [
                one
                for task in tasks
                for one in progress[task.id].events
                if one is not progress[task.id].result
            ]
            details = {"keeps": True} if remaining or ending else {}
            events.append(
                edit_event(
                    cursor, job.result, job.task.node, tasks[0].id if tasks and self._live else None, details
                )
            )
        for jobs in (siblings, edits):
            cursor.state.merge([write for job in jobs for write in job.writes])
            cursor.subgraphs = {
                **cursor.subgraphs,
                **{k: v for job in jobs for k, v in job.subgraphs.items()},
            }
        before = cursor.agenda if gone or ending else cursor.agenda.cancelled(self._program)
        kept = remaining if self._live else [task.renewed() for task in remaining]
        await self._commit(
            before.after(self._program, [job.choice for job in (*siblings, *edits)], kept), events
        )
        if remaining and self._live:
            assert source is not None and cursor.at is not None
            await self._run.driver.blocking(carry, self._recorder, source, cursor.at, remaining)

    def _replaced_by(self, update: StateUpdate) -> list[Task]:
        tasks = [task for task in self._cursor.agenda.tasks if update.as_node in self._names(task)]
        if update.task_id is None or len(tasks) < 2:
            return tasks
        if (task := self._task(update.task_id)) not in tasks:
            raise InvalidUpdateError(f"the task {task.id!r} runs {task.node!r}, not {update.as_node!r}")
        return [task]

    def _names(self, task: Task) -> tuple[str, ...]:
        """Its node, and the error handler that has taken it over."""
        failure = self._cursor.progress[task.id].handover
        return (task.node, failure.event.details["handler"]) if failure else (task.node,)

    def _job(self, node: str, result: Result) -> Job:
        return Job(self._run, Task(node, id=self._cursor.checkpoint_id), self._cursor.step + 1, result=result)

    async def _route(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if not job.finished:
                self._run.driver.start([job], None, False)
                await self._run.driver.finished()
                if job.error is not None:
                    raise job.error

    async def _commit(self, agenda: Agenda, events: Log) -> None:
        events += self._cursor.seal()
        known = [task for task in agenda.tasks if task.node in self._program.blueprint.nodes]
        self._run.prepare(Agenda(known))
        await self._run.driver.blocking(self._open)
        self._cursor.commit("update", agenda, events)


def _last_writers(at: Checkpoint) -> tuple[list[Event], bool]:
    """The events whose nodes chose the tasks of `at`, and whether an edit has amended that choice already.

    There are none if the tasks are not one step's choice, as after standing in for part of a step.
    """
    amended = False
    here: Checkpoint | None = at
    while here is not None and START not in here.commit.next:
        events = [one.event for one in here.events() if one.event.kind in ("write", "input", "edit")]
        if any("keeps" in event.details for event in events):
            break
        if writers := [event for event in events if event.node is not None]:
            return writers, amended
        amended = amended or any(event.kind == "edit" for event in events)
        here = here.parent()
    return [], amended
