"""Bytes to values, in one msgpack pass that imports nothing and runs no constructor."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from msgpack import unpackb

from ..blobs import Blob
from ..errors import Damaged
from . import messages
from .classes import Classes, full_name
from .errors import Unfit, UnknownClass
from .layouts import Builder, Layout
from .shapes import Inert, Kind, Shape
from .standard import FORM_OF_CODE, Form
from .wire import LIST, TEXT, VALUE, array_header, count_values, split

_NO_CLASSES = Classes()
_TOO_SHORT_TO_HARM = 256
_parse_shape = lru_cache(maxsize=1024)(Shape.parse)


def decode(blob: Blob, classes: Classes | None = None, *, strict: bool = False) -> Any:
    """A fresh copy of the value in `blob`.

    A class that is not among `classes`, registered or imported reads as `Inert`, or raises
    `UnknownClass` if `strict`. Bytes that are not an encoding raise `Damaged`.
    """
    return _decode(blob.data, classes, strict)


def decode_item(item: bytes, classes: Classes | None = None, *, strict: bool = False) -> Any:
    """Like `decode`, for one of the items that `split_items` returns."""
    return _decode(VALUE + item, classes, strict)


def split_items(blob: Blob, start: int = 0) -> list[bytes] | None:
    """The encoded items of a list, or None for any other value.

    `start` is an offset in the blob at which an item starts, such as the size of a blob that it extends.
    """
    data = blob.data
    if not data.startswith(LIST):
        return None
    try:
        return split(data[max(start, 1) :])
    except Exception as error:
        raise _damaged(error) from error


def _damaged(error: Exception) -> Damaged:
    return Damaged(f"a stored value cannot be decoded ({type(error).__name__}: {str(error)[:200]})")


def _decode(data: bytes, classes: Classes | None, strict: bool) -> Any:
    tag, body = data[:1], data[1:]
    try:
        if tag == TEXT:
            return body.decode("utf-8", "surrogatepass")
        # Counting first proves that no header claims more items than there are, before memory is taken.
        if tag == LIST:
            body = array_header(count_values(body)) + body
        elif tag != VALUE:
            raise ValueError(f"unknown tag {tag!r}")
        elif len(body) > _TOO_SHORT_TO_HARM:
            count_values(body)
        return _Reading(classes or _NO_CLASSES, strict).read(body, tag == LIST)
    except (UnknownClass, MemoryError):
        raise
    except Exception as error:
        raise _damaged(error) from error


class _Marker:
    """What an extension value reads as, until the array that it starts is complete."""

    __slots__ = ("build",)

    def __init__(self, build: Callable[[list[Any]], Any]) -> None:
        self.build = build


@lru_cache(maxsize=1024)
def _builder(layout: Layout, shape: Shape) -> Builder:
    return layout.builder(shape)


class _Reading:
    __slots__ = ("_classes", "_markers", "_strict", "_unused")

    def __init__(self, classes: Classes, strict: bool) -> None:
        self._classes, self._strict = classes, strict
        self._markers: dict[tuple[int, bytes], _Marker] = {}
        self._unused = 0

    def read(self, body: bytes, is_list: bool) -> Any:
        try:
            value = unpackb(
                body,
                ext_hook=self._extension,
                list_hook=self._array,
                strict_map_key=False,
                unicode_errors="surrogatepass",
                timestamp=2,  # msgpack reads its own extension without asking: let it give a mere int.
            )
        finally:
            self._markers.clear()  # They refer back to this object, and would wait for the collector.
        if self._unused or (is_list and type(value) is not list):
            raise ValueError("a marker is out of place")
        return value

    def _extension(self, code: int, payload: bytes) -> _Marker:
        self._unused += 1
        marker = self._markers.get((code, payload))
        if marker is None:
            marker = self._markers[code, payload] = _Marker(self._maker(code, payload))
        return marker

    def _array(self, parts: list[Any]) -> Any:
        if parts and type(parts[0]) is _Marker:
            self._unused -= 1
            return parts.pop(0).build(parts)
        return parts

    def _maker(self, code: int, payload: bytes) -> Callable[[list[Any]], Any]:
        if code == Kind.MESSAGE:
            shape, stored = messages.parse(payload)
            return self._named_maker(shape, stored, messages.usual_values(shape))
        if code >= Kind.OBJECT:
            shape = _parse_shape(code, payload)
            return self._named_maker(shape, shape.fields, {})
        if payload or code not in FORM_OF_CODE:
            raise ValueError(f"unknown extension {code}")
        return self._standard_maker(FORM_OF_CODE[code])

    def _standard_maker(self, form: Form) -> Callable[[list[Any]], Any]:
        def make(parts: list[Any]) -> Any:
            try:
                return form.build(*parts)
            except Unfit as reason:
                fields = {str(at): part for at, part in enumerate(parts)}
                return self._stand_in(Shape(form.code, full_name(form.cls), tuple(fields)), fields, reason)

        return make

    def _named_maker(
        self, shape: Shape, stored: tuple[str, ...], usual: dict[str, Any]
    ) -> Callable[[list[Any]], Any]:
        build = self._builder(shape)
        empties = [(name, value.copy) for name, value in usual.items() if isinstance(value, list | dict)]

        def make(parts: list[Any]) -> Any:
            if len(parts) != len(stored):
                raise ValueError(f"a {shape.name} has the wrong number of fields")
            fields = usual.copy()
            for name, fresh in empties:
                fields[name] = fresh()
            for at, name in enumerate(stored):
                fields[name] = parts[at]
            try:
                return build(fields)
            except Unfit as reason:
                return self._stand_in(shape, fields, reason)

        return make

    def _builder(self, shape: Shape) -> Builder:
        try:
            classes = _NO_CLASSES if shape.name in messages.MESSAGE_NUMBERS else self._classes
            return _builder(classes.resolve(shape), shape)
        except Unfit as unfit:
            reason = unfit.with_traceback(None)
            return lambda fields: self._stand_in(shape, fields, reason)

    def _stand_in(self, shape: Shape, fields: dict[str, Any], reason: Unfit) -> Inert:
        # Most exceptions are only ever stored as a name and a text, so nothing is missing for them.
        if self._strict and shape.kind != Kind.EXCEPTION:
            raise UnknownClass(f"cannot rebuild a stored {shape.name}: {reason}", name=shape.name)
        return Inert(shape, fields)
