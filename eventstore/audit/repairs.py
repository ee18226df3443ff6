"""Rebuilding refs and indexes from the journal."""

from __future__ import annotations

from contextlib import closing
from functools import partial

from ..backends import Transaction
from ..errors import Damaged
from ..store import Store
from .findings import Finding, Progress, Verification, no_progress
from .indexes import Drift
from .inspection import Inspection
from .opening import Key, Location, opened
from .records import ThreadCheck
from .verification import refuse_damaged_file


def repair(
    store: Store | Location, thread: str | None = None, *, key: Key = None, progress: Progress = no_progress
) -> list[Finding]:
    """Rebuild the index rows that do not follow from the journal, and return the findings that this settles.

    It writes no record and no journal entry, and leaves a thread alone whose history is damaged.
    """
    refuse_damaged_file(store)
    result = Verification()
    with opened(store, key) as it, closing(Inspection(it, result, (), progress)) as inspection:
        inspection.run(thread)
        for number, drift in inspection.drifts.items():
            first = next(inspection.journal.headers(number), None) if number else None
            it.backend.write(first.chain if first else 0, partial(_rebuild, inspection, number, drift))
        it.caches.clear()
    return [finding for finding in result.problems if finding.kind == "index"]


def _rebuild(inspection: Inspection, number: bytes, drift: Drift, txn: Transaction) -> None:
    journal = inspection.journal
    journal.catch_up()
    for key in drift.stale:
        txn.delete("index", key)
    if number:
        check = ThreadCheck(inspection.view, inspection.store.names, number, txn)
        check.run(partial(journal.headers, number))
        if not check.result.ok:
            raise Damaged(str(check.result.problems[0]))
