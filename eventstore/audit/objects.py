"""Rehashes the objects that one record names, and follows their links."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ..blobs import Blob
from ..cache import Cache
from ..checkpoints import Checkpoint, Recorded, read_checkpoint, read_event
from ..errors import Damaged, Gone
from ..journal import Entry
from ..objects import NOTHING
from ..packs import COMMIT, DELTA, EVENT, SLOT_BITS, TREE, Pack, Record

_LIST_TAGS: dict[type, int] = {dict: TREE, list: DELTA}
_ID_START = 10
_SMALL_VALUE = 256


class Unexplained(Damaged):
    """A commit changed a key that none of its events wrote."""


class ObjectCheck:
    """Give it a thread's records oldest first. A fault raises `Damaged` or one of `MALFORMED`."""

    def __init__(self, pack: Pack, pruned: Mapping[bytes, int]) -> None:
        """`pruned` has the position of the last prune that names each id."""
        self._pack, self._pruned = pack, pruned
        self._earlier = bytearray()
        """How the id of each commit so far starts. A set would take ten times the memory."""
        self._sound: Cache[int, Checkpoint] = Cache(100_000)
        """Recent commits, by address, whose values all matched their hashes."""
        self.cut_short: bytes | None = None
        """A commit whose parent was never in this store."""

    def check(self, position: int, entry: Entry, record: Record) -> tuple[Checkpoint | None, list[Recorded]]:
        """Returns the commit and the events that the record holds."""
        _check_tags(entry, record)
        named = list(zip(entry.objects, record.addresses, strict=entry.kind != "prune"))
        if entry.kind in ("ref", "head"):
            for id, address in named:
                self._earlier_commit(id, address, position)
            return None, []
        if any(address >> SLOT_BITS != position for _, address in named):
            raise Damaged("it points outside itself")
        if entry.kind == "note":
            for id, address in named:
                self._pack.load(id, address)
        elif entry.kind == "events":
            return None, [self._event(id, at) for id, at in named if not self._is_pruned(id, at)]
        elif entry.kind == "commit" and not self._is_pruned(*named[0]):
            return self._commit(*named[0], position)
        return None, []

    def _is_pruned(self, id: bytes, address: int) -> bool:
        if not self._pack.record(address >> SLOT_BITS).is_pruned(address):
            return False
        if self._pruned.get(id, 0) <= address >> SLOT_BITS:
            raise Gone(f"object {id.hex()[:12]} is not in the store, and no prune accounts for it")
        return True

    def _earlier_commit(self, id: bytes, address: int, position: int) -> Checkpoint | None:
        if (sound := self._sound.get(address)) is not None and sound.id == id:
            return sound
        if address >> SLOT_BITS >= position:
            raise Damaged("it points to a later record")
        return None if self._is_pruned(id, address) else read_checkpoint(self._pack, id, address)

    def _event(self, id: bytes, address: int) -> Recorded:
        recorded = read_event(self._pack, id, address)
        self._load(blob for _, blob in recorded.event.writes)
        self._load(recorded.event.attachments.values())
        return recorded

    def _load(self, blobs: Iterable[Blob | None]) -> None:
        """Going through the pack leaves the bytes in its bounded cache, and not in the objects kept here."""
        for blob in blobs:
            if blob is not None and blob.place is not None:
                piece = self._pack.piece(blob.place.address)
                is_small = type(piece) is bytes and len(piece) < _SMALL_VALUE  # Then caching would cost more.
                if not (is_small and self._pack.hash(b"blob\0", piece) == blob.id):
                    self._pack.load(blob.id, blob.place.address)

    def _commit(self, id: bytes, address: int, position: int) -> tuple[Checkpoint, list[Recorded]]:
        if self._pruned.get(id, 0) > position:
            raise Damaged("the journal says that the commit was pruned, but it is in the store")
        checkpoint = read_checkpoint(self._pack, id, address)
        parent = self._parent(checkpoint)
        self._earlier += id[:_ID_START]
        events = [
            self._event(*named) for named in zip(checkpoint.event_ids, checkpoint.links[4:], strict=True)
        ]
        state, commit = checkpoint.tree().blobs, checkpoint.commit
        sound = parent.tree().blobs if parent and self._sound.get(parent.place.address) else NOTHING
        self._load(blob for key, blob in state.items() if not _same_place(blob, sound.get(key)))
        self._load((commit.bookkeeping, commit.metadata))
        self._sound.put(address, checkpoint, len(state) + 20)
        if parent is not None and commit.engine == "elsewhen":
            _check_explained(parent.tree().blob_ids, checkpoint.tree().blob_ids, events)
        return checkpoint, [recorded for recorded in events if recorded.position == position]

    def _parent(self, checkpoint: Checkpoint) -> Checkpoint | None:
        if not checkpoint.parents:
            return None
        id, address = checkpoint.parents[0], checkpoint.links[0]
        if address is not None:
            return self._earlier_commit(id, address, checkpoint.position)
        if id[:_ID_START] in self._earlier:
            raise Damaged("the commit was cut off from its parent")
        if id not in self._pruned:
            self.cut_short = checkpoint.id
        return None


def _same_place(blob: Blob, other: Blob | None) -> bool:
    if other is None or other.place is None or blob.place is None:
        return False
    return (blob.id, blob.place.address) == (other.id, other.place.address)


def _check_tags(entry: Entry, record: Record) -> None:
    """No hash covers a piece's tag, but pruning goes by it."""
    for piece in record.pieces:
        if piece is not None and type(piece) is not bytes:
            tag, first, second = piece
            is_commit = entry.kind == "commit" and piece is record.pieces[-1]
            if tag != (COMMIT if is_commit else EVENT if type(first) is bytes else _LIST_TAGS[type(second)]):
                raise Damaged("one of its pieces is mislabelled")


def _check_explained(
    before: Mapping[str, bytes], after: Mapping[str, bytes], events: Sequence[Recorded]
) -> None:
    changed = {key for key, _ in before.items() ^ after.items()}
    if changed := changed.difference(key for recorded in events for key, _ in recorded.event.writes):
        raise Unexplained(f"no event of the commit accounts for the change to {sorted(changed)}")
