"""Which classes can be stored, what they are called, and how a stored name finds its class again."""

from __future__ import annotations

import contextlib
import sys
import typing
from collections.abc import Callable, Iterable
from enum import Enum
from functools import cached_property, lru_cache
from types import ModuleType
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ..errors import Refused
from .errors import Unfit
from .layouts import (
    ConvertedLayout,
    EnumLayout,
    ExceptionLayout,
    Layout,
    ModelLayout,
    NamedTupleLayout,
    ObjectLayout,
    declared_fields,
    slots_of,
)
from .libraries import library_layout
from .shapes import Shape
from .standard import FORM_OF_CLASS
from .wire import SCALARS

C = TypeVar("C", bound=type)

_registered: dict[type, Layout] = {}
_registered_names: dict[str, Layout] = {}
_written: WeakValueDictionary[tuple[str, tuple[str, ...] | None], type] = WeakValueDictionary()
"""Classes that no module exposes, by name and fields, as this process last encoded them."""


def full_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _natural_layout(cls: type, name: str) -> Layout | None:
    if issubclass(cls, Enum):
        return EnumLayout(cls, name)
    if issubclass(cls, BaseException):
        return ExceptionLayout(cls, name)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return NamedTupleLayout(cls, name)
    if ModelLayout.SLOTS[0] in slots_of(cls):
        return ModelLayout(cls, name)
    return library_layout(cls, name) or (None if declared_fields(cls) is None else ObjectLayout(cls, name))


def _find_layout(cls: type) -> Layout:
    """How instances of `cls` are stored. Raises `Unfit` if they cannot be."""
    layout = _registered.get(cls) or _natural_layout(cls, full_name(cls))
    if layout is not None:
        return layout
    for base in cls.__mro__[1:]:
        if base in SCALARS or base in FORM_OF_CLASS or base in (list, dict) or base in _registered:
            raise Unfit(f"it is a subclass of {base.__name__}, and would come back as a plain one")
    raise Unfit("it is not a type that can be stored")


_cached_layout = lru_cache(maxsize=2048)(_find_layout)
layout_of: Callable[[type], Layout] = _cached_layout


def register(
    cls: C,
    to_data: Callable[[Any], Any] | None = None,
    from_data: Callable[[Any], Any] | None = None,
    *,
    name: str | None = None,
) -> C:
    """Make instances of exactly `cls` storable, and its stored name resolvable. Usable as a decorator.

    `to_data` turns an instance into any storable value and `from_data` turns that back. Without them
    an instance is stored as its attributes. `name` replaces "module:qualified.name" in what is stored.
    """
    if not isinstance(cls, type) or cls in SCALARS or cls in FORM_OF_CLASS or cls in (list, dict):
        raise Refused(f"cannot register {cls!r}: it is not a class, or has a fixed encoding")
    name = name or full_name(cls)
    holder = _registered_names.get(name)
    if holder is not None and full_name(holder.cls) != full_name(cls):
        raise Refused(f"the name {name!r} belongs to {full_name(holder.cls)}", "Choose another name.")
    layout: Layout
    if to_data is not None and from_data is not None:
        layout = ConvertedLayout(cls, name, to_data, from_data)
    elif to_data is not None or from_data is not None:
        raise Refused(f"cannot register {name} with only one of to_data and from_data", "Give both.")
    else:
        try:
            layout = _natural_layout(cls, name) or ObjectLayout(cls, name)
        except Unfit as reason:
            raise Refused(f"cannot register {name}: {reason}", "Give to_data and from_data.") from None
    _registered[cls] = _registered_names[name] = layout
    _cached_layout.cache_clear()
    return cls


