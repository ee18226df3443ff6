"""The rows that make lookups fast. All of them follow from the journal, by `ThreadIndex.apply`.

    n + hash of name              the thread's summary, with its key and HEAD
    r + hash of run id + number   the thread has commits of that run
    x + number                    the thread was erased
    t + number + ...
        e + hash of name                      a tag, or a branch other than HEAD's
        h + position                          how the commit hashes of the 64 records up to there start
        k + hash of name                      a note
        r + hash of run id                    leads back to the run's row, for erasing
        s + hash of namespace + position      a subgraph's commit
        w + checkpoint id + position + role   that record holds the checkpoint, a child or events of it

A step changes only the summary and the last of the thread's rows, so that it dirties few pages.
No user text is part of a key, because LMDB keeps deleted keys even through compaction.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Literal, NamedTuple

import attrs
from blake3 import blake3

from .backends import T, Transaction, View, rows
from .checkpoints import Checkpoint, Recorded
from .errors import Damaged
from .framing import frame, unframe
from .journal import Entry
from .packs import Pack

ITSELF, CHILD, EVENTS = b"\0", b"\1", b"\2"
HASH_PREFIX = 4
_HASH_BLOCK = 64
_NO_COMMIT = bytes(HASH_PREFIX)


class Ref(NamedTuple):
    name: str
    kind: Literal["branch", "tag"]
    id: bytes
    address: int

    @property
    def hash(self) -> str:
        return self.id.hex()


class NoteRow(NamedTuple):
    name: str
    position: int
    id: bytes
    address: int


@attrs.define
class Summary:
    """A thread, as of one moment."""

    number: bytes
    name: str
    key: bytes = attrs.field(repr=False)
    created: int = 0
    updated: int = 0
    """When a commit or event was last added, or HEAD moved."""
    length: int = 0
    """The position of its last record."""
    sequence: int = 0
    """Where its last entry is in the journal."""
    size: int = 0
    """The bytes of its records."""
    engine: str | None = None
    branch: str | None = "main"
    """HEAD's branch; None after checking out a commit that is not a tip."""
    head_id: bytes | None = None
    head_address: int = 0
    forks: int = 0
    """The greatest N of any branch `fork-N` so far."""
    prunes: int = 0
    run_id: str | None = None
    """The last one indexed since a prune, so that a run's rows are written once."""
    hashes: bytes = attrs.field(default=b"", repr=False)
    """The next `h` row so far. A row for each hash would dirty one more page at every step."""

    @property
    def tip(self) -> Ref | None:
        """HEAD's branch."""
        if self.branch is None or self.head_id is None:
            return None
        return Ref(self.branch, "branch", self.head_id, self.head_address)

    def row(self, key: bytes) -> bytes:
        return frame(key, _summary_fields(self))


_summary_fields = attrgetter(*attrs.fields_dict(Summary))


@attrs.frozen
class Names:
    """Turns store-wide names into keys, and spreads threads over the journal's chains."""

    salt: bytes = attrs.field(repr=False)
    chains: int

    def _digest(self, text: str) -> bytes:
        return blake3(text.encode(errors="surrogatepass"), key=self.salt).digest(16)

    def thread(self, name: str) -> bytes:
        return b"n" + self._digest(name)

    def run(self, run_id: str) -> bytes:
        return b"r" + self._digest(run_id)

    def chain(self, thread_key: bytes) -> int:
        return int.from_bytes(thread_key[-2:]) % self.chains


def read_row(kind: Callable[..., T], key: bytes, row: bytes) -> T:
    try:
        return kind(*unframe(key, row))
    except TypeError as error:
        raise Damaged(f"row {key.hex()} of the index is malformed") from error


def read_summary(key: bytes, row: bytes) -> Summary:
    return read_row(Summary, key, row)


def tombstone_key(number: bytes) -> bytes:
    return b"x" + number


def thread_prefix(pack: Pack) -> bytes:
    return b"t" + pack.number


