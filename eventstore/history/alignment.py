"""Which items of a list are which items of its earlier version."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Sequence
from difflib import SequenceMatcher
from typing import Any

import attrs

from ..blobs import Blob
from ..codec import decode_item, encode, split_items, to_json

Pair = tuple[int | None, int | None]
_EMPTY_LIST = encode([]).data


def signature(value: Any) -> str:
    """Equal for equal plain data. Unlike `==`, it tells 1, 1.0 and True apart."""
    return json.dumps(value, sort_keys=True)


def appended_items(tail: bytes) -> list[bytes]:
    """The encoded items in the bytes by which a list's blob grew."""
    return split_items(Blob(_EMPTY_LIST + tail)) or []


@attrs.frozen
class Items:
    """A list whose items can be compared without decoding them."""

    signatures: Sequence[Hashable]
    read: Callable[[int], Any]

    @classmethod
    def of(cls, values: list[Any]) -> Items:
        return cls([signature(value) for value in values], values.__getitem__)

    @classmethod
    def encoded(cls, items: list[bytes]) -> Items:
        return cls(items, lambda index: to_json(decode_item(items[index])))

    @classmethod
    def in_blob(cls, blob: Blob) -> Items | None:
        """None unless it holds a list."""
        items = split_items(blob)
        return None if items is None else cls.encoded(items)

    def id(self, index: int) -> Hashable:
        item = self.read(index)
        found = item.get("id") if isinstance(item, dict) else None
        return found if isinstance(found, str | int) else None


@attrs.frozen
class Alignment:
    kept: list[tuple[int, int, int]]
    """Runs that are unchanged and in order: where each was, where it is, and its length."""
    rest: list[Pair]
    """The old and new index of every other item; None on the side that lacks it."""

    def origin(self, index: int) -> int | None:
        for old, new, length in self.kept:
            if new <= index < new + length:
                return old + index - new
        return next(old for old, new in self.rest if new == index)


def align(old: Items, new: Items) -> Alignment:
    """Match equal runs first, then items with the same id, such as messages, then the rest by place."""
    kept = _equal_runs(old.signatures, new.signatures)
    gaps, old_at, new_at = [], 0, 0
    for old_start, new_start, length in kept:
        gaps.append((range(old_at, old_start), range(new_at, new_start)))
        old_at, new_at = old_start + length, new_start + length
    old_ids = {index: old.id(index) for gone, _ in gaps for index in gone}
    unclaimed = {id: index for index, id in old_ids.items() if id is not None}
    partners: dict[int, int | None] = {}
    for gone, come in gaps:
        nameless = (index for index in gone if old_ids[index] is None)
        for index in come:
            id = new.id(index) if old_ids else None
            partners[index] = next(nameless, None) if id is None else unclaimed.pop(id, None)
    claimed = set(partners.values())
    rest: list[Pair] = []
    for gone, come in gaps:
        rest += [(index, None) for index in gone if index not in claimed]
        rest += [(partners[index], index) for index in come]
    return Alignment(kept, rest)


def _equal_runs(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int, int]]:
    """The last run, which may be empty, ends both lists."""
    shorter = min(len(old), len(new))
    head = next((at for at in range(shorter) if old[at] != new[at]), shorter)
    tail = next((at for at in range(shorter - head) if old[~at] != new[~at]), shorter - head)
    old_end, new_end = len(old) - tail, len(new) - tail
    middle = SequenceMatcher(None, old[head:old_end], new[head:new_end]).get_matching_blocks()[:-1]
    return [(0, 0, head), *((head + a, head + b, size) for a, b, size in middle), (old_end, new_end, tail)]
