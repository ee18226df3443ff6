"""Compares the index with the rows that replaying the journal gives."""

from __future__ import annotations

import heapq
from collections.abc import Iterable

import attrs
from blake3 import blake3

from ..backends import Row, Table, View, rows
from ..errors import Damaged
from ..framing import expand
from ..index import read_summary
from .chains import NUMBER_BYTES
from .scratch import Scratch, side_by_side

_PARTS = {b"n": "HEAD", b"e": "refs", b"k": "notes", b"x": "mark of erasure"}


@attrs.define
class Drift:
    """How one thread's rows differ from what they should be."""

    parts: set[str] = attrs.Factory(set)
    stale: list[bytes] = attrs.Factory(list)
    """The keys of rows that should not be there."""

    def __str__(self) -> str:
        return f"the index does not follow from the journal ({', '.join(sorted(self.parts))})"


class ExpectedIndex:
    """Stands in for a transaction during a replay, and keeps only a digest of each value."""

    def __init__(self) -> None:
        self._rows = Scratch()
        self.owner = b""
        """The number of the thread being replayed."""
        self.namesakes: set[bytes] = set()
        """Threads whose name a later thread has too."""

    def close(self) -> None:
        self._rows.close()

    def get(self, table: Table, key: bytes) -> bytes | None:
        raise NotImplementedError("a replay reads no values")

    def last_entry(self) -> Row | None:
        raise NotImplementedError("a replay appends nothing")

    def scan(self, table: Table, low: bytes, high: bytes, limit: int, reverse: bool = False) -> list[Row]:
        raise NotImplementedError("a replay reads no values")

    def put(self, table: Table, key: bytes, value: bytes) -> None:
        if key[:1] == b"n" and (taken := self._rows.get(key)) and not taken.endswith(self.owner):
            self.namesakes.add(taken[-NUMBER_BYTES:])
        self._rows.put(key, value and _digest(key, value) + self.owner)

    def delete(self, table: Table, key: bytes) -> None:
        self._rows.put(key, None)

    def compare_all(self, view: View) -> dict[bytes, Drift]:
        """The differences, by thread number. Rows that are nobody's are under b""."""
        return self._compare(rows(view, "index"))

    def compare_thread(self, view: View, key: bytes) -> dict[bytes, Drift]:
        """The same, if only the thread whose summary is at `key` was replayed."""
        outside = sorted({key, *(at for at, _ in self._rows.rows(b"", b"t"))})
        found = [(at, row) for at in outside if (row := view.get("index", at)) is not None]
        return self._compare(heapq.merge(found, rows(view, "index", b"t" + self.owner)))

    def _compare(self, stored: Iterable[Row]) -> dict[bytes, Drift]:
        drifts: dict[bytes, Drift] = {}
        for key, expected, row in side_by_side(self._rows.rows(), stored):
            if expected is None or row is None or expected[:-NUMBER_BYTES] != (row and _digest(key, row)):
                owner = expected[-NUMBER_BYTES:] if expected else _owner(key, row)
                drift = drifts.setdefault(owner, Drift())
                drift.parts.add(_PARTS.get(key[13:14] if key[:1] == b"t" else key[:1], "lookup rows"))
                if expected is None:
                    drift.stale.append(key)
        return drifts


def _digest(key: bytes, row: bytes) -> bytes:
    """Of the content, because releases of zstd may compress it differently."""
    try:
        return blake3(expand(key, row)).digest(16)
    except Damaged:
        return b"damaged"


def _owner(key: bytes, row: bytes | None) -> bytes:
    if key[:1] in (b"t", b"x"):
        return key[1 : 1 + NUMBER_BYTES]
    if key[:1] == b"r":
        return key[-NUMBER_BYTES:]
    try:
        number = read_summary(key, row or b"").number
    except Damaged:
        return b""
    return number if type(number) is bytes else b""
