"""Carrying out one task: its node, with retries, then its routers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar, Token
from functools import cached_property
from typing import TYPE_CHECKING, Any

import attrs

from elsewhen.eventstore import NOTHING, Event, decode, now

from .agenda import STORED, Target, Task, derive_id
from .blueprint import Action, Node
from .cursor import Log
from .errors import GraphBubbleUp, NodeError, ParentCommand
from .handlers import hand_over, resume_handler
from .namespaces import task_namespace
from .progress import BLANK, TaskRecord
from .results import Result, read_output, stored_result, targets_of
from .schema import Write
from .surroundings import task_config, task_runtime
from .timeouts import Watch, call_within, stir
from .types import START, Config, RetryPolicy, Runtime, TimeoutPolicy

if TYPE_CHECKING:
    from .drivers import Driver
    from .runs import Run

CURRENT: ContextVar[Job | None] = ContextVar("elsewhen_job", default=None)
LANES: ContextVar[tuple[int, ...]] = ContextVar("elsewhen_lanes", default=())
"""Which of a task's concurrent strands is running. Each numbers its own questions and calls of subgraphs."""
_ROUTING = (0,)


class Job:
    """Every step makes one, so what few jobs need is a default of the class, or is made on first use."""

    node: Node | None = None
    """None for the task that takes in the input, and for an edit that only needs its routers run."""
    input: Any = None
    alone = False
    """Whether it is the only task of its step, and so may merge its writes straight into the state."""
    error: BaseException | None = None
    fault: NodeError | None = None
    """The failure of the task's own node, once `node` is its error handler."""
    watch: Watch | None = None
    ended = False
    has_asked = False
    logged = False
    """Whether `log` has the event of its result."""
    follows: str | None = None
    attempt = 1
    started = duration = 0
    questions = calls = 0
    """How many questions it has asked, and how many graphs it has called."""
    rejected: str | None = None
    """The id of a question whose answer did not fit its schema."""
    tokens: Mapping[str, int] | None = None
    children: Mapping[str, str] = NOTHING
    subgraphs: Mapping[str, str] = NOTHING
    _config: Config | None = None

    def __init__(
        self, run: Run, task: Task, step: int, record: TaskRecord = BLANK, result: Result | None = None
    ) -> None:
        self.run, self.task, self.step, self.record, self.result = run, task, step, record, result
        self.name = task.node
        """The node that the task's events, updates and edges belong to: its own, or the error handler."""
        self.log: Log = list(record.events)
        program = run.program
        if result is None and record.result is not None:
            self._recall(record.result.event)
        elif result is None and task.node == START:
            self.result = Result()  # Its input was pruned.
        elif result is None:
            self.node = program.node(task.node)
            self.input = self.input_for(self.node)
            if record.handover is not None:
                resume_handler(self, record.handover.event)
        if self.result is not None and self.name not in program.branches:
            self.result.routes = ()

    def input_for(self, node: Node) -> Any:
        run = self.run
        if (parcel := self.task.parcel) is None:
            return node.input.build(run.cursor.state.values, run.last_step - self.step)
        if parcel.arg is STORED and parcel.blob is not None:
            return decode(parcel.blob, run.program.classes, strict=True)
        return parcel.arg

    def _recall(self, event: Event) -> None:
        self.result, self.logged = stored_result(self.run.program, event), True
        self.subgraphs = event.details.get("subgraphs", NOTHING)
        self.name = event.node or self.name

    def restart_as(self, handler: Node, fault: NodeError) -> None:
        """Forget all that the failed node did, but for where it left persistent subgraphs."""
        self.node, self.name, self.fault, self.attempt = handler, handler.name, fault, 1
        self.questions = self.calls = 0
        self.tokens, self.children, self._config = None, NOTHING, None
        self._numbers.clear()
        self.namespace = task_namespace(self.run.cursor.namespace, attrs.evolve(self.task, node=self.name))

    @property
    def finished(self) -> bool:
        return self.result is not None and self.result.routes is not None

    @property
    def writes(self) -> Sequence[Write]:
        return self.result.writes if self.result else ()

    @property
    def choice(self) -> tuple[str, Sequence[Target]]:
        """Its node, and where its `Command` and its routers lead."""
        assert self.result is not None and self.result.routes is not None
        goto, routes = self.result.goto, self.result.routes
        return self.name, [*goto, *routes] if goto else routes

    @property
    def is_repeat(self) -> bool:
        """Whether it may have run before, and left subgraphs half done."""
        return self.attempt > 1 or self.run.resuming

    @property
    def only_blocks(self) -> bool:
        """Whether it can run on a thread from start to end, never needing an event loop."""
        branches = self.run.program.branches
        if self.result is None and (node := self.node):
            if node.action.acall or node.retry or (self.task.parcel and self._timeout):
                return False
            if (other := node.handler) and (other.action.acall or other.retry or other.name in branches):
                return False
        return not any(branch.action.acall for branch in branches.get(self.name, ()))

    @property
    def _timeout(self) -> TimeoutPolicy | None:
        assert self.node is not None
        parcel = self.task.parcel
        return parcel.timeout if parcel and parcel.timeout and not self.fault else self.node.timeout

    @property
    def must_be_heard(self) -> bool:
        """Whether it acts on an answer or has an effect, on a thread that no cancellation can stop.

        Were the run to end without its result, the next one would do the same again.
        """
        if self.node is None or not (
            self.node.effects or self.run.root.holds_answers or self.root.record.answers
        ):
            return False
        action = self.node.action
        return action.acall is None or getattr(action.source, "only_blocks", False) is True

    async def perform(self, driver: Driver) -> None:
        """Run it, in a context of its own. Never raises: a failure or a pause is left in `error`."""
        if CURRENT.set(self).old_value is not Token.MISSING:
            LANES.set(())
            stir(self.run.caller)
        self.started = now()
        try:
            if self.run.trace is None:
                await self._perform(driver, None)
            else:
                policy = self.node.trace if self.node else None
                with self.run.trace.task(self.name, self.config, self.input, policy) as span:
                    try:
                        await self._perform(driver, span)
                    finally:
                        self.tokens = span.tokens
        except BaseException as error:
            self.error = error
        self.duration = now() - self.started
        if self.error is not None and await hand_over(self, driver):
            await self.perform(driver)
            return
        self.ended = True
        if self.run.caller is not None:
            stir(self.run.caller)
        self._config = None  # It refers to this job, and would keep the input alive until a collection.

    async def _perform(self, driver: Driver, span: Any) -> None:
        program, state, node = self.run.program, self.run.cursor.state, self.node
        retry = node.retry if node else ()
        if (result := self.result) is None:
            output = await (self._retrying(self._call_node, driver) if retry else self._call_node(driver))
            result = read_output(program, program.blueprint.state, program.fields, output, state.saved)
            if state.saved:
                result.blobs = state.encode(result.writes, self.alone)
            if span is not None:
                span.output = output
        if self.name not in program.branches:
            self.result, result.routes = result, ()
            return
        if self.alone and not state.merged:
            state.merge(result.writes)
        self._view = state.values if state.merged else state.preview(result.writes)
        self.result = result
        LANES.set(_ROUTING)
        result.routes = await (self._retrying(self._route, driver) if retry else self._route(driver))

    async def _call_node(self, driver: Driver) -> Any:
        assert self.node is not None
        action = self.node.action
        arguments = self._arguments(action) if action.wants else NOTHING
        try:
            if (self.node.timeout or self.task.parcel) and (timeout := self._timeout):
                return await call_within(timeout, self, driver, action, arguments)
            return await driver.call(action, self.input, arguments)
        except ParentCommand as command:
            if command.command.graph != self.namespace:
                raise
            return attrs.evolve(command.command, graph=None)

    async def _route(self, driver: Driver) -> Any:
        run, destinations = self.run, []
        for branch in run.program.branches[self.name]:
            action, input = branch.action, branch.input.build(self._view, run.last_step - self.step)
            choice = await driver.call(action, input, self._arguments(action) if action.wants else NOTHING)
            destinations += branch.targets(choice)
        return targets_of(run.program, destinations, run.cursor.state.saved)

    async def _retrying(self, attempt: Callable[[Driver], Awaitable[Any]], driver: Driver) -> Any:
        assert self.node is not None
        while True:
            try:
                return await attempt(driver)
            except GraphBubbleUp:
                raise
            except Exception as error:
                policy = next((policy for policy in self.node.retry if policy.covers(error)), None)
                if policy is None or self.attempt >= policy.max_attempts or self.root.rejected:
                    raise
                if self.run.abandoned:
                    raise
            await driver.sleep(_backoff(policy, self.attempt))
            self.attempt += 1
            self._numbers.clear()

    def _arguments(self, action: Action) -> dict[str, Any]:
        return {name: self.fault if name == "error" else getattr(self, name) for name in action.wants}

    @cached_property
    def namespace(self) -> str:
        return task_namespace(self.run.cursor.namespace, self.task)

    @property
    def root(self) -> Job:
        """The task of the root graph that this one is, or runs within."""
        return self if self.run.caller is None else self.run.caller.root

    @property
    def saved(self) -> Job | None:
        """The nearest task, from this one outwards, whose graph has checkpoints."""
        return self if self.run.cursor.recorder else self.run.caller and self.run.caller.saved

    def next_question(self) -> str:
        """The id of the next question that this task asks: the same each time that its node starts over."""
        self.questions += 1
        asker = f"{self.task.id}!" if self.fault else self.task.id
        return derive_id(f"{asker}?{self._next_number('question')}").replace("-", "")

    def next_call(self) -> str:
        """The name of the next call that this task makes of a graph."""
        self.calls += 1
        numbers = self._next_number("call")
        return self.namespace if numbers == (0,) else "|".join([self.namespace, *map(str, numbers)])

    def _next_number(self, kind: str) -> tuple[int, ...]:
        lanes = LANES.get()
        with self.run.lock:
            self._numbers[kind, lanes] += 1
            return (*lanes, self._numbers[kind, lanes] - 1)

    @cached_property
    def _numbers(self) -> Counter[tuple[str, tuple[int, ...]]]:
        return Counter()

    @property
    def triggers(self) -> tuple[str, ...]:
        pushed = self.task.parcel or self.fault
        return ("__pregel_push",) if pushed else self.run.program.triggers(self.task.node)

    @property
    def config(self) -> Config:
        if self._config is None:
            self._config = task_config(self)
        return self._config

    def writer(self, chunk: Any) -> None:
        stir(self)
        self.run.streams.emit("custom", chunk)

    @property
    def runtime(self) -> Runtime[Any]:
        return task_runtime(self)

    def failure(self) -> BaseException:
        assert self.error is not None
        if isinstance(self.error, Exception) and not isinstance(self.error, GraphBubbleUp):
            self.error.add_note(f"During task with name {self.name!r} and id {self.task.id!r}")
        return self.error


def _backoff(policy: RetryPolicy, attempt: int) -> float:
    import random

    interval = min(policy.max_interval, policy.initial_interval * policy.backoff_factor ** (attempt - 1))
    return interval + random.uniform(0, 1) if policy.jitter else interval
