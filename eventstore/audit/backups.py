"""A consistent copy of a store, made while others write to it.

All rows are copied as they come. Then each chain's writers wait for a moment, while the threads that they
changed meanwhile are copied again.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from ..backends import PAGE_BYTES, TABLES, Backend, Row, Table, Transaction, prefix_end, rows
from ..backends.lmdb import LmdbBackend
from ..errors import Refused
from ..index import tombstone_key
from ..journal import LINK_BYTES, journal_key
from ..store import Store
from .anchors import Tip, tips
from .chains import checked_header
from .erasure import file_size
from .findings import Progress, no_progress
from .opening import Location
from .records import stored_name
from .verification import refuse_damaged_file


def backup(store: Store, folder: Location, *, progress: Progress = no_progress) -> None:
    """Copy a store of any kind into a new folder that only its owner can read.

    The copy has the same identity, anchors and key, and no bytes of what was erased or pruned before.
    """
    target = Path(folder).expanduser().resolve()
    if "://" in str(folder) or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
        shown = "a URL" if "://" in str(folder) else f"{folder}, which already exists"
        raise Refused(f"a backup cannot be written to {shown}", "Name a new or empty folder.")
    refuse_damaged_file(store)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".elsewhen-") as aside:
        with closing(LmdbBackend(Path(aside, "copy"), create=True)) as copy:
            _Copying(store, copy, progress).run()
        os.replace(Path(aside, "copy"), target)
    descriptor = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class _Copying:
    def __init__(self, store: Store, copy: Backend, progress: Progress) -> None:
        self._store, self._source, self._copy, self._progress = store, store.raw_backend, copy, progress
        self._done, self._total = 0, file_size(store) or 0
        self._removed = False

    def run(self) -> None:
        starts = tips(self._source, self._store.identity)
        for table in TABLES:
            self._put(table, rows(self._source, table))
        for start in starts:
            self._source.write(start.chain, partial(self._catch_up, start))
        if self._removed:
            self._copy.purge(lambda copied: None)

    def _put(self, table: Table, found: Iterable[Row]) -> None:
        def put_all(batch: list[Row], txn: Transaction) -> None:
            for key, value in batch:
                txn.put(table, key, value)

        for batch, size in _batches(found):
            self._copy.write(0, partial(put_all, batch))
            self._done += size
            self._progress(self._done, max(self._done, self._total))

    def _catch_up(self, start: Tip, lock: Transaction) -> None:
        bounds = journal_key(start.chain, start.length + 1), prefix_end(start.chain.to_bytes(2))
        changed_from: dict[bytes, int] = {}
        for _, row in rows(self._source, "journal", *bounds):
            header = checked_header(row[:-LINK_BYTES])
            changed_from.setdefault(header.thread, header.position)
            if header.kind in ("prune", "erase"):
                changed_from[header.thread], self._removed = 0, True
        self._copy.write(0, partial(self._mirror_threads, bounds, changed_from, start.chain))

    def _mirror_threads(
        self, journal: tuple[bytes, bytes], changed_from: dict[bytes, int], chain: int, txn: Transaction
    ) -> None:
        mirror, names = partial(self._mirror, txn), self._store.names
        mirror("journal", *journal)
        for number, position in changed_from.items():
            mirror("records", number + position.to_bytes(5), prefix_end(number))
            mirror("index", b"t" + number)
            mirror("index", tombstone_key(number))
            if name := stored_name(self._store.backend, number):
                mirror("index", names.thread(name))
            for key, _ in rows(self._source, "index", b"t" + number + b"r"):
                mirror("index", key[-17:] + number)
        if 0 in changed_from.values():  # The source no longer says which of these rows were the thread's.
            mirror("index", b"n", None, lambda key: names.chain(key) == chain)
            mirror("index", b"r", None, lambda key: key[-12:] in changed_from)

    def _mirror(
        self,
        txn: Transaction,
        table: Table,
        low: bytes,
        high: bytes | None = None,
        concerns: Callable[[bytes], bool] = lambda key: True,
    ) -> None:
        """Make the copy's rows in a range the same as the source's."""
        stale = {key for key, _ in rows(txn, table, low, high) if concerns(key)}
        for key, value in rows(self._source, table, low, high):
            if concerns(key) and (value or key not in stale):
                txn.put(table, key, value)
            stale.discard(key)
        for key in stale:
            txn.delete(table, key)


def _batches(found: Iterable[Row]) -> Iterator[tuple[list[Row], int]]:
    batch, size = [], 0
    for row in found:
        batch.append(row)
        if (size := size + len(row[0]) + len(row[1])) >= PAGE_BYTES:
            yield batch, size
            batch, size = [], 0
    yield batch, size
