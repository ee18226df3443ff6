"""A backend that lives and dies with its process."""

from __future__ import annotations

import threading
from bisect import bisect_left, insort
from collections.abc import Callable

from ..errors import StoreClosed
from ..forks import guard
from . import PAGE_BYTES, TABLES, Row, T, Table, Transaction, last_of_chain


class _Rows:
    """A dict whose keys are put in order only when a scan needs it."""

    def __init__(self) -> None:
        self.values: dict[bytes, bytes] = {}
        self.unsorted: list[bytes] = []
        self._sorted: list[bytes] = []
        self.stale = False

    def keys(self) -> list[bytes]:
        if self.stale:
            self._sorted = sorted(self.values)
        elif len(self.unsorted) > 64:
            self._sorted += self.unsorted
            self._sorted.sort()
        else:
            for key in self.unsorted:
                insort(self._sorted, key)
        self.unsorted.clear()
        self.stale = False
        return self._sorted


class MemoryBackend:
    """Also its own transaction: it changes in place, and keeps what it needs to take that back."""

    chains = 1

    def __init__(self) -> None:
        self._tables = {table: _Rows() for table in TABLES}
        self._replaced: list[tuple[_Rows, bytes, bytes | None]] = []
        self._lock = threading.RLock()
        self._chain = 0
        self._closed = False
        guard(self)

    def before_fork(self) -> None:
        self._lock.acquire()

    def after_fork(self, in_child: bool) -> None:
        self._lock.release()

    def _table(self, table: Table) -> _Rows:
        if self._closed:
            raise StoreClosed("the store is closed")
        return self._tables[table]

    def get(self, table: Table, key: bytes) -> bytes | None:
        with self._lock:
            return self._table(table).values.get(key)

    def scan(self, table: Table, low: bytes, high: bytes, limit: int, reverse: bool = False) -> list[Row]:
        with self._lock:
            rows = self._table(table)
            keys = rows.keys()
            start, stop = bisect_left(keys, low), bisect_left(keys, high)
            chosen = keys[max(start, stop - limit) : stop][::-1] if reverse else keys[start : start + limit]
            page, size = [], 0
            for key in chosen:
                if key >= high or size >= PAGE_BYTES:
                    break
                page.append((key, rows.values[key]))
                size += len(rows.values[key])
            return page

    def last_entry(self) -> Row | None:
        return last_of_chain(self, self._chain)

    def put(self, table: Table, key: bytes, value: bytes) -> None:
        rows = self._tables[table]
        old = rows.values.get(key)
        self._replaced.append((rows, key, old))
        rows.values[key] = value
        if old is None:
            rows.unsorted.append(key)

    def delete(self, table: Table, key: bytes) -> None:
        rows = self._tables[table]
        self._replaced.append((rows, key, rows.values.pop(key, None)))
        rows.stale = True

    def write(self, chain: int, change: Callable[[Transaction], T]) -> T:
        with self._lock:
            self._table("meta")
            self._chain = chain
            try:
                return change(self)
            except BaseException:
                for rows, key, old in reversed(self._replaced):
                    rows.stale = True
                    if old is None:
                        rows.values.pop(key, None)
                    else:
                        rows.values[key] = old
                raise
            finally:
                self._replaced.clear()

    def purge(self, progress: Callable[[int], None]) -> None:
        """Deleted rows are already gone."""

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._tables = {}
