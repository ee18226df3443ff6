"""JSON Schemas of state classes, for clients that build forms from them."""

from __future__ import annotations

import functools
import inspect
import operator
import typing
from types import UnionType
from typing import Annotated, Any

import typing_extensions

from elsewhen.eventstore import require_extra

from .schema import ROOT, Schema, annotations_of


def json_schema(cls: Any) -> dict[str, Any] | None:
    """The JSON Schema of `cls`. A type that JSON cannot describe allows any value."""
    if cls is None:
        return None
    require_extra("server", "pydantic")
    import pydantic
    from pydantic.json_schema import GenerateJsonSchema

    class Lenient(GenerateJsonSchema):
        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
            return {}

    defaults = {}
    if not hasattr(cls, "model_json_schema"):
        schema = Schema.of(cls)
        config = pydantic.ConfigDict(arbitrary_types_allowed=True)
        if schema.is_root:
            adapter = pydantic.TypeAdapter(_portable(schema.fields[ROOT].annotation), config=config)
            return adapter.json_schema(schema_generator=Lenient)
        cls, defaults = pydantic.with_config(config)(_as_typed_dict(schema, ())), _defaults(cls)
    described = pydantic.TypeAdapter(cls).json_schema(schema_generator=Lenient)
    for key, default in defaults.items():
        if isinstance(default, str | int | float | None) and key in described["properties"]:
            described["properties"][key]["default"] = default
    return described


def _as_typed_dict(schema: Schema, enclosing: tuple[Any, ...]) -> Any:
    """pydantic takes neither attrs classes nor, before Python 3.12, the standard library's TypedDict."""
    optional = _optional_keys(schema.type)
    fields = {
        key: (typing.NotRequired if key in optional else typing.Required)[
            _portable(field.annotation, (*enclosing, schema.type))
        ]
        for key, field in schema.fields.items()
    }
    define: Any = typing_extensions.TypedDict
    return define(schema.type.__name__, fields)


def _defaults(cls: Any) -> dict[str, Any]:
    parameters = () if typing_extensions.is_typeddict(cls) else inspect.signature(cls).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def _optional_keys(cls: Any) -> set[str]:
    if not typing_extensions.is_typeddict(cls):
        return set(_defaults(cls))
    # With postponed annotations, `__optional_keys__` misses NotRequired.
    hints = annotations_of(cls) or {}
    marked = {key for key in hints if typing.get_origin(hints[key]) is typing.NotRequired}
    return marked.union(cls.__optional_keys__)


def _portable(annotation: Any, enclosing: tuple[Any, ...] = ()) -> Any:
    if annotation in enclosing:
        return dict[str, Any]
    if typing_extensions.is_typeddict(annotation) or hasattr(annotation, "__attrs_attrs__"):
        return _as_typed_dict(Schema.of(annotation), enclosing)
    origin, given = typing.get_origin(annotation), typing.get_args(annotation)
    arguments = tuple(_portable(argument, enclosing) for argument in given)
    if arguments == given:
        return annotation
    if origin is Annotated:
        return arguments[0]
    return functools.reduce(operator.or_, arguments) if origin is UnionType else origin[arguments]
