"""The short spelling of LangChain's messages, which leaves out names and fields at their usual values.

The table is part of the format and never follows LangChain. A message that does not match it
is stored like any other pydantic model.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from msgpack import ExtType

from .shapes import Kind, Shape


def _entry(module: str, name: str, role: str, /, **more: Any) -> tuple[str, dict[str, Any]]:
    common = {"content": "", "additional_kwargs": {}, "response_metadata": {}, "type": role}
    return f"langchain_core.messages.{module}:{name}", {**common, "name": None, "id": None, **more}


_AI: dict[str, Any] = {"tool_calls": [], "invalid_tool_calls": [], "usage_metadata": None}
_TABLE = [
    _entry("human", "HumanMessage", "human"),
    _entry("ai", "AIMessage", "ai", **_AI),
    _entry("system", "SystemMessage", "system"),
    _entry("tool", "ToolMessage", "tool", tool_call_id="", artifact=None, status="success"),
    _entry("modifier", "RemoveMessage", "remove"),
    _entry("chat", "ChatMessage", "chat", role=""),
    _entry("function", "FunctionMessage", "function"),
    _entry("ai", "AIMessageChunk", "AIMessageChunk", **_AI, tool_call_chunks=[], chunk_position=None),
]
MESSAGE_NUMBERS = {name: number for number, (name, _) in enumerate(_TABLE)}
_MASK_BITS = 12


def _shape(number: int, given: int) -> Shape:
    name, usual = _TABLE[number]
    positions = tuple(at for at in range(len(usual)) if given >> at & 1)
    return Shape(Kind.MODEL, name, tuple(usual), given=positions, extras=0)


@lru_cache(maxsize=1024)
def _plan(shape: Shape) -> tuple[int, list[tuple[int, Any]]] | None:
    """The marker's fixed bits, and each field's bit and usual value; None if `shape` is not in the table."""
    number = MESSAGE_NUMBERS[shape.name]
    given = sum(1 << at for at in shape.given if isinstance(at, int))
    if shape != _shape(number, given):
        return None
    fields = [(1 << at, usual) for at, usual in enumerate(_TABLE[number][1].values())]
    return (number << _MASK_BITS | given) << _MASK_BITS, fields


@lru_cache(maxsize=1024)
def _marker(bits: int) -> Any:
    return ExtType(Kind.MESSAGE, bits.to_bytes(4, "big"))


def shorten(shape: Shape, values: Iterable[Any]) -> list[Any] | None:
    """The marker and the unusual values of a message, or None if it has no short spelling."""
    plan = _plan(shape)
    if plan is None:
        return None
    bits, fields = plan
    parts: list[Any] = [None]
    for (bit, usual), value in zip(fields, values, strict=True):
        if value is not usual and (type(value) is not type(usual) or value != usual):
            bits |= bit
            parts.append(value)
    parts[0] = _marker(bits)
    return parts


@lru_cache(maxsize=1024)
def parse(payload: bytes) -> tuple[Shape, tuple[str, ...]]:
    """A message's shape, and the fields whose values follow the marker."""
    number, masks = divmod(int.from_bytes(payload, "big"), 1 << 2 * _MASK_BITS)
    given, stored = divmod(masks, 1 << _MASK_BITS)
    shape = _shape(number, given)
    if len(payload) != 4 or (given | stored) >> len(shape.fields):
        raise ValueError("a message is described wrongly")
    return shape, tuple(name for at, name in enumerate(shape.fields) if stored >> at & 1)


def usual_values(shape: Shape) -> dict[str, Any]:
    """Each field's usual value. The empty lists and dicts are shared: copy them."""
    return _TABLE[MESSAGE_NUMBERS[shape.name]][1]
