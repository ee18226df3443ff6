"""One thread: finding its commits and events, and getting a writer for it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import attrs

from .backends import T, rows
from .checkpoints import Checkpoint, Recorded, read_checkpoint, read_event
from .codec import decode, encode
from .courses import Exclusive, Following, branch_at
from .drafts import Draft
from .errors import ConflictError, Damaged, Erased, NotFound
from .index import (
    CHILD,
    ITSELF,
    NoteRow,
    Ref,
    Summary,
    ThreadIndex,
    checkpoint_prefix,
    hash_positions,
    marked,
    named_key,
    read_ref,
    read_refs,
    read_row,
    thread_prefix,
)
from .journal import Entry, read_entry
from .ledger import Ledger
from .packs import SLOT_BITS, Pack, Record
from .writer import Writer

if TYPE_CHECKING:
    from .store import Store

_HEX = re.compile("[0-9a-f]{1,64}")


@attrs.frozen
class Activity:
    """What has started from one checkpoint."""

    events: list[Recorded]
    """Oldest first, whether or not their step was committed."""
    children: list[Checkpoint]
    last: int
    """The position of the newest record that concerns the checkpoint."""


@attrs.frozen
class Note:
    """A named value beside a thread's history, such as a server's record of a run."""

    name: str
    value: Any
    version: int


def contents(pack: Pack, record: Record) -> tuple[Checkpoint | None, list[Recorded]]:
    """The commit and the events that a record holds, leaving out what was pruned."""
    entry = read_entry(record.entry)
    if entry.kind == "events":
        named = zip(entry.objects, record.addresses, strict=False)
        return None, [read_event(pack, id, at) for id, at in named if not record.is_pruned(at)]
    if (checkpoint := _commit_in(pack, record, entry)) is None:
        return None, []
    named = zip(checkpoint.event_ids, checkpoint.links[4:], strict=True)
    return checkpoint, [
        read_event(pack, id, at) for id, at in named if at >> SLOT_BITS == checkpoint.position
    ]


def _commit_in(pack: Pack, record: Record, entry: Entry | None = None) -> Checkpoint | None:
    entry = entry or read_entry(record.entry)
    if entry.kind != "commit":
        return None
    if not len(entry.objects) == len(record.addresses) == 1:
        raise Damaged("a commit's journal entry is malformed")
    if record.is_pruned(record.addresses[0]):
        return None
    return read_checkpoint(pack, entry.objects[0], record.addresses[0])


class Thread:
    """A handle. It holds no state that could go stale: every call reads the store."""

    def __init__(self, store: Store, key: bytes, summary: Summary, pack: Pack) -> None:
        self.store, self.key, self.pack = store, key, pack
        self.name = summary.name
        self.chain = store.names.chain(key)
        self.committer = store.committer(self.chain)
        self.as_found = self._notice(summary)
        """The summary that was read to find the thread, for listings that need nothing newer."""

    def __repr__(self) -> str:
        return f"<Thread {self.name!r}>"

    def _notice(self, summary: Summary) -> Summary:
        if summary.prunes != self.pack.prunes:
            self.pack.prunes = summary.prunes
            self.pack.caches.clear()
        return summary

    def summary(self) -> Summary:
        # After `close`, the view may be a copy without this row. The backend then raises `StoreClosed`.
        row = self.pack.view.get("index", self.key) or self.store.backend.get("index", self.key)
        if row is None or (summary := read_row(Summary, self.key, row)).number != self.pack.number:
            raise Erased(f"thread {self.name!r} was erased")
        return self._notice(summary)

    @contextmanager
    def intact(self) -> Iterator[Summary]:
        """Around a long read, in which an erasure or a prune would leave holes: raises if one came."""
        before = self.summary()
        try:
            yield before
        except (Damaged, NotFound):
            self._refuse_if_pruned(before)
            raise
        self._refuse_if_pruned(before)

    def _refuse_if_pruned(self, before: Summary) -> None:
        if self.summary().prunes != before.prunes:
            raise ConflictError(f"thread {self.name!r} was pruned while it was read")

    def head(self, summary: Summary | None = None) -> Checkpoint | None:
        """Where HEAD is now, or was in `summary`. None for a thread without commits."""
        summary = summary or self.summary()
        if summary.head_id is None:
            return None
        head = read_checkpoint(self.pack, summary.head_id, summary.head_address)
        head.head_of = summary.branch or "HEAD"
        return head

    def latest(self, namespace: str = "") -> Checkpoint | None:
        """HEAD, or a subgraph's last commit."""
        return next(self.history(namespace), None) if namespace else self.head()

    def at(self, position: int) -> Checkpoint | None:
        """The commit in the record at `position`, if it holds one."""
        return _commit_in(self.pack, self.pack.record(position))

    def find(self, name: str, namespace: str | None = None) -> Checkpoint | None:
        """The commit with this checkpoint id or full hash."""
        found: Iterable[Checkpoint] = self.with_prefix(name) if len(name) == 64 else []
        if not found:
            positions = marked(self.pack.view, checkpoint_prefix(self.pack, name))
            commits = (self.at(position) for position, role in positions if role == ITSELF)
            found = (one for one in commits if one and one.commit.checkpoint_id == name)
        return next((one for one in found if namespace in (None, one.commit.namespace)), None)

    def get(self, name: str, namespace: str | None = None) -> Checkpoint:
        if (found := self.find(name, namespace)) is None:
            where = f" in namespace {namespace!r}" if namespace else ""
            raise NotFound(
                f"thread {self.name!r} has no checkpoint {name!r}{where}",
                "Take one from get_state_history() or `elsewhen log --all`.",
            )
        return found

    def with_prefix(self, prefix: str) -> list[Checkpoint]:
        """The commits whose hashes start with `prefix`."""
        if not _HEX.fullmatch(prefix):
            return []
        candidates = map(self.at, hash_positions(self.pack.view, self.pack, self.summary(), prefix))
        found = (checkpoint for checkpoint in candidates if checkpoint and checkpoint.hash.startswith(prefix))
        return list(islice(found, 1 if len(prefix) == 64 else None))

    def history(
        self, namespace: str | None = "", *, before: Checkpoint | None = None, oldest_first: bool = False
    ) -> Iterator[Checkpoint]:
        """The commits of every branch in journal order, newest first. `namespace=None` gives all."""
        stop = None if before is None else before.position
        if namespace:
            low = named_key(self.pack, b"s", namespace)
            high = None if stop is None else low + stop.to_bytes(5)
            keys = rows(self.pack.view, "index", low, high, reverse=not oldest_first)
            found = (self.at(int.from_bytes(key[-5:])) for key, _ in keys)
        else:
            records = self.pack.records(0, stop, reverse=not oldest_first)
            found = (_commit_in(self.pack, record) for _, record in records)
        return (one for one in found if one is not None and namespace in (None, one.commit.namespace))

    def activity(self, checkpoint_id: str, namespace: str = "", *, until: int | None = None) -> Activity:
        """`until` is the position of the last record to read, for a look at one moment of a running step."""
        events: list[Recorded] = []
        children, last = [], 0
        for position, role in marked(self.pack.view, checkpoint_prefix(self.pack, checkpoint_id)):
            if until is not None and position > until:
                break
            last = position
            if role != ITSELF:
                child, held = contents(self.pack, self.pack.record(last))
                if (
                    role == CHILD
                    and child
                    and (child.parent_id, child.commit.namespace) == (checkpoint_id, namespace)
                ):
                    children.append(child)
                events += [
                    r
                    for r in held
                    if (r.event.checkpoint_id, r.event.namespace) == (checkpoint_id, namespace)
                ]
        return Activity(events, children, last)

    def has_children(self, checkpoint: Checkpoint) -> bool:
        positions = marked(self.pack.view, checkpoint_prefix(self.pack, checkpoint.commit.checkpoint_id))
        children = (self.at(position) for position, role in positions if role == CHILD)
        own = (checkpoint.commit.checkpoint_id, checkpoint.commit.namespace)
        return any(child and (child.parent_id, child.commit.namespace) == own for child in children)

    def events(self) -> Iterator[Recorded]:
        """Every event, oldest first."""
        for _, record in self.pack.records():
            yield from contents(self.pack, record)[1]

    def entries(self, *, oldest_first: bool = False) -> Iterator[tuple[int, Entry]]:
        """The position and payload of each of the thread's journal entries, newest first."""
        records = self.pack.records(reverse=not oldest_first)
        return ((position, read_entry(record.entry)) for position, record in records)

    def ref(self, name: str) -> Ref | None:
        return self._steadily(lambda summary: read_ref(self.pack.view, self.pack, summary, name))

    def refs(self) -> list[Ref]:
        """Branches and tags, in order of name."""
        return self._steadily(lambda summary: sorted(read_refs(self.pack.view, self.pack, summary)))

    def _steadily(self, read: Callable[[Summary], T]) -> T:
        """A branch passes between the summary and a row of its own when HEAD moves, perhaps in mid-read."""
        summary = self.summary()
        while True:
            found, branch = read(summary), summary.branch
            if (summary := self.summary()).branch == branch:
                return found

    def target(self, ref: Ref) -> Checkpoint:
        return read_checkpoint(self.pack, ref.id, ref.address)

    def writer(self, start: Checkpoint | None = None, exclusive: bool = True) -> Writer:
        """A writer for one run or edit that starts from `start`, a commit of the root namespace.

        If another writer moves the branch meanwhile, this one's commits go on a new branch and it gets a
        `ConflictError`. One that is not `exclusive` never conflicts, and its last commit is always HEAD.
        """
        if not exclusive:
            return Writer(self, Following())
        if start is None:
            return Writer(self, Exclusive(self.as_found.branch or "main", None))
        branch = start.head_of or self._steadily(partial(self._branch_at, start))
        return Writer(self, Exclusive(branch, start.id))

    def _branch_at(self, tip: Checkpoint, summary: Summary) -> str | None:
        """A commit that has children starts a new branch unless HEAD is there, so forks read no refs."""
        is_tip = summary.head_id == tip.id or not self.has_children(tip)
        return branch_at(summary, read_refs(self.pack.view, self.pack, summary) if is_tip else (), tip.id)

    def change(self, change: Callable[[Ledger, ThreadIndex], T]) -> T:
        """Run `change` in a transaction. It may be called again, and must refuse before it appends."""
        return self.committer.run(lambda ledger: change(ledger, ledger.thread(self.key, self.pack)))

    def within(self, index: ThreadIndex) -> Thread:
        """A handle that reads through a transaction, for as long as that lasts."""
        return Thread(self.store, self.key, index.summary, Pack(index.txn, self.pack.number, self.pack.key))

    def note(self, name: str) -> Note | None:
        key = named_key(self.pack, b"k", name)
        row = self.pack.view.get("index", key)
        return None if row is None else self._note(read_row(NoteRow, key, row))

    def notes(self, prefix: str = "") -> Iterator[Note]:
        """The notes whose names start with `prefix`, in no order."""
        found = (
            read_row(NoteRow, *row) for row in rows(self.pack.view, "index", thread_prefix(self.pack) + b"k")
        )
        return (self._note(row) for row in found if row.name.startswith(prefix))

    def _note(self, row: NoteRow) -> Note:
        return Note(row.name, decode(self.pack.load(row.id, row.address)), row.position)

    def set_note(self, name: str, value: Any, *, version: int | None = None) -> int:
        """Set a note, or delete it with None, and return its new version.

        With `version` (0 for "does not exist") this is a compare-and-swap that raises `ConflictError`.
        """
        draft, key = Draft(self.pack, None, {}), named_key(self.pack, b"k", name)
        ids = [] if value is None else [draft.blob(encode(value, name)).id]

        def change(ledger: Ledger, index: ThreadIndex) -> int:
            if version is not None:
                row = ledger.txn.get("index", key)
                if version != (0 if row is None else read_row(NoteRow, key, row).position):
                    raise ConflictError(f"note {name!r} of thread {self.name!r} was changed meanwhile")
            draft.locate(index.summary.length + 1)
            ledger.declare(
                index, "note", {"name": name}, ids, [p.address for p in draft.places], draft.pieces
            )
            return index.summary.length

        return self.change(change)
