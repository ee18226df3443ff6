"""Working space for a check, so that its memory does not grow with the store."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator
from typing import TypeVar

from ..backends import Row, prefix_end
from ..errors import StorageFailure

L = TypeVar("L")

_BATCH = 20_000


def side_by_side(
    left: Iterable[tuple[bytes, L]], right: Iterable[Row]
) -> Iterator[tuple[bytes, L | None, bytes | None]]:
    """Each key of two sorted streams, with the value that each has for it."""
    others = iter(right)
    other = next(others, None)
    for key, value in left:
        while other is not None and other[0] < key:
            yield other[0], None, other[1]
            other = next(others, None)
        if other is not None and other[0] == key:
            yield key, value, other[1]
            other = next(others, None)
        else:
            yield key, value, None
    while other is not None:
        yield other[0], None, other[1]
        other = next(others, None)


class Scratch:
    """A sorted map of bytes that spills into a nameless temporary file. Never give it users' text or keys."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(
            "pragma journal_mode = off; pragma cache_size = -16000;"
            "create table rows (key blob primary key, value blob) without rowid"
        )
        self._waiting: dict[bytes, bytes | None] = {}

    def put(self, key: bytes, value: bytes | None) -> None:
        """Set a row, or remove it with None."""
        self._waiting[key] = value
        if len(self._waiting) >= _BATCH:
            self._spill()

    def get(self, key: bytes) -> bytes | None:
        if key in self._waiting:
            return self._waiting[key]
        row = self._db.execute("select value from rows where key = ?", (key,)).fetchone()
        return None if row is None else row[0]

    def rows(self, low: bytes = b"", high: bytes | None = None) -> Iterator[Row]:
        """The rows from `low` up to `high`, or those that start with `low`."""
        self._spill()
        return self._db.execute(
            "select key, value from rows where key >= ? and key < ? and value is not null order by key",
            (low, prefix_end(low) if high is None else high),
        )

    def _spill(self) -> None:
        if self._waiting:
            try:
                self._db.executemany("insert or replace into rows values (?, ?)", self._waiting.items())
            except sqlite3.OperationalError as error:
                raise StorageFailure(
                    f"a temporary file could not be written: {error}", "Make room, or set TMPDIR."
                ) from error
            self._waiting.clear()

    def close(self) -> None:
        self._db.close()