def named_key(pack: Pack, kind: bytes, name: str) -> bytes:
    return b"t" + pack.number + kind + pack.hash(b"name\0", name.encode(errors="surrogatepass"))[:12]


def run_keys(names: Names, pack: Pack, run_id: str) -> tuple[bytes, bytes]:
    return names.run(run_id) + pack.number, thread_prefix(pack) + names.run(run_id)


def checkpoint_prefix(pack: Pack, checkpoint_id: str) -> bytes:
    """Time-ordered ids are kept in order, so that a run's rows fill one page after another."""
    if ordered := _time_ordered(checkpoint_id):
        return b"t" + pack.number + ordered
    return named_key(pack, b"w\0", checkpoint_id)[:-3]


@lru_cache(maxsize=64)  # Each id comes again as the next commit's parent.
def _time_ordered(checkpoint_id: str) -> bytes | None:
    if len(checkpoint_id) != 36 or checkpoint_id[14] != "6":
        return None
    try:
        return b"w" + bytes.fromhex(checkpoint_id.replace("-", ""))[:10]
    except ValueError:
        return None


def marks(
    pack: Pack, position: int, checkpoint: Checkpoint | None, events: Sequence[Recorded]
) -> list[bytes]:
    """The keys of the empty rows that lead to a record."""
    at = position.to_bytes(5)
    keys, covered = [], set()
    if checkpoint is not None and checkpoint.parent_id is not None:
        covered.add(checkpoint.parent_id)
        keys.append(checkpoint_prefix(pack, checkpoint.parent_id) + at + CHILD)
    for recorded in events:
        if (checkpoint_id := recorded.event.checkpoint_id) not in covered:
            covered.add(checkpoint_id)
            keys.append(checkpoint_prefix(pack, checkpoint_id) + at + EVENTS)
    if checkpoint is not None:  # Last, because keys that are put in order leave pages full.
        keys.append(checkpoint_prefix(pack, checkpoint.commit.checkpoint_id) + at + ITSELF)
        if checkpoint.commit.namespace:
            keys.append(named_key(pack, b"s", checkpoint.commit.namespace) + at)
    return keys


def marked(view: View, prefix: bytes) -> Iterator[tuple[int, bytes]]:
    """The position and role of each record that concerns a checkpoint, in order."""
    return ((int.from_bytes(key[-6:-1]), key[-1:]) for key, _ in rows(view, "index", prefix))


def hash_positions(view: View, pack: Pack, summary: Summary, prefix: str) -> Iterator[int]:
    """The records that may hold a commit whose hash starts with `prefix`, newest first."""
    start, width = thread_prefix(pack) + b"h", 2 * HASH_PREFIX
    older = rows(view, "index", start, start + (summary.length + 1).to_bytes(5), reverse=True)
    blocks = ((int.from_bytes(key[-5:]), unframe(key, row)) for key, row in older)
    for last, block in chain([(summary.length, summary.hashes)], blocks):
        if prefix[:width] in (digits := block.hex()):
            for back, at in enumerate(range(len(digits) - width, -1, -width)):
                if digits.startswith(prefix[:width], at):
                    yield last - back


def read_ref(view: View, pack: Pack, summary: Summary, name: str) -> Ref | None:
    if name == summary.branch:
        return summary.tip
    key = named_key(pack, b"e", name)
    row = view.get("index", key)
    return None if row is None else read_row(Ref, key, row)


def read_refs(view: View, pack: Pack, summary: Summary) -> Iterator[Ref]:
    """HEAD's branch first."""
    if (tip := summary.tip) is not None:
        yield tip
    yield from (read_row(Ref, key, row) for key, row in rows(view, "index", thread_prefix(pack) + b"e"))


