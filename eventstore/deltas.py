"""Byte-range deltas. They know no types, so one mechanism serves every kind of change."""

from __future__ import annotations

from collections.abc import Iterator

Splice = tuple[int, int, bytes | memoryview]
"""Replace the base's bytes from `start` to `end` with these."""

RECORD_COST = 256
"""What fetching one more record adds to a read, in bytes of a full copy that would take as long."""

# Long probes go first, so that items which look alike do not pass for each other.
_PROBES = (2048, 192, 24)


def diff(old: bytes, new: bytes, budget: int) -> list[Splice] | None:
    """Splices, in order, that turn `old` into `new`; None if they would take more than `budget` bytes."""
    splices: list[Splice] = []
    for start, end, insert in _splices(old, memoryview(new), 0, len(old), 0, len(new), 0):
        budget -= len(insert) + 8
        if budget < 0:
            return None
        splices.append((start, end, bytes(insert)))
    return splices


def _splices(
    old: bytes, new: memoryview, i: int, old_end: int, j: int, new_end: int, level: int
) -> Iterator[tuple[int, int, memoryview]]:
    """Turn `old[i:old_end]` into `new[j:new_end]`."""
    same = _common_prefix(old, i, new, j, min(old_end - i, new_end - j))
    i, j = i + same, j + same
    same = _common_suffix(old, old_end, new, new_end, min(old_end - i, new_end - j))
    old_end, new_end = old_end - same, new_end - same
    for probe in _PROBES[level:]:
        level += 1
        while anchor := _anchor(old, new, i, old_end, j, new_end, probe):
            old_at, new_at = anchor
            yield from _splices(old, new, i, old_at, j, new_at, level)
            same = _common_prefix(old, old_at, new, new_at, min(old_end - old_at, new_end - new_at))
            i, j = old_at + same, new_at + same
    if i < old_end or j < new_end:
        yield i, old_end, new[j:new_end]


def _anchor(
    old: bytes, new: memoryview, i: int, old_end: int, j: int, new_end: int, probe: int
) -> tuple[int, int] | None:
    """A place where both have the same `probe` bytes, looking near first so that cost follows the change."""
    last = new_end - j - probe
    if last < 0 or old_end - i < probe:
        return None
    skip = probe // 8
    while skip < last:
        found = old.find(new[j + skip : j + skip + probe], i, min(old_end, i + 2 * probe + 4 * skip))
        if found >= 0:
            return found, j + skip
        skip *= 2
    for skip in (0, last // 2):  # Much may have been removed.
        found = old.find(new[j + skip : j + skip + probe], i, old_end)
        if found >= 0:
            return found, j + skip
    return None


def _common_prefix(old: bytes, i: int, new: memoryview, j: int, most: int) -> int:
    same = 0
    while same < most:
        half = (same + most + 1) // 2
        if old.startswith(new[j + same : j + half], i + same):
            same = half
        else:
            most = half - 1
    return same


def _common_suffix(old: bytes, old_end: int, new: memoryview, new_end: int, most: int) -> int:
    same = 0
    while same < most:
        half = (same + most + 1) // 2
        if old.startswith(new[new_end - half : new_end - same], old_end - half):
            same = half
        else:
            most = half - 1
    return same


def patch(buffer: bytearray, splices: list[Splice]) -> None:
    """Apply `splices` to `buffer` in place. Raises ValueError if they do not fit it."""
    at = 0
    for start, end, _ in splices:
        if not at <= start <= end <= len(buffer):
            raise ValueError("a delta does not fit its base")
        at = end
    if len(splices) <= 4:
        for start, end, insert in reversed(splices):
            buffer[start:end] = insert
        return
    # One pass, where moving the tail for each would be quadratic.
    parts: list[bytes | bytearray | memoryview] = []
    at = first = splices[0][0]
    for start, end, insert in splices:
        parts += buffer[at:start], insert
        at = end
    buffer[first:at] = b"".join(parts)


def read_cost(splices: list[Splice], base_size: int) -> int:
    """What a delta adds to a read: its record, its bytes, and a little for the bytes that it shifts."""
    moved = max((base_size - end for start, end, insert in splices if end - start != len(insert)), default=0)
    return RECORD_COST + sum(len(insert) for _, _, insert in splices) + (moved >> 10)
