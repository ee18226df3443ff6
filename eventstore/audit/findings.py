"""What a verification found."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Literal

import attrs

Progress = Callable[[int, int], None]
"""Called with how much is done, and about how much there is."""

FindingKind = Literal["altered", "missing", "unexplained", "index", "anchor", "erased", "pruned"]

MAX_LISTED = 1000
"""How many problems, and how many removals, a verification lists. It counts the rest."""


def no_progress(done: int, total: int) -> None:
    pass


def moment(microseconds: int) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds)


@attrs.frozen
class Finding:
    """One thing that is not as it was written. docs/audit.md explains the kinds."""

    kind: FindingKind
    message: str
    thread: str | None = None
    """The thread's name, if it is still known."""
    commit: str | None = None
    number: str | None = None
    """The thread's random number, which the journal uses in place of its name."""

    @property
    def is_problem(self) -> bool:
        """False for a removal that the journal accounts for."""
        return self.kind not in ("erased", "pruned")

    def __str__(self) -> str:
        thread = f"thread {self.thread!r}" if self.thread else self.number and f"thread #{self.number}"
        where = ", ".join(filter(None, (thread, self.commit and f"commit {self.commit[:12]}")))
        return ": ".join(filter(None, (self.kind, where, self.message)))


@attrs.define
class Verification:
    """It is true, and `ok`, if nothing is wrong."""

    problems: list[Finding] = attrs.Factory(list)
    removals: list[Finding] = attrs.Factory(list)
    """What was erased or pruned on the record."""
    unlisted: int = 0
    thread: str | None = None
    """The thread that was checked, or that the bundle holds; None for a whole store."""
    threads: int = 0
    commits: int = 0
    events: int = 0
    entries: int = 0
    """Those of the journal that are `thread`'s, or all."""
    busy: int = 0
    """Threads that were written to meanwhile. Their history was checked, but not their refs and indexes."""
    chain_only: bool = False
    unsafe_to_read: bool = False
    """The file's structure is damaged, so that reading it may crash the process."""
    pages_unchecked: bool = False
    """Writers kept the file's structure from being checked. Its rows were checked all the same."""
    newer_than_anchor: int | None = None
    """How many of `entries` no anchor vouches for; None if no anchor was given."""
    signed_by: str | None = None
    """The fingerprint of the key that the anchors' signatures were checked against."""

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def is_vouched_for(self) -> bool:
        """Whether an anchor covers at least the first entry."""
        return self.newer_than_anchor is not None and self.newer_than_anchor < max(self.entries, 1)

    @property
    def findings(self) -> list[Finding]:
        return self.problems + self.removals

    def __bool__(self) -> bool:
        return self.ok

    def add(self, finding: Finding) -> None:
        listed = self.problems if finding.is_problem else self.removals
        if len(listed) < MAX_LISTED:
            listed.append(finding)
        else:
            self.unlisted += 1

    def include(self, part: Verification) -> None:
        for finding in part.findings:
            self.add(finding)
        self.unlisted += part.unlisted
        self.threads += part.threads
        self.commits += part.commits
        self.events += part.events
