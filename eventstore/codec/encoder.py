"""Values to bytes. A value is first lowered to what msgpack keeps exactly, then packed in one pass."""

from __future__ import annotations

import reprlib
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from msgpack import ExtType

from ..blobs import Blob
from . import messages
from .classes import full_name, layout_of, note_written
from .errors import Unfit, UnstorableValue
from .interpreter import referents
from .layouts import Layout
from .shapes import Inert, Kind, Shape
from .standard import FORM_OF_CLASS
from .wire import LIST, MAX_DEPTH, MAX_PARTS, SCALARS, TEXT, VALUE, Key, array_header, pack, packer

_PLAIN = SCALARS | {list, dict}
_CONVERT_HINT = "Store plain data instead, or teach the type to elsewhen.eventstore.register()."
_LIMIT_HINT = "Store a flatter value, with ids in place of references."
_MARKERS = {cls: ExtType(form.code, b"") for cls, form in FORM_OF_CLASS.items()}
_pack_number = packer().pack  # Shared: for these types it runs no Python code, so no thread can cut in.


def encode(value: Any, key: str = "value") -> Blob:
    """The bytes of `value`. Raises `UnstorableValue`, naming `key`, if it would not come back as it is."""
    cls = type(value)
    if (cls is int and -(2**63) <= value < 2**64) or cls is float or cls is bool or value is None:
        return Blob(VALUE + _pack_number(value))
    if cls is str:
        return Blob(TEXT + value.encode("utf-8", "surrogatepass"))
    if cls is list:
        return Blob(LIST + encode_items(value, key))
    flat = cls is bytes or cls is int or (cls is dict and SCALARS.issuperset(map(type, referents(value))))
    return Blob(VALUE + pack(value if flat else _lowered(value, key, 0)))


def encode_items(items: list[Any], key: str, depth: int = 0) -> bytes:
    """The encodings of `items`, which stand `depth` levels deep, one after another."""
    lowered = items if SCALARS.issuperset(map(type, items)) else _lowered(items, key, depth - 1)
    return pack(lowered[0]) if len(lowered) == 1 else pack(lowered)[len(array_header(len(lowered))) :]


@lru_cache(maxsize=2048)
def _marker(shape: Shape) -> Any:
    return ExtType(shape.kind, pack(shape.header()) if shape.kind >= Kind.OBJECT else b"")


def spell(shape: Shape, values: Collection[Any]) -> list[Any]:
    """The array that stands for an instance: its marker, then its values, not yet lowered."""
    short = messages.shorten(shape, values) if shape.name in messages.MESSAGE_NUMBERS else None
    return short or [_marker(shape), *values]


class _Refusal(Exception):
    """Collects the path to the part at fault, innermost step first, as it leaves the recursion."""

    def __init__(self, culprit: Any, reason: str, hint: str) -> None:
        self.culprit, self.reason, self.hint = culprit, reason, hint
        self.steps: list[str] = []


def _lowered(value: Any, key: str, depth: int) -> Any:
    try:
        return _Lowering().lower(value, depth)
    except _Refusal as refusal:
        steps = refusal.steps[::-1]
        path = "".join(steps if len(steps) <= 16 else [*steps[:12], "...", *steps[-3:]])
        name = full_name(type(refusal.culprit)).removeprefix("builtins:").replace(":", ".")
        message = f"cannot store {key}{path}, of type {name}: {refusal.reason}"
        raise UnstorableValue(message, refusal.hint, key, path, name) from refusal.__cause__


