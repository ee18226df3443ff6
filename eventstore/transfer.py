"""Moving threads between stores with their hashes unchanged: `push` and `pull`.

Nothing is taken from the receiving store. A transfer that was cut short continues when it is made again.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import attrs

from .checkpoints import Checkpoint, Recorded
from .courses import Course, new_branch
from .drafts import Draft
from .errors import ConflictError, Erased, Refused
from .index import Ref, ThreadIndex, tombstone_key
from .journal import read_entry
from .ledger import Ledger
from .packs import Pack, Record
from .reconciliation import Past, Reconciliation, is_fork
from .store import Store
from .threads import Thread, contents
from .transcription import Transcriber
from .writer import Writer

_TRIES = 20


@attrs.frozen
class Transfer:
    """What the receiving store gained of one thread."""

    name: str
    commits: int
    events: int
    notes: int
    refs: Mapping[str, str]
    """Each branch or tag that was made or moved, or "HEAD", and its hash now."""
    diverged: Mapping[str, str]
    """Each of the sender's branches or tags whose name means something else there, and the name it got."""

    @property
    def changed(self) -> bool:
        return bool(self.commits or self.events or self.notes or self.refs)


def push(
    store: Store, remote: Store, names: Iterable[str] | None = None, *, actor: str | None = None
) -> list[Transfer]:
    """Send `remote` what it lacks of the named threads, or of every thread that it has not erased."""
    if names is not None:
        threads = [store.thread(name) for name in ([names] if isinstance(names, str) else names)]
        return [send_thread(thread, remote, actor=actor) for thread in threads]
    sent = []
    for thread in store.threads():
        with suppress(Erased):
            sent.append(send_thread(thread, remote, actor=actor))
    return sent


def pull(
    store: Store, remote: Store, names: Iterable[str] | None = None, *, actor: str | None = None
) -> list[Transfer]:
    """Fetch from `remote` what `store` lacks of the named threads, or of every thread."""
    return push(remote, store, names, actor=actor)


def send_thread(source: Thread, store: Store, *, actor: str | None = None) -> Transfer:
    """Give `store` what it lacks of one thread. Raises `Erased` if it has erased that thread."""
    target = store.start_thread(source.name, like=source.summary())
    if (target.pack.number, target.pack.key) != (source.pack.number, source.pack.key):
        if store.backend.get("index", tombstone_key(source.pack.number)) is not None:
            raise Erased(f"thread {source.name!r} was erased from {store.location}, and its name used again")
        raise Refused(
            f"{store.location} has a different thread that is also named {source.name!r}",
            "Their histories share nothing. Use another store, or erase one of the two.",
        )
    for _ in range(_TRIES - 1):
        with suppress(ConflictError):
            return _Sending(source, target).run(actor)
    return _Sending(source, target).run(actor)


