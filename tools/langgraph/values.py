"""Encodes what LangGraph hands over: any value that its serializer accepts, even while a node changes it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import fields, is_dataclass
from operator import is_
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot, _TranscriptRef, _TranscriptWrite
from pydantic import BaseModel

from elsewhen.eventstore import Blob, Refused, Tracker, UnstorableValue, encode, split_items

from .foreign import Foreign, describes_itself, imported_class
from .serialized import Deserializer
from .standard import name_of

_ATTEMPTS = 100
_SERIALIZER = JsonPlusSerializer()


def to_blob(value: Any, key: str) -> Blob:
    for _ in range(_ATTEMPTS):
        try:
            return _encode_as_accepted(value, key)
        except RuntimeError:  # A node resized a dict or set while it was being read.
            continue
    return _encode_as_accepted(value, key)


def same_bytes(one: Blob | None, other: Blob | None) -> bool:
    return one is other or (one is not None and other is not None and one.data == other.data)


def _encode_as_accepted(value: Any, key: str) -> Blob:
    try:
        return encode(value, key)
    except UnstorableValue:
        with suppress(RecursionError):
            return encode(_storable(value, {}), key)
        raise


def _storable(value: Any, done: dict[int, Any]) -> Any:
    """`value`, with each part that cannot be kept exactly as LangGraph's own savers would return it."""
    if id(value) not in done:
        done[id(value)] = value  # What a cycle finds.
        if _has_odd_type(value):
            done[id(value)] = _converted(value, done)
    return done[id(value)]


def _converted(value: Any, done: dict[int, Any]) -> Any:
    if isinstance(value, dict):
        return {_storable(key, done): _storable(item, done) for key, item in value.items()}
    if isinstance(value, list):
        return [_storable(item, done) for item in value]
    if type(value) is tuple:
        return tuple(_storable(item, done) for item in value)
    if is_dataclass(value) or isinstance(value, BaseModel):
        clone = copy(value)
        for name in vars(value) if hasattr(value, "__dict__") else [field.name for field in fields(value)]:
            object.__setattr__(clone, name, _storable(getattr(value, name), done))
        if not _has_odd_type(clone):
            return clone
    cls, attributes = type(value), getattr(value, "__dict__", None)
    if attributes and _is_plain_class(cls) and not _has_odd_type(attributes):
        return Foreign(name_of(cls), attributes)
    with suppress(TypeError):  # What nobody can store is left for `encode` to name.
        return Deserializer(keep_classes=False).load(*_SERIALIZER.dumps_typed(value))
    return value


def _is_plain_class(cls: type) -> bool:
    return type(cls) is type and describes_itself(cls) and imported_class(name_of(cls)) is cls


def _has_odd_type(value: Any) -> bool:
    try:
        encode(value)
    except UnstorableValue as refusal:
        return refusal.type_name not in ("dict", "list")  # These are at fault only for a cycle or a limit.
    return False


class LiveState:
    """One run's state from step to step, so that only what changed is encoded again.

    It never hands out the objects that it watches, so a run that it does not belong to only finds it slow.
    """

    def __init__(self) -> None:
        self._trackers: dict[str, Tracker] = {}

    @property
    def size(self) -> int:
        return sum(tracker.blob.size for tracker in list(self._trackers.values()))

    def watch(self, key: str, value: Any, blob: Blob) -> None:
        """Start from `value`, which was just decoded from `blob`."""
        with suppress(UnstorableValue):
            self._trackers[key] = Tracker(value[:] if type(value) is list else value, key, blob)

    def encode(self, values: Mapping[str, Any], *, racing: bool = False) -> dict[str, Blob]:
        """Each value's blob. `racing` says that nodes may be changing the values meanwhile."""
        before, self._trackers = self._trackers, {}
        return {key: self._encode(key, value, before.get(key), racing) for key, value in values.items()}

    def _encode(self, key: str, value: Any, tracker: Tracker | None, racing: bool) -> Blob:
        if type(value) is _DeltaSnapshot:
            value = value.value
        elif type(value) in (_TranscriptRef, _TranscriptWrite):
            raise Refused(
                f"{key!r} is a TranscriptChannel, which this saver does not store",
                "Use a plain list with add_messages: it is stored at the cost of what changed.",
            )
        if type(value) is list:
            value = value[:]
        # Besides refusing a value, a tracker can trip in any way over one that changes under it.
        with suppress(Exception):
            if (tracker := _follow(tracker, key, value, racing)) is not None:
                self._trackers[key] = tracker
                return tracker.blob
        return to_blob(value, key)


def _follow(tracker: Tracker | None, key: str, value: Any, racing: bool) -> Tracker | None:
    """A tracker of `value`, or None if that changed between being encoded and being watched."""
    if tracker is None:
        tracker = Tracker(value, key)
    else:
        old, old_blob = tracker.value, tracker.blob
        mutated = tracker.update(value)
        if not racing or (not mutated and value is old):
            return tracker
        if not mutated and _extends(value, old):
            added = split_items(encode(value[len(old) :], key)) or ()
            return tracker if tracker.blob.tail_after(old_blob) == b"".join(added) else None
    return tracker if not racing or encode(value, key).data == tracker.blob.data else None


def _extends(items: Any, start: Any) -> bool:
    return type(items) is type(start) is list and len(items) >= len(start) and all(map(is_, items, start))
