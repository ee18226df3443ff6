"""A backend in PostgreSQL, for many machines.

Each chain has a version, which every write replaces with a random number. A write usually takes no lock: it
runs on what this process knows of the chain, and one statement stores its rows if the version is still the
same. Writes to different chains share that statement. One that is large, or keeps losing, locks its chain.
"""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import attrs
import psycopg

from ..committer import Committer
from ..errors import Damaged, Refused, StorageFailure
from ..forks import guard
from . import PAGE_BYTES, TABLES, Row, T, Table, Transaction, prefix_end
from . import postgres_sql as sql
from .postgres_database import Connection, Database, is_passing
from .postgres_url import read_url

_PREFIX = {table: table[:1].encode() for table in TABLES}
"""The store's tables share one of PostgreSQL's, so that one INSERT writes a step."""
_UNLOCKED_TRIES = 2
_UNLOCKED_READS = 32
_KNOWN_ROWS, _KNOWN_ROW_BYTES = 128, 1024
_ROW_OVERHEAD = 100


class _Stale(BaseException):
    """Another writer moved the chain. Not an `Exception`, so that no `change` mistakes it for its own."""


@attrs.define(eq=False)
class _Tip:
    """Where a chain stands. It lives for as long as this process has made every write to the chain."""

    chain: int
    version: int
    last_entry: Row | None
    rows: dict[bytes, bytes | None] = attrs.Factory(dict)
    """Small rows that its writes have read. Plain reads never come from here."""

    def remember(self, key: bytes, value: bytes | None) -> None:
        self.rows.pop(key, None)
        if len(value or b"") <= _KNOWN_ROW_BYTES:
            self.rows[key] = value
        if len(self.rows) > _KNOWN_ROWS:
            del self.rows[next(iter(self.rows))]


def _new_version() -> int:
    """Not a count, which would come round again if the database were set back to a backup."""
    return secrets.randbits(63)


def _scan_values(table: Table, low: bytes, high: bytes, limit: int, reverse: bool) -> tuple[object, ...]:
    return _PREFIX[table] + low, _PREFIX[table] + high, limit, reverse, PAGE_BYTES


