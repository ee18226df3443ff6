"""Starting a new thread from another's history."""

from __future__ import annotations

from contextlib import suppress

from .checkpoints import Checkpoint, Recorded
from .errors import Refused, StoreError
from .index import ThreadIndex
from .ledger import Ledger
from .reconciliation import Past
from .removal import erase_thread
from .threads import Thread, contents
from .transcription import Transcriber


def copy_thread(
    source: Thread, name: str, tip: Checkpoint | None = None, *, actor: str | None = None
) -> Thread:
    """Start thread `name` as a copy of `source`: of all its branches, or of what led to `tip`.

    Checkpoint ids stay, hashes change, and each commit's `origin` is the hash that it had.
    """
    existing = source.store.find(name)
    if existing is not None and next(existing.history(None), None) is not None:
        raise Refused(f"there already is a thread {name!r}", "Choose another name for the copy.")
    lineage = None if tip is None else _Lineage(source, tip)
    target = source.store.thread(name, create=True)
    try:
        _copy(source, target, lineage, actor)
    except BaseException:
        with suppress(StoreError):  # Half a copy would pass for a whole one.
            erase_thread(target, actor=actor, message="a copy was interrupted")
        raise
    return target


def _copy(source: Thread, target: Thread, lineage: _Lineage | None, actor: str | None) -> None:
    past = Past()  # The source's own refs may be ahead of the records that are copied.
    writer = target.writer(exclusive=False)
    transcriber = Transcriber(source.pack, writer)
    with source.intact() as summary:
        for position, record in source.pack.records(stop=summary.length + 1):
            checkpoint, events = contents(source.pack, record)
            past.follow(position, record, checkpoint, events)
            if checkpoint is None:
                transcriber.events([one for one in events if lineage is None or lineage.has_event(one)])
            elif lineage is None or lineage.admit(checkpoint):
                transcriber.commit(checkpoint)
    writer.flush()
    if lineage is not None or summary.head_id is None:
        return
    tips = {(ref.name, ref.kind): target.get(transcriber.renamed(ref.hash)) for ref in past.refs.values()}
    head = target.get(transcriber.renamed(summary.head_id.hex()))

    def name_as_in_source(ledger: Ledger, index: ThreadIndex) -> None:
        for ref in list(index.refs()):
            if (ref.name, ref.kind) not in tips:
                ledger.point(index, "ref", {"name": ref.name, "kind": ref.kind, "actor": actor}, None)
        for (name, kind), checkpoint in tips.items():
            if (found := index.ref(name)) is None or found.id != checkpoint.id:
                ledger.point(index, "ref", {"name": name, "kind": kind, "actor": actor}, checkpoint)
        if (index.summary.branch, index.summary.head_id) != (summary.branch, head.id):
            ledger.point(index, "head", {"branch": summary.branch, "actor": actor}, head)

    target.change(name_as_in_source)


class _Lineage:
    """The steps that led to a commit, with their subgraphs' steps, and its own step if that is unfinished."""

    def __init__(self, thread: Thread, tip: Checkpoint) -> None:
        if tip.commit.namespace:
            raise Refused("a copy cannot start inside a subgraph", "Name a commit of the main graph.")
        self._commits: set[bytes] = set()
        self._events: set[bytes] = set()
        self._steps: set[str] = set()
        ancestor: Checkpoint | None = tip
        while ancestor is not None:
            self._commits.add(ancestor.id)
            self._events.update(ancestor.event_ids)
            self._steps.add(ancestor.commit.checkpoint_id)
            ancestor = ancestor.parent(ahead=32)
        self._open = {tip.commit.checkpoint_id}
        if thread.activity(tip.commit.checkpoint_id).children:  # Its results belong to a future left behind.
            self._steps -= self._open
            self._open = set()

    def admit(self, checkpoint: Checkpoint) -> bool:
        commit = checkpoint.commit
        if commit.namespace and commit.enclosing.get("") in self._steps:
            self._open.add(commit.checkpoint_id)
            return True
        return checkpoint.id in self._commits

    def has_event(self, recorded: Recorded) -> bool:
        return recorded.id in self._events or recorded.event.checkpoint_id in self._open
