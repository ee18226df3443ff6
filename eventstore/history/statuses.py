"""Whether a run is finished, waiting or failed, and the list of threads."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any, Literal, NewType

import attrs

from ..checkpoints import Checkpoint
from ..errors import Erased
from ..objects import Event
from ..store import Store
from ..threads import Thread
from .states import plain

Time = NewType("Time", int)
"""Microseconds since the Unix epoch."""
StatusKind = Literal["finished", "waiting", "failed", "paused", "empty"]


@attrs.frozen
class Question:
    id: str | None
    node: str | None
    namespace: str
    value: Any


@attrs.frozen
class Failure:
    node: str | None
    namespace: str
    error: str


@attrs.frozen
class Status:
    """A thread that is "paused" has nodes to run: it is at a breakpoint, was stopped, or is running now."""

    kind: StatusKind
    next: tuple[str, ...] = ()
    questions: tuple[Question, ...] = ()
    failures: tuple[Failure, ...] = ()


@attrs.frozen
class Listed:
    name: str
    status: Status
    branch: str | None
    engine: str | None
    created: Time
    updated: Time
    size: int


def status(thread: Thread, checkpoint: Checkpoint | None = None) -> Status:
    """How the step that starts at `checkpoint` stands; by default, at HEAD."""
    if (checkpoint := checkpoint or thread.head()) is None:
        return Status("empty")
    commit = checkpoint.commit
    # In LangGraph, a `Command` given as input starts nodes that its checkpoint does not list.
    unsettled = list(_unsettled(thread, checkpoint)) if commit.next or commit.engine == "langgraph" else []
    if not commit.next and not unsettled:
        return Status("finished")
    questions = tuple(
        Question(event.details.get("id"), event.node, event.namespace, plain(event.attachments["value"]))
        for event in unsettled
        if event.kind == "question"
    )
    failures = tuple(
        Failure(event.node, event.namespace, str(event.details.get("error")))
        for event in unsettled
        if event.kind == "error"
    )
    kind: StatusKind = "failed" if failures else "waiting" if questions else "paused"
    return Status(kind, tuple(commit.next), questions, failures)


def _unsettled(thread: Thread, checkpoint: Checkpoint) -> Iterator[Event]:
    """The questions that are open and the errors that nothing has superseded."""
    errors: dict[str | None, Event] = {}
    asked: dict[str | None, list[Event]] = {}
    answered: set[str | None] = set()
    activity = thread.activity(checkpoint.commit.checkpoint_id, checkpoint.commit.namespace)
    # After a checkout LangGraph starts the step afresh, where our engine would open a fork.
    is_restarted = checkpoint.commit.engine == "langgraph" and activity.children
    start = activity.children[-1].position if is_restarted else 0
    for recorded in (found for found in activity.events if found.position > start):
        event, details = recorded.event, recorded.event.details
        errors.pop(event.task, None)
        if event.kind == "question":
            earlier = asked.get(event.task, [])
            is_same_pause = earlier and ("part" in details or earlier[-1].time == event.time)
            asked[event.task] = [*earlier, event] if is_same_pause else [event]
            answered.discard(details.get("id"))
        elif event.kind == "answer":
            answered.add(details.get("id"))
        elif event.kind == "write":
            asked.pop(event.task, None)
        elif event.kind == "error":
            if "rejects" in details:
                answered.discard(details["rejects"])
            if "released" not in details and "handler" not in details:
                errors[event.task] = event
    yield from errors.values()
    yield from (
        event for events in asked.values() for event in events if event.details.get("id") not in answered
    )


def list_threads(
    store: Store,
    *,
    match: str | None = None,
    kind: StatusKind | None = None,
    since: int | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[Listed]:
    """Threads, the last changed first. `match` is a part of the name, or a pattern such as "order-*"."""
    found = [
        (-thread.as_found.updated, thread.name)
        for thread in store.threads()
        if (since is None or thread.as_found.updated >= since) and _matches(thread.name, match)
    ]
    found.sort()
    if kind is None:  # Then no status is needed to know which threads are on the page.
        found, offset = found[offset:], 0
    listed = filter(None, (_listed(thread) for _, name in found if (thread := store.find(name))))
    wanted = (row for row in listed if kind in (None, row.status.kind))
    return list(islice(wanted, offset, None if limit is None else offset + limit))


def _matches(name: str, pattern: str | None) -> bool:
    if pattern is None:
        return True
    name, pattern = name.casefold(), pattern.casefold()
    return pattern in name or fnmatchcase(name, pattern)


def _listed(thread: Thread) -> Listed | None:
    summary = thread.as_found
    try:
        standing = status(thread, thread.head(summary))
    except Erased:
        return None
    times = Time(summary.created), Time(summary.updated)
    return Listed(thread.name, standing, summary.branch, summary.engine, *times, summary.size)
