"""One pass over an open store: the journal, then each thread, then the index.

It holds no lock and no snapshot. It checks up to where the journal ended when it began, and where it
finds a difference it looks whether the journal has grown by entries that explain it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import attrs

from ..backends import prefix_end, rows
from ..errors import Damaged
from ..identity import read_identity
from ..index import read_summary
from ..store import Store
from .anchors import Anchor
from .chains import NUMBER_BYTES, Journal
from .findings import Finding, Progress, Verification
from .indexes import Drift, ExpectedIndex
from .opening import Tolerant
from .records import ThreadCheck, stored_name

_ATTEMPTS = 5
_RECORD_EFFORT = 10  # A record takes about this many times as long as its header.


class Inspection:
    def __init__(
        self, store: Store, result: Verification, anchors: Sequence[Anchor], progress: Progress
    ) -> None:
        self.store, self.result, self._progress = store, result, progress
        self.view = Tolerant(store.backend, store.raw_backend)
        self.journal = Journal(self.view, read_identity(store.raw_backend, store.location), result, anchors)
        self._expected = ExpectedIndex()
        self._damaged: set[bytes] = set()
        self._done = self._total = self._shown = 0
        self.drifts: dict[bytes, Drift] = {}
        """The threads whose history is sound and whose index is not."""

    def close(self) -> None:
        self.journal.close()
        self._expected.close()

    def run(self, name: str | None = None) -> None:
        thread = None if name is None else self.store.thread(name)
        if thread:
            self.journal.narrow(thread)
            self.result.thread = name
        entries = self.journal.mark_ends()
        self._total = entries + _RECORD_EFFORT * (thread.as_found.length if thread else entries)
        for _ in self.journal.read():
            self._advance(1)
        self.journal.check_anchors()
        for number in [thread.pack.number] if thread else self._numbers():
            self._check_thread(number)
        if thread is None:
            self._judge(self._expected.compare_all(self.view))
        elif self.result.threads:
            self._judge(self._expected.compare_thread(self.view, thread.key))
        elif self.result.ok and name and (again := self.store.find(name)) and again.pack is thread.pack:
            self.result.add(Finding("altered", "its name leads to a thread that was erased", name))
        self._name_threads()
        self._progress(self._total, self._total)

    def _advance(self, effort: int) -> None:
        self._done += effort
        if self._done > self._shown + 2000:
            self._shown = self._done
            self._progress(min(self._done, self._total), self._total)

    def _numbers(self) -> Iterator[bytes]:
        """Every thread that has a header or a record, but not the new ones, of which there may be no end."""
        last = [key[:NUMBER_BYTES] for key, _ in self.view.scan("records", b"", prefix_end(b""), 1, True)]
        low, high = b"", prefix_end(max([*last, self.journal.greatest_thread]))
        while True:
            stored = [key[:NUMBER_BYTES] for key, _ in self.view.scan("records", low, high, 1)]
            if not (found := [*stored, *filter(None, [self.journal.next_thread(low, high)])]):
                return
            yield (number := min(found))
            low = prefix_end(number.ljust(NUMBER_BYTES, b"\0"))

    def _check_thread(self, number: bytes) -> None:
        journal, self._expected.owner = self.journal, number
        for _ in range(_ATTEMPTS):
            check = ThreadCheck(self.view, self.store.names, number, self._expected)
            known = journal.late[number]
            check.run(partial(journal.headers, number), partial(self._advance, _RECORD_EFFORT))
            if check.result.ok and not check.unclaimed:
                break
            journal.catch_up()
            if journal.late[number] == known:
                check.report_unclaimed()
                break
            if check.result.ok:  # It was only appended to.
                break
        if not check.result.ok:
            self._damaged.add(number)
        self.result.include(check.result)

    def _judge(self, drifts: dict[bytes, Drift]) -> None:
        if drifts:
            self.journal.catch_up()
        for number in self._expected.namesakes:
            if not self.journal.late[number]:
                self._damaged.add(number)
                self.result.add(Finding("altered", "another thread has taken its name", number=number.hex()))
        for number, drift in drifts.items():
            if self.journal.late[number]:
                self.result.busy += 1
            elif number not in self._damaged:
                self.drifts[number] = drift
                self.result.add(Finding("index", str(drift), number=number.hex() or None))

    def _name_threads(self) -> None:
        """Where a finding has only a thread's number, add the name from its first record or its summary."""
        wanted = {finding.number for finding in self.result.problems if finding.number and not finding.thread}
        names: dict[str, str | None] = {}
        for key, row in rows(self.view, "index", b"n") if wanted else ():
            with suppress(Damaged, AttributeError):
                summary = read_summary(key, row)
                if summary.number.hex() in wanted:
                    names[summary.number.hex()] = str(summary.name)
        for number in wanted - names.keys():
            names[number] = stored_name(self.view, bytes.fromhex(number))
        self.result.problems = [
            attrs.evolve(finding, thread=finding.thread or names.get(finding.number or ""))
            for finding in self.result.problems
        ]
