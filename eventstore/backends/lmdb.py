"""The default backend: one LMDB file, shared by the threads and processes of one machine."""

from __future__ import annotations

import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import lmdb

from ..errors import Damaged, NotAStore, StorageFailure, StoreClosed, StoreError
from ..forks import guard, no_fork
from . import PAGE_BYTES, Row, T, Table, Transaction, last_of_chain, lmdb_folder, rows
from .lmdb_folder import DATA, OpenFile

_READER_CHECK_EVERY = 1000
_RESERVE_EVERY = 32
_DAMAGE = (
    lmdb.BadTxnError,
    lmdb.CorruptedError,
    lmdb.CursorFullError,
    lmdb.IncompatibleError,
    lmdb.InvalidError,
    lmdb.NotFoundError,
    lmdb.PageNotFoundError,
    lmdb.VersionMismatchError,
)


class _Transaction:
    def __init__(self, txn: Any, tables: dict[Table, Any], chain: int = 0) -> None:
        self._txn, self._tables, self._chain = txn, tables, chain
        self.deleted = False

    def get(self, table: Table, key: bytes) -> bytes | None:
        value: bytes | None = self._txn.get(key, None, self._tables[table])
        return value

    def scan(self, table: Table, low: bytes, high: bytes, limit: int, reverse: bool = False) -> list[Row]:
        cursor = self._txn.cursor(self._tables[table])
        if reverse:
            found = cursor.prev() if cursor.set_range(high) else cursor.last()
        else:
            found = cursor.set_range(low)
        page: list[Row] = []
        size = 0
        while found and low <= (key := cursor.key()) < high:
            value = cursor.value()
            page.append((key, value))
            size += len(value)
            if len(page) == limit or size >= PAGE_BYTES:
                break
            found = cursor.prev() if reverse else cursor.next()
        return page

    def last_entry(self) -> Row | None:
        cursor = self._txn.cursor(self._tables["journal"])
        if cursor.last() and cursor.key().startswith(self._chain.to_bytes(2)):  # As good as always.
            row: Row = cursor.item()
            return row
        return last_of_chain(self, self._chain)

    def put(self, table: Table, key: bytes, value: bytes) -> None:
        # Appending leaves pages full. It is refused unless the key is the table's greatest.
        handle = self._tables[table]
        if (table == "index" and value) or not self._txn.put(key, value, True, True, True, handle):
            self._txn.put(key, value, True, True, False, handle)

    def delete(self, table: Table, key: bytes) -> None:
        self.deleted |= self._txn.delete(key, db=self._tables[table])


