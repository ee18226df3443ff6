"""A compiled graph: the calls that users make."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack

from typing_extensions import TypeVar

from elsewhen.eventstore import NotFound, Store

from .blueprint import Blueprint, Node
from .configs import merged, thread_name
from .drivers import SyncDriver, finish
from .editing import edit
from .errors import Unsupported
from .jsonschemas import json_schema
from .launching import RunOptions, launch
from .plans import Plan, plan
from .program import Program
from .runnable import RunnableMethods
from .schema import ROOT
from .snapshots import Location, StateSnapshot, read_history, read_state
from .streams import reader
from .types import START, All, Config, ContextT, StateT, StateUpdate, StreamMode

if TYPE_CHECKING:
    from .async_driver import AsyncDriver
    from .drawing import Drawing

InputT = TypeVar("InputT", default=Any)
OutputT = TypeVar("OutputT", default=Any)

Modes = StreamMode | Sequence[StreamMode]
AnyConfig = Mapping[str, Any]

_HISTORY_PAGE = 100


class CompiledStateGraph(RunnableMethods, Generic[StateT, ContextT, InputT, OutputT]):
    """Made by `StateGraph.compile`. The keyword arguments of a run are listed in `RunOptions`."""

    builder: Any = None

    def __init__(
        self,
        blueprint: Blueprint,
        *,
        checkpointer: Store | bool | None = None,
        interrupt_before: All | Sequence[str] = (),
        interrupt_after: All | Sequence[str] = (),
        name: str = "LangGraph",
        debug: bool = False,
    ) -> None:
        if not isinstance(checkpointer, Store | bool | None):
            raise Unsupported(
                f"{type(checkpointer).__name__} as a checkpointer, only a Store or its own InMemorySaver"
            )
        self.blueprint, self.program = blueprint, Program(blueprint)
        self.checkpointer, self.name, self.debug = checkpointer, name, debug
        self.interrupt_before_nodes, self.interrupt_after_nodes = interrupt_before, interrupt_after
        self.config: Config | None = None
        self.stream_mode: StreamMode = "updates"

    @property
    def nodes(self) -> dict[str, Node | None]:
        return {START: None, **self.blueprint.nodes}

    def invoke(
        self,
        input: Any,
        config: AnyConfig | None = None,
        *,
        stream_mode: Modes = "values",
        **options: Unpack[RunOptions],
    ) -> Any:
        """Run until the graph ends or pauses, and return the state. With None as input, go on or replay."""
        if stream_mode != "values":
            return list(self.stream(input, config, stream_mode=stream_mode, **self._for_output(options)))
        return finish(launch(self, config, SyncDriver(), [], self._for_output(options)).main(input))

    async def ainvoke(
        self,
        input: Any,
        config: AnyConfig | None = None,
        *,
        stream_mode: Modes = "values",
        **options: Unpack[RunOptions],
    ) -> Any:
        if stream_mode != "values":
            chunks = self.astream(input, config, stream_mode=stream_mode, **self._for_output(options))
            return [chunk async for chunk in chunks]
        driver = _async_driver()
        return await driver.complete(launch(self, config, driver, [], self._for_output(options)).main(input))

    def _for_output(self, options: RunOptions) -> RunOptions:
        if options.get("output_keys") is None:
            output = self.blueprint.output
            options["output_keys"] = ROOT if output.is_root else list(output.fields)
        return options

    def stream(
        self,
        input: Any,
        config: AnyConfig | None = None,
        *,
        stream_mode: Modes | None = None,
        **options: Unpack[RunOptions],
    ) -> Iterator[Any]:
        """Run as `invoke` does, yielding chunks on the way. Leaving early leaves a thread that can go on."""
        driver = SyncDriver()
        listener = reader(driver.put, stream_mode or self.stream_mode, options.get("subgraphs", False))
        yield from driver.stream(launch(self, config, driver, [listener], options).main(input))

    async def astream(
        self,
        input: Any,
        config: AnyConfig | None = None,
        *,
        stream_mode: Modes | None = None,
        **options: Unpack[RunOptions],
    ) -> AsyncIterator[Any]:
        driver = _async_driver()
        listener = reader(driver.put, stream_mode or self.stream_mode, options.get("subgraphs", False))
        run = launch(self, config, driver, [listener], options)
        async with aclosing(driver.stream(run.main(input))) as chunks:
            async for chunk in chunks:
                yield chunk

    def get_state(self, config: AnyConfig, *, subgraphs: bool = False) -> StateSnapshot:
        """The checkpoint that `config` names, or else the thread's latest state."""
        return read_state(self.program, self._store(), merged(self.config, config), subgraphs)

    async def aget_state(self, config: AnyConfig, *, subgraphs: bool = False) -> StateSnapshot:
        return await _async_driver().blocking(lambda: self.get_state(config, subgraphs=subgraphs).loaded())

    def get_state_history(
        self,
        config: AnyConfig,
        *,
        filter: Mapping[str, Any] | None = None,
        before: AnyConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[StateSnapshot]:
        """The checkpoints of every branch, newest first."""
        return read_history(
            self.program, self._store(), merged(self.config, config), filter, merged(before), limit
        )

    async def aget_state_history(
        self,
        config: AnyConfig,
        *,
        filter: Mapping[str, Any] | None = None,
        before: AnyConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[StateSnapshot]:
        driver, history = (
            _async_driver(),
            self.get_state_history(config, filter=filter, before=before, limit=limit),
        )
        while page := await driver.blocking(lambda: list(islice(history, _HISTORY_PAGE))):
            for snapshot in page:
                yield snapshot

    def update_state(
        self, config: AnyConfig, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> Config:
        """Append a checkpoint with `values` merged in, as if from `as_node`, and return its config."""
        return self.bulk_update_state(config, [[StateUpdate(values, as_node, task_id)]])

    async def aupdate_state(
        self, config: AnyConfig, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> Config:
        return await self.abulk_update_state(config, [[StateUpdate(values, as_node, task_id)]])

    def bulk_update_state(self, config: AnyConfig, supersteps: Sequence[Sequence[StateUpdate]]) -> Config:
        """Append a checkpoint for each list of updates, and return the config of the last."""
        return finish(edit(self, self._store(), merged(self.config, config), supersteps, SyncDriver()))

    async def abulk_update_state(
        self, config: AnyConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> Config:
        return await edit(self, self._store(), merged(self.config, config), supersteps, _async_driver())

    def plan(self, config: AnyConfig) -> Plan:
        """What running again from this checkpoint would do and cost. It runs nothing; print it for words."""
        config = merged(self.config, config)
        found = Location.of(self.program, self._store(), config)
        if found.thread is None or found.at is None:
            raise NotFound(f"thread {thread_name(config)!r} has no checkpoint to plan from")
        return plan(found.thread, found.at)

    async def aplan(self, config: AnyConfig) -> Plan:
        return await _async_driver().blocking(self.plan, config)

    def store_or_none(self) -> Store | None:
        if self.checkpointer is True:
            raise RuntimeError("checkpointer=True cannot be used for root graphs: give it a Store")
        return self.checkpointer if isinstance(self.checkpointer, Store) else None

    def _store(self) -> Store:
        if (store := self.store_or_none()) is None:
            raise ValueError("No checkpointer set: compile the graph with checkpointer=Store.open(...)")
        return store

    def get_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> Iterator[tuple[str, Any]]:
        for name, node in self.blueprint.nodes.items():
            if node.subgraph is None or node.subgraph.checkpointer is False:
                continue
            inner = node.subgraph.get_subgraphs(recurse=True) if recurse else ()
            found = [(name, node.subgraph), *((f"{name}|{path}", graph) for path, graph in inner)]
            yield from (entry for entry in found if namespace in (None, entry[0]))

    async def aget_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> AsyncIterator[tuple[str, Any]]:
        for entry in self.get_subgraphs(namespace=namespace, recurse=recurse):
            yield entry

    def get_graph(self, config: AnyConfig | None = None, *, xray: int | bool = False) -> Drawing:
        from .drawing import draw

        return draw(self, xray)

    async def aget_graph(self, config: AnyConfig | None = None, *, xray: int | bool = False) -> Drawing:
        return self.get_graph(config, xray=xray)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self.get_graph()._repr_mimebundle_()

    def get_input_jsonschema(self, config: AnyConfig | None = None) -> dict[str, Any] | None:
        return json_schema(self.blueprint.input.type)

    def get_output_jsonschema(self, config: AnyConfig | None = None) -> dict[str, Any] | None:
        return json_schema(self.blueprint.output.type)

    def get_context_jsonschema(self) -> dict[str, Any] | None:
        return json_schema(self.blueprint.context)

    def copy(self, update: Mapping[str, Any] | None = None) -> Self:
        """The same graph with some attributes replaced, such as `checkpointer`."""
        twin = copy.copy(self)
        vars(twin).update(update or {})
        return twin

    def with_config(self, config: AnyConfig | None = None, **options: Any) -> Self:
        return self.copy({"config": merged(self.config, config, options)})


def _async_driver() -> AsyncDriver:
    from .async_driver import AsyncDriver  # Importing asyncio would double the import time of this package.

    return AsyncDriver()