class _Lowering:
    """One walk over a value. It copies no list or dict that is plain throughout."""

    __slots__ = ("_classes", "_count", "_hopeful", "_large", "_open")

    def __init__(self) -> None:
        self._open: set[int] = set()
        self._classes: dict[str, Layout] = {}
        self._count = 0
        self._hopeful = True
        # Large parts are walked once, so a value that shares its parts to vast size is refused quickly.
        self._large: dict[tuple[int, int], tuple[Any, Any, int]] = {}

    def lower(self, value: Any, depth: int) -> Any:
        """`value`, which is not a scalar, as scalars, lists, dicts and markers."""
        identity, before, cls = id(value), self._count, type(value)
        if identity in self._open:
            raise _Refusal(value, "it contains itself", _LIMIT_HINT)
        if depth >= MAX_DEPTH:
            raise _Refusal(value, f"it is nested more than {MAX_DEPTH} levels deep", _LIMIT_HINT)
        if self._large and (identity, depth) in self._large:
            _, lowered, count = self._large[identity, depth]
            self._count += count
        else:
            self._open.add(identity)
            try:
                if cls is dict:
                    lowered = value if self._is_plain(value, depth) else self._lower_dict(value, depth + 1)
                elif cls is list:
                    lowered = value if self._is_plain(value, depth) else self._lower_all(value[:], 0, depth)
                else:
                    lowered = self._lower_object(value, depth)
            except Unfit as reason:
                raise _Refusal(value, str(reason), _CONVERT_HINT) from None
            except RecursionError:
                raise _Refusal(value, "it is nested too deeply for Python's stack", _LIMIT_HINT) from None
            self._open.remove(identity)
        if self._count - before > 1000:
            if self._count > MAX_PARTS:
                raise _Refusal(value, f"it has more than {MAX_PARTS:,} parts", _LIMIT_HINT)
            self._large[identity, depth] = value, lowered, self._count - before
        return lowered

    def _is_plain(self, container: Any, depth: int) -> bool:
        """Whether msgpack keeps all of a list or dict exactly. Checks a whole level at a time, in C."""
        level = referents(container)  # A dict's keys are among these unless all are exactly str.
        count = len(level)
        self._count += count
        most = max(1_000_000, 32 * count)
        while not SCALARS.issuperset(map(type, level)):
            if len(container) < 8 or not self._hopeful or not _PLAIN.issuperset(map(type, level)):
                return False
            nested = [part for part in level if type(part) not in SCALARS]
            count += sum(map(len, nested))
            depth += 1
            if count > most or depth >= MAX_DEPTH:  # Perhaps a cycle: only the full walk can tell.
                self._hopeful = False
                return False
            level = referents(*nested)
        self._count += count - len(container)
        return True

    def _lower_dict(self, entries: dict[Any, Any], depth: int) -> dict[Any, Any]:
        lowered = {}
        for key, item in entries.items():
            try:
                lowered_key = key if type(key) in SCALARS else Key(self.lower(key, depth))
                lowered[lowered_key] = item if type(item) in SCALARS else self.lower(item, depth)
            except _Refusal as refusal:
                refusal.steps.append(f"[{reprlib.repr(key)}]")
                raise
        return lowered

    def _lower_all(self, parts: list[Any], start: int, depth: int, shape: Shape | None = None) -> list[Any]:
        """Lowers, in place, the items of a list or the parts that follow a marker."""
        for at in range(start, len(parts)):
            if type(parts[at]) not in SCALARS:
                try:
                    parts[at] = self.lower(parts[at], depth + 1)
                except _Refusal as refusal:
                    refusal.steps.append(_step(parts[0], at - 1, shape) if start else f"[{at}]")
                    raise
        return parts

    def _lower_object(self, value: Any, depth: int) -> list[Any]:
        cls, shape = type(value), None
        if cls in FORM_OF_CLASS:
            parts = [_MARKERS[cls], *FORM_OF_CLASS[cls].parts(value)]
        else:
            shape, values = self._describe(value)
            parts = spell(shape, values)
        self._count += len(parts)
        self._lower_all(parts, 1, depth, shape)
        if cls is set or cls is frozenset:  # Their order varies between processes.
            parts[1:] = sorted(parts[1:], key=packer().pack)
        return parts

    def _describe(self, value: Any) -> tuple[Shape, Collection[Any]]:
        if type(value) is Inert:
            if tuple(value.fields) != value.shape.fields:
                raise Unfit(f"fields cannot be added to or removed from a {value.name} without its class")
            return value.shape, value.fields.values()
        layout = layout_of(type(value))
        known = self._classes.get(layout.name)
        if known is None:
            self._classes[layout.name] = layout
            note_written(layout)
        elif known.cls is not layout.cls and known.shape == layout.shape and _is_local(layout):
            hint = "Give each its own name with elsewhen.eventstore.register(cls, name=...)."
            raise _Refusal(value, "another class in the same value has the same name", hint)
        try:
            return layout.describe(value)
        except (Unfit, RecursionError):
            raise
        except Exception as error:
            reason = f"converting it raised {type(error).__name__}: {error}"
            raise _Refusal(value, reason, _CONVERT_HINT) from error


def _step(marker: Any, at: int, shape: Shape | None) -> str:
    """How a path names the part number `at` after `marker`."""
    if shape is None:
        return f"[{at}]" if marker is _MARKERS[tuple] else ""
    names = messages.parse(marker.data)[1] if marker.code == Kind.MESSAGE else shape.fields
    return f".{names[at]}"


def _is_local(layout: Layout) -> bool:
    """Twins at a module's top level are one class defined again, as in a notebook, and that is allowed."""
    return "<locals>" in layout.name
