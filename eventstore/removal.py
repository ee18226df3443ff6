"""The two ways that data leaves a store: erasing a thread, and pruning some of its commits.

Both remove rows. The bytes stay in the file's free pages until `Backend.purge`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from .backends import rows
from .checkpoints import Checkpoint, Recorded
from .deltas import diff
from .framing import frame
from .index import ThreadIndex, marks, run_keys, thread_prefix, tombstone_key
from .journal import NO_KEY, Entry, EntryKind, read_entry
from .ledger import Ledger
from .objects import now
from .packs import DELTA, SLOT_BITS, TREE, Pack
from .threads import Thread, contents
from .trees import tree_rows


def erase_thread(thread: Thread, *, actor: str | None = None, message: str | None = None) -> None:
    """Remove a thread's key, name and content. Who, when and why stay in the journal for good."""

    def change(ledger: Ledger) -> None:
        index = ledger.thread(thread.key, thread.pack)
        txn, number = ledger.txn, thread.pack.number
        for key, _ in rows(txn, "index", thread_prefix(thread.pack) + b"r"):
            txn.delete("index", key[-17:] + number)
        for key, _ in rows(txn, "index", thread_prefix(thread.pack)):
            txn.delete("index", key)
        for position in range(1, index.summary.length + 1):
            txn.delete("records", thread.pack.record_key(position))
        ledger.drop(index)
        index.pack = Pack(txn, number, NO_KEY)
        position = ledger.store(
            index, Entry("erase", now(), (), {"actor": actor, "message": message}), (), ()
        )
        txn.put("index", tombstone_key(number), frame(tombstone_key(number), position))

    thread.store.transact(thread.chain, change)
    thread.store.caches.clear()


def remove_commits(
    thread: Thread,
    ids: Collection[bytes] | Callable[[Thread], Collection[bytes]],
    *,
    actor: str | None = None,
    message: str | None = None,
) -> int:
    """Prune the commits with these ids, except tagged ones, and return how many went.

    Their unfinished steps' events go too, and every value that nothing else needs. A branch that loses its
    tip moves to the nearest commit left, or goes if another branch continues from there.

    `ids` may be a function that chooses them. It gets the thread as it is inside the transaction, so that
    nobody can check out or fork what it chose before that is gone.
    """

    def change(ledger: Ledger) -> int:
        index = ledger.thread(thread.key, thread.pack)
        chosen = ids(thread.within(index)) if callable(ids) else ids
        return _Pruning(ledger, index, chosen).run({"actor": actor, "message": message})

    removed = thread.store.transact(thread.chain, change)
    thread.summary()  # Notices the prune, and drops what was cached.
    return removed


