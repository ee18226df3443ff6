"""Turns values, events and a commit into the pieces of one record. Hashes, and never writes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from heapq import nlargest
from typing import Any

from .blobs import Blob, Place
from .checkpoints import Checkpoint, Recorded, flat_commit, flat_event
from .deltas import RECORD_COST, Splice, diff, read_cost
from .errors import Refused
from .framing import unpack
from .objects import NOTHING, Commit, Event
from .packs import COMMIT, DELTA, EVENT, MAX_VALUE_BYTES, SLOT_BITS, SLOT_MASK, TREE, Pack
from .trees import Tree, tree_id

_WORTH_SHARING = 64
_BORROWERS = 4
_COMPRESSION_REACH = 4096
_HEADER = 6  # A write's first bytes say what it is, and are not repeated in the value that it joins.


class Draft:
    """One record in the making. `known` has the places of values that the same writer stored lately."""

    __slots__ = ("_known", "_pack", "_writer", "checkpoint", "events", "pieces", "places", "seen", "size")

    def __init__(self, pack: Pack, writer: object, known: dict[bytes, Place]) -> None:
        self._pack, self._writer, self._known = pack, writer, known
        self.pieces: list[Any] = []
        self.places: list[Place] = []
        self.size = 0
        self.events: list[Recorded] = []
        """The events that this record is the first to hold."""
        self.checkpoint: Checkpoint | None = None
        self.seen: int | None = None

    def locate(self, position: int) -> None:
        address = position << SLOT_BITS
        for place in self.places:
            place.address = address
            address += 1

    def release(self) -> None:
        """Let other writers refer to what this record holds, now that it is durable."""
        for place in self.places:
            place.writer = None

    def holds(self, place: Place | None) -> bool:
        return (
            place is not None
            and place.pack is self._pack
            and (place.writer is None or place.writer is self._writer)
        )

    def _add(self, piece: object, chain_cost: int = 0) -> Place:
        place = Place(self._pack, 0, chain_cost, self._writer)
        self.pieces.append(piece)
        self.places.append(place)
        return place

    def blob(self, blob: Blob, base: Blob | None = None, writes: Sequence[Blob] = ()) -> Blob:
        """Store a value, as a delta against `base` if that pays, taking bytes from `writes` if it can."""
        # Claimed with no call in between, or another thread's writer could hash it under its own key.
        claim = Place(self._pack, 0, 0, self)
        if (place := blob.place) is None:
            blob.place = claim
        else:
            if self.holds(place):
                return blob
            if base is not None and base.id == blob.id:  # From the same thread in another store.
                return base
            blob = blob.twin()
        if (size := blob.size) < _WORTH_SHARING:
            data = blob.data
            blob.id, blob.place = self._pack.hash(b"blob\0", data), self._add(data)
            return blob
        if size > MAX_VALUE_BYTES:
            raise Refused(
                f"a value of {size >> 20} MB is over the limit of {MAX_VALUE_BYTES >> 20} MB",
                "Keep it in a file or an object store, and its name in the state.",
            )
        if base is not None and (size <= RECORD_COST or not self.holds(base.place)):
            base = None
        tail = None if base is None else blob.tail_after(base)
        blob.id = self._pack.identify(blob, base, tail)
        if base is not None and base.id == blob.id:
            blob.place = base.place
        else:
            blob.place = self._known.get(blob.id) or self._add_value(blob, base, tail, writes)
            self._known[blob.id] = blob.place
        return blob

    def _add_value(self, blob: Blob, base: Blob | None, tail: bytes | None, writes: Sequence[Blob]) -> Place:
        if base is not None and base.place is not None:
            splices: list[Splice] | None
            if tail is None:
                splices = diff(base.data, blob.data, blob.size - base.place.chain_cost - RECORD_COST)
            else:
                splices = [(base.size, base.size, tail)]
            if splices is not None:
                added = read_cost(splices, base.size)
                if base.place.chain_cost + added <= blob.size:
                    self.size += added
                    return self._add(
                        (DELTA, base.place, _borrow(splices, writes)), base.place.chain_cost + added
                    )
        self.size += blob.size
        return self._add(blob.data)

    def event(self, event: Event, state: Mapping[str, Blob]) -> Recorded:
        """Store an event whose step started from `state`."""
        places, writes, attachments = [], [], None
        for key, blob in event.writes:
            if blob.place is None or not self.holds(blob.place):
                # A write that is much smaller than the value will be merged into it, not replace it.
                base = state.get(key) if blob.size > RECORD_COST else None
                blob = self.blob(blob, base if base is not None and blob.size * 2 > base.size else None)
            writes.append((key, blob.id))
            places.append(blob.place)
        if event.attachments:
            stored = {name: self.blob(blob) for name, blob in event.attachments.items()}
            attachments = {name: blob.id for name, blob in stored.items()}
            places += [blob.place for blob in stored.values()]
        flat = flat_event(event, writes, attachments)
        if event.details:
            _check_readable(flat)
        recorded = Recorded(self._pack.hash(b"event\0", flat), event, self._add((EVENT, flat, places)))
        self.events.append(recorded)
        return recorded

    def _lends(self, write: Blob) -> bool:
        """Whether a delta should refer to a write's bytes. Compression finds a short repeat by itself."""
        if write.size <= _WORTH_SHARING or (place := write.place) is None or not self.holds(place):
            return False
        return not place.chain_cost and (write.size > _COMPRESSION_REACH or place not in self.places[-8:])

    def _tree(self, state: Mapping[str, Blob], base: Tree | None, events: Sequence[Recorded]) -> Tree:
        before = NOTHING if base is None else base.blobs
        blobs = dict(state)
        changes: dict[str, tuple[bytes, Place | None] | None] = {}
        for key, blob in state.items():
            if blob is not (old := before.get(key)):
                if not self.holds(blob.place):
                    writes = [b for recorded in events for k, b in recorded.event.writes if k == key]
                    blob = self.blob(blob, old, list(filter(self._lends, writes)))
                if old is None or old.id != blob.id:
                    changes[key] = (blob.id, blob.place)
                elif old.place is not None and blob.place is not None:
                    blob = blob if old.place is blob.place else old  # The stored tree names the old place.
                blobs[key] = blob
        if base is not None and blobs.keys() == before.keys():
            if not changes:
                return Tree(base.id, blobs, base.blob_ids, base.place)
            blob_ids = base.blob_ids.copy()
            for key in changes:
                blob_ids[key] = blobs[key].id
        else:
            if not all(isinstance(key, str) for key in blobs):
                raise Refused("the keys of a state must be strings")
            blob_ids = {key: blobs[key].id for key in sorted(blobs)}
            changes.update(dict.fromkeys(before.keys() - blobs.keys()))
        if base is not None and (cost := base.place.chain_cost + len(changes) + 1) < len(blobs):
            place = self._add((TREE, base.place, changes), cost)
        else:
            place = self._add((TREE, None, {key: (blob.id, blob.place) for key, blob in blobs.items()}))
        return Tree(tree_id(self._pack, blob_ids), blobs, blob_ids, place)

    def commit(
        self,
        parent: Checkpoint | None,
        commit: Commit,
        state: Mapping[str, Blob],
        events: Sequence[Event | Recorded],
        lost_parent: bytes | None,
    ) -> Checkpoint:
        parents: tuple[bytes, ...]
        if parent is None:
            base, before, parent_id = None, None, commit.parent_id
            parents = (lost_parent,) if lost_parent else ()
        elif self.holds(parent.place):
            base, before, parent_id = parent.tree(), parent.commit, parent.commit.checkpoint_id
            parents = (parent.id,)
        else:
            raise Refused("the parent is not a stored commit of this thread")
        start = NOTHING if base is None else base.blobs
        stored = []
        for event in events:
            if isinstance(event, Event):
                stored.append(self.event(event, start))
            else:
                stored.append(event if self.holds(event.place) else self.event(event.event, start))
        tree = self._tree(state, base, stored)
        bookkeeping = commit.bookkeeping and self.blob(commit.bookkeeping, before and before.bookkeeping)
        metadata = commit.metadata and self.blob(commit.metadata, before and before.metadata)
        links = [
            parent and parent.place,
            tree.place,
            bookkeeping and bookkeeping.place,
            metadata and metadata.place,
        ]
        event_ids = []
        for recorded in stored:
            event_ids.append(recorded.id)
            links.append(recorded.place)
        flat = flat_commit(
            commit,
            parents,
            parent_id,
            tree.id,
            event_ids,
            bookkeeping and bookkeeping.id,
            metadata and metadata.id,
        )
        id, place = self._pack.hash(b"commit\0", flat), self._add((COMMIT, flat, links))
        self.checkpoint = Checkpoint(id, commit, parent_id, parents, tree.id, event_ids, place, links, tree)
        return self.checkpoint

    def check_size(self) -> None:
        if len(self.pieces) > SLOT_MASK:
            raise Refused(f"one step holds over {SLOT_MASK:,} values and events", "Split it into several.")


def _check_readable(flat: bytes) -> None:
    try:
        unpack(flat)
    except ValueError:
        raise Refused("the dicts in an event's details must have strings as keys") from None


def _borrow(splices: list[Splice], writes: Sequence[Blob]) -> Sequence[tuple[int, int, Any]]:
    """Replace inserted bytes that a write already holds with a reference to them."""
    if not writes:
        return splices
    result: list[tuple[int, int, Any]] = []
    # Trying every write on every splice would be quadratic in a wide step.
    longest = nlargest(_BORROWERS, range(len(splices)), key=lambda number: len(splices[number][2]))
    for number, (start, end, insert) in enumerate(splices):
        insert, at = bytes(insert), 0
        if len(insert) > _WORTH_SHARING and number in longest:
            for write in writes:
                # Both ends are left out: a differ may have matched a few of their bytes by chance.
                stop = write.size - _HEADER
                found = insert.find(write.data[_HEADER:stop], at, at + 4 * write.size + 4096)
                if found >= 0:
                    result += (start, start, insert[at:found]), (start, start, (write.place, _HEADER, stop))
                    at = found + stop - _HEADER
        result.append((start, end, insert[at:]))
    return result
