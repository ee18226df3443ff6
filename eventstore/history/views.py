"""History as JSON, the same for the command line, the server and exports."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from ..blobs import Blob
from ..checkpoints import Checkpoint, Recorded
from ..codec import to_json
from ..index import Ref
from ..trees import Tree
from .blaming import Attribution
from .causes import Cause
from .changes import Change
from .labels import author, label
from .paths import format_path
from .states import plain
from .statuses import Time
from .walking import LogEntry

if TYPE_CHECKING:
    from cattrs import Converter

_EPOCH = datetime.fromtimestamp(0, UTC)


def view(record: Any) -> Any:
    """Plain data for a commit, event, ref or anything that this package returns, or for many of them."""
    return _converter().unstructure(list(record) if isinstance(record, Iterator) else record)


def _time(microseconds: int) -> str:
    return (_EPOCH + timedelta(microseconds=microseconds)).isoformat(timespec="microseconds")


def _checkpoint(checkpoint: Checkpoint) -> dict[str, Any]:
    return _commit(checkpoint) | {"event_hashes": [id.hex() for id in checkpoint.event_ids]}


def _commit(checkpoint: Checkpoint) -> dict[str, Any]:
    commit = checkpoint.commit
    return {
        "hash": checkpoint.hash,
        "checkpoint_id": commit.checkpoint_id,
        "parent": checkpoint.parent_hash,
        "parent_checkpoint_id": checkpoint.parent_id,
        "namespace": commit.namespace,
        "label": label(checkpoint),
        "source": commit.source,
        "step": commit.step,
        "next": list(commit.next),
        "time": _time(commit.time),
        "actor": commit.actor,
        "message": commit.message,
        "run_id": commit.run_id,
        "engine": commit.engine,
        "graph": commit.graph,
        "origin": commit.origin,
        "enclosing": dict(commit.enclosing),
        "tree": checkpoint.tree_id.hex(),
    }


def _event(recorded: Recorded) -> dict[str, Any]:
    event = recorded.event
    return _event_without_values(recorded) | {
        "writes": [{"key": key, "value": plain(blob)} for key, blob in event.writes],
        "attachments": {name: plain(blob) for name, blob in event.attachments.items()},
    }


def _attribution(row: Attribution) -> dict[str, Any]:
    """An event may have written a whole list, which must not be repeated for each of its items."""
    return {
        "path": list(row.path),
        "path_text": format_path(row.path),
        "value": row.value,
        "author": row.author,
        "checkpoint": _commit(row.checkpoint),
        "events": list(map(_event_without_values, row.events)),
    }


def _event_without_values(recorded: Recorded) -> dict[str, Any]:
    event = recorded.event
    return {
        "hash": recorded.hash,
        "kind": event.kind,
        "author": author(event),
        "node": event.node,
        "task": event.task,
        "namespace": event.namespace,
        "checkpoint_id": event.checkpoint_id,
        "time": _time(event.time),
        "duration_ms": event.duration / 1000,
        "actor": event.actor,
        "code": event.code,
        "reads": None if event.reads is None else list(event.reads),
        "details": to_json(dict(event.details)),
        "follows": event.follows,
    }


@functools.cache
def _converter() -> Converter:
    from cattrs import Converter
    from cattrs.gen import make_dict_unstructure_fn

    converter = Converter(unstruct_collection_overrides={tuple: list})
    hook = converter.register_unstructure_hook

    def extend(cls: type, **more: Callable[[Any], Any]) -> None:
        fields = make_dict_unstructure_fn(cls, converter)  # type: ignore[var-annotated]
        hook(cls, lambda record: fields(record) | {name: read(record) for name, read in more.items()})

    hook(Time, _time)
    hook(Checkpoint, _checkpoint)
    hook(Recorded, _event)
    hook(Blob, lambda blob: {"hash": blob.id.hex(), "value": plain(blob)})
    hook(Tree, lambda tree: {"hash": tree.id.hex(), "keys": {k: id.hex() for k, id in tree.blob_ids.items()}})
    hook(Ref, lambda ref: {"name": ref.name, "kind": ref.kind, "hash": ref.hash})
    hook(LogEntry, lambda entry: _checkpoint(entry.checkpoint) | {"depth": entry.depth})
    extend(Change, path_text=lambda change: format_path(change.path))
    hook(Attribution, _attribution)
    extend(Cause, author=lambda cause: cause.author)
    return converter
