"""Appends entries inside one transaction: header, record and index rows together."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from .backends import Transaction
from .checkpoints import Checkpoint
from .drafts import Draft
from .errors import Erased, Refused
from .framing import frame, pack
from .index import Names, Summary, ThreadIndex, read_summary
from .journal import LINK_BYTES, Entry, EntryKind, first_link, journal_key, journal_row
from .objects import now
from .packs import Pack


def new_thread_number() -> bytes:
    """Random, after a time in milliseconds that puts a new thread's rows at the end of each table."""
    return (now() // 1000).to_bytes(6) + os.urandom(6)


class Ledger:
    def __init__(self, txn: Transaction, store_id: bytes, names: Names, chain: int) -> None:
        self.txn, self._names, self._chain = txn, names, chain
        self._threads: dict[bytes, ThreadIndex] = {}
        if (last := txn.last_entry()) is None:
            self._sequence, self._link = 0, first_link(store_id, chain)
        else:
            self._sequence, self._link = int.from_bytes(last[0][2:]), last[1][-LINK_BYTES:]

    def summary(self, key: bytes) -> Summary | None:
        if key in self._threads:
            return self._threads[key].summary
        row = self.txn.get("index", key)
        return None if row is None else read_summary(key, row)

    def thread(self, key: bytes, source: Pack) -> ThreadIndex:
        """The thread whose summary is at `key`, which must still be the one that `source` reads."""
        summary = self.summary(key)
        if summary is None or summary.number != source.number:
            raise Erased("the thread was erased")
        return self._threads.get(key) or self.adopt(key, source, summary)

    def adopt(self, key: bytes, source: Pack, summary: Summary) -> ThreadIndex:
        """Start keeping `summary` at `key`."""
        index = self._threads[key] = ThreadIndex(self.txn, self._names, source, key, summary)
        return index

    def drop(self, index: ThreadIndex) -> None:
        """Stop keeping a thread's summary."""
        del self._threads[index.key]
        self.txn.delete("index", index.key)

    def append(self, index: ThreadIndex, draft: Draft, branch: str | None = None) -> None:
        """Add a record of events, or of a commit, which becomes the tip of `branch`."""
        position = index.summary.length + 1
        draft.locate(position)
        if (checkpoint := draft.checkpoint) is not None:
            entry = Entry("commit", now(), (checkpoint.id,), {"branch": branch} if branch else {})
            addresses = [checkpoint.place.address]
        else:
            entry = Entry("events", now(), [recorded.id for recorded in draft.events], {})
            addresses = [recorded.place.address for recorded in draft.events]
        self.store(index, entry, addresses, draft.pieces)
        index.apply(entry, position, addresses, checkpoint, draft.events)

    def declare(
        self,
        index: ThreadIndex,
        kind: EntryKind,
        details: Mapping[str, Any],
        objects: Sequence[bytes] = (),
        addresses: Sequence[int] = (),
        pieces: Sequence[Any] = (),
    ) -> None:
        """Add an entry of any other kind."""
        entry = Entry(kind, now(), objects, details)
        index.apply(entry, self.store(index, entry, addresses, pieces), addresses)

    def point(
        self, index: ThreadIndex, kind: EntryKind, details: Mapping[str, Any], target: Checkpoint | None
    ) -> None:
        """Add an entry that moves a ref or HEAD to `target`."""
        if target is None:
            self.declare(index, kind, details)
        else:
            self.declare(index, kind, details, [target.id], [target.place.address])

    def store(self, index: ThreadIndex, entry: Entry, addresses: Sequence[int], pieces: Sequence[Any]) -> int:
        """Write the thread's next record and its header, but no index rows. Returns its position."""
        summary, source = index.summary, index.pack
        position, sequence = summary.length + 1, self._sequence + 1
        try:
            flat = pack(entry)
        except UnicodeEncodeError as error:
            raise Refused(f"{error.object!r} is not valid text") from None
        key = source.record_key(position)
        record = frame(key, (flat, addresses, pieces))
        payload = source.hash(b"entry\0", flat)
        header = (
            self._chain,
            sequence,
            entry.time,
            entry.kind,
            source.number,
            position,
            summary.sequence,
            payload,
        )
        row = journal_row(header, self._link)
        self.txn.put("records", key, record)
        self.txn.put("journal", journal_key(self._chain, sequence), row)
        self._sequence = summary.sequence = sequence
        self._link = row[-LINK_BYTES:]
        summary.size += len(record)
        return position

    def save(self) -> None:
        for index in self._threads.values():
            index.save()
