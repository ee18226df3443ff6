"""What a state class says: its keys, their reducers, and how to build and read its instances."""

from __future__ import annotations

import collections.abc
import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Final, TypeAlias, TypeGuard

import attrs
import typing_extensions

from .errors import InvalidUpdateError, Unsupported

ROOT: Final = "__root__"
"""The only key of a state that has no fields, such as `dict` or `Annotated[list, add]`."""

Reducer: TypeAlias = Callable[[Any, Any], Any]
Write: TypeAlias = tuple[str, Any]


@attrs.frozen
class _Managed:
    """Marks a key that is not stored: `read` computes it from the number of steps that remain."""

    read: Callable[[int], Any]


RemainingSteps: TypeAlias = Annotated[int, _Managed(lambda remaining: remaining)]
IsLastStep: TypeAlias = Annotated[bool, _Managed(lambda remaining: remaining == 1)]

_QUALIFIERS = (typing.Required, typing.NotRequired, typing_extensions.ReadOnly)
_CONCRETE: dict[object, type] = {
    collections.abc.Sequence: list,
    collections.abc.MutableSequence: list,
    collections.abc.Set: set,
    collections.abc.MutableSet: set,
    collections.abc.Mapping: dict,
    collections.abc.MutableMapping: dict,
}


@attrs.frozen
class Field:
    """One stored key."""

    annotation: Any
    reducer: Reducer | None = None
    start: Callable[[], Any] | None = None
    """Makes a reducer's value before any write. Without it, the first write becomes the value."""


@attrs.frozen(eq=False)
class Schema:
    """A state class, examined once."""

    type: Any
    fields: Mapping[str, Field]
    managed: Mapping[str, Callable[[int], Any]]
    construct: Callable[[dict[str, Any]], Any] | None
    """Turns a dict into an instance; None where the dict is the instance."""

    @staticmethod
    def of(cls: Any) -> Schema:
        annotations = annotations_of(cls)
        if annotations is None:
            return Schema(cls, {ROOT: _field(ROOT, *_unwrap(cls))}, {}, lambda values: values.get(ROOT))
        fields, managed = {}, {}
        for key, annotation in annotations.items():
            bare, marks = _unwrap(annotation)
            if marks and isinstance(marks[-1], _Managed):
                managed[key] = marks[-1].read
            else:
                fields[key] = _field(key, bare, marks)
        return Schema(cls, fields, managed, _constructor(typing.get_origin(cls) or cls))

    @property
    def is_root(self) -> bool:
        return ROOT in self.fields

    def pick(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `values` that this schema names, in its order."""
        return {key: values[key] for key in self.fields if key in values}

    def present(self, values: Mapping[str, Any]) -> Any:
        """What callers see of `values`: a dict, or the bare value of a state without fields."""
        return values.get(ROOT) if ROOT in self.fields else self.pick(values)

    def build(self, values: Mapping[str, Any], remaining_steps: int = 0) -> Any:
        """A node's input. A pydantic model validates here."""
        picked = {key: values[key] for key in self.fields if key in values}
        if self.managed:
            picked.update((key, read(remaining_steps)) for key, read in self.managed.items())
        return picked if self.construct is None else self.construct(picked)

    def writes(self, update: Any) -> list[Write]:
        """The writes that a returned dict or state object stands for, unknown keys included."""
        if update is None:
            return []
        if ROOT in self.fields:
            return [(ROOT, update)]
        if isinstance(update, dict):
            return list(update.items())
        cls: Any = type(update)
        if hasattr(cls, "ainvoke"):
            raise InvalidUpdateError(f"Expected dict, got a {cls.__name__}: invoke it, and return its result")
        if _is_pydantic(cls):
            return _model_writes(update)
        if keys := _keys_of(cls):
            return [(key, getattr(update, key)) for key in keys if hasattr(update, key)]
        raise InvalidUpdateError(f"Expected dict, got {update!r:.200}")

    def command_writes(self, update: Any) -> list[Write]:
        """Like `writes`, for a `Command`'s update, which may also be a list of (key, value) pairs."""
        if isinstance(update, list | tuple) and all(map(_is_pair, update)):
            return list(update)
        return self.writes(update)


def annotations_of(cls: Any) -> dict[str, Any] | None:
    """The annotation of each field of `cls`, or None if it is not a class with fields."""
    if typing.get_origin(cls) is Annotated:
        return None
    cls = typing.get_origin(cls) or cls
    if not isinstance(cls, type) or cls is Any:
        return None
    if _is_pydantic(cls):
        return {key: _model_annotation(info) for key, info in cls.model_fields.items()}
    hints = typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
    if attrs.has(cls):
        return {field.name: hints.get(field.name, Any) for field in attrs.fields(cls)}
    if dataclasses.is_dataclass(cls):
        return {field.name: hints[field.name] for field in dataclasses.fields(cls)}
    hints = {key: hint for key, hint in hints.items() if typing.get_origin(hint) is not typing.ClassVar}
    return hints if hints or typing_extensions.is_typeddict(cls) else None


@functools.lru_cache(maxsize=256)
def _keys_of(cls: type) -> tuple[str, ...]:
    return tuple(annotations_of(cls) or ())


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str)


