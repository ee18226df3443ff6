"""Where a store's bytes are."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterator

import attrs

from ..backends import TABLES, rows
from ..blobs import Blob
from ..checkpoints import Checkpoint, Recorded
from ..framing import pack
from ..packs import SLOT_BITS, SLOT_MASK
from ..store import Store
from ..threads import Thread, contents
from .erasure import file_size


@attrs.frozen
class StoreStats:
    """Sizes are in bytes."""

    file: int | None
    """None for a store that is not a file. What the tables do not fill is page slack and free pages."""
    tables: dict[str, int]
    entries: int
    threads: int
    erased: int
    largest: dict[str, int]
    """The threads with the most bytes of records, largest first."""


@attrs.frozen
class ThreadStats:
    """Sizes are in bytes. Those of the parts are before compression."""

    stored: int
    commits: int
    events: int
    keys: dict[str, int]
    """What each state key's writes, deltas and full copies take, largest first."""
    rest: int
    """Commits, events, trees, attachments, notes and engines' bookkeeping."""


def stats(store: Store, *, largest: int = 10) -> StoreStats:
    tables: Counter[str] = Counter()
    counts: Counter[tuple[str, bytes]] = Counter()
    for table in TABLES:
        for key, value in rows(store.raw_backend, table):
            tables[table] += len(key) + len(value)
            counts[table, key[:1] if table == "index" else b""] += 1
    top = heapq.nlargest(largest, ((thread.as_found.size, thread.name) for thread in store.threads()))
    return StoreStats(
        file_size(store),
        {table: tables[table] for table in ("records", "index", "journal")},
        entries=counts["journal", b""],
        threads=counts["index", b"n"],
        erased=counts["index", b"x"],
        largest={name: size for size, name in top},
    )


def thread_stats(thread: Thread) -> ThreadStats:
    keys: Counter[str] = Counter()
    commits = events = total = 0
    for position, record in thread.pack.records():
        checkpoint, held = contents(thread.pack, record)
        commits, events, total = commits + bool(checkpoint), events + len(held), total + len(pack(record))
        owners = {blob.place.address: key for key, blob in _values(checkpoint, held) if blob.place}
        for address, key in owners.items():
            if address >> SLOT_BITS == position:
                keys[key] += len(pack(record.pieces[address & SLOT_MASK]))
    return ThreadStats(thread.summary().size, commits, events, dict(keys.most_common()), total - keys.total())


def _values(checkpoint: Checkpoint | None, events: list[Recorded]) -> Iterator[tuple[str, Blob]]:
    for recorded in events:
        yield from recorded.event.writes
    if checkpoint is not None:
        yield from checkpoint.state().items()
