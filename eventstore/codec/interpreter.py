"""The two shortcuts that depend on how CPython works. Each is used only if it passes a trial on import."""

from __future__ import annotations

import gc
import struct
from collections.abc import Callable
from ctypes import string_at
from typing import Any


def _ids_asked(objects: list[Any]) -> bytes:
    return struct.pack(f"{len(objects)}P", *map(id, objects))


def _ids_copied(objects: list[Any]) -> bytes:
    """Six times as fast as `is`. It reads only within the tuple, by the sizes that the type declares."""
    row = tuple(objects)
    return string_at(id(row) + tuple.__basicsize__, tuple.__itemsize__ * len(row))


def _tuples_hold_ids() -> bool:
    sample = [None, 1, "text", [], object()]
    return _ids_copied(sample) == _ids_asked(sample)


def _referents_mended(*objects: Any) -> list[Any]:
    found: list[Any] = []
    for one in objects:
        found += gc.get_referents(one) or (one.values() if type(one) is dict else ())
    return found


def _collector_sees_attributes() -> bool:
    """In the first releases of Python 3.13, the `__dict__` of a living instance has no referents."""
    sample = type("Sample", (), {})()
    sample.attribute = []
    return bool(gc.get_referents(vars(sample)))


identities: Callable[[list[Any]], bytes] = _ids_copied if _tuples_hold_ids() else _ids_asked
"""The `id` of each object in a list."""

referents: Callable[..., list[Any]] = gc.get_referents if _collector_sees_attributes() else _referents_mended
"""All that objects point to: items, slots, `__dict__` and class, but not keys that are all exactly `str`."""
