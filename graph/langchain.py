"""The bridge to LangChain: callbacks, tracing, token counts and the `messages` stream.

The engine imports it only for a run that LangChain can take part in.
"""

from __future__ import annotations

import logging
import os
import sys
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any, Self, cast

from langchain_core.callbacks import BaseCallbackHandler, CallbackManager, CallbackManagerForChainRun
from langchain_core.globals import get_debug
from langchain_core.messages import BaseMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import get_callback_manager_for_config, var_child_runnable_config

from .messages import new_message_id
from .schema import annotations_of
from .types import TAG_NOSTREAM, Command, Config, Overwrite, TracePolicy

OnMessage = Callable[[tuple[BaseMessage, dict[str, Any]]], None]

# LangChain turns a tool's result into text unless it has this base, which types.py must not import.
Command.__bases__ = (*Command.__bases__, ToolOutputMixin)

_TRACING_SWITCHES = ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2")


def inherited(config: Config) -> Config:
    """`config`, with the callbacks, tags and metadata of the runnable that calls this graph, if any."""
    ambient = cast(Config, var_child_runnable_config.get())
    if not ambient:
        return config
    return {key: ambient[key] for key in ("callbacks", "tags", "metadata") if ambient.get(key)} | {
        key: value for key, value in config.items() if value is not None
    }


class RunTrace:
    """One run of a graph, as LangChain's callbacks see it."""

    def __init__(
        self,
        config: Config,
        name: str,
        input: Any,
        on_message: OnMessage | None = None,
        subgraphs: bool = False,
    ) -> None:
        given = config.get("callbacks") or []
        self.handlers: list[BaseCallbackHandler] = list(getattr(given, "inheritable_handlers", given))
        self.run: CallbackManagerForChainRun | None = None
        self.id = uuid.uuid4()
        if _someone_may_listen(getattr(given, "handlers", given)):
            manager = get_callback_manager_for_config(cast(Any, config))
            if not all(isinstance(handler, _OURS) for handler in manager.handlers):
                name = config.get("run_name") or name
                self.run = manager.on_chain_start(None, input, name=name, run_id=config.get("run_id"))
        if on_message is not None:
            namespace = config.get("configurable", {}).get("checkpoint_ns") or ""
            depth = None if subgraphs else namespace.count("|") + bool(namespace)
            self.handlers.append(MessageTap(on_message, depth))
        self.taps = [handler for handler in self.handlers if isinstance(handler, MessageTap)]

    def task(self, name: str, config: Config, input: Any, policy: TracePolicy | None = None) -> Span:
        return Span(self, name, config, input, policy)

    @contextmanager
    def on_any_callback(self, config: Config, notify: Callable[[], None]) -> Iterator[None]:
        """Within a task's span: `notify` of every event of the models, tools and chains that it calls."""
        manager, pulse = config["callbacks"], Pulse(notify)
        manager.add_handler(pulse)
        try:
            yield
        finally:
            manager.remove_handler(pulse)

    def end(self, output: Any) -> None:
        if self.run is not None:
            self.run.on_chain_end(output)

    def fail(self, error: BaseException) -> None:
        if self.run is not None:
            self.run.on_chain_error(error)


def _someone_may_listen(handlers: list[BaseCallbackHandler]) -> bool:
    """Asking LangChain itself would import its tracers, which takes longer than most runs."""
    return (
        not all(isinstance(handler, _OURS) for handler in handlers)
        or "langchain_core.tracers.context" in sys.modules
        or get_debug()
        or any(switch in os.environ for switch in _TRACING_SWITCHES)
    )


class Span(BaseCallbackHandler):
    """Surrounds one call of a node. Models called inside find the callbacks, and their tokens are counted."""

    run_inline = True
    output: Any = None
    _run: CallbackManagerForChainRun | None = None
    _traced: CallbackManagerForChainRun | None = None
    """The same run for the tracers alone, if a policy changes what they are told."""

    def __init__(
        self, trace: RunTrace, name: str, config: Config, input: Any, policy: TracePolicy | None = None
    ) -> None:
        self._policy = policy
        self._trace, self._name, self._config, self._input = trace, name, config, input
        self._usage: list[tuple[int, int]] = []

    @property
    def tokens(self) -> dict[str, int] | None:
        if not self._usage:
            return None
        return dict(zip(("input", "output"), map(sum, zip(*self._usage, strict=True)), strict=True))

    def __enter__(self) -> Self:
        trace = self._trace
        if trace.run is None:
            handlers: list[BaseCallbackHandler] = [*trace.handlers, self]
            manager = CallbackManager(handlers, handlers.copy(), trace.id)
        else:
            manager = self._start(trace.run)
        for tap in trace.taps:
            tap.skip(self._input)
        self._config["callbacks"] = manager
        self._token = var_child_runnable_config.set(cast(Any, self._config))
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        var_child_runnable_config.reset(self._token)
        if error is None:
            for tap in self._trace.taps:
                tap.offer(self.output, self._config.get("metadata", {}))
        # The config refers to this span: without the cycle, the node's input is freed at once.
        self._input = self._config = self._token = cast(Any, None)
        if self._run is not None and error is None:
            self._run.on_chain_end(self.output)
        elif self._run is not None and error is not None:
            self._run.on_chain_error(error)
        if self._traced is not None and self._policy is not None:
            if error is None:
                self._traced.on_chain_end(_processed(self._policy.process_outputs, self.output))
            else:
                self._traced.on_chain_error(error)

    def _start(self, parent: CallbackManagerForChainRun) -> CallbackManager:
        metadata = self._config.get("metadata", {})
        manager = parent.get_child(f"graph:step:{metadata.get('langgraph_step')}")
        manager.add_metadata(metadata)
        tracers = _split_off_tracers(manager) if self._policy else None
        self._run = manager.on_chain_start(None, self._input, name=self._name)
        if tracers is not None and self._policy is not None:
            shown = _processed(self._policy.process_inputs, self._input)
            self._traced = tracers.on_chain_start(None, shown, self._run.run_id, name=self._name)
        inner = self._run.get_child()
        for handler in (*self._trace.taps, self):
            inner.add_handler(handler)
        return inner

    def on_llm_end(self, response: LLMResult, **kwargs: Any) -> None:
        if usage := getattr(_reply(response), "usage_metadata", None):
            self._usage.append((usage["input_tokens"], usage["output_tokens"]))


