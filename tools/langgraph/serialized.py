"""Reads what LangGraph's serializer wrote, without importing or calling anything that the data names."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import msgpack
import pydantic
from langchain_core import documents, messages
from langgraph import types
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.store.base import Item

from elsewhen.eventstore import Cache, Refused, register

from .foreign import Foreign, imported_class
from .standard import STANDARD, hashable, name_of

register(types.Send)
register(Item)

_ONE_ARGUMENT, _ARGUMENTS, _KEYWORDS, _METHOD, _OLD_MODEL, _MODEL, _ARRAY, _SNAPSHOT = range(8)
_MAX_DEPTH = 100

_MODELS: list[type[pydantic.BaseModel]] = [
    documents.Document,
    *(
        found
        for found in map(partial(getattr, messages), messages.__all__)
        if isinstance(found, type) and issubclass(found, messages.BaseMessage)
    ),
]


def _interrupt(value: Any, id: str = "", response_schema: Any = None, **retired: Any) -> Any:
    if "ns" in retired:
        return types.Interrupt.from_ns(value, "|".join(retired["ns"] or ()))
    return types.Interrupt(value, id, response_schema=response_schema)


_KNOWN: dict[str, Callable[..., Any]] = {
    **STANDARD,
    **{name_of(cls): cls for cls in (Item, types.Command, types.Overwrite, types.TimeoutPolicy)},
    **{name_of(cls): cls.model_construct for cls in _MODELS},
    "re:compile": lambda pattern, flags: re.compile(pattern, flags & ~re.DEBUG.value),
    "langgraph.types:Send": lambda node, arg, timeout=None: types.Send(node, arg, timeout=timeout),
    "langgraph.types:Interrupt": _interrupt,
}
_MODELS_BY_NAME = {cls.__name__: cls for cls in _MODELS}


class Deserializer:
    """Equal objects that it read lately are one object, so nobody may change what it returns.

    Without `keep_classes`, an object whose class is not imported is read as its bare data.
    """

    def __init__(self, *, keep_classes: bool = True) -> None:
        self._keep_classes = keep_classes
        self._recent: Cache[bytes, Any] = Cache(48 << 20)

    def load(self, format: str, data: bytes) -> Any:
        match format:
            case "msgpack":
                return self._unpack(data, 0)
            case "json":
                return json.loads(data, object_hook=self._from_json)
            case "null":
                return None
            case "bytes":
                return bytes(data)
            case "bytearray":
                return bytearray(data)
        raise Refused(
            f"it is in the format {format!r}, which only the application's own serializer can read",
            "In Python, pass the application's saver to elsewhen.tools.langgraph.import_checkpoints().",
        )

    def _unpack(self, data: bytes, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError(f"its objects are nested more than {_MAX_DEPTH} deep")
        hook = partial(self._extension, depth + 1)
        try:
            return msgpack.unpackb(data, ext_hook=hook, strict_map_key=False)
        except TypeError:  # A tuple that is a dict's key reads as a list.
            return msgpack.unpackb(data, ext_hook=hook, strict_map_key=False, object_pairs_hook=_keyed)

    def _extension(self, depth: int, code: int, data: bytes) -> Any:
        known = self._recent.get(data)
        if known is None or known[0] != code:
            try:
                known = code, self._build(code, self._unpack(data, depth))
            except TypeError as error:
                raise ValueError(error) from error
            self._recent.put(data, known, 2 * len(data) + 1000)
        return known[1]

    def _build(self, code: int, parts: Any) -> Any:
        if code == _SNAPSHOT:
            return _DeltaSnapshot(parts)
        if code == _ARRAY:
            return _array(*parts)
        if code > _SNAPSHOT:
            raise ValueError(f"it holds an object of unknown kind {code}")
        name, data = f"{parts[0]}:{parts[1]}", parts[2]
        if (build := _KNOWN.get(name)) is None:
            return Foreign(name, data) if self._keep_classes or imported_class(name) else data
        if code in (_ONE_ARGUMENT, _METHOD):
            return build(data)
        return build(*data) if code == _ARGUMENTS else build(**data)

    def _from_json(self, data: dict[str, Any]) -> Any:
        """Before msgpack, LangGraph wrote objects as JSON that names a constructor."""
        if data.get("type") != "constructor" or data.get("lc") not in (1, 2) or not data.get("id"):
            return data
        *module, name = data["id"]
        if data["lc"] == 1:
            cls = _MODELS_BY_NAME.get(name) if module[0] in ("langchain", "langchain_core") else None
            return data if cls is None else cls.model_construct(**data.get("kwargs", {}))
        arguments = data.get("args")
        if not arguments:
            return self._build(_KEYWORDS, [".".join(module), name, data.get("kwargs", {})])
        code, given = (_ONE_ARGUMENT, arguments[0]) if len(arguments) == 1 else (_ARGUMENTS, arguments)
        return self._build(code, [".".join(module), name, given])


def _keyed(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    return {hashable(key): value for key, value in pairs}


def _array(dtype: str, shape: list[int], order: Any, data: bytes) -> Any:
    try:
        import numpy
    except ImportError:
        raise Refused("it holds a numpy array", "Install numpy and import again.") from None
    return numpy.frombuffer(data, dtype).reshape(shape, order=order)
