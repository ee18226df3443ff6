"""Turns a request into a call of either engine, and the engine's stream into the API's events."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator
from typing import Any

from elsewhen.eventstore import Checkpoint, Refused

from ..editing import config_at
from ..loading import engine_of, engine_types
from . import bodies
from .records import Run
from .service import assistant_id, nodes_of

INTERRUPT = "__interrupt__"

_NOT_THE_CALLERS = frozenset(("actor", "checkpoint_id", "checkpoint_map", "checkpoint_ns", "run_id"))


def check_request(graph: Any, request: bodies.NewRun) -> None:
    if engine_of(graph) == "langgraph" and request.reuse:
        raise Refused("reuse needs elsewhen's engine, and this graph runs on LangGraph")
    if engine_of(graph) != "langgraph" and "tools" in request.stream_mode:
        raise Refused("elsewhen's engine has no stream mode 'tools'", "'messages-tuple' has tools' results.")
    for names in (request.interrupt_before, request.interrupt_after):
        if isinstance(names, list) and (unknown := [name for name in names if name not in nodes_of(graph)]):
            raise Refused(f"cannot pause at {unknown[0]!r}: the graph has no such node")


def _input(graph: Any, request: bodies.NewRun) -> Any:
    if (command := request.command) is None:
        return request.input
    types = engine_types(graph)
    targets = command.goto if isinstance(command.goto, list) else [command.goto] if command.goto else []
    goto = [to if isinstance(to, str) else types.Send(to.node, to.input) for to in targets]
    return types.Command(resume=command.resume, update=command.update, goto=goto or ())


def _config(thread: str, at: Checkpoint | None, run: Run, request: bodies.NewRun) -> dict[str, Any]:
    given = request.config
    names = {"run_id": run.id, "graph_id": run.graph, "assistant_id": assistant_id(run.graph)}
    settings = {
        key: value
        for key, value in given.configurable.items()
        if key not in _NOT_THE_CALLERS and not key.startswith("__")  # Those are the engines' own.
    }
    return {
        **given.model_dump(include={"tags", "recursion_limit", "max_concurrency"}, exclude_defaults=True),
        "configurable": settings | config_at(thread, at)["configurable"],
        "metadata": run.metadata | names,
    }


def stream(
    graph: Any, thread: str, at: Checkpoint | None, run: Run, request: bodies.NewRun
) -> AsyncGenerator[tuple[Any, ...]]:
    """The engine's chunks, as (mode, data) or (namespace, mode, data). `values` is always among them."""
    ours = {"repeat_effects": request.repeat_effects, "reuse": request.reuse}
    chunks: AsyncGenerator[tuple[Any, ...]] = graph.astream(
        _input(graph, request),
        _config(thread, at, run, request),
        context=request.context,
        stream_mode=sorted({"values", *(mode.removesuffix("-tuple") for mode in request.stream_mode)}),
        subgraphs=request.stream_subgraphs,
        interrupt_before=request.interrupt_before,
        interrupt_after=request.interrupt_after,
        durability=request.durability,
        **({} if engine_of(graph) == "langgraph" else ours),
    )
    return chunks


class Translator:
    """Names the events of one run, and keeps its result."""

    def __init__(self, modes: list[bodies.Mode]) -> None:
        self._modes = modes
        self._values: Any = None
        self._questions: list[Any] = []
        self._growing: dict[str, Any] = {}

    @property
    def result(self) -> Any:
        if not self._questions:
            return self._values
        return {**(self._values if isinstance(self._values, dict) else {}), INTERRUPT: self._questions}

    def events(self, chunk: tuple[Any, ...]) -> Iterator[tuple[str, str, Any]]:
        """The mode, name and data of each event that a chunk gives."""
        namespace, mode, data = chunk[0] if len(chunk) == 3 else (), chunk[-2], chunk[-1]
        suffix = "".join(f"|{part}" for part in namespace)
        if mode == "values" and not namespace:
            self._keep(data)
        if mode == "messages":
            if "messages-tuple" in self._modes:
                yield "messages-tuple", f"messages{suffix}", data
            if "messages" in self._modes:
                yield from ((mode, f"messages/{kind}{suffix}", part) for kind, part in self._message(*data))
        elif mode in self._modes:
            if mode == "checkpoints":
                data = _public(data)
            elif mode == "debug" and data["type"] == "checkpoint":
                data = {**data, "payload": _public(data["payload"])}
            yield mode, mode + suffix, data

    def _keep(self, values: Any) -> None:
        if isinstance(values, dict) and INTERRUPT in values:
            self._questions += values[INTERRUPT]
            values = {key: value for key, value in values.items() if key != INTERRUPT} or self._values
        self._values = values

    def _message(self, message: Any, metadata: Any) -> Iterator[tuple[str, Any]]:
        """The older `messages` mode sends the whole of a message each time that it grows."""
        if (before := self._growing.pop(message.id, None)) is None:
            yield "metadata", {message.id: {"metadata": metadata}}
        if not message.type.endswith("Chunk"):
            yield "complete", [message]
            return
        from langchain_core.messages import message_chunk_to_message

        whole = message if before is None else before + message
        if getattr(message, "chunk_position", None) != "last":
            self._growing[message.id] = whole
        yield "partial", [message_chunk_to_message(whole)]


def _public(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Without the callbacks and other objects that its configs carry."""
    configs = {key: checkpoint.get(key) for key in ("config", "parent_config")}
    return checkpoint | {key: c and {"configurable": c["configurable"]} for key, c in configs.items()}
