"""A LangGraph checkpoint as a commit, and back.

The user's keys are the commit's state and the caller's metadata its metadata. All else is bookkeeping.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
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
_EPOCH = datetime.fromtimestamp(0, UTC)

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
        for channel, value in checkpoint["channel_values"].items():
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
        own, callers = self.bookkeeping["metadata"], self.metadata
        return Commit(
            checkpoint_id=self.id,
            namespace=namespace,
            source=self.source,
            step=own["step"] if type(own.get("step")) is int else 0,
            next=self.schedule.nodes,
            bookkeeping=to_blob(self.bookkeeping, "the checkpoint"),
            engine=ENGINE,
            run_id=text(callers.get("run_id")),
            actor=text(callers.get("actor")),
            message=text(callers.get("message")),
            metadata=to_blob(callers, "metadata") if callers else None,
            enclosing=dict(own.get("parents") or ()),
            origin=origin,
            parent_id=parent_id,
            time=self.time,
        )

    @property
    def time(self) -> int:
        try:
            made = datetime.fromisoformat(self.bookkeeping["checkpoint"]["ts"])
            return (made - _EPOCH) // timedelta(microseconds=1)
        except (KeyError, TypeError, ValueError):
            return now()


def text(value: Any) -> str | None:
    return None if value is None else str(value).encode(errors="replace").decode()


def bookkeeping_of(stored: Checkpoint, decode: Decode = decode) -> Bookkeeping:
    assert stored.commit.bookkeeping is not None
    return cast(Bookkeeping, decode(stored.commit.bookkeeping))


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
