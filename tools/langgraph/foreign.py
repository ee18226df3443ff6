"""Objects known only as LangGraph's serializer describes them: a class name and constructor arguments.

They are stored as that description, and become objects again in a process that has the class.
"""

from __future__ import annotations

import dataclasses
import sys
import typing
from collections.abc import Mapping
from contextvars import ContextVar
from enum import Enum
from types import UnionType
from typing import Any, TypeVar

import attrs
from pydantic import BaseModel
from pydantic.v1 import BaseModel as OldModel

from elsewhen.eventstore import Blob, Classes, decode, register

from .standard import as_base_type, name_of

C = TypeVar("C", bound=type)

_CLASS, _VALUE = "__class__", "__value__"
_DUMP_METHODS = ("model_dump", "dict", "_asdict", "get_secret_value")
_allowed: dict[str, type] = {}
_preferred: ContextVar[Classes | None] = ContextVar("classes", default=None)


@attrs.frozen(eq=False)
class Foreign:
    name: str
    """The class, as "module:Name"."""
    data: Any
    """Its keyword arguments, or else its one argument."""

    def described(self) -> dict[str, Any]:
        return {_CLASS: self.name, **(self.data if type(self.data) is dict else {_VALUE: self.data})}


def allow_constructor(cls: C, name: str | None = None) -> C:
    """Let imported instances of `cls` be rebuilt by calling it, as LangGraph does. Usable as a decorator.

    `name` is the "module:Name" that the class had when it was saved, if that has changed.
    """
    _allowed[name or name_of(cls)] = cls
    return cls


def imported_class(name: str) -> type | None:
    module, _, attribute = name.partition(":")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(attribute.partition("[")[0])
    return found if isinstance(found, type) else None


def describes_itself(cls: type) -> bool:
    """Whether LangGraph takes `cls` for a data class because of one of its methods."""
    return any(hasattr(cls, method) for method in _DUMP_METHODS)


def decode_with(classes: Classes | None, blob: Blob, *, strict: bool = False) -> Any:
    """Like `decode`, with `classes` preferred for foreign objects too."""
    token = _preferred.set(classes)
    try:
        return decode(blob, classes, strict=strict)
    finally:
        _preferred.reset(token)


def _revive(described: dict[str, Any]) -> Any:
    fields = dict(described)
    name = fields.pop(_CLASS)
    data = fields.get(_VALUE, fields)
    classes = _preferred.get()
    if (cls := _allowed.get(name) or (classes and classes.named(name)) or imported_class(name)) is None:
        raise LookupError(f"the class {name} is not imported")
    return _rebuild(cls, data)


register(Foreign, Foreign.described, _revive, name="langgraph:Object")


def _rebuild(cls: Any, data: Any) -> Any:
    """An instance, made without running its code, default factories aside, unless allowed."""
    if cls in _allowed.values():
        return cls(**data) if type(data) is dict else cls(data)
    if issubclass(cls, Enum):
        return next(member for member in cls.__members__.values() if _is_value_of(member, data))
    if (plain := as_base_type(cls, data)) is not None:
        return plain
    if _needs_its_code(cls) or (type(data) is not dict and not issubclass(cls, BaseModel)):
        raise TypeError(
            f"only its own code can rebuild a {name_of(cls)}; "
            "pass the class to elsewhen.tools.langgraph.allow_constructor()"
        )
    if issubclass(cls, BaseModel):
        return _model(cls, {"root": data} if cls.__pydantic_root_model__ else data)
    if issubclass(cls, OldModel):
        return cls.construct(**_nested(data, {name: f.annotation for name, f in cls.__fields__.items()}))
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        data = cls._field_defaults | data
        return tuple.__new__(cls, [data[name] for name in cls._fields])
    if not dataclasses.is_dataclass(cls) and not describes_itself(cls):
        raise TypeError(f"{name_of(cls)} is not a data class")
    instance = object.__new__(cls)
    for name, value in (_missing_defaults(cls, data) | data).items():
        object.__setattr__(instance, name, value)
    return instance


def _is_value_of(member: Enum, data: Any) -> bool:
    value = member._value_
    return bool((list(value) if type(value) is tuple else value) == data)


def _needs_its_code(cls: Any) -> bool:
    """Whether the description lacks something that the class computes, or is in a form of its own."""
    if not issubclass(cls, BaseModel):
        return hasattr(cls, "__post_init__") or hasattr(cls, "__del__")
    hooks = cls.__pydantic_decorators__
    has_own_setup = not cls.model_post_init.__module__.startswith("pydantic.")
    return has_own_setup or bool(hooks.field_serializers or hooks.model_serializers)


def _missing_defaults(cls: Any, data: dict[str, Any]) -> dict[str, Any]:
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return {
        field.name: field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        for field in fields
        if field.name not in data and (field.default, field.default_factory) != (dataclasses.MISSING,) * 2
    }


def _model(cls: type[BaseModel], data: dict[str, Any]) -> BaseModel:
    stored = {name: value for name, value in data.items() if name not in cls.model_computed_fields}
    return cls.model_construct(**_nested(stored, _annotations(cls)))


def _annotations(cls: Any) -> Mapping[str, Any]:
    if issubclass(cls, BaseModel):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    return typing.get_type_hints(cls)


def _nested(data: dict[str, Any], annotations: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _as_annotated(value, annotations.get(name)) for name, value in data.items()}


def _as_annotated(data: Any, annotation: Any) -> Any:
    """A model's dump turns the models within it into dicts, and msgpack its tuples into lists."""
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Annotated:
        return _as_annotated(data, arguments[0])
    if origin in (typing.Union, UnionType):
        return _as_annotated(data, next((choice for choice in arguments if _fits(data, choice)), None))
    if not isinstance(origin, type) or data is None:
        return data
    if issubclass(origin, BaseModel) and (type(data) is dict or origin.__pydantic_root_model__):
        return _rebuild(origin, data)
    if type(data) is dict:
        if dataclasses.is_dataclass(origin):
            return _rebuild(origin, _nested(data, _annotations(origin)))
        if issubclass(origin, OldModel):
            return _rebuild(origin, data)
        if hasattr(origin, "__required_keys__"):  # A TypedDict.
            return _nested(data, _annotations(origin))
        return _nested(data, dict.fromkeys(data, arguments[-1])) if arguments else data
    if type(data) is not list:
        return data
    by_position = origin is tuple and len(arguments) == len(data) and ... not in arguments
    kinds = arguments if by_position else (arguments[:1] or (None,)) * len(data)
    items = list(map(_as_annotated, data, kinds))
    return tuple.__new__(origin, items) if issubclass(origin, tuple) else items


def _fits(data: Any, annotation: Any) -> bool:
    """Whether `data` can be the dump of this member of a union."""
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Annotated:
        return _fits(data, arguments[0])
    if origin in (typing.Union, UnionType):
        return any(_fits(data, choice) for choice in arguments)
    if origin is typing.Literal:
        return data in arguments
    if not isinstance(origin, type):
        return False
    if type(data) is dict and (issubclass(origin, BaseModel) or dataclasses.is_dataclass(origin)):
        fields = _annotations(origin)
        tags = [name for name in data if typing.get_origin(fields.get(name)) is typing.Literal]
        known = {*fields, *getattr(origin, "model_computed_fields", ())}
        return known.issuperset(data) and all(_fits(data[name], fields[name]) for name in tags)
    if issubclass(origin, dict):
        return type(data) is dict
    return type(data) is list if issubclass(origin, tuple) else issubclass(type(data), origin)
