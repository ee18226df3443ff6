"""`DeltaChannel` keys, whose value LangGraph rebuilds from a snapshot and the writes since.

Between snapshots a commit holds such a key as one list, its *log*: the items of the snapshot, then those of
each write. For a chat that is the conversation, so tools show it; and no commit needs its ancestors.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Any, NotRequired, TypedDict

from langgraph.checkpoint.base import DeltaChannelHistory
from langgraph.checkpoint.serde.types import _DeltaSnapshot

from elsewhen.eventstore import Blob, Event, decode, encode, split_items


class Cuts(TypedDict):
    """How to cut a log up again. A size is None for a value that is not a list, and so is one item."""

    seed: NotRequired[int | None]
    snapshot: NotRequired[bool]
    """Whether the seed was a snapshot, and not the value of what used to be an ordinary channel."""
    tasks: list[str]
    sizes: list[int | None]


Log = tuple[Blob, Cuts]


def start_log(seed: Blob | None, is_snapshot: bool) -> Log:
    if seed is None:
        return encode([]), Cuts(tasks=[], sizes=[])
    items, size = _items(seed)
    log = encode([]).extended(items) if size is None else seed
    return log, Cuts(seed=size, snapshot=is_snapshot, tasks=[], sizes=[])


def extend_log(log: Log, key: str, events: Iterable[Event]) -> Log:
    blob, cuts = log[0], log[1].copy()
    for event in events:
        for written, value in event.writes:
            if written == key:
                items, size = _items(value)
                blob = blob.extended(items)
                cuts["tasks"], cuts["sizes"] = [*cuts["tasks"], event.task or ""], [*cuts["sizes"], size]
    return blob, cuts


def _items(blob: Blob) -> tuple[bytes, int | None]:
    if (items := split_items(blob)) is not None:
        return b"".join(items), len(items)
    return b"".join(split_items(encode([decode(blob)])) or ()), None


def history_in(log: list[Any], cuts: Cuts, key: str) -> DeltaChannelHistory:
    items = iter(log)

    def take(size: int | None) -> Any:
        return next(items) if size is None else list(islice(items, size))

    history = DeltaChannelHistory(writes=[])
    if "seed" in cuts:
        seed = take(cuts["seed"])
        history["seed"] = _DeltaSnapshot(seed) if cuts["snapshot"] else seed
    history["writes"] = [
        (task, key, take(size)) for task, size in zip(cuts["tasks"], cuts["sizes"], strict=True)
    ]
    return history
