"""After a transfer's commits have arrived: which of the sender's branches, tags, HEAD and notes to adopt.

Both journals say where every name has been, so no store has to remember what it last saw of another.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from .blobs import Blob, Place
from .checkpoints import Checkpoint, Recorded
from .drafts import Draft
from .errors import ConflictError
from .index import Ref, ThreadIndex
from .journal import Entry, read_entry
from .ledger import Ledger
from .packs import Record
from .threads import Thread


def is_fork(name: str) -> bool:
    """Whether the store gave a branch this name, and not a person."""
    return re.fullmatch(r"fork-\d+", name) is not None


def _made_at(entry: Entry) -> int:
    """When a change was first made, in whichever store."""
    time: int = entry.details.get("as_of", entry.time)
    return time


@attrs.define
class Past:
    """What one store's journal says of a thread."""

    length: int = 0
    held: set[bytes] = attrs.Factory(set)
    """Its commits and events."""
    pruned: set[bytes] = attrs.Factory(set)
    continued: set[bytes] = attrs.Factory(set)
    """The commits that have a child."""
    refs: dict[str, Ref] = attrs.Factory(dict)
    places: set[tuple[str, bytes]] = attrs.Factory(set)
    """Every commit that each branch or tag has pointed at."""
    branch: str | None = "main"
    detached: bytes | None = None
    head_moved: int = 0
    """When HEAD was last put somewhere, not counting the commits that took it along."""
    heads: set[tuple[str | None, bytes | None]] = attrs.Factory(set)
    """Every branch and commit that HEAD has been at."""
    notes: dict[str, tuple[Entry, Sequence[int]]] = attrs.Factory(dict)

    def knows(self, id: bytes) -> bool:
        return id in self.held or id in self.pruned

    @property
    def head(self) -> bytes | None:
        if self.branch is None:
            return self.detached
        return self.refs[self.branch].id if self.branch in self.refs else None

    def follow(
        self, position: int, record: Record, checkpoint: Checkpoint | None, events: Sequence[Recorded]
    ) -> None:
        entry = read_entry(record.entry)
        details, id = entry.details, entry.objects[0] if entry.objects else None
        self.length = position
        self.held.update(recorded.id for recorded in events)
        if checkpoint is not None:
            self.held.add(checkpoint.id)
            self.continued.update(checkpoint.parents)
        if entry.kind == "commit" and details:
            self._move(details["branch"], "branch", id)
        elif entry.kind == "ref":
            if (old := details.get("was")) is not None:
                self.refs.pop(old, None)
                self.branch = details["name"] if self.branch == old else self.branch
            self._move(details["name"], details["kind"], id)
        elif entry.kind == "head":
            self.branch, self.detached, self.head_moved = details["branch"], id, _made_at(entry)
        elif entry.kind == "note":
            self.notes[details["name"]] = entry, record.addresses
        elif entry.kind == "prune":
            self.pruned.update(entry.objects)
        self.heads.add((self.branch, self.head))

    def _move(self, name: str, kind: Any, id: bytes | None) -> None:
        if id is None:
            self.refs.pop(name, None)
        else:
            self.refs[name] = Ref(name, kind, id, 0)
            self.places.add((name, id))


