"""What a graph raises, under LangGraph's names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import attrs

if TYPE_CHECKING:
    from .types import Command, Interrupt


class InvalidUpdateError(Exception):
    """A node, a router or an edit asked for a change that the state cannot take."""


class EmptyInputError(Exception):
    """A run was given no input, and there is no checkpoint to continue from."""


class GraphRecursionError(RecursionError):
    """A run took more steps than `recursion_limit` allows."""


class UnknownInterruptError(ValueError):
    """An answer names a question that is not open at that checkpoint."""


class NodeTimeoutError(Exception):
    """One attempt of a node passed its `run` or its `idle` limit. Times are in seconds."""

    def __init__(
        self,
        node: str,
        elapsed: float,
        *,
        kind: Literal["idle", "run"] = "run",
        idle_timeout: float | None = None,
        run_timeout: float | None = None,
    ) -> None:
        super().__init__(node, elapsed)
        self.node, self.elapsed, self.kind = node, elapsed, kind
        self.idle_timeout, self.run_timeout = idle_timeout, run_timeout
        self.timeout = idle_timeout if kind == "idle" else run_timeout

    def __str__(self) -> str:
        return f"Node {self.node!r} exceeded its {self.kind} timeout of {self.timeout}s."

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"


class NeedsEventLoop(ValueError):
    """A node with a timeout was reached by `invoke` or `stream`, which could not cancel it."""


@attrs.frozen
class NodeError:
    """What an error handler receives as its `error` parameter: which node failed, and with what."""

    node: str
    error: BaseException


class RecordedError(Exception):
    """Stands for an earlier run's exception, of which the store keeps only the class's name and the text."""

    def __init__(self, class_name: str, text: str, shown: str) -> None:
        super().__init__(class_name, text, shown)
        self.class_name, self._text, self._shown = class_name, text, shown

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return self._shown


class GraphBubbleUp(Exception):
    """Control flow that travels as an exception. Code that catches `Exception` must let it pass."""


class GraphInterrupt(GraphBubbleUp):
    """Raised by `interrupt()` to stop a node until its question is answered."""

    def __init__(self, interrupts: Sequence[Interrupt[Any]] = ()) -> None:
        super().__init__(interrupts)
        self.interrupts = interrupts


class ParentCommand(GraphBubbleUp):
    """Carries `Command(graph=Command.PARENT)` out of a subgraph."""

    def __init__(self, command: Command[Any]) -> None:
        super().__init__(command)
        self.command = command


class Unsupported(NotImplementedError):
    """A feature of LangGraph that this engine leaves out."""

    def __init__(self, feature: str) -> None:
        super().__init__(feature)
        self.feature = feature

    def __str__(self) -> str:
        return (
            f"elsewhen's engine does not support {self.feature}. Keep this graph on LangGraph and compile it "
            "with checkpointer=ElsewhenSaver(store), from elsewhen.tools.langgraph: the same tools read it."
        )


def refuse_options(call: str, **options: object) -> None:
    """Raise `Unsupported` for the first of `options` that is set, so that none is silently ignored."""
    for name, value in options.items():
        if value is not None:
            raise Unsupported(f"{call}({name}=...)")
