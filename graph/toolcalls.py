"""What a tool is given beside the model's arguments. Needs the `langchain` extra."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Container
from typing import Any, Generic

import attrs
from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, ToolException
from langchain_core.tools.base import _DirectlyInjectedToolArg, get_all_basemodel_annotations
from pydantic import ValidationError

from .errors import Unsupported
from .types import ContextT, ExecutionInfo, StateT, StreamWriter


class InjectedState(InjectedToolArg):
    """Marks a tool's parameter that receives the state, or one key of it, and that the model never sees."""

    def __init__(self, field: str | None = None) -> None:
        self.field = field


@attrs.define(slots=False)
class ToolRuntime(_DirectlyInjectedToolArg, Generic[ContextT, StateT]):
    """What a tool receives in a parameter of this type."""

    state: StateT
    context: ContextT
    config: RunnableConfig
    stream_writer: StreamWriter
    tool_call_id: str | None
    store: None = None
    tools: list[BaseTool] = attrs.Factory(list)
    execution_info: ExecutionInfo | None = None
    idempotency_key: str | None = None

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Callable[[Any], Any]) -> Any:
        return handler(Any)


@attrs.frozen
class ToolCallRequest:
    """One call, as a `wrap_tool_call` hook sees it. `tool` is None if the model made the name up."""

    tool_call: ToolCall
    tool: BaseTool | None
    state: Any
    runtime: ToolRuntime

    def override(self, **changes: Any) -> ToolCallRequest:
        return attrs.evolve(self, **changes)


class ToolInvocationError(ToolException):
    """The model called a tool with arguments that do not fit it."""


def blame_arguments(
    request: ToolCallRequest, tool: BaseTool, error: Exception, hidden: Container[str]
) -> Exception:
    """A `ToolInvocationError` if `error` is the tool's schema refusing what the model sent."""
    if not isinstance(error, ValidationError) or error.title != tool.get_input_schema().__name__:
        return error
    faults = [fault for fault in error.errors() if not fault["loc"] or fault["loc"][0] not in hidden]
    if not faults:
        return error
    lines = "\n".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults)
    blamed = ToolInvocationError(
        f"Error invoking tool {tool.name!r} with kwargs {request.tool_call['args']} with error:\n {lines}\n"
        " Please fix the error and try again."
    )
    blamed.__cause__ = error
    return blamed


_Injection = Callable[[ToolCallRequest, str], dict[str, Any]]


def injections_of(tool: BaseTool) -> dict[str, _Injection]:
    """For each parameter that is hidden from the model, how to fill it."""
    annotations = dict(get_all_basemodel_annotations(tool.get_input_schema()))
    if inspect.isroutine(function := getattr(tool, "func", None) or getattr(tool, "coroutine", None)):
        annotations |= typing.get_type_hints(function, include_extras=True)
    found = {key: _injection(annotation) for key, annotation in annotations.items()}
    return {key: read for key, read in found.items() if read is not None}


def _injection(annotation: Any) -> _Injection | None:
    for part in (typing.get_origin(annotation) or annotation, *typing.get_args(annotation)):
        cls = part if isinstance(part, type) else type(part)
        if issubclass(cls, ToolRuntime):
            return lambda request, key: {key: request.runtime}
        if issubclass(cls, InjectedState):
            return _state_reader(getattr(part, "field", None))
        if cls.__module__.startswith("langgraph.prebuilt"):
            raise Unsupported(f"LangGraph's own {cls.__name__} in a tool")
    return None


def _state_reader(field: str | None) -> _Injection:
    def read(request: ToolCallRequest, key: str) -> dict[str, Any]:
        state = request.state
        if field is None:
            return {key: state}
        if isinstance(state, dict):
            return {key: state[field]} if field in state else {}
        return {key: getattr(state, field)}

    return read
