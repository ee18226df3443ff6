"""The values that pass between a graph and its users."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Final, Generic, Literal, NamedTuple, TypeAlias

import attrs
from typing_extensions import TypeVar

from .errors import refuse_options

START: Final = "__start__"
END: Final = "__end__"
TAG_NOSTREAM: Final = "nostream"
"""A model that carries this tag is left out of the `messages` stream."""

All: TypeAlias = Literal["*"]
Config: TypeAlias = dict[str, Any]
"""LangChain's `RunnableConfig`: `configurable`, `metadata`, `tags`, `callbacks`, `recursion_limit`, ..."""
Durability: TypeAlias = Literal["sync", "async", "exit"]
StreamMode: TypeAlias = Literal["values", "updates", "messages", "custom", "checkpoints", "tasks", "debug"]
StreamWriter: TypeAlias = Callable[[Any], None]

StateT = TypeVar("StateT", default=Any)
ContextT = TypeVar("ContextT", default=Any)
AnswerT = TypeVar("AnswerT", default=Any)
NodeT = TypeVar("NodeT", bound=Hashable, default=Any)


@attrs.define(init=False, unsafe_hash=True)
class Send:
    """Asks for one run of `node` in the next step, on `arg` in place of the state."""

    node: str
    arg: Any

    def __init__(self, node: str, arg: Any, *, timeout: object = None) -> None:
        if timeout is not None:
            refuse_options("Send", timeout=timeout)
        self.node = node
        self.arg = arg


@attrs.frozen(kw_only=True, slots=False, repr=False)
class Command(Generic[NodeT]):
    """Updates the state, chooses what runs next, or answers a question."""

    PARENT: ClassVar[Literal["__parent__"]] = "__parent__"

    graph: str | None = None
    update: Any = None
    resume: Any = None
    goto: Send | NodeT | Sequence[Send | NodeT] = ()

    def __repr__(self) -> str:
        fields = attrs.asdict(self, recurse=False, filter=lambda field, value: value is not field.default)
        return f"Command({', '.join(f'{name}={value!r}' for name, value in fields.items())})"


@attrs.define
class Overwrite:
    """A write that replaces a key's value without going through its reducer."""

    value: Any


@dataclasses.dataclass  # As LangGraph's is: web frameworks turn one into JSON, and fail on an attrs class.
class Interrupt(Generic[AnswerT]):
    """A question that a node asked with `interrupt()`."""

    value: Any
    id: str = "placeholder-id"
    response_schema: Any = dataclasses.field(default=None, kw_only=True)


# These three are named tuples because LangGraph's are, and programs unpack them.
class PregelTask(NamedTuple):
    """One run of a node in the step that follows a checkpoint."""

    id: str
    name: str
    path: tuple[Any, ...]
    error: Any = None
    interrupts: tuple[Interrupt, ...] = ()
    state: Any = None
    result: Any = None


class StateUpdate(NamedTuple):
    """One edit within `bulk_update_state`."""

    values: Any
    as_node: str | None = None
    task_id: str | None = None


_LASTING_ERRORS = (
    ArithmeticError,
    ImportError,
    LookupError,
    NameError,
    OSError,
    ReferenceError,
    RuntimeError,
    StopAsyncIteration,
    StopIteration,
    SyntaxError,
    TypeError,
    ValueError,
)


def may_pass(error: Exception) -> bool:
    """Whether trying again could help: yes for lost connections and 5xx replies, no for the usual bugs."""
    if isinstance(error, ConnectionError):
        return True
    for module, name in (("httpx", "HTTPStatusError"), ("requests", "HTTPError")):
        if isinstance(error, getattr(sys.modules.get(module), name, ())):
            response = getattr(error, "response", None)
            return response is None or response.status_code >= 500
    return not isinstance(error, _LASTING_ERRORS)


class RetryPolicy(NamedTuple):
    """When, and how often, a node that raised is called again. Intervals are in seconds."""

    initial_interval: float = 0.5
    backoff_factor: float = 2.0
    max_interval: float = 128.0
    max_attempts: int = 3
    jitter: bool = True
    retry_on: type[Exception] | Sequence[type[Exception]] | Callable[[Exception], bool] = may_pass

    def covers(self, error: Exception) -> bool:
        if isinstance(self.retry_on, Sequence):
            return isinstance(error, tuple(self.retry_on))
        if isinstance(self.retry_on, type):
            return isinstance(error, self.retry_on)
        return self.retry_on(error)


@attrs.frozen
class ExecutionInfo:
    """Where in a thread a node is running."""

    checkpoint_id: str
    checkpoint_ns: str
    task_id: str
    thread_id: str | None = None
    run_id: str | None = None
    node_attempt: int = 1
    node_first_attempt_time: float | None = None


def _discard(chunk: Any) -> None:
    """The stream writer of a run that nobody listens to."""


@attrs.frozen(kw_only=True)
class Runtime(Generic[ContextT]):
    """What a node receives as its `runtime` parameter."""

    context: ContextT = None  # type: ignore[assignment]
    stream_writer: StreamWriter = _discard
    execution_info: ExecutionInfo | None = None
    idempotency_key: str | None = None
    """For a node with declared effects: the same in every retry of this task, and after a crash."""
    store: None = None
    """Always None: there are no long-term memory stores here."""
