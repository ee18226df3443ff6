"""Events and commits: what a writer hands to the store, and what a reader gets back."""

from __future__ import annotations

import os
import random
import time
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, final

import attrs

from .blobs import Blob

NOTHING: Mapping[str, Any] = MappingProxyType({})

EventKind = Literal["input", "write", "edit", "mutation", "question", "answer", "error", "effect"]


def now() -> int:
    """Microseconds since the Unix epoch, the unit of every stored time and duration."""
    return time.time_ns() // 1000


# Without slots attrs fills a frozen instance twice as fast, and every step makes one of each.
@attrs.frozen(slots=False, eq=False)
class Event:
    """One fact about a step. docs/format.md lists the details and attachments of each kind."""

    kind: EventKind
    checkpoint_id: str
    """The checkpoint that the step started from; empty for an edit of an empty thread."""
    namespace: str = ""
    node: str | None = None
    task: str | None = None
    writes: Sequence[tuple[str, Blob]] = ()
    """State keys and what was written to them, before any reducer, in order."""
    time: int = attrs.Factory(now)
    duration: int = 0
    code: str | None = None
    """A fingerprint of the code that ran, prefixed with the version of the method."""
    actor: str | None = None
    reads: Sequence[str] | None = None
    """The keys of that checkpoint's state that the node was given; None for all of them."""
    attachments: Mapping[str, Blob] = NOTHING
    """Users' values that are not state, such as a question or the argument of a `Send`."""
    details: Mapping[str, Any] = NOTHING
    """Small facts, made of None, booleans, numbers, strings, bytes, lists and dicts with string keys."""
    follows: str | None = None
    """The hash of the event that this one reuses or supersedes."""


@final
@attrs.frozen(slots=False, eq=False)
class Commit:
    """What a commit says about itself. The store adds its parents, tree and events."""

    checkpoint_id: str = attrs.Factory(lambda: new_checkpoint_id())
    namespace: str = ""
    source: str = "update"
    """How it came about: "input", "loop", "update" or "fork"."""
    step: int = 0
    next: Sequence[str] = ()
    """The node of each task that runs next."""
    bookkeeping: Blob | None = None
    """Whatever else the engine needs in order to continue from here."""
    engine: str | None = None
    graph: str | None = None
    """A fingerprint of the graph's shape."""
    run_id: str | None = None
    actor: str | None = None
    message: str | None = None
    metadata: Blob | None = None
    """The caller's metadata, a dict."""
    enclosing: Mapping[str, str] = NOTHING
    """In a subgraph: each enclosing namespace, and the checkpoint id at which it waits for this one."""
    subgraphs: Mapping[str, str] = NOTHING
    """Each persistent subgraph's namespace, and the checkpoint id of its current commit."""
    origin: str | None = None
    """For a copy, the hash of its source; "imported" for a commit made from another saver's data."""
    parent_id: str | None = None
    """Give it only for a parent that is not stored. Read `Checkpoint.parent_id`, which is always set."""
    time: int = attrs.Factory(now)


_GREGORIAN_TICKS = 0x01B21DD213814000
_noise = random.Random()  # `os.urandom` would hand the interpreter to another thread at every step.
os.register_at_fork(after_in_child=_noise.seed)


def new_checkpoint_id(after: str | None = None) -> str:
    """A version 6 UUID, which sorts by time as text, and after `after` even if the clock went back."""
    ticks = time.time_ns() // 100 + _GREGORIAN_TICKS
    digits = f"{ticks:015x}"
    stamp = f"{digits[:8]}-{digits[8:12]}-6{digits[12:]}"
    if after is not None and stamp <= after[:18] and after[14:15] == "6":
        digits = f"{int(after[:8] + after[9:13] + after[15:18], 16) + 1:015x}"
        stamp = f"{digits[:8]}-{digits[8:12]}-6{digits[12:]}"
    noise = f"{_noise.getrandbits(64):016x}"
    return f"{stamp}-8{noise[:3]}-{noise[4:]}"
