"""The standard library's types, each as a fixed code and a list of simpler parts."""

from __future__ import annotations

import ipaddress
import pathlib
import re
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, UserString, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace
from typing import Any, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import attrs

from .errors import Unfit
from .shapes import Inert
from .wire import BIG_INT

T = TypeVar("T")


@attrs.frozen
class Form:
    code: int
    cls: type
    parts: Callable[[Any], Iterable[Any]]
    build: Callable[..., Any]
    """Takes the parts, which may be damaged, as its arguments."""
    immutable: bool = True
    """Whether the value and all its parts are."""


def _exactly(cls: type[T], part: Any) -> T:
    """Guards constructors that would make much out of little, such as `bytearray(10**12)`."""
    if type(part) is not cls:
        raise TypeError(f"expected {cls.__name__}, found {type(part).__name__}")
    return part


def _as_text(code: int, cls: type, parse: Callable[[str], Any] | None = None) -> Form:
    def build(text: Any) -> Any:
        try:
            return (parse or cls)(_exactly(str, text))
        except NotImplementedError:
            raise Unfit("it belongs to another operating system") from None

    return Form(code, cls, lambda value: [str(value)], build)


def _as_numbers(code: int, cls: type, number: type, *names: str) -> Form:
    return Form(
        code,
        cls,
        lambda value: [getattr(value, name) for name in names],
        lambda *parts: cls(*(_exactly(number, part) for part, _ in zip(parts, names, strict=True))),
    )


def _as_clock(code: int, cls: type[datetime] | type[time]) -> Form:
    def build(text: str, fold: int, zone: Any) -> datetime | time:
        if isinstance(zone, Inert):
            raise Unfit(f"its time zone, {zone.name}, is not available")
        return cls.fromisoformat(text).replace(fold=fold, tzinfo=zone)

    return Form(code, cls, lambda at: [at.replace(tzinfo=None).isoformat(), at.fold, at.tzinfo], build)


def _wrapping(code: int, cls: type, inner: type, unwrap: Callable[[Any], Any]) -> Form:
    return Form(code, cls, lambda value: [unwrap(value)], lambda part: cls(_exactly(inner, part)), False)


def _entries(mapping: Any) -> dict[Any, Any]:
    if getattr(mapping, "__dict__", None):
        raise Unfit("it has attributes besides its items")
    return dict(mapping.items())


def _zone_key(zone: ZoneInfo) -> list[str]:
    if zone.key is None:
        raise Unfit("it was read from a file and has no key")
    return [zone.key]


def _zone(key: str) -> ZoneInfo:
    try:
        return ZoneInfo(_exactly(str, key))
    except ZoneInfoNotFoundError:
        raise Unfit(f"this machine does not know the time zone {key!r}") from None


_BUILT_IN = (bool, int, float, str, bytes, list, tuple, dict, set, frozenset)
_FACTORIES: dict[str | None, Any] = {None: None} | {
    cls.__name__: cls for cls in (*_BUILT_IN, Counter, OrderedDict, defaultdict, deque, Decimal, Fraction)
}


def _defaultdict_parts(mapping: defaultdict[Any, Any]) -> list[Any]:
    name = getattr(mapping.default_factory, "__name__", None)
    if _FACTORIES.get(name) is not mapping.default_factory:
        raise Unfit("its default_factory is code; only built-in types such as list or int are kept")
    return [name, dict(mapping)]


def _chain(*maps: Any) -> ChainMap[Any, Any]:
    if not all(isinstance(mapping, Mapping) for mapping in maps):
        raise Unfit("one of its maps is not a mapping")
    return ChainMap(*maps)


def _namespace(attributes: Any) -> SimpleNamespace:
    return SimpleNamespace(**_exactly(dict, attributes))


_ALL = [
    Form(BIG_INT, int, lambda _: (), lambda data: int.from_bytes(_exactly(bytes, data), "big", signed=True)),
    Form(1, tuple, iter, lambda *items: items, False),
    Form(2, set, iter, lambda *items: set(items), False),
    Form(3, frozenset, iter, lambda *items: frozenset(items), False),
    _wrapping(4, bytearray, bytes, bytes),
    _as_numbers(5, complex, float, "real", "imag"),
    _as_numbers(6, range, int, "start", "stop", "step"),
    _as_text(7, Decimal),
    _as_numbers(8, Fraction, int, "numerator", "denominator"),
    Form(9, UUID, lambda value: [value.bytes], lambda data: UUID(bytes=_exactly(bytes, data))),
    _as_text(10, date, date.fromisoformat),
    _as_clock(11, time),
    _as_clock(12, datetime),
    _as_numbers(13, timedelta, int, "days", "seconds", "microseconds"),
    Form(14, timezone, lambda zone: zone.__getinitargs__(), timezone),
    Form(15, ZoneInfo, _zone_key, _zone),
    _as_text(16, pathlib.PurePosixPath),
    _as_text(17, pathlib.PureWindowsPath),
    _as_text(18, pathlib.PosixPath),
    _as_text(19, pathlib.WindowsPath),
    _as_text(20, ipaddress.IPv4Address),
    _as_text(21, ipaddress.IPv6Address),
    _as_text(22, ipaddress.IPv4Network),
    _as_text(23, ipaddress.IPv6Network),
    _as_text(24, ipaddress.IPv4Interface),
    _as_text(25, ipaddress.IPv6Interface),
    Form(
        26,
        re.Pattern,
        lambda pattern: [pattern.pattern, pattern.flags],
        lambda source, flags: re.compile(source, flags & ~re.DEBUG.value),
    ),
    Form(
        27,
        deque,
        lambda queue: [queue.maxlen, list(queue)],
        lambda limit, items: deque(_exactly(list, items), limit),
        False,
    ),
    _wrapping(28, OrderedDict, dict, _entries),
    _wrapping(29, Counter, dict, _entries),
    Form(
        30,
        defaultdict,
        _defaultdict_parts,
        lambda factory, entries: defaultdict(_FACTORIES[factory], _exactly(dict, entries)),
        False,
    ),
    Form(31, ChainMap, lambda chain: chain.maps, _chain, False),
    _wrapping(32, UserDict, dict, lambda wrapper: wrapper.data),
    _wrapping(33, UserList, list, lambda wrapper: wrapper.data),
    _wrapping(34, UserString, str, lambda wrapper: wrapper.data),
    Form(35, SimpleNamespace, lambda namespace: [vars(namespace)], _namespace, False),
]
FORM_OF_CODE = {form.code: form for form in _ALL}
FORM_OF_CLASS = {form.cls: form for form in _ALL if form.cls is not int}
