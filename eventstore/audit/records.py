"""Checks one thread's records against their headers, and replays them into index rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress

from ..backends import T, Transaction, View, rows
from ..errors import Damaged, Gone
from ..framing import MALFORMED, frame
from ..index import Names, Summary, ThreadIndex, read_summary, tombstone_key
from ..journal import NO_KEY, Entry, Header, read_entry
from ..packs import Pack
from .findings import Finding, FindingKind, Verification, moment
from .objects import ObjectCheck, Unexplained
from .scratch import side_by_side

_FAULTS = (Damaged, *MALFORMED)


class ThreadCheck:
    """Trusts neither the store's caches nor its index. The rows that the index should have go to `txn`."""

    def __init__(self, view: View, names: Names, number: bytes, txn: Transaction) -> None:
        self._view, self._names, self._txn = view, names, txn
        self._pack = Pack(view, number, NO_KEY)
        self._pruned: dict[bytes, int] = {}
        self.name: str | None = None
        self.result = Verification()
        self.unclaimed = False
        """Whether it has records beyond its last header. That is no fault if they were written meanwhile."""
        self._length = 0

    def run(self, headers: Callable[[], Iterable[Header]], tick: Callable[[], None] = lambda: None) -> None:
        """`headers` gives the thread's headers by position, and is called twice."""
        first, last, prunes = self._follow(headers())
        if first is None or last is None:
            self.unclaimed = True
        elif last.kind == "erase":
            self._attempt(last.position, lambda: self._check_erasure(last))
        elif index := self._attempt(1, lambda: self._open(first)):
            self.result.threads, self._length = 1, last.position
            for header in prunes:
                with suppress(*_FAULTS):  # The replay reports it.
                    self._learn_prune(header)
            self._attempt(last.position, lambda: self._replay(index, headers(), tick))

    def report_unclaimed(self) -> None:
        if self.unclaimed:
            self._report("missing", f"the journal has no entry for its records after {self._length}")

    def _report(self, kind: FindingKind, message: str, commit: bytes | None = None) -> None:
        self.result.add(
            Finding(kind, message, self.name, (commit and commit.hex()) or None, self._pack.number.hex())
        )

    def _follow(self, headers: Iterable[Header]) -> tuple[Header | None, Header | None, list[Header]]:
        """Check that each header follows the one before. Returns the first, the last and the prunes."""
        first = last = None
        prunes = []
        for header in headers:
            position, previous = (last.position, last.sequence) if last else (0, 0)
            if header.position > position + 1:
                self._report("missing", f"the journal has no entry for its record {position + 1}")
            elif (
                (header.position, header.previous) != (position + 1, previous)
                or (header.kind == "open") != (last is None)
                or (
                    last
                    and (last.kind == "erase" or last.chain != header.chain or previous >= header.sequence)
                )
            ):
                self._report("altered", f"journal entry {header.sequence} does not follow its previous one")
            if header.kind == "prune":
                prunes.append(header)
            first, last = first or header, header
        return first, last, prunes

    def _attempt(self, position: int, check: Callable[[], T]) -> T | None:
        try:
            return check()
        except _FAULTS as error:
            self._report_fault(position, error)
            return None

    def _report_fault(self, position: int, error: Exception, commit: bytes | None = None) -> None:
        kind: FindingKind = "missing" if isinstance(error, Gone) else "altered"
        message = error.message if isinstance(error, Damaged) else "it is malformed"
        self._report(
            "unexplained" if isinstance(error, Unexplained) else kind, f"record {position}: {message}", commit
        )

    def _entry(self, header: Header) -> Entry:
        flat = self._pack.record(header.position).entry
        return self._matched(read_entry(flat), flat, header)

    def _matched(self, entry: Entry, flat: bytes, header: Header) -> Entry:
        found = self._pack.hash(b"entry\0", flat), entry.kind, entry.time
        if found != (header.payload, header.kind, header.time):
            raise Damaged(f"it does not match journal entry {header.sequence}")
        return entry

    def _check_erasure(self, header: Header) -> None:
        entry, number = self._entry(header), self._pack.number
        own = self._pack.record_key(header.position)
        if self._pack.record(header.position)[1:] != ([], []) or any(
            key != own for key, _ in rows(self._view, "records", number)
        ):
            raise Damaged("the journal says that the thread was erased, but content of it is in the store")
        self._report("erased", f"its content was erased {_circumstances(entry)}")
        self._txn.put("index", tombstone_key(number), frame(tombstone_key(number), header.position))

    def _open(self, header: Header) -> ThreadIndex:
        details = read_entry(self._pack.record(1).entry).details
        self._pack = Pack(self._view, self._pack.number, details["key"])
        self._entry(header)
        key = self._names.thread(details["name"])
        self.name = details["name"]
        if self._names.chain(key) != header.chain % self._names.chains:  # A bundle's store has one chain.
            raise Damaged("the thread is on the wrong chain of the journal")
        summary = Summary(self._pack.number, details["name"], details["key"])
        return ThreadIndex(self._txn, self._names, self._pack, key, summary)

    def _learn_prune(self, header: Header) -> None:
        entry = self._entry(header)
        self._pruned.update(dict.fromkeys(entry.objects, header.position))
        self._report(
            "pruned", f"{len(entry.objects):,} commits and events were pruned {_circumstances(entry)}"
        )

    def _replay(self, index: ThreadIndex, headers: Iterable[Header], tick: Callable[[], None]) -> None:
        pack, objects = self._pack, ObjectCheck(self._pack, self._pruned)
        claimed = ((pack.record_key(header.position), header) for header in headers)
        last_key = pack.record_key(self._length)
        for key, header, row in side_by_side(claimed, rows(self._view, "records", pack.number)):
            if key > last_key:
                self.unclaimed = True
                break
            position, entry = int.from_bytes(key[len(pack.number) : len(last_key)]), None
            try:
                if row is None:
                    raise Gone("it is not in the store")
                record = pack.parse(key, row)
                entry = read_entry(record.entry)
                if header is None:
                    raise Gone("the journal has no entry for it")
                self._matched(entry, record.entry, header)
                checkpoint, events = objects.check(position, entry, record)
                index.apply(entry, position, record.addresses, checkpoint, events)
                index.summary.sequence = header.sequence
                index.summary.size += len(row)
                self.result.commits += checkpoint is not None
                self.result.events += len(events)
            except _FAULTS as error:
                self._report_fault(position, error, _commit_named(entry))
            tick()
        if objects.cut_short:
            self._report("pruned", "earlier commits were pruned before it was copied here", objects.cut_short)
        if self.result.ok:
            self._save(index)

    def _save(self, index: ThreadIndex) -> None:
        summary = index.summary
        if summary.prunes and summary.engine is None:  # Only the pruned commits said which engine ran it.
            with suppress(Damaged):
                summary.engine = read_summary(index.key, self._view.get("index", index.key) or b"").engine
        index.save()


def stored_name(view: View, number: bytes) -> str | None:
    """The name in a thread's first record, unchecked."""
    try:
        return str(read_entry(Pack(view, number, NO_KEY).record(1).entry).details["name"])
    except _FAULTS:
        return None


def _commit_named(entry: Entry | None) -> bytes | None:
    id = entry.objects[0] if entry and entry.kind == "commit" and entry.objects else None
    return id if type(id) is bytes else None


def _circumstances(entry: Entry) -> str:
    actor, message = entry.details.get("actor"), entry.details.get("message")
    when = f"on {moment(entry.time):%Y-%m-%d at %H:%M:%S} UTC"
    return when + (f" by {actor}" if actor else "") + (f": {message}" if message else "")
