"""A thread's records, and how values are rebuilt from the pieces in them.

A record holds one journal entry and a list of pieces. A piece's address is its record's position in the
thread and its slot in the record. Pieces refer to each other by address; nothing hashes an address.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakSet

from blake3 import blake3

from .backends import View, prefix_end, rows
from .blobs import Blob, Place
from .cache import Cache
from .deltas import RECORD_COST, Splice, patch, read_cost
from .errors import Damaged, Gone
from .framing import MALFORMED, expand, unpack

SLOT_BITS = 22
SLOT_MASK = (1 << SLOT_BITS) - 1
MAX_VALUE_BYTES = 512 << 20

# A piece is bytes (a value's full copy), None (pruned), or a list that starts with one of these:
DELTA = 0  # [DELTA, base, [[start, end, bytes or [address of a full copy, start, end]], ...]]
TREE = 1  # [TREE, base or None, {key: [blob id, address] or None}]
EVENT = 2  # [EVENT, flat bytes, addresses of its blobs]
COMMIT = 3  # [COMMIT, flat bytes, addresses of its parent, tree, bookkeeping, metadata and events]

_WORTH_CONTINUING = 4096  # Below this, hashing again is cheaper than keeping a hasher.


class Record(NamedTuple):
    entry: bytes
    addresses: list[int]
    """Where the objects that the entry names are; empty for a prune."""
    pieces: list[Any]

    def is_pruned(self, address: int) -> bool:
        try:
            return self.pieces[address & SLOT_MASK] is None
        except MALFORMED as error:
            raise Damaged("a record names a piece that it does not have") from error


class Caches:
    """What one store remembers of recent reads, across its threads."""

    def __init__(self) -> None:
        self.records: Cache[bytes, Record | bytes] = Cache(24 << 20)
        """A row that was fetched ahead is parsed when it is needed."""
        self.blobs: Cache[tuple[bytes, int], Blob] = Cache(48 << 20)
        self.derived: dict[str, Any] = {}
        """What users of the store have made of its data, which must go when that is erased."""

    def clear(self) -> None:
        self.derived.clear()
        self.records.clear()
        self.blobs.clear()


class Pack:
    """Reads one thread's objects, and hashes them under its key."""

    def __init__(self, view: View, number: bytes, key: bytes, caches: Caches | None = None) -> None:
        self.view, self.number, self.key = view, number, key
        self._keyed = blake3(key=key).copy
        self.caches = caches or Caches()
        self.kept: WeakSet[object] = WeakSet()
        """Objects that must stay readable after the store is closed."""
        self.prunes = 0

    def hash(self, kind: bytes, flat: bytes) -> bytes:
        """An object's id. `kind` is its name followed by a zero byte."""
        return self._keyed().update(kind + flat).digest()

    def identify(self, blob: Blob, base: Blob | None = None, tail: bytes | None = None) -> bytes:
        """A blob's id. If it is `base` followed by `tail`, only the tail is hashed."""
        if tail is not None and base is not None and base.hasher is not None:
            blob.hasher = base.hasher.copy().update(tail)
        elif blob.size < _WORTH_CONTINUING:
            return self.hash(b"blob\0", blob.data)
        else:
            blob.hasher = self._keyed().update(b"blob\0").update(blob.data)
        return blob.hasher.digest()

    def record_key(self, position: int) -> bytes:
        return self.number + position.to_bytes(5)

    def records(
        self, start: int = 0, stop: int | None = None, *, reverse: bool = False
    ) -> Iterator[tuple[int, Record]]:
        """The records from position `start` up to `stop`, read afresh."""
        high = prefix_end(self.number) if stop is None else self.record_key(stop)
        for key, row in rows(self.view, "records", self.record_key(start), high, reverse=reverse):
            yield int.from_bytes(key[-5:]), self.parse(key, row)

    def record(self, position: int, ahead: int = 1) -> Record:
        """One record. If it must be fetched, up to `ahead - 1` before it are fetched with it."""
        key = self.record_key(position)
        found = self.caches.records.get(key) or self._fetch(key, position, ahead)
        return found if isinstance(found, Record) else self.parse(key, found)

    def _fetch(self, key: bytes, position: int, ahead: int) -> bytes:
        if ahead == 1:
            row = self.view.get("records", key)
            page = [] if row is None else [(key, row)]
        else:
            low = self.record_key(max(position - ahead + 1, 0))
            page = self.view.scan("records", low, key + b"\0", ahead, True)
        if not page or page[0][0] != key:
            raise Gone(f"record {position} of the thread is not in the store")
        for earlier, row in page[1:]:
            self.caches.records.put(earlier, row, len(row) + 200)
        return page[0][1]

    def parse(self, key: bytes, row: bytes) -> Record:
        body = expand(key, row)
        try:
            entry, addresses, pieces = record = Record._make(unpack(body))
            if type(entry) is not bytes or type(addresses) is not list or type(pieces) is not list:
                raise TypeError("it is not an entry, addresses and pieces")
        except MALFORMED as error:
            raise Damaged(f"record {int.from_bytes(key[-5:])} of the thread is malformed") from error
        self.caches.records.put(key, record, len(body) + 2000)
        return record

    def piece(self, address: int, ahead: int = 1) -> Any:
        """Raises one of `MALFORMED` if the address makes no sense."""
        piece = self.record(address >> SLOT_BITS, ahead).pieces[address & SLOT_MASK]
        if piece is None:
            raise Gone(f"an object in record {address >> SLOT_BITS} of the thread is not in the store")
        return piece

    def chain(self, address: int) -> Iterator[tuple[int, Any]]:
        """A value's or tree's piece, then its base's, and so on down to a full copy."""
        ahead = 1
        while True:
            piece = self.piece(address, ahead)
            yield address, piece
            if type(piece) is bytes or piece[1] is None:
                return
            if not piece[1] < address:
                raise ValueError("a delta's base must come before it")
            near = (address - piece[1]) >> SLOT_BITS < 8
            address, ahead = piece[1], min(ahead + 2, 256) if near else 1

    def load(self, id: bytes, address: int) -> Blob:
        """The value at `address`, checked against `id`."""
        if type(address) is not int:
            raise Damaged(f"the link to value {id.hex()[:12]} is malformed")
        blob = self.caches.blobs.get((self.number, address))
        if blob is None:
            try:
                blob = self.rebuild(address)
            except Gone:
                self.caches.clear()  # Another process may have pruned, and rewritten records that we hold.
                blob = self.rebuild(address)
        if blob.id != id:
            raise Damaged(f"value {id.hex()[:12]} in record {address >> SLOT_BITS} does not match its hash")
        return blob

    def rebuild(self, address: int) -> Blob:
        """The value at `address`, with whatever id its bytes have."""
        try:
            base, deltas = self._nearest_copy(address)
            blob = self._patched(base, deltas, address)
        except MALFORMED as error:
            raise Damaged(f"a value in record {address >> SLOT_BITS} is malformed: {error}") from error
        self.caches.blobs.put((self.number, address), blob, blob.size + 2500)
        return blob

    def _nearest_copy(self, address: int) -> tuple[Blob, list[list[Splice]]]:
        """The nearest value that is stored whole or was read lately, and the deltas since, newest first."""
        deltas: list[list[Splice]] = []
        for _, piece in self.chain(address):
            if type(piece) is bytes:
                return Blob(piece), deltas
            splices = []
            for start, end, insert in piece[2]:
                if type(insert) is not bytes:
                    insert = memoryview(self.piece(insert[0]))[insert[1] : insert[2]]
                splices.append((start, end, insert))
            deltas.append(splices)
            if (known := self.caches.blobs.get((self.number, piece[1]))) is not None:
                return known, deltas
        raise ValueError("it is not a value")

    def _patched(self, base: Blob, deltas: list[list[Splice]], address: int) -> Blob:
        cost = base.place.chain_cost if base.place else 0
        size, appended = base.size, []
        _check_growth(size, deltas)
        while deltas and deltas[-1] and deltas[-1][0][0] == deltas[-1][-1][1] == size:  # It only appends.
            cost += RECORD_COST
            for _, _, insert in deltas.pop():
                appended.append(insert)
                size += len(insert)
        tail: bytes | None = b"".join(appended)
        cost += size - base.size
        blob = base.extended(tail) if tail else base.twin()
        if deltas:
            buffer, tail = bytearray(blob.data), None
            for splices in reversed(deltas):
                cost += read_cost(splices, len(buffer))
                patch(buffer, splices)
            blob = Blob(bytes(buffer))
        blob.id, blob.place = self.identify(blob, base, tail), Place(self, address, cost)
        return blob


def _check_growth(size: int, deltas: list[list[Splice]]) -> None:
    """Refuse deltas that no writer makes, before applying any: a few of them could claim gigabytes."""
    borrowed = [insert for splices in deltas for _, _, insert in splices if isinstance(insert, memoryview)]
    if size + sum(map(len, borrowed)) > 2 * MAX_VALUE_BYTES:
        raise ValueError("its deltas exceed the size limit")
