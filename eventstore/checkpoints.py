"""Stored commits and events: their canonical bytes, and reading them back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import attrs

from .blobs import Blob, Place
from .codec import Classes, decode
from .errors import Damaged, Gone, Refused
from .framing import MALFORMED, pack, unpack
from .objects import NOTHING, Commit, Event
from .packs import SLOT_BITS, Pack
from .trees import Tree, read_tree


@attrs.define(eq=False, weakref_slot=False)
class Recorded:
    """An event that a thread holds."""

    id: bytes
    event: Event
    place: Place = attrs.field(repr=False)

    @property
    def hash(self) -> str:
        return self.id.hex()

    @property
    def position(self) -> int:
        """Its record's place in the thread's journal order; 0 until it is written."""
        return self.place.address >> SLOT_BITS


@attrs.define(eq=False, repr=False)
class Checkpoint:
    """A commit that a thread holds. Its state, events and parent are read when asked for."""

    id: bytes
    commit: Commit
    parent_id: str | None
    """The parent's checkpoint id."""
    parents: Sequence[bytes]
    tree_id: bytes
    event_ids: Sequence[bytes]
    place: Place
    links: Sequence[Any]
    """Where its parent, tree, bookkeeping, metadata and events are: addresses, or `Place`s if just made."""
    _tree: Tree | None = None
    head_of: str | None = None
    """If it was read as the head: HEAD's branch at that time, or "HEAD" if HEAD was on none."""

    @property
    def hash(self) -> str:
        return self.id.hex()

    @property
    def parent_hash(self) -> str | None:
        return self.parents[0].hex() if self.parents else None

    @property
    def position(self) -> int:
        """Its record's place in the thread's journal order; 0 until it is written."""
        return self.place.address >> SLOT_BITS

    def _address(self, link: int) -> Any:
        target = self.links[link]
        if isinstance(target, Place) and target.writer is not None:
            raise Refused("this commit is not written yet", "Call flush() on its writer first.")
        return target.address if isinstance(target, Place) else target

    def parent(self, ahead: int = 1) -> Checkpoint | None:
        """None for a first commit, and if the parent was pruned."""
        if (address := self._address(0)) is None:
            return None
        source = self.place.pack
        record = source.record(address >> SLOT_BITS, ahead)
        return None if record.is_pruned(address) else read_checkpoint(source, self.parents[0], address)

    def tree(self) -> Tree:
        if self._tree is None:
            self._tree = read_tree(self.place.pack, self.tree_id, self._address(1))
        return self._tree

    def state(self) -> Mapping[str, Blob]:
        """Each key's blob. Blobs with equal `id`s are equal, which is known without reading them."""
        return MappingProxyType(self.tree().blobs)

    def values(self, classes: Classes | None = None) -> dict[str, Any]:
        """The state, decoded afresh: changing the result changes nothing else."""
        return {key: decode(blob, classes) for key, blob in self.tree().blobs.items()}

    def events(self) -> list[Recorded]:
        source = self.place.pack
        return [read_event(source, id, self._address(link)) for link, id in enumerate(self.event_ids, 4)]

    def keep(self) -> None:
        """Stay readable after the store is closed, for as long as this object lives."""
        self.place.pack.kept.add(self)

    def __repr__(self) -> str:
        return f"<Checkpoint {self.hash[:12]} {self.commit.source} {self.commit.step}>"


def flat_event(
    event: Event, writes: Sequence[tuple[str, bytes]], attachments: Mapping[str, bytes] | None
) -> bytes:
    return pack(
        (
            event.kind,
            event.namespace,
            event.checkpoint_id,
            event.node,
            event.task,
            writes,
            attachments,
            dict(event.details) if event.details else None,
            event.reads,
            event.code,
            event.actor,
            event.time,
            event.duration,
            event.follows,
        )
    )


def read_event(source: Pack, id: bytes, address: int) -> Recorded:
    try:
        flat, addresses = _checked(source, "event", id, address)
        (kind, namespace, checkpoint_id, node, task, writes, attachments, details, *rest) = unpack(flat)
        reads, code, actor, time, duration, follows = rest
        named = [*writes, *(attachments or NOTHING).items()]
        blobs = [
            (name, Blob(None, blob_id, Place(source, at)))
            for (name, blob_id), at in zip(named, addresses, strict=True)
        ]
        event = Event(
            kind=kind,
            checkpoint_id=checkpoint_id,
            namespace=namespace,
            node=node,
            task=task,
            writes=blobs[: len(writes)],
            attachments=dict(blobs[len(writes) :]),
            details=details or NOTHING,
            reads=reads,
            code=code,
            actor=actor,
            time=time,
            duration=duration,
            follows=follows,
        )
    except MALFORMED as error:
        raise Damaged(f"event {id.hex()[:12]} is malformed") from error
    return Recorded(id, event, Place(source, address))


def flat_commit(
    commit: Commit,
    parents: Sequence[bytes],
    parent_id: str | None,
    tree: bytes,
    events: Sequence[bytes],
    bookkeeping: bytes | None,
    metadata: bytes | None,
) -> bytes:
    return pack(
        (
            parents,
            tree,
            events,
            bookkeeping,
            metadata,
            commit.namespace,
            commit.checkpoint_id,
            parent_id,
            commit.source,
            commit.step,
            commit.next,
            commit.engine,
            commit.graph,
            commit.run_id,
            commit.actor,
            commit.message,
            dict(commit.enclosing) if commit.enclosing else None,
            dict(commit.subgraphs) if commit.subgraphs else None,
            commit.origin,
            commit.time,
        )
    )


def read_checkpoint(source: Pack, id: bytes, address: int) -> Checkpoint:
    try:
        flat, links = _checked(source, "commit", id, address)
        (parents, tree, events, bookkeeping, metadata, namespace, checkpoint_id, *rest) = unpack(flat)
        parent_id, origin_kind, step, next, engine, graph, run_id, actor, message, *rest = rest
        enclosing, subgraphs, origin, time = rest
        if len(links) != 4 + len(events) or not (links[0] is None or (parents and 0 < links[0] < address)):
            raise ValueError("its links do not match")
        if not all(type(link) is int for link in links[4:]):
            raise TypeError("an event's link is not an address")
        commit = Commit(
            checkpoint_id=checkpoint_id,
            namespace=namespace,
            source=origin_kind,
            step=step,
            next=tuple(next),
            bookkeeping=bookkeeping and Blob(None, bookkeeping, Place(source, links[2])),
            engine=engine,
            graph=graph,
            run_id=run_id,
            actor=actor,
            message=message,
            metadata=metadata and Blob(None, metadata, Place(source, links[3])),
            enclosing=enclosing or NOTHING,
            subgraphs=subgraphs or NOTHING,
            origin=origin,
            parent_id=parent_id,
            time=time,
        )
    except MALFORMED as error:
        raise Damaged(f"commit {id.hex()[:12]} is malformed") from error
    return Checkpoint(id, commit, parent_id, parents, tree, events, Place(source, address), links)


def _checked(source: Pack, kind: str, id: bytes, address: int) -> tuple[bytes, list[Any]]:
    try:
        _, flat, addresses = source.piece(address)
    except Gone as error:
        raise Gone(f"{kind} {id.hex()[:12]} is not in the store") from error
    if source.hash(kind.encode() + b"\0", flat) != id:
        raise Damaged(f"{kind} {id.hex()[:12]} does not match its hash")
    return flat, addresses
