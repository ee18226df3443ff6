"""Getting at a store's rows, when its key may be absent and its rows may be damaged."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from itertools import pairwise
from pathlib import Path
from typing import Literal

from ..backends import Row, Table, View
from ..backends.lmdb import LmdbBackend
from ..backends.lmdb_folder import DATA
from ..errors import Damaged
from ..identity import Identity, open_backend, read_identity
from ..store import Store

Location = str | os.PathLike[str]
Key = str | bytes | Literal[False] | None

_UNREADABLE = b"\xff"  # No frame starts like this.


def opened(store: Store | Location, key: Key) -> AbstractContextManager[Store]:
    return nullcontext(store) if isinstance(store, Store) else Store.open(store, create=False, key=key)


@contextmanager
def unlocked_rows(store: Store | Location) -> Iterator[tuple[View, Identity]]:
    """What can be read without the key: the journal and the store's identity."""
    if isinstance(store, Store):
        yield store.raw_backend, read_identity(store.raw_backend, store.location)
    else:
        backend, shown = open_backend(store, create=False)
        with closing(backend):
            yield backend, read_identity(backend, shown)


def data_file(store: Store | Location) -> Path | None:
    """The store's LMDB file, if it has one."""
    if isinstance(store, Store):
        return store.raw_backend.folder / DATA if isinstance(store.raw_backend, LmdbBackend) else None
    path = Path(store).expanduser() / DATA
    return path if "://" not in str(store) and path.is_file() else None


class Tolerant:
    """A view in which a row that cannot be decrypted is merely one that fails its checksum."""

    def __init__(self, plain: View, raw: View) -> None:
        self._plain, self._raw = plain, raw

    def get(self, table: Table, key: bytes) -> bytes | None:
        try:
            return self._plain.get(table, key)
        except Damaged:
            return self._raw.get(table, key) and _UNREADABLE

    def scan(self, table: Table, low: bytes, high: bytes, limit: int, reverse: bool = False) -> list[Row]:
        try:
            page = self._plain.scan(table, low, high, limit, reverse)
        except Damaged:
            keys = [key for key, _ in self._raw.scan(table, low, high, limit, reverse)]
            page = [(key, self.get(table, key) or b"") for key in keys]
        if not reverse and any(one[0] >= other[0] for one, other in pairwise(page)):
            raise Damaged(f"the rows of table {table!r} are out of order")  # Paging might never end.
        return page