class Reconciliation:
    """`ours` is the target's past, without what this transfer has added; `theirs` is the source's."""

    def __init__(
        self, source: Thread, target: Thread, theirs: Past, ours: Past, reason: Mapping[str, Any]
    ) -> None:
        self.source, self.target, self.theirs, self.ours, self.reason = source, target, theirs, ours, reason
        self.diverged: dict[str, str] = {}
        self._prunes = target.summary().prunes
        ids = {ref.id for ref in theirs.refs.values()} | {theirs.head, ours.head}
        self._commits = {id: found for id in ids if id and (found := target.find(id.hex()))}
        self._head_made = self._commits[ours.head].commit.time if ours.head in self._commits else 0

    def run(self) -> int:
        """Returns how many notes were changed."""
        self.target.change(self._adopt_names)
        return sum(self._adopt_note(name, *note) for name, note in self.theirs.notes.items())

    def _adopt_names(self, ledger: Ledger, index: ThreadIndex) -> None:
        if index.summary.prunes != self._prunes:
            raise ConflictError(f"thread {index.summary.name!r} was pruned during the transfer")
        # This explains the parents that did not come, and keeps them from coming by another way.
        if absent := sorted(id for id in self.theirs.pruned if not self.ours.knows(id)):
            ledger.declare(index, "prune", self.reason, absent)
        for ref in self.theirs.refs.values():
            is_news = ref.id in self._commits and (ref.name, ref.id) not in self.ours.places
            if is_news and (name := self._name_for(index, ref)):
                ledger.point(
                    index, "ref", {"name": name, "kind": ref.kind, **self.reason}, self._commits[ref.id]
                )
        self._adopt_head(ledger, index)
        for ref in list(index.refs()):
            dropped = ref.name not in self.theirs.refs and ref.name != index.summary.branch
            if dropped and self._may_follow(index, ref):
                ledger.point(index, "ref", {"name": ref.name, "kind": "branch", **self.reason}, None)

    def _name_for(self, index: ThreadIndex, ref: Ref) -> str | None:
        """The name to point at the commit of the source's `ref`, if any."""
        found = index.ref(ref.name)
        if found is not None and found.id == ref.id:
            return None
        if ref.kind == "tag" and found is not None:
            name = f"{ref.name}-{ref.hash[:8]}"
            if (name, ref.id) in self.ours.places or index.ref(name):
                return None
            self.diverged[ref.name] = name
            return name
        if found is None:
            return None if is_fork(ref.name) and _branches_at(index, ref.id) else ref.name
        # HEAD would go with its branch, which only a fast-forward may do unasked.
        pinned = found.name == index.summary.branch and not self._head_follows()
        return ref.name if self._may_follow(index, found) and not pinned else None

    def _may_follow(self, index: ThreadIndex, ref: Ref) -> bool:
        """Whether a branch stands where the source once had it, and can leave without stranding a commit."""
        if ref.kind != "branch" or (ref.name, ref.id) not in self.theirs.places:
            return False
        has_child = ref.id in self.ours.continued or (
            ref.id in self.theirs.continued and not self.theirs.held & self.ours.pruned
        )
        return has_child or len(_branches_at(index, ref.id)) > 1

    def _head_follows(self) -> bool:
        """Only if the source knows all that happened here, and its HEAD is the later choice."""
        theirs, ours = self.theirs, self.ours
        if theirs.head not in self._commits or ours.held - theirs.held - theirs.pruned:
            return False
        if theirs.head_moved == ours.head_moved:
            was_here = (ours.branch, ours.head) in theirs.heads
            return was_here and (theirs.branch, theirs.head) not in ours.heads
        return theirs.head_moved > max(ours.head_moved, self._head_made)

    def _adopt_head(self, ledger: Ledger, index: ThreadIndex) -> None:
        head, summary = self.theirs.head, index.summary
        if head is None or not self._head_follows():
            return
        tips = [] if self.theirs.branch is None else _branches_at(index, head)
        branch = self.theirs.branch if self.theirs.branch in tips else min(tips, default=None)
        is_behind = self.theirs.branch is not None and not tips
        if not is_behind and (summary.branch, summary.head_id) != (branch, head):
            details = {"branch": branch, "as_of": self.theirs.head_moved, **self.reason}
            ledger.point(index, "head", details, self._commits[head])

    def _adopt_note(self, name: str, entry: Entry, addresses: Sequence[int]) -> bool:
        """The later change to a note wins."""
        ours, _ = self.ours.notes.get(name, (None, ()))
        if not entry.objects if ours is None else _made_at(ours) >= _made_at(entry):
            return False
        draft = Draft(self.target.pack, None, {})
        for id, address in zip(entry.objects, addresses, strict=True):
            draft.blob(Blob(None, id, Place(self.source.pack, address)))

        def change(ledger: Ledger, index: ThreadIndex) -> None:
            draft.locate(index.summary.length + 1)
            places = [place.address for place in draft.places]
            details = {"name": name, "as_of": _made_at(entry)}
            ledger.declare(index, "note", details, entry.objects, places, draft.pieces)

        self.target.change(change)
        return True


def _branches_at(index: ThreadIndex, id: bytes) -> list[str]:
    return [ref.name for ref in index.refs() if ref.kind == "branch" and ref.id == id]
