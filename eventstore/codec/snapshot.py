"""Notices in-place mutation by identity, without encoding and without calling `==` on users' values."""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict, deque
from enum import Enum
from functools import lru_cache
from itertools import chain
from operator import is_
from typing import Any

from .classes import layout_if_any
from .encoder import encode_items
from .errors import UnstorableValue
from .interpreter import identities, referents
from .layouts import ModelLayout, NamedTupleLayout, ObjectLayout
from .shapes import Inert
from .standard import FORM_OF_CLASS
from .wire import SCALARS

IMMUTABLE = SCALARS | {cls for cls, form in FORM_OF_CLASS.items() if form.immutable}


def same(these: list[Any], those: list[Any]) -> bool:
    """Whether two lists hold the very same objects."""
    if len(these) != len(those):
        return False
    return all(map(is_, these, those)) if len(these) < 64 else identities(these) == identities(those)


class Snapshot:
    """What every mutable object within some storable values held at one moment.

    It keeps each object's `referents`. The keys that those omit are safe to compare with `==`.
    Everything lies in flat lists, so checking runs no Python code per object.
    """

    __slots__ = (
        "dicts",
        "empties",
        "held",
        "holders",
        "identities",
        "keys",
        "opaque",
        "sets",
        "sets_then",
        "sized",
        "sizes",
    )

    def __init__(self, values: list[Any]) -> None:
        self.holders: list[Any] = []
        self.sized: list[Any] = []
        self.dicts: list[Any] = []
        self.empties: list[Any] = []
        self.sets: list[set[str]] = []
        self.opaque: list[tuple[Any, bytes | None]] = []
        while level := [value for value in values if type(value) not in IMMUTABLE]:
            values = self._add(level)
        self.held = referents(*self.holders)  # Kept alive, so that no other object takes their ids.
        self.identities = identities(self.held)
        self.sizes = list(map(len, self.sized))
        self.keys = list(chain.from_iterable(self.dicts))
        self.sets_then = list(map(_shared, map(frozenset, self.sets)))

    def _add(self, level: list[Any]) -> list[Any]:
        """Files one level of objects, and returns the next."""
        below: list[Any] = []
        for value in level:
            cls = type(value)
            if cls is dict or cls is list or cls is set:
                if not value:
                    self.empties.append(value)
                    continue
                self.holders.append(value)
                self.sized.append(value)
                if cls is dict:
                    self.dicts.append(value)
                below += referents(value)
            elif cls is tuple or cls is frozenset:
                below += value
            elif cls in (OrderedDict, defaultdict, Counter, deque):
                self.holders.append(value)
                self.sized.append(value)
                below += value
                if cls is not deque:
                    self.dicts.append(value)
                    below += value.values()
                    below.append(getattr(value, "__dict__", None))
            elif cls is Inert:
                below.append(value.fields)
            else:
                below += self._add_object(value)
        return below

    def _add_object(self, value: Any) -> Any:
        layout = layout_if_any(type(value))
        if isinstance(layout, ModelLayout):
            self.holders.append(value)
            self.sets.append(value.__pydantic_fields_set__)
            fields = value.__dict__
            if layout.caches.isdisjoint(fields):
                return fields, value.__pydantic_extra__, value.__pydantic_private__
        elif isinstance(layout, ObjectLayout):
            shape, values = layout.describe(value)
            fields = vars(value) if layout.has_dict else {}
            # An empty slot has no referent, so a value could move into it unseen.
            if layout.caches.isdisjoint(fields) and len(shape.fields) == len(fields) + len(layout.slots):
                self.holders.append(value)
                return (fields, *list(values)[len(fields) :]) if layout.has_dict else values
        elif isinstance(layout, NamedTupleLayout) and not hasattr(value, "__dict__"):
            return value
        elif isinstance(value, Enum):
            return ()
        self.opaque.append((value, _encoding(value)))
        return ()

    def __add__(self, other: Snapshot) -> Snapshot:
        if not (other.holders or other.empties or other.opaque):
            return self
        both = object.__new__(Snapshot)
        for name in self.__slots__:
            setattr(both, name, getattr(self, name) + getattr(other, name))
        return both

    def intact(self) -> bool:
        """True proves that nothing changed. False may also mean that something gave way to its equal."""
        if self.holders and not (
            identities(referents(*self.holders)) == self.identities
            and list(map(len, self.sized)) == self.sizes
            and list(chain.from_iterable(self.dicts)) == self.keys
            and self.sets == self.sets_then
        ):
            return False
        if any(self.empties):
            return False
        return not self.opaque or all(_encoding(value) == data for value, data in self.opaque)


@lru_cache(maxsize=256)
def _shared(fields: frozenset[str]) -> frozenset[str]:
    """One set for all models that were given the same fields, as a long scan mostly waits for memory."""
    return fields


def _encoding(value: Any) -> bytes | None:
    try:
        return encode_items([value], "value")
    except UnstorableValue:
        return None
