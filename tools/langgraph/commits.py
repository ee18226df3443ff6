"""A LangGraph checkpoint as a commit, and back.

The user's keys are the commit's state and the caller's metadata its metadata. All else is bookkeeping.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from datetime import UTC, datetime, timedelta
from typing import Any, NotRequired, TypedDict, cast

import attrs
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint as TheirCheckpoint
from langgraph.checkpoint.base import CheckpointMetadata
from langgraph.checkpoint.serde.types import _DeltaSnapshot

from elsewhen.eventstore import Blob, Checkpoint, Commit, decode, now

from .channels import Schedule, is_state
from .deltas import Cuts
from .values import same_bytes, to_blob

ENGINE = "langgraph"
DELTA_COUNTERS = "counters_since_delta_snapshot"
_OWN_METADATA = ("source", "step", "parents", DELTA_COUNTERS)
_FIELDS = ("v", "channel_values", "channel_versions", "versions_seen", "updated_channels")
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)

Decode = Callable[[Blob], Any]


class Bookkeeping(TypedDict):
    checkpoint: dict[str, Any]
    """Without its id and the user's keys."""
    metadata: dict[str, Any]
    """The keys that LangGraph itself sets."""
    snapshots: NotRequired[list[str]]
    logs: NotRequired[dict[str, Cuts]]
    rewound: NotRequired[bool]
    """Whether it descends from a checkout, so that the newest commit of a subgraph may not be its own."""


@attrs.frozen(slots=False)
class Parts:
    """A checkpoint taken apart."""

    id: str
    values: dict[str, Any]
    bookkeeping: Bookkeeping
    metadata: dict[str, Any]
    schedule: Schedule

    @classmethod
    def of(cls, checkpoint: TheirCheckpoint, metadata: Mapping[str, Any]) -> Parts:
        rest: dict[str, Any] = dict(checkpoint)
        values: dict[str, Any] = {}
        internal: dict[str, Any] = {}
        for channel, value in with_joins_copied(checkpoint)["channel_values"].items():
            (values if is_state(channel) else internal)[channel] = value
        rest["channel_values"] = internal
        callers = dict(metadata)
        own = {key: callers.pop(key) for key in _OWN_METADATA if key in callers}
        bookkeeping = Bookkeeping(checkpoint=rest, metadata=own)
        if snapshots := [key for key, value in values.items() if type(value) is _DeltaSnapshot]:
            bookkeeping["snapshots"] = snapshots
        return cls(rest.pop("id"), values, bookkeeping, callers, Schedule.of(checkpoint))

    @property
    def source(self) -> str:
        source = self.bookkeeping["metadata"].get("source")
        return source if source in ("input", "loop", "update", "fork") else "update"

    def commit(self, namespace: str, parent_id: str | None, origin: str | None = None) -> Commit:
        own, callers, time = self.bookkeeping["metadata"], self.metadata, self.time
        source, enclosing = self.source, dict(own.get("parents") or ())
        step = own["step"] if type(own.get("step")) is int else 0
        return Commit(
            checkpoint_id=self.id,
            namespace=namespace,
            source=source,
            step=step,
            next=self.schedule.nodes,
            bookkeeping=_packed(self.bookkeeping, _implied(time, source, step, enclosing)),
            engine=ENGINE,
            run_id=text(callers.get("run_id")),
            actor=text(callers.get("actor")),
            message=text(callers.get("message")),
            metadata=to_blob(callers, "metadata") if callers else None,
            enclosing=enclosing,
            origin=origin,
            parent_id=parent_id,
            time=time,
        )

    @property
    def time(self) -> int:
        try:
            return (datetime.fromisoformat(self.bookkeeping["checkpoint"]["ts"]) - _EPOCH) // _MICROSECOND
        except (KeyError, TypeError, ValueError):
            return now()


def with_joins_copied(checkpoint: TheirCheckpoint) -> TheirCheckpoint:
    """The next step adds to a join's set in place, and may not wait for this checkpoint to be stored."""
    values = checkpoint["channel_values"]
    joins = {name: _join_as_it_is(value) for name, value in values.items() if name.startswith("join:")}
    return {**checkpoint, "channel_values": values | joins} if joins else checkpoint


