"""The side effects that nodes declared, and that were started."""

from __future__ import annotations

from collections import defaultdict
from typing import Literal

import attrs

from ..checkpoints import Recorded
from ..threads import Thread
from .statuses import Time
from .walking import all_tips, log

Outcome = Literal["finished", "failed", "asked", "unknown"]
_OUTCOMES: dict[str, Outcome] = {"write": "finished", "error": "failed", "question": "asked"}


@attrs.frozen
class Effect:
    effect: str
    node: str | None
    key: str | None
    """The idempotency key that the node was given."""
    time: Time
    outcome: Outcome
    """How the node ended. "unknown": it is running, or its process died."""
    branches: tuple[str, ...]
    event: Recorded


def effects(thread: Thread) -> list[Effect]:
    """Every start of a node with declared effects, on any branch, oldest first."""
    started: list[Recorded] = []
    outcomes: dict[bytes, Outcome] = {}
    running: dict[tuple[str, str | None], bytes] = {}
    for recorded in thread.events():
        event = recorded.event
        task = event.checkpoint_id, event.task
        if event.kind == "effect" and event.follows is None:
            started.append(recorded)
            running[task] = recorded.id
        elif event.kind in _OUTCOMES and task in running:
            outcomes[running[task]] = _OUTCOMES[event.kind]
            if "handler" in event.details:  # What follows in this task is not the node's doing.
                del running[task]
    steps = [_root_step(thread, recorded) for recorded in started]
    branches = _branches_through(thread, set(steps)) if started else {}
    return [
        Effect(
            str(found.event.details.get("effect")),
            found.event.node,
            found.event.details.get("key"),
            Time(found.event.time),
            outcomes.get(found.id, "unknown"),
            tuple(sorted(branches.get(step, ()))),
            found,
        )
        for found, step in zip(started, steps, strict=True)
    ]


def _root_step(thread: Thread, recorded: Recorded) -> str:
    event = recorded.event
    inner = thread.find(event.checkpoint_id, event.namespace) if event.namespace else None
    return event.checkpoint_id if inner is None else inner.commit.enclosing.get("", "")


def _branches_through(thread: Thread, steps: set[str]) -> dict[str, set[str]]:
    """For each checkpoint id, the branches that took in its step; or that hold it, if it never finished."""
    reaching: dict[bytes, set[str]] = defaultdict(set)
    for ref in thread.refs():
        if ref.kind == "branch":
            reaching[ref.id].add(ref.name)
    found: dict[str, set[str]] = {}
    for entry in log(thread, all_tips(thread), nested=False):
        checkpoint = entry.checkpoint
        branches = reaching.pop(checkpoint.id, set())
        if checkpoint.commit.checkpoint_id in steps:
            found.setdefault(checkpoint.commit.checkpoint_id, branches)
        if checkpoint.commit.source == "loop" and checkpoint.parent_id in steps:
            found.setdefault(checkpoint.parent_id, set()).update(branches)
        if entry.parent is not None:
            reaching[entry.parent.id] |= branches
    return found
