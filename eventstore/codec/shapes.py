"""How the encoding describes an instance of a named class, and what stands in when the class is missing."""

from __future__ import annotations

import reprlib
from enum import IntEnum
from typing import Any, NamedTuple

import attrs
from msgpack import unpackb

from .wire import SCALARS, count_values


class Kind(IntEnum):
    """The extension codes of named classes. Lower codes belong to the standard library's types."""

    OBJECT = 64
    MODEL = 65
    NAMED_TUPLE = 66
    ENUM = 67
    CONVERTED = 68
    EXCEPTION = 69
    MESSAGE = 70


class Shape(NamedTuple):  # Not attrs: one is hashed for every object encoded, and tuples do that in C.
    """All that is stored about an instance except the values of its fields."""

    kind: int
    name: str
    fields: tuple[str, ...]
    absent: tuple[str, ...] = ()
    """Fields that the class declared and the instance lacked."""
    given: tuple[int | str, ...] = ()
    """A model's `model_fields_set`: positions in `fields`, then any other names."""
    extras: int | None = None
    """How many of a model's fields, after the ordinary ones, are extras."""
    privates: int | None = None
    """How many of a model's fields, at the end, are private attributes."""

    def header(self) -> list[Any]:
        """What the marker's payload holds: everything but the kind and the trailing defaults."""
        entries = [list(entry) if isinstance(entry, tuple) else entry for entry in self[1:]]
        while len(entries) > 2 and entries[-1] in (None, []):
            entries.pop()
        return entries

    @classmethod
    def parse(cls, kind: int, payload: bytes) -> Shape:
        count_values(payload)
        shape = cls(Kind(kind), *unpackb(payload, use_list=False, unicode_errors="surrogatepass"))
        counts = [count for count in (shape.extras, shape.privates) if count is not None]
        if not (
            type(shape.fields) is type(shape.absent) is type(shape.given) is tuple
            and all(type(name) is str for name in (shape.name, *shape.fields, *shape.absent))
            and len(set(shape.fields)) == len(shape.fields)
            and all(
                0 <= at < len(shape.fields) if isinstance(at, int) else isinstance(at, str)
                for at in shape.given
            )
            and all(type(count) is int and count >= 0 for count in counts)
            and sum(counts) <= len(shape.fields)
        ):
            raise ValueError("a class is described wrongly")
        return shape

    @property
    def public(self) -> tuple[str, ...]:
        """The fields without a model's private attributes and Python's own bookkeeping."""
        ordinary = self.fields[: len(self.fields) - (self.privates or 0)]
        return tuple(name for name in ordinary if not name.startswith("__"))

    @property
    def secret(self) -> bool:
        return self.fields == (SECRET,)


SECRET = "secret"
"""The one field of a converted class whose content is never displayed."""
MASK = "**********"


@attrs.frozen(repr=False, unsafe_hash=False, eq=False)
class Inert:
    """A stored value whose class is not available. It keeps the data and encodes to the same bytes."""

    shape: Shape
    fields: dict[str, Any]

    @property
    def name(self) -> str:
        """The stored name of the class, usually "module:qualified.name"."""
        return self.shape.name

    @property
    def class_name(self) -> str:
        """The name without module or enclosing scope."""
        base, bracket, arguments = self.name.partition("[")
        return base.rpartition(":")[2].rpartition(".")[2] + bracket + arguments

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Inert) and (self.name, self.fields) == (other.name, other.fields)

    def __hash__(self) -> int:
        return hash((self.name, frozenset(item for item in self.fields.items() if type(item[1]) in SCALARS)))

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        shape, fields = self.shape, self.fields
        if shape.kind == Kind.ENUM and isinstance(fields.get("name"), str):
            return f"{self.class_name}.{fields['name']}"
        if shape.kind == Kind.EXCEPTION:
            return f"{self.class_name}({fields.get('text')!r})"
        if shape.kind == Kind.CONVERTED and shape.secret:
            return f"{self.class_name}({MASK!r})"
        if shape.kind == Kind.CONVERTED or shape.kind < Kind.OBJECT:
            return f"{self.class_name}({', '.join(map(repr, fields.values()))})"
        shown = (f"{name}={fields[name]!r}" for name in shape.public if name in fields)
        return f"{self.class_name}({', '.join(shown)})"

    def __str__(self) -> str:
        return str(self.fields.get("text")) if self.shape.kind == Kind.EXCEPTION else repr(self)
