"""One run of one graph: the loop of steps."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import attrs

from .agenda import Agenda, merge_order
from .answers import release_answers
from .configs import run_id_of
from .cursor import Cursor, Log
from .drivers import Abandoned, Driver
from .effects import Guard
from .errors import GraphInterrupt, GraphRecursionError, ParentCommand
from .jobs import Job
from .logs import conclude, error_event
from .opening import open_nested, open_root
from .progress import FRESH, Progress
from .questions import Dialogue
from .reuse import Memory, context_digest
from .streams import Keys, Listener, Streams, path_of, with_interrupts
from .types import START, All, Command, Config, Interrupt
from .warm import Warm, keep

if TYPE_CHECKING:
    from .compiled import CompiledStateGraph
    from .langchain import RunTrace

RECURSION_LIMIT = 10_007


@attrs.frozen(kw_only=True, slots=False)
class Options:
    context: Any = None
    output_keys: Keys = None
    interrupt_before: All | Sequence[str] = ()
    interrupt_after: All | Sequence[str] = ()
    listeners: Sequence[Listener] = ()
    repeat_effects: bool = False
    reuse: bool = False


class Run:
    trace: RunTrace | None = None
    warm: Warm | None = None
    resuming = False
    """Whether the current step was scheduled before this run began."""
    holds_answers = False
    """Whether it recorded answers whose tasks may not have been heard of since."""
    abandoned = False
    last_step = RECURSION_LIMIT

    def __init__(
        self,
        app: CompiledStateGraph[Any, Any, Any, Any],
        config: Config,
        cursor: Cursor,
        driver: Driver,
        options: Options,
        caller: Job | None = None,
        call: str = "",
    ) -> None:
        """A subgraph's run has the `caller` that waits for it, and the name of that `call`."""
        self.app, self.config, self.cursor, self.driver, self.options = app, config, cursor, driver, options
        self.program, self.caller, self._call = cursor.program, caller, call
        self.context = self.program.blueprint.context_from(options.context)
        listeners = options.listeners
        if caller is not None:
            listeners = [*listeners, *(one for one in caller.run.streams.listeners if one.subgraphs)]
            self.context = caller.run.context if self.context is None else self.context
        self.streams: Streams = Streams(cursor, listeners, options.output_keys)
        self.jobs: list[Job] = []
        self.lock = threading.Lock()
        self.dialogue = Dialogue()
        self.guard: Guard = Guard(options.repeat_effects or bool(caller and caller.run.guard.allowed))
        self.memory: Memory | None = Memory() if options.reuse else caller.run.memory if caller else None
        self._limit: int = config.get("recursion_limit", RECURSION_LIMIT)
        if self._limit < 1:
            raise ValueError("recursion_limit must be at least 1")
        self._has_output = self._is_durable = False

    @property
    def root(self) -> Run:
        return self if self.caller is None else self.caller.run.root

    @property
    def run_id(self) -> str | None:
        return run_id_of(self.root.config)

    @cached_property
    def context_digest(self) -> str | None:
        return context_digest(self.context)

    def limit_steps(self) -> None:
        """Count the recursion limit from the cursor."""
        self.last_step = self.cursor.step + self._limit + 2

    async def main(self, input: Any) -> Any:
        """Run until the graph ends or pauses, and return what `invoke` does."""
        try:
            try:
                if self.caller is None:
                    self.resuming = await self.driver.blocking(open_root, self, input)
                else:
                    self.resuming = await self.driver.blocking(
                        open_nested, self, input, self.caller, self._call
                    )
                self._start_trace(input)
                output = self._output(await self._steps())
            finally:
                await self._wind_up()
        except BaseException as error:
            if self.trace is not None:
                self.trace.fail(error)
            if isinstance(error, ParentCommand) and self.caller and error.command.graph == Command.PARENT:
                raise ParentCommand(attrs.evolve(error.command, graph=self.caller.namespace)) from None
            raise
        if self.trace is not None:
            self.trace.end(output)
        return output

    def _start_trace(self, input: Any) -> None:
        tapped = [one for one in self.options.listeners if "messages" in one.modes]
        needed = "langchain_core" if tapped else "langchain_core.runnables.config"
        if needed not in sys.modules and not self.config.get("callbacks"):
            return
        from .langchain import RunTrace

        def on_message(chunk: Any) -> None:
            path = path_of(chunk[1].get("langgraph_checkpoint_ns", "").rpartition("|")[0])
            for listener in tapped:
                listener.receive(path, "messages", chunk)

        subgraphs = any(one.subgraphs for one in tapped)
        self.trace = RunTrace(self.config, self.app.name, input, on_message if tapped else None, subgraphs)

    async def _steps(self) -> Sequence[Interrupt[Any]] | None:
        """Returns None if the graph ended, or else its questions: none at a breakpoint."""
        cursor, streams, options = self.cursor, self.streams, self.options
        if self.resuming:
            self.jobs, self._has_output = self.prepare(cursor.agenda, cursor.progress), True
            streams.values(cursor.state.values)
        elif streams.shows_checkpoints and cursor.recorder:
            await cursor.recorder.persist(self.driver)
        streams.checkpoint()
        while True:
            if options.listeners:
                await self.driver.deliver()
            if cursor.step >= self.last_step:
                raise GraphRecursionError(
                    f"Recursion limit of {self._limit} reached "
                    "without hitting a stop condition. You can raise it with the `recursion_limit` setting."
                )
            if not (jobs := self.jobs):
                self._is_durable = not self.resuming and cursor.recorder is not None and cursor.recorder.eager
                return None
            if options.interrupt_before and not self.resuming and _among(jobs, options.interrupt_before):
                return ()
            if self.caller is not None and self._is_unwanted():
                raise Abandoned()
            if (interrupts := await self._step(jobs)) is not None:
                self.holds_answers &= not all(job.finished or job.has_asked for job in jobs)
                return interrupts
            self.resuming = self.holds_answers = False
            if options.interrupt_after and _among(jobs, options.interrupt_after):
                return ()

    def _is_unwanted(self) -> bool:
        return self.abandoned or (self.caller is not None and self.caller.run._is_unwanted())

    def prepare(self, agenda: Agenda, progress: Progress = FRESH, step: int | None = None) -> list[Job]:
        """The jobs of a step. Building their inputs is what validates the state."""
        step = self.cursor.step + 1 if step is None else step
        return [Job(self, task, step, progress[task.id]) for task in agenda.tasks]

    async def _step(self, jobs: list[Job]) -> Sequence[Interrupt[Any]] | None:
        driver, streams = self.driver, self.streams
        if self.memory is not None:
            await driver.blocking(self.memory.recall, jobs)
        if self.program.has_effects and (notices := await driver.blocking(self.root.guard.admit, jobs)):
            streams.paused(notices)
            return notices
        if streams.modes:
            streams.started(jobs)
            await driver.deliver()
        if len(jobs) == 1:
            jobs[0].alone = True
        last = await self._perform(jobs)
        if last is None:
            paused = (job.error for job in jobs if isinstance(job.error, GraphInterrupt))
            return [interrupt for pause in paused for interrupt in pause.interrupts]
        try:
            self._commit(jobs, last)
        except Exception:
            streams.ended(last)
            raise
        if self.cursor.recorder is not None:
            await self.cursor.recorder.persist(driver)
        if not self._has_output:
            self._has_output = streams.shows_any(jobs)
        if streams.modes:
            streams.ended(last)
            if streams.shows_any(jobs):
                streams.values(self.cursor.state.values)
            streams.checkpoint()
        return None

    async def _perform(self, jobs: list[Job]) -> list[Job] | None:
        """Run what is left of a step. Returns the jobs that ended last, or None if it paused."""
        driver = self.driver
        todo, ended = jobs, []
        if len(jobs) > 1 or jobs[0].result is not None:
            todo = [job for job in jobs if not job.finished]
            ended = [job for job in jobs if job.finished and not job.logged and job.node]
        if not (waiting := len(todo)):
            return ended
        try:
            driver.start(todo, self.config.get("max_concurrency"), self.streams.chatty)
            while waiting:
                batch = await driver.finished()
                waiting -= len(batch)
                ended += batch
                if not waiting and all(map(_succeeded, jobs)):
                    return ended
                batch, ended = ended, []
                await self._set_aside(batch)
                for job in batch:
                    if job.error is not None and not isinstance(job.error, GraphInterrupt):
                        raise job.failure()
                if waiting and self.options.listeners:
                    await driver.deliver()
        except BaseException as error:
            self.abandoned = not isinstance(error, Exception)
            await self._set_aside([*ended, *await driver.stop(patient=not self.abandoned)])
            raise
        return None

    async def _set_aside(self, jobs: list[Job]) -> None:
        """Store what jobs did while their step is unfinished, and only then tell of it."""
        if jobs and (recorder := self.cursor.recorder) is not None:
            for job in jobs:
                conclude(job, set_aside=True)
            self.cursor.record([job.log for job in jobs])
            await recorder.persist(self.driver, now=not all(job.finished for job in jobs))
        self.streams.ended(jobs)

    def _commit(self, jobs: list[Job], last: list[Job]) -> None:
        cursor = self.cursor
        if len(jobs) > 1:
            jobs = _in_merge_order(jobs)
        try:
            if not cursor.state.merged:
                cursor.state.merge([write for job in jobs for write in job.writes])
            mutation = cursor.seal(jobs)
            agenda = cursor.agenda.after(self.program, [job.choice for job in jobs])
            self.jobs = self.prepare(agenda, step=cursor.step + 2)
        except Exception as error:
            self.jobs = []
            if cursor.recorder is not None:
                cursor.record([[error_event(job, error, discards=True) for job in jobs]])
            raise
        events: Log = list(cursor.progress[None].events)
        for job in last:
            conclude(job)
        for job in jobs:
            events += job.log
            if job.subgraphs:
                cursor.subgraphs = {**cursor.subgraphs, **job.subgraphs}
        cursor.commit("loop", agenda, events + mutation)

    def _output(self, interrupts: Sequence[Interrupt[Any]] | None) -> Any:
        state, streams = self.cursor.state, self.streams
        values = state.values
        if interrupts is not None:
            if self.caller is not None:
                raise GraphInterrupt(tuple(interrupts))
            done = _in_merge_order(
                [job for job in self.jobs if job.finished and (job.logged or not job.follows)]
            )
            if streams.shows_any(done):
                values = state.preview([write for job in done for write in job.writes])
                self._has_output = True
                streams.values(values)
            if not interrupts:
                streams.paused(())
        elif self.caller is None and self.cursor.recorder and self.cursor.at:
            before = None if streams.shows_live_values else self.warm
            thread = self.cursor.recorder.thread
            values = keep(self.program, thread, self.cursor.at, state, before)
        shown = self.program.present(values, streams.keys) if self._has_output or interrupts else None
        return with_interrupts(shown, interrupts or ())

    async def _wind_up(self) -> None:
        """Whatever ended the run, all that it did is durable afterwards."""
        cursor, caller, recorder = self.cursor, self.caller, self.cursor.recorder
        self.driver.close()
        self.jobs = []
        if recorder is None or not recorder.is_open:
            return
        if caller is None:
            if self.holds_answers:
                await self.driver.blocking(release_answers, cursor)
            if not self._is_durable:
                await recorder.persist(self.driver, now=True)
        elif cursor.at is not None:
            with caller.run.lock:
                caller.children = {**caller.children, cursor.namespace: cursor.at.hash}
                own = {cursor.namespace: cursor.checkpoint_id} if cursor.agenda.caller else {}
                caller.subgraphs = {**caller.subgraphs, **cursor.subgraphs, **own}


def _in_merge_order(jobs: list[Job]) -> list[Job]:
    return sorted(jobs, key=lambda job: merge_order(job.task))


def _succeeded(job: Job) -> bool:
    return job.error is None and job.finished


def _among(jobs: Sequence[Job], nodes: All | Sequence[str]) -> bool:
    return any(job.task.node != START and (nodes == "*" or job.task.node in nodes) for job in jobs)