class _Database:
    """One process's handle on a file, which LMDB refuses to open twice.

    Resizing and closing kill open transactions, so they take both locks. Closing an inherited handle
    would wipe the parent's reader slots, so it is closed before a fork; each side reopens on next use.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.users = 0
        self._writing, self._reading = threading.RLock(), threading.RLock()
        self._file: OpenFile | None = None
        self._writes = 0
        guard(self)

    def _opened(self) -> OpenFile:
        with self._reading:
            if self._file is None:
                self._file = lmdb_folder.open_file(self.folder)
            return self._file

    def is_current(self, folder: Path) -> bool:
        """Whether the file that this handle has open was not deleted since."""
        with self._reading:
            if self._file is None:  # Nothing holds the inode, so another folder may have it by now.
                return folder == self.folder
            return os.fstat(self._file.users).st_nlink > 0

    def shut(self) -> None:
        with self._writing, self._reading:
            if self._file is not None:
                self._file.close()
                self._file = None

    __del__ = shut

    def before_fork(self) -> None:
        self._writing.acquire()
        self._reading.acquire()
        self.shut()

    def after_fork(self, in_child: bool) -> None:
        self._reading.release()
        self._writing.release()

    def _resize(self, *, grow: bool) -> None:
        with self._writing, self._reading:
            env = self._opened().env
            try:
                env.reader_check()
                env.set_mapsize(env.info()["map_size"] * 2 if grow else 0)
            except lmdb.Error as error:
                self.shut()  # A failed resize leaves the handle unusable.
                raise explain(self.folder, error) from error

    def read(self, look: Callable[..., T], *args: Any) -> T:
        while True:
            try:
                with self._reading:
                    file = self._file or self._opened()
                    with file.env.begin() as txn:
                        return look(_Transaction(txn, file.tables), *args)
            except lmdb.MapResizedError:
                self._resize(grow=False)
            except (lmdb.Error, OSError) as error:
                raise explain(self.folder, error) from error

    def write(self, chain: int, change: Callable[[Transaction], T]) -> T:
        with self._writing:
            while True:
                try:
                    return self._attempt(self._file or self._opened(), chain, change)
                except (lmdb.MapFullError, lmdb.MapResizedError) as error:
                    self._resize(grow=isinstance(error, lmdb.MapFullError))
                except (lmdb.Error, OSError) as error:
                    raise explain(self.folder, error) from error

    def _attempt(self, file: OpenFile, chain: int, change: Callable[[Transaction], T]) -> T:
        self._writes += 1
        if self._writes % _READER_CHECK_EVERY == 0:  # A killed reader would make the file grow forever.
            file.env.reader_check()
        with file.env.begin(write=True) as txn:
            if self._writes % _RESERVE_EVERY == 0:
                lmdb_folder.reserve(self.folder, file.env)
            transaction = _Transaction(txn, file.tables, chain)
            result = change(transaction)
            if transaction.deleted:
                # LMDB never writes a page that one transaction both took and freed. If that is the last
                # page the file would look truncated, so it is made long enough first, and trimmed after.
                path = self.folder / DATA
                os.truncate(path, max(file.env.info()["map_size"], path.stat().st_size))
        if transaction.deleted:
            self._trim(file)
        return result

    def _trim(self, file: OpenFile) -> None:
        try:
            with file.env.begin(write=True):
                os.truncate(self.folder / DATA, lmdb_folder.used_bytes(file.env))
        except lmdb.MapResizedError:
            pass  # Another process has already grown into that space.

    def close(self) -> None:
        with self._writing:
            if self._file is not None and self._writes >= _RESERVE_EVERY and self.is_current(self.folder):
                with suppress(lmdb.Error, OSError):  # The reserve is only zeros.
                    self._trim(self._file)
            self.shut()

    def purge(self, source: Callable[[Table], Iterator[Row]]) -> None:
        with self._writing, self._reading:
            self.read(_Transaction.last_entry)  # Adopts a map that another process has grown.
            file = self._opened()
            try:
                lmdb_folder.replace(self.folder, file, source)
            except (lmdb.Error, OSError) as error:
                raise explain(self.folder, error) from error
            finally:
                self.shut()


_databases: WeakValueDictionary[tuple[int, int], _Database] = WeakValueDictionary()


class LmdbBackend:
    chains = 1

    def __init__(self, folder: Path, *, create: bool) -> None:
        self.folder = folder = folder.expanduser().resolve()
        try:
            with no_fork:
                lmdb_folder.prepare(folder, create=create)
                status = folder.stat()
                identity = (status.st_dev, status.st_ino)
                database = _databases.get(identity)
                if database is None or not database.users or not database.is_current(folder):
                    database = _databases[identity] = _Database(folder)
                database.users += 1
        except (lmdb.Error, OSError) as error:
            raise explain(folder, error) from error
        self._database: _Database | None = database

    def _open(self) -> _Database:
        if self._database is None:
            raise StoreClosed(f"the store at {self.folder} is closed")
        return self._database

    def get(self, table: Table, key: bytes) -> bytes | None:
        return self._open().read(_Transaction.get, table, key)

    def scan(self, table: Table, low: bytes, high: bytes, limit: int, reverse: bool = False) -> list[Row]:
        return self._open().read(_Transaction.scan, table, low, high, limit, reverse)

    def write(self, chain: int, change: Callable[[Transaction], T]) -> T:
        return self._open().write(chain, change)

    def purge(self, progress: Callable[[int], None]) -> None:
        def source(table: Table) -> Iterator[Row]:
            for key, value in rows(self, table):
                progress(len(key) + len(value))
                yield key, value

        self._open().purge(source)

    def close(self) -> None:
        with no_fork:
            database, self._database = self._database, None
            if database is not None:
                database.users -= 1
                if not database.users:
                    database.close()


def explain(folder: Path, error: Exception) -> StoreError:
    if isinstance(error, _DAMAGE):
        return Damaged(f"the store at {folder} is damaged or truncated: {error}")
    if isinstance(error, (NotADirectoryError, FileExistsError, FileNotFoundError)):
        return NotAStore(f"{folder} cannot hold a store: {error}", "Name a folder that can exist.")
    if isinstance(error, (PermissionError, lmdb.ReadonlyError)):
        return StorageFailure(
            f"the store at {folder} cannot be used: {error}",
            "Reading a store also needs permission to write its lock files. Use it as its owner, or copy it.",
        )
    # LMDB reports a full disk as a plain input/output error.
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    return StorageFailure(
        f"the store at {folder} could not be written or read: {error}",
        f"The disk may be full ({free / 1e6:,.0f} MB free) or a size limit reached. "
        "Make room and try again; what was stored before is intact.",
    )
