"""Lets a compiled graph stand where LangChain expects a `Runnable`, without importing LangChain."""

from __future__ import annotations

import functools
import sys
from collections.abc import AsyncIterator, Iterator
from typing import Any

from elsewhen.eventstore import require_extra

_BORROWED = frozenset(
    {
        *("batch", "abatch", "batch_as_completed", "abatch_as_completed", "astream_events", "astream_log"),
        *("transform", "atransform", "pipe", "pick", "assign", "bind", "map", "as_tool", "config_specs"),
        *("with_retry", "with_fallbacks", "with_listeners", "with_alisteners", "with_types", "get_name"),
        *(
            "InputType",
            "OutputType",
            "input_schema",
            "output_schema",
            "get_input_schema",
            "get_output_schema",
        ),
    }
)


class RunnableMethods:
    """A base for a class with `invoke`, `stream` and their twins; it borrows the rest of `Runnable`."""

    def __getattr__(self, name: str) -> Any:
        if name not in _BORROWED:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(_adapter()(self), name)

    def __or__(self, other: Any) -> Any:
        return _adapter()(self) | other

    def __ror__(self, other: Any) -> Any:
        return other | _adapter()(self)


def introduce(cls: type) -> None:
    """Make `isinstance(graph, Runnable)` true, if the program uses runnables."""
    if module := sys.modules.get("langchain_core.runnables.base"):
        module.Runnable.register(cls)


@functools.cache
def _adapter() -> Any:
    require_extra("langchain", "langchain_core")
    from langchain_core.runnables import Runnable

    class GraphRunnable(Runnable[Any, Any]):
        def __init__(self, graph: Any) -> None:
            self.graph, self.name = graph, graph.name

        @property
        def InputType(self) -> Any:
            return self.graph.blueprint.input.type

        @property
        def OutputType(self) -> Any:
            return self.graph.blueprint.output.type

        def invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
            return self.graph.invoke(input, config, **kwargs)

        async def ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
            return await self.graph.ainvoke(input, config, **kwargs)

        def stream(self, input: Any, config: Any = None, **kwargs: Any) -> Iterator[Any]:
            yield from self.graph.stream(input, config, **kwargs)

        def astream(self, input: Any, config: Any = None, **kwargs: Any) -> AsyncIterator[Any]:
            chunks: AsyncIterator[Any] = self.graph.astream(input, config, **kwargs)
            return chunks

    return GraphRunnable