def _imported(name: str) -> type | None:
    """The class that an imported module holds under `name`, found without running any `__getattr__`."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for step in path.split("."):
        if issubclass(type(found), type):
            found = vars(found).get(step)
        elif issubclass(type(found), ModuleType):
            found = object.__getattribute__(found, "__dict__").get(step)
        else:
            return None
    return found if issubclass(type(found), type) and full_name(found) == name else None


def _imported_generic(name: str) -> type | None:
    """Pydantic makes a subclass `Box[int]` on first use. Until then `Box`, which it treats as equal."""
    origin = _imported(name.partition("[")[0]) if "[" in name else None
    if origin is None:
        return None
    subclasses: list[type] = type.__subclasses__(origin)
    return next((cls for cls in subclasses if full_name(cls) == name), origin)


def note_written(layout: Layout) -> None:
    """Let this process read back a class that is defined in a function."""
    layout.importable = layout.importable or _imported(layout.name) is layout.cls
    if not layout.importable:
        _written[layout.name, None] = _written[layout.name, layout.shape.fields] = layout.cls


def layout_if_any(cls: type) -> Layout | None:
    try:
        return layout_of(cls)
    except Unfit:
        return None


def _annotations_within(annotation: Any) -> Iterable[Any]:
    origin = typing.get_origin(annotation)
    if origin is typing.Literal:
        return map(type, typing.get_args(annotation))
    if origin is typing.Annotated:
        return typing.get_args(annotation)[:1]
    if origin is not None:
        return [origin, *typing.get_args(annotation)]
    if isinstance(annotation, list):
        return annotation
    if not isinstance(annotation, type):  # An alias, a NewType or a TypeVar.
        return [getattr(annotation, name, None) for name in ("__value__", "__supertype__", "__bound__")]
    if isinstance(layout_if_any(annotation), ModelLayout):
        return [field.annotation for field in annotation.model_fields.values()]  # type: ignore[attr-defined]
    with contextlib.suppress(NameError, TypeError, AttributeError, SyntaxError):
        return typing.get_type_hints(annotation).values()
    return [hint for base in annotation.__mro__ for hint in getattr(base, "__annotations__", {}).values()]


class Classes:
    """Classes to prefer when reading, such as those of a graph's schema."""

    def __init__(self, classes: Iterable[type] = ()) -> None:
        self._classes = tuple(classes)
        self._annotations: tuple[Any, ...] = ()

    @classmethod
    def of(cls, *annotations: Any) -> Classes:
        """The data classes and enums that are reachable from type annotations."""
        classes = cls()
        classes._annotations = annotations
        return classes

    @cached_property
    def _named(self) -> dict[str, list[Layout]]:
        """Found on first use: walking a chat's annotations takes as long as decoding 500 messages."""
        seen: dict[int, Any] = {}
        pending = list(self._annotations)
        while pending:
            annotation = pending.pop()
            if id(annotation) not in seen:
                seen[id(annotation)] = annotation
                pending.extend(_annotations_within(annotation))
        reached = (one for one in seen.values() if isinstance(one, type) and not typing.get_origin(one))
        named: dict[str, list[Layout]] = {}
        for layout in filter(None, map(layout_if_any, dict.fromkeys([*self._classes, *reached]))):
            named.setdefault(layout.name, []).append(layout)
        return named

    def named(self, name: str) -> type | None:
        """The one class among these that a stored "module:qualified.name" means, if there is one."""
        found = self._named.get(name, [])
        layout = found[0] if len(found) == 1 else self._moved_script(name)
        return None if layout is None else layout.cls

    def resolve(self, shape: Shape) -> Layout:
        """The class that `shape` describes. Imports nothing, and raises `Unfit` if there is none."""
        layout = self._in_schema(shape) or _in_process(shape) or self._moved_script(shape.name)
        if layout is None:
            raise Unfit("its class is not imported")
        if layout.kind != shape.kind:
            raise Unfit("its class is now of another kind")
        return layout

    def _in_schema(self, shape: Shape) -> Layout | None:
        found = self._named.get(shape.name, [])
        if len(found) > 1:
            found = [layout for layout in found if layout.shape.fields == shape.fields]
            if len(found) != 1:
                raise Unfit("the schema has several classes of that name; register each under its own")
        return layout_of(found[0].cls) if found else None

    def _moved_script(self, name: str) -> Layout | None:
        """A file is `__main__` when it is run and has its own name when it is imported."""
        module, _, path = name.partition(":")
        found = [
            layout
            for layouts in self._named.values()
            for layout in layouts
            if layout.cls.__qualname__ == path and "__main__" in (module, layout.cls.__module__)
        ]
        return found[0] if len(found) == 1 else None


def _in_process(shape: Shape) -> Layout | None:
    name = shape.name
    if name in _registered_names:
        return _registered_names[name]
    cls = _imported(name) or _written.get((name, shape.fields)) or _written.get((name, None))
    cls = cls or _imported_generic(name)
    return None if cls is None else layout_if_any(cls)