class _Write:
    """One try at a write. Its changes wait here until they are sent."""

    def __init__(self, database: Database, chain: int, tip: _Tip | None) -> None:
        self._database, self.chain = database, chain
        self._cleanup = ExitStack()
        self.locked: Connection | None = None
        self._tip = tip
        self.version = _new_version()
        self.changes: dict[bytes, bytes | None] = {}
        self.entry: Row | None = None
        """The last journal row that it wrote."""
        self.outcome: bool | Exception = False
        """Whether the statement that it shared with others stored it, or how that failed."""
        self._size = self._reads = 0

    def _ask(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        return self._database.ask(self.locked, statement, *values)

    @property
    def tip(self) -> _Tip:
        if self._tip is None:
            low = _PREFIX["journal"] + self.chain.to_bytes(2)
            if not (found := self._ask(sql.TIP, self.chain, low, prefix_end(low))):
                raise Damaged(f"chain {self.chain} is missing from the table `chains`")
            version, key, value = found[0]
            self._tip = _Tip(self.chain, version, key and (key[1:], value))
        return self._tip

    def lock(self) -> None:
        """Go on as the chain's only writer, in a transaction of the database."""
        if self.locked is None:
            self.locked = self._cleanup.enter_context(self._database.connection())
            self._ask(sql.BEGIN)
            found = self._ask(sql.LOCK, self.chain)
            if self._tip is not None and found != [(self._tip.version,)]:
                raise _Stale

    def release(self) -> None:
        with self._cleanup, suppress(psycopg.Error):
            if self.locked is not None:
                self.locked.rollback()

    def _read(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        self._reads += 1
        if self._reads > _UNLOCKED_READS:
            self.lock()
        return self._ask(statement, *values)

    def get(self, table: Table, key: bytes) -> bytes | None:
        key = _PREFIX[table] + key
        if key in self.changes:
            return self.changes[key]
        if key in self.tip.rows:
            return self.tip.rows[key]
        found = self._read(sql.GET, key)
        value: bytes | None = found[0][0] if found else None
        self.tip.remember(key, value)
        return value

    def scan(self, table: Table, low: bytes, high: bytes, limit: int, reverse: bool = False) -> list[Row]:
        start, stop = _PREFIX[table] + low, _PREFIX[table] + high
        if any(start <= key < stop for key in self.changes) or (self.locked and self.changes):
            self._send_ahead()
        page = self._read(sql.SCAN, *_scan_values(table, low, high, limit, reverse))
        return [(key[1:], value) for key, value in page]

    def last_entry(self) -> Row | None:
        return self.entry or self.tip.last_entry

    def put(self, table: Table, key: bytes, value: bytes | None) -> None:
        stored = _PREFIX[table] + key
        self.changes[stored] = value
        if stored in self.tip.rows:
            self.tip.remember(stored, value)
        if table == "journal":
            self._follow_journal(key, value)
        self._size += len(value or b"") + _ROW_OVERHEAD
        if self._size > PAGE_BYTES:
            self._send_ahead()

    def delete(self, table: Table, key: bytes) -> None:
        self.put(table, key, None)

    def _follow_journal(self, key: bytes, value: bytes | None) -> None:
        chain, last = self.chain.to_bytes(2), self.last_entry()
        if key.startswith(chain) and (last is None or key >= last[0]):
            if value is None:
                page = self.scan("journal", chain, prefix_end(chain), 1, reverse=True)
                self.entry, self.tip.last_entry = None, next(iter(page), None)
            else:
                self.entry = key, value

    def _send_ahead(self, version: int | None = None) -> None:
        self.lock()
        _apply(self._database, self.locked, [self], [self.tip.version if version is None else version])
        self.changes, self._size = {}, 0

    def commit_locked(self) -> None:
        self._send_ahead(self.version)
        self._ask("COMMIT")

    def confirm(self) -> None:
        """Make sure that what it read was true."""
        if self.locked is None and self._ask(sql.VERSION, self.chain) != [(self.tip.version,)]:
            raise _Stale

    def was_stored(self) -> bool:
        """Find out, after the answer to its commit was lost.

        Moving the version first waits for that commit if it is under way, and defeats it if it is yet to
        arrive. A write without a journal entry may go unrecognised, but those are harmless to repeat.
        """
        query = self._database.query
        query(sql.FENCE, self.chain, self.tip.version, _new_version())
        if self.entry is None:
            return query(sql.VERSION, self.chain) == [(self.version,)]
        return query(sql.GET, _PREFIX["journal"] + self.entry[0]) == [(self.entry[1],)]


def _apply(
    database: Database, connection: Connection | None, writes: Sequence[_Write], versions: list[int]
) -> list[_Write]:
    """Send the changes of `writes`, and return those that were stored."""
    found = database.ask(
        connection,
        sql.APPLY,
        [write.chain for write in writes],
        [write.tip.version for write in writes],
        versions,
        [place for place, write in enumerate(writes, 1) for _ in write.changes],
        [key for write in writes for key in write.changes],
        [value for write in writes for value in write.changes.values()],
    )
    return [writes[place - 1] for (place,) in found]


class PostgresBackend:
    chains = sql.CHAINS

    def __init__(self, url: str, *, create: bool = True) -> None:
        self._database = Database(read_url(url), create=create)
        self.location = str(self._database.address)
        """The URL without its password."""
        self._together = Committer(self._send_together)
        self.after_fork(in_child=True)
        guard(self)

    def before_fork(self) -> None:
        pass

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._turns = [threading.Lock() for _ in range(self.chains)]
            self._tips: dict[int, _Tip] = {}

    def get(self, table: Table, key: bytes) -> bytes | None:
        found = self._database.query(sql.GET, _PREFIX[table] + key)
        return found[0][0] if found else None

    def scan(self, table: Table, low: bytes, high: bytes, limit: int, reverse: bool = False) -> list[Row]:
        page = self._database.query(sql.SCAN, *_scan_values(table, low, high, limit, reverse))
        return [(key[1:], value) for key, value in page]

    def write(self, chain: int, change: Callable[[Transaction], T]) -> T:
        def persist() -> T:
            for _ in range(_UNLOCKED_TRIES):
                with suppress(_Stale):
                    return self._try(chain, change, locked=False)
            return self._try(chain, change, locked=True)

        with self._turns[chain]:
            return self._database.patiently(persist)

    def _try(self, chain: int, change: Callable[[Transaction], T], *, locked: bool) -> T:
        write = _Write(self._database, chain, self._tips.pop(chain, None))
        try:
            if locked:
                write.lock()
            tip = write.tip
            try:
                result = change(write)
            except psycopg.Error:
                raise
            except Exception:
                write.confirm()
                raise
            if write.changes or write.locked:
                self._commit(write)
                tip.version, tip.last_entry = write.version, write.last_entry()
            else:
                write.confirm()
        finally:
            write.release()
        self._tips[chain] = tip
        return result

    def _commit(self, write: _Write) -> None:
        try:
            if write.locked:
                write.commit_locked()
                return
            self._together.run(lambda batch: batch.append(write))
            if isinstance(write.outcome, Exception):
                raise write.outcome
            if not write.outcome:
                raise _Stale
        except psycopg.Error as error:
            write.release()
            if not (is_passing(error) and self._was_stored(write)):
                raise

    def _was_stored(self, write: _Write) -> bool:
        try:
            return write.was_stored()
        except StorageFailure as failure:
            raise StorageFailure(
                failure.message,
                "The last write was stored whole or not at all. Once the server is back, read the thread.",
            ) from None

    def _send_together(self, gather: Callable[[list[_Write]], None]) -> None:
        writes: list[_Write] = []
        gather(writes)
        try:
            for write in _apply(self._database, None, writes, [write.version for write in writes]):
                write.outcome = True
        except Exception as error:  # Each owner must find out what became of its write, not send it again.
            for write in writes:
                write.outcome = error

    def purge(self, progress: Callable[[int], None]) -> None:
        query, address = self._database.query, self._database.address
        if query(sql.OWNS, address.schema) != [(True,)]:
            raise Refused(
                f"only the owner of the tables at {address} can rewrite them", "Connect as that role."
            )
        # A rewrite keeps deleted rows that an older transaction might still want to see.
        now, deadline = query(sql.NEXT_TRANSACTION)[0][0], time.monotonic() + address.retry_seconds
        while older := query(sql.OLDER_TRANSACTIONS, now):
            if time.monotonic() >= deadline:
                raise Refused(
                    f"a transaction of the server's process {older[0][0]} can still see deleted rows",
                    "Try again when it has ended.",
                )
            time.sleep(0.05)
        query(sql.REWRITE)
        progress(query(sql.SIZE, address.schema)[0][0])

    def close(self) -> None:
        self._database.close()
        self._tips.clear()
