"""The state of threads that ran lately, so that a chat's next turn need not decode every earlier message.

A later run may change its state in place, and that must not reach a result which a caller still holds.
So a list is kept twice: one copy for the nodes, and one whose items callers are given.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

import attrs

from elsewhen.eventstore import NOTHING, Checkpoint, Thread, Tracker, decode, encode

from .program import Program
from .state import State

_MOST_THREADS = 256
_MOST_BYTES = 16 << 20
_IMMUTABLE = (str, bytes, int, float, bool)


@attrs.frozen(eq=False)
class Warm:
    at: Checkpoint
    """The object that was written, whose blobs need neither reading nor hashing again."""
    private: Mapping[str, Tracker] = NOTHING
    public: Mapping[str, Tracker] = NOTHING
    size: int = 0

    def for_run(self) -> dict[str, Tracker]:
        """The private trackers, leaving a list's as it is now for `keep` to extend."""
        return {
            key: tracker.extended([], tracker.blob) if key in self.public else tracker
            for key, tracker in self.private.items()
        }


class _Shelf:
    def __init__(self) -> None:
        self.entries: dict[tuple[Any, ...], Warm] = {}
        self.size = 0
        self.lock = threading.Lock()


def _shelf(thread: Thread) -> _Shelf:
    derived = thread.store.caches.derived
    shelf: _Shelf = derived.get(__name__) or derived.setdefault(__name__, _Shelf())
    return shelf


def _key(program: Program, thread: Thread, at: Checkpoint) -> tuple[Any, ...]:
    return program.token, at.id, thread.as_found.prunes  # Pruning moves what it keeps.


def take(program: Program, thread: Thread, at: Checkpoint) -> Warm:
    """What is kept of `at`, for this run alone."""
    shelf, found = _shelf(thread), None
    if shelf.lock.acquire(blocking=False):  # Never waiting makes it safe across fork().
        found = shelf.entries.pop(_key(program, thread, at), None)
        shelf.size -= found.size if found else 0
        shelf.lock.release()
    if found is None:
        return Warm(at)
    private = {key: tracker for key, tracker in found.private.items() if tracker.intact()}
    for key in found.public.keys() - private.keys():
        blob = found.public[key].blob
        private[key] = Tracker(decode(blob, program.classes, strict=True), key, blob)
    return Warm(found.at, private, found.public)


def keep(
    program: Program, thread: Thread, at: Checkpoint, state: State, before: Warm | None
) -> dict[str, Any]:
    """Keep the final state of a run, and return the values to give its caller.

    `before` is what the run started from, or None if its caller has seen the live values already.
    """
    values, private, public, size = state.values.copy(), {}, {}, 0
    for key, tracker in state.trackers.items():
        size += tracker.blob.size
        if type(tracker.value) in _IMMUTABLE:
            private[key] = tracker
        elif type(tracker.value) is list:
            if before is not None and (both := _caught_up(program, before, tracker)):
                private[key], public[key] = both
                values[key] = public[key].value.copy()
            else:
                public[key] = tracker
    shelf = _shelf(thread)
    if size <= _MOST_BYTES and shelf.lock.acquire(blocking=False):
        warm = Warm(at, private, public, size)
        if shelf.entries.setdefault(_key(program, thread, at), warm) is warm:
            shelf.size += size
        while shelf.size > _MOST_BYTES or len(shelf.entries) > _MOST_THREADS:
            shelf.size -= shelf.entries.pop(next(iter(shelf.entries))).size
        shelf.lock.release()
    return values


def _caught_up(program: Program, before: Warm, live: Tracker) -> tuple[Tracker, Tracker] | None:
    """Both lists of `before`, with the items that `live` has gained. None if it differs in any other way.

    The nodes' list gets copies, since a stream's reader, another key or a node's module may hold those items.
    """
    shown = before.public.get(live.key)
    if shown is None or (tail := live.blob.tail_after(shown.blob)) is None or not shown.intact():
        return None
    copies = decode(encode([]).extended(tail), program.classes, strict=True)
    added = live.value[len(live.value) - len(copies) :]
    return before.private[live.key].extended(copies, live.blob), shown.extended(added, live.blob)
