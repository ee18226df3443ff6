"""What a run did, read from the store, and how it compares with the run that it repeats."""

from __future__ import annotations

from itertools import takewhile
from typing import Any

import attrs

from elsewhen.eventstore import Checkpoint, Thread, history

_DIFFERS_IN_EVERY_REPLY = ("id", "tool_call_id", "response_metadata", "usage_metadata", "additional_kwargs")


@attrs.frozen
class Comparison:
    """A new outcome beside the one that followed the same commit before."""

    branch: str | None
    original: Checkpoint
    changes: list[history.Change]
    """Messages are compared by what they say: their ids and the providers' metadata never repeat."""


@attrs.frozen
class Outcome:
    head: Checkpoint
    branch: str | None
    status: history.Status
    ran: list[str]
    reused: list[str]
    comparison: Comparison | None = None
    held: list[str] = attrs.Factory(list)
    """Why it paused, for each node that would have repeated an effect."""
    error: Exception | None = None
    """What stopped the run, if anything did. The steps before it are stored."""
    ignored: list[str] = attrs.Factory(list)
    """Keys that the input or a node gave, and the state does not have. LangGraph's engine tells of none."""


def original_end(thread: Thread, rev: str | Checkpoint) -> Checkpoint | None:
    """Where the run that went on from `rev` ended: on the branch that `rev` speaks of, else on the oldest."""
    start = history.resolve(thread, rev)
    root = history.outermost(thread, start)
    base = rev.partition("~")[0] if isinstance(rev, str) else rev.hash
    tips = [thread.target(ref) for ref in history.branches(thread)]
    return _end_after(root, [history.resolve(thread, "HEAD" if ":" in base else base), *tips])


def original_of_head(thread: Thread) -> Checkpoint | None:
    """If the run at HEAD is a replay or a fork: where the run that it left ended, on the oldest branch."""
    current = thread.summary().branch
    tips = [thread.target(ref) for ref in history.branches(thread) if ref.name != current]
    if not tips or (head := thread.head()) is None:
        return None
    if current is None:  # An earlier commit was checked out.
        return _end_after(head, tips)
    for checkpoint, parent in history.with_parents(head):
        if parent is None or checkpoint.commit.source == "input":
            break
        if checkpoint.commit.source in ("fork", "update"):
            first, *_ = thread.activity(parent.commit.checkpoint_id).children
            if first.id != checkpoint.id:
                return _end_after(parent, tips)
    return None


def _end_after(root: Checkpoint, tips: list[Checkpoint]) -> Checkpoint | None:
    for tip in tips:
        end = tip
        for checkpoint, parent in history.with_parents(tip):
            if parent is None or parent.position < root.position:
                break
            if checkpoint.commit.source == "input":
                end = parent  # Later turns of a chat are not what a replay repeats.
            if parent.id == root.id:
                return end
    return None


def outcome_since(thread: Thread, length: int, original: Checkpoint | None) -> Outcome:
    """What was added after the thread's first `length` records."""
    head = history.resolve(thread)
    entries = takewhile(lambda entry: entry.depth or entry.checkpoint.position > length, history.log(thread))
    events = [recorded for entry in entries for recorded in reversed(entry.checkpoint.events())][::-1]
    events += thread.activity(head.commit.checkpoint_id).events
    ran, reused, ignored = list[str](), list[str](), set[str]()
    for event in (recorded.event for recorded in events if recorded.position > length):
        ignored.update(map(str, event.details.get("ignored", ())))
        if event.kind == "write":
            name = history.subgraph_name("|".join(filter(None, (event.namespace, event.node))))
            if event.details.get("reused"):
                reused.append(name)
            elif event.follows is None:  # Else it is an earlier result, which an edit carried over.
                ran.append(name)
    comparison = None
    if original is not None:
        comparison = Comparison(history.branch_of(thread, original), original, _differences(original, head))
    branch, status = thread.summary().branch, history.status(thread)
    return Outcome(head, branch, status, ran, reused, comparison, ignored=sorted(ignored))


def _differences(original: Checkpoint, new: Checkpoint) -> list[history.Change]:
    keys = history.changed_keys(original, new)
    sides = (
        {key: _as_said(history.value_at(side, [key])) for key in keys if key in side.state()}
        for side in (original, new)
    )
    return history.diff_values(*sides)


def _as_said(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_said(item) for item in value]
    if not isinstance(value, dict):
        return value
    if history.is_message(value) or value.get("type") == "tool_call":
        value = {key: None if key in _DIFFERS_IN_EVERY_REPLY else item for key, item in value.items()}
    return {key: _as_said(item) for key, item in value.items()}
