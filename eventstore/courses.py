"""Which branch a writer's commits go on, and when HEAD follows them. Decided inside the transaction."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol

import attrs

from .checkpoints import Checkpoint
from .drafts import Draft
from .index import Ref, Summary, ThreadIndex
from .ledger import Ledger


class Course(Protocol):
    """Immutable, because a transaction may be tried again."""

    @property
    def diverted_to(self) -> str | None:
        """The branch that took this writer's commits after another writer got ahead of it."""

    def append(self, ledger: Ledger, index: ThreadIndex, drafts: list[Draft]) -> Course:
        """Append `drafts`, and return the course for those that follow."""


def branch_at(summary: Summary, refs: Iterable[Ref], tip: bytes | None) -> str | None:
    """A branch whose tip is `tip`: HEAD's if it is one. `refs` is read only if it is not."""
    if summary.branch is not None and summary.head_id == tip:
        return summary.branch
    return min((ref.name for ref in refs if ref.kind == "branch" and ref.id == tip), default=None)


def new_branch(index: ThreadIndex) -> str:
    return f"fork-{index.summary.forks + 1}"


def _branch_after(index: ThreadIndex, parent: bytes | None) -> str:
    return branch_at(index.summary, index.refs(), parent) or new_branch(index)


def _root_commit(draft: Draft) -> Checkpoint | None:
    return draft.checkpoint if draft.checkpoint and not draft.checkpoint.commit.namespace else None


def _take_head(ledger: Ledger, index: ThreadIndex, branch: str, draft: Draft) -> None:
    if index.summary.branch != branch and (tip := index.ref(branch)) is not None:
        actor = draft.checkpoint.commit.actor if draft.checkpoint else draft.events[0].event.actor
        ledger.declare(index, "head", {"branch": branch, "actor": actor}, [tip.id], [tip.address])


@attrs.frozen
class Following:
    """For a writer that cannot see runs: a commit off a tip opens a branch, and the last commit is HEAD."""

    diverted_to: None = None

    def append(self, ledger: Ledger, index: ThreadIndex, drafts: list[Draft]) -> Course:
        for draft in drafts:
            if (checkpoint := _root_commit(draft)) is None:
                ledger.append(index, draft)
            else:
                branch = _branch_after(index, checkpoint.parents[0] if checkpoint.parents else None)
                ledger.append(index, draft, branch)
                _take_head(ledger, index, branch, draft)
        return self


@attrs.frozen(slots=False)
class Exclusive:
    """For a run or an edit, which expects `branch` to stay at `tip` until it moves it."""

    branch: str | None
    """None if it starts in mid-branch; "HEAD" if that is where HEAD was."""
    tip: bytes | None
    wants_head: bool = True
    diverted_to: str | None = None

    def append(self, ledger: Ledger, index: ThreadIndex, drafts: list[Draft]) -> Course:
        branch, tip, wants_head, diverted_to = self.branch, self.tip, self.wants_head, self.diverted_to
        found = None if branch is None else index.ref(branch)
        if branch == "HEAD":
            overtaken = wants_head and index.summary.head_id != tip
        elif branch is not None and found is None and tip is not None:  # Renamed or deleted meanwhile.
            branch, overtaken = branch_at(index.summary, index.refs(), tip), False
        else:
            overtaken = branch is not None and (found and found.id) != tip
        for draft in drafts:
            if (checkpoint := _root_commit(draft)) is None:
                ledger.append(index, draft)
            else:
                parent = checkpoint.parents[0] if checkpoint.parents else None
                if overtaken:
                    branch = diverted_to = new_branch(index)
                    overtaken = wants_head = False
                elif branch is None:
                    branch = new_branch(index)
                elif branch == "HEAD" or parent != tip:
                    branch = _branch_after(index, parent)
                ledger.append(index, draft, branch)
                tip = checkpoint.id
            if wants_head and not overtaken and branch is not None and branch != "HEAD":
                _take_head(ledger, index, branch, draft)
                wants_head = False
        return Exclusive(branch, tip, wants_head, diverted_to)