def _is_pydantic(cls: Any) -> TypeGuard[Any]:
    return hasattr(cls, "model_fields") and hasattr(cls, "model_validate")


def _model_annotation(info: Any) -> Any:
    marks = [mark for mark in info.metadata if callable(mark) or isinstance(mark, _Managed)]
    return Annotated[info.annotation, marks[-1]] if marks else info.annotation


def _model_writes(model: Any) -> list[Write]:
    """Every field but those that were left at a default of None."""
    given = model.model_fields_set
    return [
        (key, value)
        for key, info in type(model).model_fields.items()
        if (value := getattr(model, key)) is not None or key in given or info.default is not None
    ]


def _unwrap(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """The type inside `NotRequired` and `Annotated`, in any order, and the marks on it."""
    marks: tuple[Any, ...] = ()
    while (origin := typing.get_origin(annotation)) is Annotated or origin in _QUALIFIERS:
        annotation, *inner = typing.get_args(annotation)
        marks = (*inner, *marks)
    return annotation, marks


def _field(key: str, annotation: Any, marks: tuple[Any, ...]) -> Field:
    for mark in marks:
        if str(getattr(mark, "__module__", "")).startswith(("langgraph.channels", "langgraph.managed")):
            raise Unsupported(f"LangGraph's channel classes (on the key {key!r})")
    if not marks or not callable(reducer := marks[-1]):
        return Field(annotation)
    _check_reducer(key, reducer)
    return Field(annotation, reducer, _starter(annotation))


def _check_reducer(key: str, reducer: Callable[..., Any]) -> None:
    try:
        inspect.signature(reducer).bind(None, None)
    except TypeError:
        raise ValueError(
            f"Invalid reducer signature: the reducer of {key!r} must take the old value and the new one"
        ) from None
    except ValueError:
        pass  # Built-ins such as `max` have no signature.


def _starter(annotation: Any) -> Callable[[], Any] | None:
    cls = typing.get_origin(annotation) or annotation
    make: Callable[[], Any] = _CONCRETE.get(cls, cls)
    try:
        make()
    except Exception:
        return None
    return make


def _constructor(cls: Any) -> Callable[[dict[str, Any]], Any] | None:
    if typing_extensions.is_typeddict(cls) or issubclass(cls, dict):
        return None
    if _is_pydantic(cls):
        if any(info.validation_alias for info in cls.model_fields.values()):
            return functools.partial(cls.model_validate, by_alias=False, by_name=True)
        return lambda values: cls(**values)
    parameters: dict[str, str | None] = {}
    if attrs.has(cls):
        parameters = {field.name: field.alias if field.init else None for field in attrs.fields(cls)}
    elif dataclasses.is_dataclass(cls):
        parameters = {field.name: field.name if field.init else None for field in dataclasses.fields(cls)}
    if all(key == parameter for key, parameter in parameters.items()):
        return lambda values: cls(**values)
    return functools.partial(_construct_renamed, cls, parameters)


def _construct_renamed(cls: Any, parameters: dict[str, str | None], values: dict[str, Any]) -> Any:
    """Build a class some of whose fields `__init__` takes under another name, or not at all."""
    instance = cls(**{name: value for key, value in values.items() if (name := parameters[key])})
    for key, value in values.items():
        if parameters[key] is None:
            object.__setattr__(instance, key, value)
    return instance
