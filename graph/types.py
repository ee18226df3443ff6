"""The values that pass between a graph and its users."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Hashable, Sequence
from datetime import timedelta
from typing import Any, ClassVar, Final, Generic, Literal, NamedTuple, TypeAlias

import attrs
from typing_extensions import TypeVar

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


@attrs.frozen(kw_only=True)
class TimeoutPolicy:
    """Limits on one attempt of a node: on its whole length, and on the time between signs of progress."""

    run_timeout: float | timedelta | None = None
    idle_timeout: float | timedelta | None = None
    refresh_on: Literal["auto", "heartbeat"] = "auto"
    """With "heartbeat", only `runtime.heartbeat()` is a sign of progress."""

    @property
    def seconds(self) -> tuple[float | None, float | None]:
        """The run limit and the idle limit."""
        return _seconds(self.run_timeout, "run_timeout"), _seconds(self.idle_timeout, "idle_timeout")

    @classmethod
    def coerce(cls, value: Timeout) -> TimeoutPolicy | None:
        """The checked policy, in seconds, that a `timeout` argument stands for; None if it limits nothing."""
        policy = value if isinstance(value, TimeoutPolicy) else cls(run_timeout=value)
        if policy.refresh_on not in ("auto", "heartbeat"):
            raise ValueError(f"refresh_on must be 'auto' or 'heartbeat', not {policy.refresh_on!r}")
        run, idle = policy.seconds
        return cls(run_timeout=run, idle_timeout=idle, refresh_on=policy.refresh_on) if run or idle else None


Timeout: TypeAlias = float | timedelta | TimeoutPolicy | None


def _seconds(given: float | timedelta | None, name: str) -> float | None:
    if given is None:
        return None
    try:
        seconds = given.total_seconds() if isinstance(given, timedelta) else float(given)
    except TypeError:
        raise TypeError(
            f"a timeout is seconds, a timedelta or elsewhen's TimeoutPolicy, not {given!r:.100}"
        ) from None
    if not seconds > 0:
        raise ValueError(f"{name} must be greater than 0, not {given}")
    return seconds


@attrs.frozen(kw_only=True)
class TracePolicy:
    """What LangChain's tracers record of a node's input and output. The store keeps the real ones."""

    process_inputs: Callable[[Any], Any] | None = None
    process_outputs: Callable[[Any], Any] | None = None


def omit_payload(value: Any) -> dict[str, Any]:
    """For a `TracePolicy` that records nothing."""
    return {}


@attrs.define(init=False, unsafe_hash=True, repr=False)
class Send:
    """Asks for one run of `node` in the next step, on `arg` in place of the state."""

    node: str
    arg: Any
    timeout: TimeoutPolicy | None = None
    """Replaces the node's own, for this run of it."""

    def __init__(self, node: str, arg: Any, *, timeout: Timeout = None) -> None:
        self.node = node
        self.arg = arg
        self.timeout = None if timeout is None else TimeoutPolicy.coerce(timeout)

    def __repr__(self) -> str:
        timeout = f", timeout={self.timeout!r}" if self.timeout else ""
        return f"Send(node={self.node!r}, arg={self.arg!r}{timeout})"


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


def _unwatched() -> None:
    """The heartbeat of code that runs outside a graph."""


@attrs.frozen(kw_only=True)
class Runtime(Generic[ContextT]):
    """What a node receives as its `runtime` parameter."""

    context: ContextT = None  # type: ignore[assignment]
    stream_writer: StreamWriter = _discard
    heartbeat: Callable[[], None] = _unwatched
    """Tells an idle timeout, from any thread, that the node is making progress."""
    execution_info: ExecutionInfo | None = None
    idempotency_key: str | None = None
    """For a node with declared effects: the same in every retry of this task, and after a crash."""
    store: None = None
    """Always None: there are no long-term memory stores here."""