class _Sending:
    def __init__(self, source: Thread, target: Thread) -> None:
        self.source, self.target = source, target
        self.theirs, self.ours = Past(), Past()
        for position, record in target.pack.records():
            self.ours.follow(position, record, *contents(target.pack, record))
        self.planned: dict[bytes, tuple[str, bytes | None]] = {}
        """For each root commit to send: its branch, and the last one before it there that the target has."""
        self.diverged: dict[str, str] = {}
        self.writer = Writer(target, _Arriving(self, self.ours.length))
        self.transcriber = Transcriber(source.pack, self.writer)
        self._last_on: dict[str, bytes] = {}
        self._pruned_steps: set[tuple[str, str]] = set()
        self.commits = self.events = 0

    def run(self, actor: str | None) -> Transfer:
        before = _positions(self.target)
        with self.source.intact() as summary:
            for position, record in self.source.pack.records(stop=summary.length + 1):
                checkpoint, events = contents(self.source.pack, record)
                self.theirs.follow(position, record, checkpoint, events)
                if checkpoint is None:
                    self._send_events(events)
                else:
                    self._send_commit(record, checkpoint, events)
        self.writer.flush()
        reason = {"actor": actor, "message": f"transferred from store {self.source.store.identity.id.hex()}"}
        names = Reconciliation(self.source, self.target, self.theirs, self.ours, reason)
        notes = names.run()
        moved = {name: id.hex() for name, id in _positions(self.target).items() if before.get(name) != id}
        return Transfer(
            self.source.name, self.commits, self.events, notes, moved, self.diverged | names.diverged
        )

    def _send_events(self, events: list[Recorded]) -> None:
        missing = [
            recorded
            for recorded in events
            if not self.ours.knows(recorded.id)
            and (recorded.event.namespace, recorded.event.checkpoint_id) not in self._pruned_steps
        ]
        self.transcriber.events(missing)
        self.events += len(missing)

    def _send_commit(self, record: Record, checkpoint: Checkpoint, events: list[Recorded]) -> None:
        if checkpoint.id in self.ours.pruned:
            self._pruned_steps.add((checkpoint.commit.namespace, checkpoint.commit.checkpoint_id))
            return
        branch = read_entry(record.entry).details.get("branch")
        if checkpoint.id not in self.ours.held:
            if branch:
                self.planned[checkpoint.id] = branch, self._last_on.get(branch)
            self.transcriber.commit(checkpoint)
            self.commits += 1
            self.events += len(events)
        if branch:
            self._last_on[branch] = checkpoint.id

    def branch_for(self, index: ThreadIndex, checkpoint: Checkpoint) -> str:
        """The branch that it has in the source, unless that has gone another way in the target."""
        wanted, last = self.planned[checkpoint.id]
        parent = checkpoint.parents[0] if checkpoint.parents else None
        after_gap = parent is not None and checkpoint.links[0] is None
        found = index.ref(wanted)
        if found and found.kind == "branch" and found.id == (last if after_gap else parent):
            return wanted
        earlier = index.ref(self.diverged[wanted]) if wanted in self.diverged else None
        tips = [earlier] if earlier and earlier.id == parent else index.refs()
        stand_in = next((ref.name for ref in tips if ref.id == parent and self._is_stand_in(ref)), None)
        if stand_in is None and found is None:
            return wanted
        self.diverged[wanted] = stand_in or new_branch(index)
        return self.diverged[wanted]

    def _is_stand_in(self, ref: Ref) -> bool:
        """Whether it was opened for commits that the source has under another name."""
        return ref.kind == "branch" and is_fork(ref.name) and (ref.name, ref.id) not in self.theirs.places


@attrs.frozen
class _Arriving:
    """Puts each commit on a branch as it is written, so that an unfinished transfer strands none."""

    sending: _Sending
    length: int
    """How many of the target's records have been looked at."""
    diverted_to: None = None

    def append(self, ledger: Ledger, index: ThreadIndex, drafts: list[Draft]) -> Course:
        self._check_missing(index, drafts)
        for draft in drafts:
            checkpoint = draft.checkpoint
            if checkpoint is None or checkpoint.commit.namespace:
                ledger.append(index, draft)
            else:
                ledger.append(index, draft, self.sending.branch_for(index, checkpoint))
        return _Arriving(self.sending, index.summary.length)

    def _check_missing(self, index: ThreadIndex, drafts: list[Draft]) -> None:
        if index.summary.length > self.length:
            ours = self.sending.ours
            pack = Pack(index.txn, index.pack.number, index.pack.key)
            for position, record in pack.records(self.length + 1):
                ours.follow(position, record, *contents(pack, record))
        for draft in drafts:
            objects: list[Any] = [draft.checkpoint] if draft.checkpoint else draft.events
            if any(self.sending.ours.knows(one.id) for one in objects):
                raise ConflictError(f"another transfer is writing thread {index.summary.name!r}")


def _positions(thread: Thread) -> dict[str, bytes]:
    head = thread.summary().head_id
    return {ref.name: ref.id for ref in thread.refs()} | ({"HEAD": head} if head else {})
