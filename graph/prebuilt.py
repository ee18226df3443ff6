"""`ToolNode`: runs the tools that a model asked for. Needs the `langchain` extra."""

from __future__ import annotations

import asyncio
import inspect
import typing
from collections.abc import Awaitable, Callable, Sequence
from itertools import count
from types import UnionType
from typing import Any

import attrs

from elsewhen.eventstore import require_extra

require_extra("langchain", "langchain_core")

# ruff: noqa: E402
from langchain_core.messages import AIMessage, ToolCall, ToolMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import ensure_config, get_executor_for_config
from langchain_core.tools import BaseTool, InjectedToolCallId
from langchain_core.tools import tool as make_tool

from . import langchain  # noqa: F401  (It lets tools return a Command.)
from .chat import messages_in
from .context import get_runtime, question_scope
from .errors import GraphBubbleUp
from .messages import REMOVE_ALL_MESSAGES
from .toolcalls import (
    InjectedState,
    ToolCallRequest,
    ToolInvocationError,
    ToolRuntime,
    blame_arguments,
    injections_of,
)
from .types import Command, Runtime, Send

__all__ = [
    "InjectedState",
    "InjectedToolCallId",
    "ToolCallRequest",
    "ToolInvocationError",
    "ToolNode",
    "ToolRuntime",
]

ErrorHandling = bool | str | Callable[..., str] | type[Exception] | tuple[type[Exception], ...]


def _report_bad_arguments(error: ToolInvocationError) -> str:
    return str(error)


class ToolNode(Runnable[Any, Any]):
    """A node that answers each tool call of the last AI message with a `ToolMessage`, in parallel.

    By default the model is told of bad arguments, and any other error fails the run. `handle_tool_errors`
    may be True (tell it of all), False (of none), exception classes, a fixed text, or a function from the
    exception to a text, whose annotation says which exceptions it takes.
    """

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        *,
        name: str = "tools",
        tags: list[str] | None = None,
        handle_tool_errors: ErrorHandling = _report_bad_arguments,
        messages_key: str = "messages",
        wrap_tool_call: Callable[..., Any] | None = None,
        awrap_tool_call: Callable[..., Awaitable[Any]] | None = None,
    ) -> None:
        made = [each if isinstance(each, BaseTool) else make_tool(each) for each in tools]
        self.tools_by_name = {each.name: each for each in made}
        self.name = name
        self.tags = tags or []
        self.handle_tool_errors = handle_tool_errors
        self.messages_key = messages_key
        self.wrap_tool_call = wrap_tool_call
        self.awrap_tool_call = awrap_tool_call
        self._handled = _handled_by(handle_tool_errors)
        self._injections = {each.name: injections_of(each) for each in made}

    @property
    def only_blocks(self) -> bool:
        """Whether all its tools are plain functions, which go on running when `ainvoke` is cancelled."""
        return all(getattr(each, "coroutine", True) is None for each in self.tools_by_name.values())

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        requests = self._requests(input, config)
        if len(requests) == 1:
            return self._combine(input, requests, [self._answer(0, requests[0])])
        with get_executor_for_config(config) as executor:
            return self._combine(
                input, requests, list(executor.map(self._answer, range(len(requests)), requests))
            )

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        requests = self._requests(input, config)
        # No tool is left running when the node fails or pauses.
        results = await asyncio.gather(*map(self._aanswer, count(), requests), return_exceptions=True)
        for result in results:
            if isinstance(result, BaseException):
                raise result
        return self._combine(input, requests, results)

    def _requests(self, input: Any, config: RunnableConfig | None) -> list[ToolCallRequest]:
        config = ensure_config(config)
        config["tags"] += self.tags
        try:
            run: Runtime[Any] = get_runtime()
        except RuntimeError:  # Called on its own, outside a graph.
            run = Runtime()
        shared = ToolRuntime(input, run.context, config, run.stream_writer, None)
        shared.tools, shared.execution_info = list(self.tools_by_name.values()), run.execution_info
        return [
            ToolCallRequest(
                call,
                self.tools_by_name.get(call["name"]),
                input,
                attrs.evolve(
                    shared,
                    tool_call_id=call["id"],
                    idempotency_key=run.idempotency_key and f"{run.idempotency_key}-{index}",
                ),
            )
            for index, call in enumerate(self._calls(input))
        ]

    def _calls(self, input: Any) -> list[ToolCall]:
        messages = messages_in(input, self.messages_key)
        if _are_calls(messages):
            return messages
        for message in reversed(messages):
            if isinstance(message, AIMessage):
                return message.tool_calls
        raise ValueError("No AIMessage found in input")

    def _answer(self, index: int, request: ToolCallRequest) -> Any:
        wrap = self.wrap_tool_call
        with question_scope(index):  # So that an approval of one call cannot reach another.
            return self._execute(request) if wrap is None else wrap(request, self._execute)

    async def _aanswer(self, index: int, request: ToolCallRequest) -> Any:
        wrap = self.awrap_tool_call
        if wrap is None and self.wrap_tool_call is not None:
            return await asyncio.to_thread(self._answer, index, request)
        with question_scope(index):
            return await (self._aexecute(request) if wrap is None else wrap(request, self._aexecute))

    def _execute(self, request: ToolCallRequest) -> Any:
        if request.tool is None:
            return self._unknown(request)
        try:
            return request.tool.invoke(self._injected(request, request.tool), request.runtime.config)
        except Exception as error:
            return self._failure(request, request.tool, error)

    async def _aexecute(self, request: ToolCallRequest) -> Any:
        if request.tool is None:
            return self._unknown(request)
        try:
            return await request.tool.ainvoke(self._injected(request, request.tool), request.runtime.config)
        except Exception as error:
            return self._failure(request, request.tool, error)

    def _injected(self, request: ToolCallRequest, tool: BaseTool) -> ToolCall:
        """The call with its hidden arguments, for which nothing that the model sent is taken."""
        injections = self._injections[tool.name] if tool.name in self._injections else injections_of(tool)
        arguments = {key: value for key, value in request.tool_call["args"].items() if key not in injections}
        for key, read in injections.items():
            arguments.update(read(request, key))
        return {**request.tool_call, "args": arguments, "type": "tool_call"}

    def _unknown(self, request: ToolCallRequest) -> ToolMessage:
        name, known = request.tool_call["name"], ", ".join(self.tools_by_name)
        return _error_message(request, f"Error: {name} is not a valid tool, try one of [{known}].")

    def _failure(self, request: ToolCallRequest, tool: BaseTool, error: Exception) -> ToolMessage:
        error = blame_arguments(request, tool, error, self._injections.get(tool.name, {}))
        if isinstance(error, GraphBubbleUp) or not isinstance(error, self._handled):
            raise error
        handling = self.handle_tool_errors
        if callable(handling) and not isinstance(handling, type):
            return _error_message(request, handling(error))
        fallback = f"Error: {error!r}\n Please fix your mistakes."
        return _error_message(request, handling if isinstance(handling, str) else fallback)

    def _combine(self, input: Any, requests: list[ToolCallRequest], results: Sequence[Any]) -> Any:
        """One update, or a list of them if any tool returned a `Command`."""

        def update(messages: list[Any]) -> Any:
            return messages if isinstance(input, list) and not _are_calls(input) else {key: messages}

        key = self.messages_key
        outputs: list[Any] = []
        for request, result in zip(requests, results, strict=True):
            parts = result if isinstance(result, list) else [result]
            _require_answer(request, parts, key)
            outputs += parts
        if not any(isinstance(output, Command) for output in outputs):
            return update(outputs)
        upward = [output for output in outputs if _only_sends_upward(output)]
        rest = [output for output in outputs if not _only_sends_upward(output)]
        # The first Command for the parent ends the subgraph, so it has to carry every Send.
        sends = [send for command in upward for send in command.goto]
        merged = [Command(graph=Command.PARENT, goto=sends)] if upward else []
        return [each if isinstance(each, Command) else update([each]) for each in rest] + merged