def _join_as_it_is(value: Any) -> Any:
    """A deferred join is a pair of its set and a flag."""
    return tuple(map(copy, value)) if type(value) is tuple else copy(value)


def _implied(time: int, source: str, step: int, enclosing: Mapping[str, str]) -> tuple[str, dict[str, Any]]:
    """The time stamp and the metadata that nearly every checkpoint has, given its commit."""
    stamp = (_EPOCH + time * _MICROSECOND).isoformat()
    return stamp, {"source": source, "step": step, "parents": dict(enclosing)}


def _packed(bookkeeping: Bookkeeping, implied: tuple[str, dict[str, Any]]) -> Blob:
    """Every step stores one, so the usual fields go without their names, and None stands for the implied."""
    rest: dict[str, Any] = dict(bookkeeping)
    checkpoint, own = rest.pop("checkpoint"), rest.pop("metadata")
    if checkpoint.keys() != {"ts", *_FIELDS}:
        return to_blob(bookkeeping, "the checkpoint")
    stamp = None if checkpoint["ts"] == implied[0] else checkpoint["ts"]
    fields = [checkpoint[name] for name in _FIELDS]
    return to_blob([stamp, None if own == implied[1] else own, rest, *fields], "the checkpoint")


def bookkeeping_of(stored: Checkpoint, decode: Decode = decode) -> Bookkeeping:
    commit = stored.commit
    assert commit.bookkeeping is not None
    if type(packed := decode(commit.bookkeeping)) is dict:
        return cast(Bookkeeping, packed)
    stamp, own, rest, *fields = packed
    implied = _implied(commit.time, commit.source, commit.step, commit.enclosing)
    checkpoint = dict(zip(_FIELDS, fields, strict=True), ts=stamp or implied[0])
    return cast(
        Bookkeeping, {"checkpoint": checkpoint, "metadata": implied[1] if own is None else own, **rest}
    )


def text(value: Any) -> str | None:
    return None if value is None else str(value).encode(errors="replace").decode()


def is_same(stored: Checkpoint, parts: Parts, state: Mapping[str, Blob]) -> bool:
    """Whether a commit holds this checkpoint, whose values are encoded as `state`."""
    known, expected = bookkeeping_of(stored), parts.bookkeeping.copy()
    if "logs" in known:  # These come from the thread's history, and not from the checkpoint.
        expected["logs"] = known["logs"]
    if "rewound" in known:
        expected["rewound"] = True
    commit = attrs.evolve(parts, bookkeeping=expected).commit("", None)
    held = {key: blob for key, blob in stored.state().items() if key not in known.get("logs", ())}
    return (
        held.keys() == state.keys()
        and all(same_bytes(blob, state[key]) for key, blob in held.items())
        and same_bytes(commit.bookkeeping, stored.commit.bookkeeping)
        and same_bytes(commit.metadata, stored.commit.metadata)
    )


def schedule_in(bookkeeping: Bookkeeping) -> Schedule:
    return Schedule.of(cast(TheirCheckpoint, bookkeeping["checkpoint"]))


def checkpoint_of(stored: Checkpoint, bookkeeping: Bookkeeping, values: Mapping[str, Any]) -> TheirCheckpoint:
    rest = bookkeeping["checkpoint"]
    snapshots = {key: _DeltaSnapshot(values[key]) for key in bookkeeping.get("snapshots", ())}
    channels = {**values, **snapshots, **rest["channel_values"]}
    return cast(TheirCheckpoint, {**rest, "id": stored.commit.checkpoint_id, "channel_values": channels})


def metadata_of(stored: Checkpoint, bookkeeping: Bookkeeping, decode: Decode) -> CheckpointMetadata:
    callers = {} if stored.commit.metadata is None else decode(stored.commit.metadata)
    return cast(CheckpointMetadata, bookkeeping["metadata"] | callers)


def config_of(thread: str, namespace: str, checkpoint_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}}