def _split_off_tracers(manager: CallbackManager) -> CallbackManager | None:
    """Move to a manager of their own the handlers that record runs. Children still inherit them."""
    from langchain_core.tracers.base import AsyncBaseTracer, BaseTracer

    tracers = [one for one in manager.handlers if isinstance(one, BaseTracer | AsyncBaseTracer)]
    # The tracer behind `astream_log` feeds the application, which needs the real values.
    if not (tracers := [one for one in tracers if not hasattr(one, "tap_output_aiter")]):
        return None
    apart = manager.copy()
    apart.handlers, manager.handlers = [*tracers], [one for one in manager.handlers if one not in tracers]
    return apart


def _processed(process: Callable[[Any], Any] | None, value: Any) -> Any:
    try:
        return value if process is None else process(value)
    except Exception:  # Tracing must not fail a run.
        logging.getLogger("elsewhen").exception("A trace policy failed, so the value is traced as it is")
        return value


class Pulse(BaseCallbackHandler):
    """Turns every callback into a sign of progress."""

    run_inline = True

    def __init__(self, notify: Callable[[], None]) -> None:
        for name in dir(BaseCallbackHandler):
            if name.startswith("on_"):
                setattr(self, name, lambda *args, **kwargs: notify())


class MessageTap(BaseCallbackHandler):
    """Feeds the `messages` stream: tokens as models produce them, and other messages as nodes return them."""

    run_inline = True

    def __init__(self, emit: OnMessage, depth: int | None) -> None:
        self._emit = emit
        self._depth = depth
        self._calls: dict[uuid.UUID, dict[str, Any]] = {}
        self._seen: set[str | None] = set()

    def skip(self, state: Any) -> None:
        """Messages that a node was given are not news when it returns them."""
        self._seen.update(message.id for message in _messages_within(state))

    def offer(self, output: Any, metadata: dict[str, Any]) -> None:
        if self._in_reach(metadata):
            for message in _messages_within(output):
                if message.id is None or message.id not in self._seen:
                    self._send(message, metadata)

    def on_chat_model_start(
        self,
        serialized: dict[str, Any],
        messages: list[list[BaseMessage]],
        *,
        run_id: uuid.UUID,
        tags: list[str] | None = None,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if metadata and self._in_reach(metadata) and TAG_NOSTREAM not in (tags or ()):
            own_tags = [tag for tag in tags or () if not tag.startswith("seq:step:")]
            self._calls[run_id] = {**metadata, "tags": own_tags} if own_tags else metadata

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, run_id: uuid.UUID, **kwargs: Any) -> None:
        if run_id in self._calls and hasattr(chunk, "message"):
            self._send(chunk.message, self._calls[run_id])

    def on_llm_end(self, response: LLMResult, *, run_id: uuid.UUID, **kwargs: Any) -> None:
        if (metadata := self._calls.pop(run_id, None)) is not None:
            self.offer(_reply(response), metadata)

    def on_llm_error(self, error: BaseException, *, run_id: uuid.UUID, **kwargs: Any) -> None:
        self._calls.pop(run_id, None)

    # A model streams, even under `invoke`, when one of its handlers has these two methods.
    def tap_output_iter(self, run_id: uuid.UUID, output: Iterator[Any]) -> Iterator[Any]:
        return output

    def tap_output_aiter(self, run_id: uuid.UUID, output: AsyncIterator[Any]) -> AsyncIterator[Any]:
        return output

    def _in_reach(self, metadata: dict[str, Any]) -> bool:
        return self._depth is None or metadata.get("langgraph_checkpoint_ns", "").count("|") <= self._depth

    def _send(self, message: BaseMessage, metadata: dict[str, Any]) -> None:
        if message.id is None:
            message.id = new_message_id()
        self._seen.add(message.id)
        self._emit((message, metadata))


_OURS = (Span, MessageTap, Pulse)


def _reply(response: LLMResult) -> BaseMessage | None:
    return getattr(response.generations[0][0], "message", None) if any(response.generations[:1]) else None


def _messages_within(value: Any, depth: int = 4) -> Iterator[BaseMessage]:
    """The messages in a state or an update: as a value, or in a list that is one."""
    if isinstance(value, BaseMessage):
        yield value
    elif isinstance(value, Command | Overwrite):
        yield from _messages_within(value.update if isinstance(value, Command) else value.value, depth)
    elif depth and isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _messages_within(item, depth - 1)
    elif depth > 2 and (keys := annotations_of(type(value))):
        yield from _messages_within([getattr(value, key, None) for key in keys], depth)
