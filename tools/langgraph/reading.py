"""Finds the commits that LangGraph asks for, and hands them over as its checkpoint tuples."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from elsewhen.eventstore import Checkpoint, Recorded, Thread

from .commits import Decode, bookkeeping_of, checkpoint_of, config_of, metadata_of
from .values import LiveState
from .writes import pending_writes


def as_tuple(
    thread: Thread,
    stored: Checkpoint,
    events: Iterable[Recorded],
    decode: Decode,
    live: LiveState | None = None,
) -> CheckpointTuple:
    """Everything in it is decoded afresh. `live` starts to watch its values."""
    commit, bookkeeping = stored.commit, bookkeeping_of(stored, decode)
    values = {}
    for key, blob in stored.state().items():
        if key not in bookkeeping.get("logs", ()):
            values[key] = decode(blob)
            if live is not None:
                live.watch(key, values[key], blob)
    return CheckpointTuple(
        config_of(thread.name, commit.namespace, commit.checkpoint_id),
        checkpoint_of(stored, bookkeeping, values),
        metadata_of(stored, bookkeeping, decode),
        config_of(thread.name, commit.namespace, stored.parent_id) if stored.parent_id else None,
        pending_writes((recorded.event for recorded in events), decode),
    )


def is_checked_out(thread: Thread, commit: Checkpoint) -> bool:
    """Whether HEAD had been moved here by hand when `thread` was found. A put takes it to the last commit."""
    if commit.id != thread.as_found.head_id or commit.position == thread.as_found.length:
        return False
    return next((root for root in thread.history("") if _was_there(root, thread)), commit).id != commit.id


def _was_there(commit: Checkpoint | None, thread: Thread) -> bool:
    """A run's puts land while its subgraphs read, so a read goes by the moment when `thread` was found."""
    return commit is not None and commit.position <= thread.as_found.length


def latest(thread: Thread, namespace: str) -> Checkpoint | None:
    """HEAD, or the subgraph's last commit that a checkout has not left behind."""
    if not namespace:
        return thread.head(thread.as_found)
    last = thread.latest(namespace)
    head = last and thread.head(thread.as_found)
    if last is None or head is None or not last.commit.enclosing:
        return last
    is_one_call = ":" in namespace  # Its name has a task's id, so only that step's checkpoint leads to it.
    if is_one_call and last.commit.enclosing.get("") != head.commit.checkpoint_id:
        return last
    if not bookkeeping_of(head).get("rewound") and not is_checked_out(thread, head):
        return last
    return next(_on_the_way_to(head, thread, namespace), None)


def _on_the_way_to(head: Checkpoint, thread: Thread, namespace: str) -> Iterator[Checkpoint]:
    """A subgraph's commits that were made in the steps that led to `head`, or since; newest first."""
    ends: dict[str, float] = {}
    """By checkpoint id, the position of the commit that ended the step from there."""
    ancestor: Checkpoint | None = head
    end = math.inf
    for candidate in thread.history(namespace):
        under = candidate.commit.enclosing.get("", "")
        while ancestor is not None and ancestor.commit.checkpoint_id >= under:
            ends[ancestor.commit.checkpoint_id] = end
            end, ancestor = ancestor.position, ancestor.parent(ahead=32)
        if under in ends:
            after = (
                child.position for child in thread.activity(under, until=thread.as_found.length).children
            )
            if min((at for at in after if at > candidate.position), default=math.inf) == ends[under]:
                yield candidate
        elif under > head.commit.checkpoint_id and not _was_there(thread.find(under), thread):
            yield candidate  # The checkpoint that it runs under was still being put.


def listed(
    thread: Thread, namespace: str | None, checkpoint_id: str | None, before: str | None
) -> Iterator[Checkpoint]:
    """Newest first. `before` may be the id of a checkpoint in another namespace."""
    bound = None if before is None else thread.find(before)
    before = before if bound is None else bound.commit.checkpoint_id
    if checkpoint_id:
        found: Iterable[Checkpoint] = filter(None, [thread.find(checkpoint_id, namespace)])
    else:
        found = thread.history(
            namespace, before=bound if bound and bound.commit.namespace == namespace else None
        )
    seen = set()
    for stored in found:
        key = stored.commit.namespace, stored.commit.checkpoint_id
        if key not in seen and (before is None or key[1] < before):
            seen.add(key)
            yield stored


def matches(stored: Checkpoint, wanted: Mapping[str, Any], decode: Decode) -> bool:
    """Whether the metadata has these values. A key with dots may also be a path into it."""
    metadata: Mapping[str, Any] = metadata_of(stored, bookkeeping_of(stored), decode)
    return all(_at(metadata, key) == value for key, value in wanted.items())


def _at(data: Any, path: str) -> Any:
    if not isinstance(data, dict):
        return None
    first, dot, rest = path.partition(".")
    return data.get(path) if path in data or not dot else _at(data.get(first), rest)