class ThreadIndex:
    """One thread's rows during a transaction. Those that every entry changes are written once, by `save`."""

    def __init__(self, txn: Transaction, names: Names, pack: Pack, key: bytes, summary: Summary) -> None:
        self.txn, self.pack, self.key, self.summary = txn, pack, key, summary
        self.names = names
        self._moved: dict[str, Ref | None] = {}
        self._runs: set[str] = set()

    def ref(self, name: str) -> Ref | None:
        if name in self._moved and name != self.summary.branch:
            return self._moved[name]
        return read_ref(self.txn, self.pack, self.summary, name)

    def refs(self) -> Iterator[Ref]:
        """HEAD's branch first."""
        stored = read_refs(self.txn, self.pack, self.summary)
        if self.summary.tip is not None:
            yield next(stored)
        yield from (ref for ref in stored if ref.name not in self._moved)
        yield from (ref for ref in self._moved.values() if ref is not None)

    def apply(
        self,
        entry: Entry,
        position: int,
        addresses: Sequence[int],
        checkpoint: Checkpoint | None = None,
        events: Sequence[Recorded] = (),
    ) -> None:
        """Follow one entry. `checkpoint` and `events` are those that its record holds, unless pruned."""
        summary = self.summary
        kind, time, objects, details = entry
        summary.length = position
        summary.hashes += objects[0][:HASH_PREFIX] if kind == "commit" else _NO_COMMIT
        if position % _HASH_BLOCK == 0:
            key = thread_prefix(self.pack) + b"h" + position.to_bytes(5)
            self.txn.put("index", key, frame(key, summary.hashes))
            summary.hashes = b""
        for key in marks(self.pack, position, checkpoint, events):
            self.txn.put("index", key, b"")
        if checkpoint is not None:
            summary.engine = summary.engine or checkpoint.commit.engine
            if (run_id := checkpoint.commit.run_id) and run_id != summary.run_id:
                summary.run_id = run_id
                self._runs.add(run_id)
        summary.created = summary.created or time
        if kind in ("open", "commit", "events", "head"):
            summary.updated = time
        if kind == "commit" and details and details["branch"] == summary.branch and summary.head_id:
            summary.head_id, summary.head_address = objects[0], addresses[0]
        elif kind == "commit" and details:
            self._move(details["branch"], Ref(details["branch"], "branch", objects[0], addresses[0]))
        elif kind == "ref":
            self._rename(details.get("was"), details["name"])
            ref = Ref(details["name"], details["kind"], objects[0], addresses[0]) if objects else None
            self._move(details["name"], ref)
        elif kind == "head":
            if (left := summary.tip) is not None:
                self._moved[left.name] = left
            summary.branch = details["branch"]
            if summary.branch is not None:
                self._moved[summary.branch] = None
            summary.head_id, summary.head_address = (objects[0], addresses[0]) if objects else (None, 0)
        elif kind == "note":
            key = named_key(self.pack, b"k", details["name"])
            if objects:
                self.txn.put(
                    "index", key, frame(key, NoteRow(details["name"], position, objects[0], addresses[0]))
                )
            else:
                self.txn.delete("index", key)
        elif kind == "prune":
            summary.prunes, summary.run_id = summary.prunes + 1, None

    def _rename(self, old: str | None, new: str) -> None:
        if old is not None:
            self._moved[old] = None
            if self.summary.branch == old:
                self.summary.branch = new

    def _move(self, name: str, ref: Ref | None) -> None:
        summary = self.summary
        if name == summary.branch:
            summary.head_id, summary.head_address = (None, 0) if ref is None else (ref.id, ref.address)
        else:
            self._moved[name] = ref
        if name.startswith("fork-") and name[5:].isdecimal() and len(name) < 15:
            summary.forks = max(summary.forks, int(name[5:]))

    def save(self) -> None:
        for name, ref in self._moved.items():
            key = named_key(self.pack, b"e", name)
            if ref is None:
                self.txn.delete("index", key)
            else:
                self.txn.put("index", key, frame(key, ref))
        for run_id in self._runs:
            key, back = run_keys(self.names, self.pack, run_id)
            self.txn.put("index", key, frame(key, self.key))
            self.txn.put("index", back, b"")
        self.txn.put("index", self.key, self.summary.row(self.key))
