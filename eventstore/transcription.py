"""Writes one thread's commits and events into another: a copy, or the same thread in another store."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from .blobs import Blob
from .cache import Cache
from .checkpoints import Checkpoint, Recorded
from .errors import Damaged
from .objects import NOTHING, Event
from .packs import Pack
from .writer import Writer


class Transcriber:
    """Give it the source's records oldest first, then `flush` the writer.

    If the two threads share a key, every hash stays the same. Otherwise commits record their source's.
    """

    def __init__(self, source: Pack, writer: Writer) -> None:
        self._writer, self._target = writer, writer.thread
        self._same_key = source.key == self._target.pack.key
        self._hashes: dict[str, str] = {}
        self._blobs: Cache[bytes, Blob] = Cache(16 << 20)
        self._events: Cache[bytes, Recorded] = Cache(20_000)
        self._latest: Cache[str, tuple[Checkpoint, Checkpoint]] = Cache(256)
        """By namespace, the last commit transcribed and what it became."""

    def commit(self, original: Checkpoint) -> Checkpoint:
        commit = original.commit
        old_parent, parent = self._parent(original)
        unchanged = (
            {}
            if old_parent is None or parent is None
            else {blob.id: parent.state()[key] for key, blob in old_parent.state().items()}
        )
        events = [self._named_event(recorded, original) for recorded in original.events()]
        state = {key: unchanged.get(blob.id) or self._blob(blob) for key, blob in original.state().items()}
        written = self._writer.commit(
            parent,
            attrs.evolve(
                commit,
                bookkeeping=commit.bookkeeping and self._blob(commit.bookkeeping),
                metadata=commit.metadata and self._blob(commit.metadata),
                origin=commit.origin if self._same_key else original.hash,
            ),
            state,
            events,
            lost_parent=original.parents[0] if original.parents and self._same_key else None,
        )
        for old, new in zip(
            (original.id, *original.event_ids), (written.id, *written.event_ids), strict=True
        ):
            self._rename(old, new)
        self._latest.put(commit.namespace, (original, written), 1)
        self._relieve()
        return written

    def events(self, originals: Sequence[Recorded]) -> None:
        """Transcribe the events of one record."""
        if not originals:
            return
        first = originals[0].event
        latest = self._latest.get(first.namespace)
        at = latest[1] if latest and latest[0].commit.checkpoint_id == first.checkpoint_id else None
        written = self._writer.record([self._event(recorded.event) for recorded in originals], at)
        for old, new in zip(originals, written, strict=True):
            self._rename(old.id, new.id)
            self._events.put(old.id, new, 1)
        self._relieve()

    def _rename(self, old: bytes, new: bytes) -> None:
        if not self._same_key:
            self._hashes[old.hex()] = new.hex()
        elif old != new:
            raise Damaged(f"{old.hex()[:12]} is not in canonical form: writing it again changes its hash")

    def renamed(self, hash: str) -> str:
        """The hash that a commit or event of the source has in the target."""
        return self._hashes.get(hash, hash)

    def _relieve(self) -> None:
        if self._writer.congested:
            self._writer.flush()

    def _parent(self, original: Checkpoint) -> tuple[Checkpoint | None, Checkpoint | None]:
        if original.parent_hash is None:
            return None, None
        latest = self._latest.get(original.commit.namespace)
        if latest and latest[0].id == original.parents[0]:
            return latest
        self._writer.flush()
        return original.parent(), self._target.find(self.renamed(original.parent_hash))

    def _named_event(self, recorded: Recorded, commit: Checkpoint) -> Event | Recorded:
        event = recorded.event
        if recorded.position != commit.position:
            if (known := self._events.get(recorded.id)) is not None:
                return known
            self._writer.flush()
            for found in self._target.activity(event.checkpoint_id, event.namespace).events:
                self._events.put(found.id, found, 1)
                if found.hash == self.renamed(recorded.hash):
                    return found
        return self._event(event)

    def _event(self, event: Event) -> Event:
        children: Mapping[str, str] = event.details.get("children", NOTHING)
        renamed = (
            {"children": {name: self.renamed(hash) for name, hash in children.items()}} if children else {}
        )
        return attrs.evolve(
            event,
            writes=[(key, self._blob(blob)) for key, blob in event.writes],
            attachments={name: self._blob(blob) for name, blob in event.attachments.items()},
            details={**event.details, **renamed},
            follows=event.follows and self.renamed(event.follows),
        )

    def _blob(self, blob: Blob) -> Blob:
        if (twin := self._blobs.get(blob.id)) is None:
            twin = blob.twin()
            self._blobs.put(blob.id, twin, twin.size + 2500)
        return twin
