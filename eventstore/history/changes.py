"""How two states differ, path by path."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import attrs

from ..blobs import Blob
from ..cache import Cache
from ..checkpoints import Checkpoint
from ..codec import split_items
from ..errors import NotFound
from .alignment import Items, align, appended_items, signature
from .paths import KeyPath, parse_path
from .states import locate, plain, state

_ABSENT: Any = object()
_lengths: Cache[bytes, int] = Cache(1024)
"""Of lists that were just compared, by id, so that a series of appends is not counted over and over."""


@attrs.frozen
class Change:
    """`old` and `new` are plain data, or for "reordered" the item's two indices.

    They are equal if only something that JSON cannot show changed, such as a tuple into a list.
    The index of a removed item is its old one; any other index is the new one.
    """

    path: KeyPath
    kind: Literal["added", "removed", "changed", "reordered"]
    old: Any = None
    new: Any = None


def changed_keys(old: Checkpoint | None, new: Checkpoint) -> list[str]:
    """The keys that differ between two commits of one thread, found without reading any value."""
    before, after = state(old), state(new)
    return sorted(
        key
        for key in before.keys() | after.keys()
        if key not in before or key not in after or before[key].id != after[key].id
    )


def diff(old: Checkpoint | None, new: Checkpoint, path: str | Sequence[str | int] = ()) -> list[Change]:
    """What leads from `old` to `new`, at or under `path`. None is the empty state."""
    steps = parse_path(path)
    before, after = state(old), state(new)
    keys = changed_keys(old, new)
    if len(steps) > 1 or (steps and steps[0] not in after and steps[0] not in before):
        return _at_path(old, new, steps)
    return [
        change
        for key in keys
        if not steps or key == steps[0]
        for change in _blobs((key,), before.get(key), after.get(key))
    ]


def diff_values(old: Any, new: Any) -> list[Change]:
    """The same for two pieces of plain data."""
    return list(_values((), old, new))


def _at_path(old: Checkpoint | None, new: Checkpoint, path: KeyPath) -> list[Change]:
    try:
        before = (path, _ABSENT) if old is None else locate(old, path)
    except NotFound:
        before = (path, _ABSENT)
    try:
        after = locate(new, path)
    except NotFound:
        if before[1] is _ABSENT:
            raise
        after = (before[0], _ABSENT)
    return list(_values(after[0], before[1], after[1]))


def _blobs(path: KeyPath, old: Blob | None, new: Blob | None) -> list[Change]:
    if old and new:
        tail = new.tail_after(old)
        if tail == b"":  # Two threads give one value different ids.
            return []
        if tail is not None and (count := _length(old)) is not None:
            added = Items.encoded(appended_items(tail))
            _lengths.put(new.id, count + len(added.signatures), 1)
            return [
                Change((*path, count + n), "added", new=added.read(n)) for n in range(len(added.signatures))
            ]
        if (old_items := Items.in_blob(old)) and (new_items := Items.in_blob(new)):
            return list(_lists(path, old_items, new_items))
    return _unequal(path, plain(old) if old else _ABSENT, plain(new) if new else _ABSENT)


def _length(blob: Blob) -> int | None:
    """None unless it holds a list."""
    known = _lengths.get(blob.id)
    if known is None and (items := split_items(blob)) is not None:
        return len(items)
    return known


def _unequal(path: KeyPath, old: Any, new: Any) -> list[Change]:
    """The changes between two values that are known to be stored differently."""
    return list(_values(path, old, new)) or [Change(path, "changed", old, new)]


def _values(path: KeyPath, old: Any, new: Any) -> Iterator[Change]:
    if old is _ABSENT:
        yield Change(path, "added", new=new)
    elif new is _ABSENT:
        yield Change(path, "removed", old=old)
    elif isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from _values((*path, key), old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif isinstance(old, list) and isinstance(new, list):
        yield from _lists(path, Items.of(old), Items.of(new))
    elif signature(old) != signature(new):
        yield Change(path, "changed", old, new)


def _lists(path: KeyPath, old: Items, new: Items) -> Iterator[Change]:
    for was, now in align(old, new).rest:
        if now is None and was is not None:
            yield Change((*path, was), "removed", old=old.read(was))
        elif was is None and now is not None:
            yield Change((*path, now), "added", new=new.read(now))
        elif was is not None and now is not None:
            if old.signatures[was] != new.signatures[now]:
                yield from _unequal((*path, now), old.read(was), new.read(now))
            elif was != now and new.id(now) is not None:
                yield Change((*path, now), "reordered", was, now)