def _are_calls(items: list[Any]) -> bool:
    return isinstance(items[-1], dict) and items[-1].get("type") == "tool_call"


def _only_sends_upward(output: Any) -> bool:
    if not isinstance(output, Command) or output.graph != Command.PARENT or output.update is not None:
        return False
    return isinstance(output.goto, list) and all(isinstance(target, Send) for target in output.goto)


def _error_message(request: ToolCallRequest, text: str) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")


def _value_in(update: Any, key: str) -> Any:
    return update.get(key, []) if isinstance(update, dict) else getattr(update, key, [])


def _require_answer(request: ToolCallRequest, parts: list[Any], key: str) -> None:
    """Model providers reject a conversation in which a tool call has no answer."""
    call = request.tool_call
    for part in parts:
        if not isinstance(part, Command) or part.graph is not None:
            return
        update = part.update
        written = update if isinstance(update, list) else _value_in(update, key)
        for message in convert_to_messages(written if isinstance(written, list) else [written]):
            if isinstance(message, ToolMessage) and message.tool_call_id == call["id"]:
                message.name = message.name or call["name"]
                return
            if message.id == REMOVE_ALL_MESSAGES:
                return
    raise ValueError(
        f"Expected to have a matching ToolMessage in Command.update for tool {call['name']!r}: "
        f"add ToolMessage(..., tool_call_id=...) under {key!r}."
    )


def _handled_by(handling: ErrorHandling) -> tuple[type[Exception], ...]:
    if isinstance(handling, bool | str):
        return (Exception,) if handling else ()
    if isinstance(handling, type | tuple):
        return handling if isinstance(handling, tuple) else (handling,)
    first = next(iter(inspect.signature(handling, eval_str=True).parameters.values()))
    if first.annotation is first.empty:
        return (Exception,)
    is_union = typing.get_origin(first.annotation) in (typing.Union, UnionType)
    return typing.get_args(first.annotation) if is_union else (first.annotation,)
