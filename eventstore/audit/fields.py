"""Checks that fields have their types. Hashes do not show that: a bundle's author can hash anything."""

from __future__ import annotations

from collections.abc import Iterable
from typing import get_args

from ..checkpoints import Checkpoint
from ..errors import Damaged
from ..framing import MALFORMED
from ..journal import Entry, read_entry
from ..objects import NOTHING, Event, EventKind
from ..threads import Thread, contents

_EVENT_KINDS = get_args(EventKind)
_LATEST = 1 << 56  # In microseconds; the year 4253.
_TEXT: set[type] = {str}
_TEXT_OR_NONE: set[type] = {str, type(None)}


def check_fields(thread: Thread) -> None:
    """Raise `Damaged` for a thread that would confuse whatever reads it."""
    try:
        for _, record in thread.pack.records():
            _check_entry(read_entry(record.entry))
            checkpoint, events = contents(thread.pack, record)
            if checkpoint is not None:
                _check_commit(checkpoint)
            for recorded in events:
                _check_event(recorded.event)
    except MALFORMED as error:
        raise Damaged("a field of one of its entries, commits or events has the wrong type") from error


def _check_entry(entry: Entry) -> None:
    details = entry.details
    _require(
        _is_time(entry.time)
        and _is_time(details.get("as_of", 0))
        and _all(_TEXT_OR_NONE, map(details.get, ("name", "was", "branch")))
        and (entry.kind != "ref" or details.get("kind") in ("branch", "tag")),
    )


def _check_commit(checkpoint: Checkpoint) -> None:
    commit = checkpoint.commit
    names = (commit.engine, commit.graph, commit.run_id, commit.actor, commit.message, commit.origin)
    places = (*commit.enclosing, *commit.enclosing.values(), *commit.subgraphs, *commit.subgraphs.values())
    _require(
        _is_time(commit.time)
        and type(commit.step) is int
        and _all(_TEXT, (commit.checkpoint_id, commit.namespace, commit.source, *commit.next, *places))
        and _all(_TEXT, checkpoint.tree().blobs)
        and _all(_TEXT_OR_NONE, (commit.parent_id, *names)),
    )


def _check_event(event: Event) -> None:
    children = event.details.get("children", NOTHING)
    keys = (*(key for key, _ in event.writes), *event.attachments, *event.details, *(event.reads or ()))
    _require(
        event.kind in _EVENT_KINDS
        and _is_time(event.time)
        and _is_time(abs(event.duration))
        and (event.reads is None or type(event.reads) is list)
        and _all(_TEXT, (event.checkpoint_id, event.namespace, *keys, *children, *children.values()))
        and _all(_TEXT, event.details.get("nodes", ()))
        and _all(_TEXT_OR_NONE, (event.node, event.task, event.code, event.actor, event.follows)),
    )


def _is_time(value: object) -> bool:
    return type(value) is int and 0 <= value < _LATEST


def _all(types: set[type], values: Iterable[object]) -> bool:
    return types.issuperset(map(type, values))


def _require(sound: bool) -> None:
    if not sound:
        raise TypeError