class _Pruning:
    """Marks the pieces that surviving objects name, and sweeps the rest. Addresses never change."""

    def __init__(self, ledger: Ledger, index: ThreadIndex, ids: Collection[bytes]) -> None:
        self.ledger, self.index, self.txn = ledger, index, ledger.txn
        self.pack = Pack(ledger.txn, index.pack.number, index.pack.key)
        self.refs = list(index.refs())
        self.doomed = set(ids) - {ref.id for ref in self.refs if ref.kind == "tag"}
        self.live: set[int] = set()
        self.removed: list[bytes] = []
        self.survivor: dict[bytes, tuple[bytes, int] | None] = {}
        """For each removed commit, the id and address of its nearest surviving ancestor."""
        self.continued: set[bytes] = set()
        self.newest: Checkpoint | None = None

    def run(self, reason: dict[str, Any]) -> int:
        self._mark_events(self._mark_commits())
        if not self.survivor:
            return 0
        self._sweep()
        self.ledger.declare(self.index, "prune", reason, self.removed)
        self._retarget(reason)
        return len(self.survivor)

    def _mark_commits(self) -> set[tuple[str, str]]:
        """Returns the namespace and checkpoint id of each commit that goes."""
        gone: set[tuple[str, str]] = set()
        kept: set[tuple[str, str]] = set()
        lost_runs, kept_runs = set(), set()
        for _, record in self.pack.records():
            checkpoint = contents(self.pack, record)[0]
            if checkpoint is None:
                continue
            commit, parent = checkpoint.commit, checkpoint.parents[0] if checkpoint.parents else b""
            if parent in self.survivor:
                nearest = self.survivor[parent]
            else:
                nearest = (parent, checkpoint.links[0]) if checkpoint.links[0] in self.live else None
            if checkpoint.id in self.doomed:
                self.survivor[checkpoint.id] = nearest
                self.removed.append(checkpoint.id)
                if checkpoint.parent_id and nearest != (parent, checkpoint.links[0]):
                    # The parent may have gone in an earlier prune, which kept the events named here.
                    gone.add((commit.namespace, checkpoint.parent_id))
                gone.add((commit.namespace, commit.checkpoint_id))
                lost_runs.add(commit.run_id)
            else:
                self._keep(checkpoint)
                self.continued.update(nearest[:1] if nearest else ())
                kept.add((commit.namespace, commit.checkpoint_id))
                kept_runs.add(commit.run_id)
        for run_id in filter(None, lost_runs - kept_runs):
            for key in run_keys(self.index.names, self.pack, run_id):
                self.txn.delete("index", key)
        return gone - kept

    def _keep(self, checkpoint: Checkpoint) -> None:
        self.live.add(checkpoint.place.address)
        self.live.update(address for address in checkpoint.links[1:] if address is not None)
        _, base, changes = self.pack.piece(checkpoint.links[1])
        named = changes if base in self.live else tree_rows(self.pack, checkpoint.links[1])[0]
        self.live.update(row[1] for row in named.values() if row is not None)
        for address in checkpoint.links[4:]:
            self.live.update(self.pack.piece(address)[2])
        if not checkpoint.commit.namespace:
            self.newest = checkpoint

    def _mark_events(self, gone: set[tuple[str, str]]) -> None:
        for position, record in self.pack.records():
            checkpoint, events = contents(self.pack, record)
            if read_entry(record.entry).kind == "note":
                self.live.update(record.addresses)
            kept: list[Recorded] = []
            for recorded in events:
                address, event = recorded.place.address, recorded.event
                if address in self.live or not (checkpoint or (event.namespace, event.checkpoint_id) in gone):
                    self.live.update((address, *self.pack.piece(address)[2]))
                    kept.append(recorded)
                else:
                    self.removed.append(recorded.id)
            lost = checkpoint is not None and checkpoint.id in self.doomed
            left = [] if lost else marks(self.pack, position, checkpoint, kept)
            for key in set(marks(self.pack, position, checkpoint, events)).difference(left):
                self.txn.delete("index", key)

    def _sweep(self) -> None:
        # All replacements are made first, because they are made from pieces that are about to go.
        replacements = {
            address: replacement
            for address in sorted(self.live)
            if (replacement := self._without_dead_bases(address)) is not None
        }
        for key, row in rows(self.txn, "records", self.pack.number):
            position = int.from_bytes(key[-5:])
            entry, addresses, pieces = self.pack.record(position)
            kept = [
                replacements.get(address, piece) if address in self.live else None
                for address, piece in enumerate(pieces, position << SLOT_BITS)
            ]
            if any(new is not old for new, old in zip(kept, pieces, strict=True)):
                smaller = frame(key, (entry, addresses, kept))
                self.index.summary.size += len(smaller) - len(row)
                self.txn.put("records", key, smaller)

    def _without_dead_bases(self, address: int) -> Any:
        """The piece at `address`, rewritten to need only live pieces; None if it already does."""
        piece = self.pack.piece(address)
        if type(piece) is bytes or piece[0] not in (DELTA, TREE) or piece[1] is None:
            return None
        if piece[0] == TREE:
            return None if piece[1] in self.live else (TREE, None, tree_rows(self.pack, address)[0])
        if self.live.issuperset([piece[1], *(put[0] for _, _, put in piece[2] if type(put) is list)]):
            return None
        base = next((at for at, _ in self.pack.chain(piece[1]) if at in self.live), None)
        old = None if base is None else self.pack.rebuild(base).data
        new = self.pack.rebuild(address).data
        splices = None if old is None else diff(old, new, len(new))
        return new if splices is None else (DELTA, base, splices)

    def _retarget(self, reason: dict[str, Any]) -> None:
        def move(kind: EntryKind, details: dict[str, Any], target: tuple[bytes, int] | None) -> None:
            ids, addresses = ([target[0]], [target[1]]) if target else ([], [])
            self.ledger.declare(self.index, kind, details | reason, ids, addresses)

        summary = self.index.summary
        tips = {ref.id for ref in self.refs if ref.kind == "branch"}
        for ref in sorted(self.refs, key=lambda ref: ref.name != summary.branch):
            if ref.id in self.survivor:
                target = self.survivor[ref.id]
                if (
                    target
                    and ref.name != summary.branch
                    and (target[0] in self.continued or target[0] in tips)
                ):
                    target = None
                tips.update(target[:1] if target else ())
                move("ref", {"name": ref.name, "kind": "branch"}, target)
        if summary.head_id in self.survivor:
            target = self.survivor[summary.head_id]
            main = self.index.ref("main")
            move("head", {"branch": None if target else "main"}, target or (main and (main.id, main.address)))
        if summary.head_id is None and self.newest is not None:
            names = [
                ref.name for ref in self.index.refs() if ref.kind == "branch" and ref.id == self.newest.id
            ]
            move("head", {"branch": min(names, default=None)}, (self.newest.id, self.newest.place.address))
