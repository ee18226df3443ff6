"""Any value as data that `json.dumps` accepts. This is for display, and cannot be turned back."""

from __future__ import annotations

import base64
import json
import math
import re
from collections import UserList, deque
from collections.abc import Mapping
from datetime import date, time, timedelta
from enum import Enum
from types import SimpleNamespace
from typing import Any

from .classes import layout_of
from .errors import Unfit
from .shapes import MASK, Inert, Kind, Shape
from .standard import FORM_OF_CLASS
from .wire import MAX_DEPTH

_LONGEST_INT_BITS = 14_000  # Python refuses to print an integer of more than 4,300 digits.


def to_json(value: Any) -> Any:
    """Plain data for `value`. Models, messages and `Inert` records become dicts of their fields."""
    return _convert(value, set())


def _convert(value: Any, enclosing: set[int]) -> Any:
    cls = type(value)
    if cls is str or cls is bool or value is None:
        return value
    if cls is int:
        return value if value.bit_length() < _LONGEST_INT_BITS else hex(value)
    if cls is float:
        return value if math.isfinite(value) else json.dumps(value)
    if id(value) in enclosing or len(enclosing) > MAX_DEPTH:
        return "..."
    enclosing.add(id(value))
    simple = value if cls is dict or cls is list else _simplify(value)
    converted: Any
    if type(simple) is dict:
        converted = {}
        for key, item in simple.items():
            name = key if type(key) is str else _key(key, simple, converted)
            converted[name] = _convert(item, enclosing)
    elif type(simple) is list:
        converted = [_convert(item, enclosing) for item in simple]
    else:
        converted = _convert(simple, enclosing)
    enclosing.remove(id(value))
    return converted


def _key(key: Any, original: dict[Any, Any], converted: dict[str, Any]) -> str:
    """A name for a key that is not a string. It hides no other, as 1 would hide "1"."""
    plain = to_json(key)
    name = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    while name in converted or (name in original and name != key):
        name += "'"
    return name


def _simplify(value: Any) -> Any:
    """One step towards JSON."""
    if isinstance(value, Inert):
        return _simplify_fields(value.shape, value.fields, value)
    if isinstance(value, Enum):
        return value.value
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        plain = value.tolist() if value.nbytes or not value.shape else []
        return str(value) if type(plain) is type(value) else plain
    if type(value) not in FORM_OF_CLASS:
        try:
            shape, values = layout_of(type(value)).describe(value)
        except Unfit:
            pass
        else:
            return _simplify_fields(shape, dict(zip(shape.fields, values, strict=True)), value)
    return _simplify_standard(value)


def _simplify_fields(shape: Shape, fields: dict[str, Any], value: Any) -> Any:
    if shape.kind == Kind.CONVERTED:
        return MASK if shape.secret else next(iter(fields.values()), None)
    if shape.kind == Kind.ENUM:
        return fields.get("name") if fields.get("value") is None else fields["value"]
    if shape.kind == Kind.EXCEPTION:
        return {"error": Inert(shape, fields).class_name, "message": fields.get("text")}
    if shape.kind < Kind.OBJECT:
        return repr(value)
    if shape.kind == Kind.MODEL and shape.public == ("root",):
        return fields["root"]
    return {name: fields[name] for name in shape.public if name in fields}


def _simplify_standard(value: Any) -> Any:
    match value:
        case bytes() | bytearray() | memoryview():
            return base64.b64encode(bytes(value)).decode()
        case Mapping():
            return dict(value.items())
        case set() | frozenset():
            return sorted(
                value, key=lambda item: (0, item) if type(item) in (int, float) else (1, repr(item))
            )
        case list() | tuple() | deque() | UserList():
            return list(value)
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case re.Pattern():
            return value.pattern
        case SimpleNamespace():
            return vars(value)
        case int():
            return int(value)
        case float():
            return float(value)
    return "".join(str(value))
