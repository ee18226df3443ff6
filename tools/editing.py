"""Editing a checkpoint with values typed as JSON, on either engine."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PurePath
from typing import Any
from uuid import UUID

from elsewhen.eventstore import Checkpoint, NotFound, Refused, Thread, did_you_mean, to_json
from elsewhen.eventstore.history import KeyPath, format_path, parse_path, step_into, subgraph_name

from .loading import engine_of, engine_types
from .starting import starting_point

Assignment = tuple[str | Sequence[str | int], Any]

_BARE = "__root__"
"""The one key of a state that is a plain dict or list, with no schema."""

# For each kind of value that JSON holds as a text or number: how to make another like it.
_READERS: dict[type, Callable[[Any, Any], Any]] = {
    Enum: lambda old, new: type(old)(new),
    datetime: lambda old, new: (made := datetime.fromisoformat(new)).replace(
        tzinfo=made.tzinfo or old.tzinfo
    ),
    date: lambda old, new: date.fromisoformat(new),
    time: lambda old, new: time.fromisoformat(new),
    timedelta: lambda old, new: timedelta(seconds=new),
    **dict.fromkeys((Decimal, Fraction, UUID, PurePath), lambda old, new: type(old)(str(new))),
}


def config_at(
    thread: str, checkpoint: Checkpoint | None = None, actor: str | None = None, message: str | None = None
) -> dict[str, Any]:
    """The config that makes either engine start from `checkpoint`, or else from HEAD."""
    place: dict[str, Any] = {"thread_id": thread}
    if checkpoint is not None:
        commit = checkpoint.commit
        place |= {"checkpoint_ns": commit.namespace, "checkpoint_id": commit.checkpoint_id}
        if commit.namespace:
            place["checkpoint_map"] = {**commit.enclosing, commit.namespace: commit.checkpoint_id}
    metadata = {name: text for name, text in (("actor", actor), ("message", message)) if text}
    return {"configurable": place, "metadata": metadata}


def edit(
    app: Any,
    thread: Thread,
    checkpoint: Checkpoint,
    sets: Sequence[Assignment] = (),
    values: Mapping[str, Any] | None = None,
    as_node: str | None = None,
    actor: str | None = None,
    message: str | None = None,
) -> dict[str, Any]:
    """Commit an edit of `checkpoint`, and return its config.

    `values` go through the reducers, as a node's result does. Each of `sets` puts its value at its path
    whatever the reducer. What replaces a date, a model or the like is made into one.
    """
    starting_point(thread, checkpoint)  # Refuses an edit that no run could go on from.
    config = config_at(thread.name, checkpoint, actor, message)
    graph = _graph_of(app, checkpoint.commit.namespace)
    reduced = _reduced_keys(graph)
    current = app.get_state(config).values
    if is_bare := _BARE in reduced:
        current = {_BARE: current}
    if as_node is not None and as_node not in (nodes := {"__start__", *graph.get_graph().nodes}):
        raise NotFound(f"the graph has no node {as_node!r}", did_you_mean(as_node, nodes))
    update, replaced = {}, dict[str, Any]()
    for key, value in (values or {}).items():
        is_merged = reduced[str(step_into(reduced, key))]
        update[key] = value if is_merged else _like(current.get(key), value, (key,))
    for path, value in sets:
        steps = parse_path(path)
        key = str(step_into(reduced, steps[0] if steps else ""))
        if key in update:
            raise Refused(f"{key!r} is given twice, as a value and by a path", "Give it in one way.")
        replaced[key] = _put(replaced.get(key, current.get(key)), steps[1:], value, (key,))
    overwrite = engine_types(app).Overwrite
    update |= {key: overwrite(value) if reduced[key] else value for key, value in replaced.items()}
    edited: dict[str, Any] = app.update_state(
        config, update.get(_BARE) if is_bare else update, as_node=as_node
    )
    return edited


def _graph_of(app: Any, namespace: str) -> Any:
    if not namespace:
        return app
    wanted = "|".join(part for part in subgraph_name(namespace).split("/") if not part.isdigit())
    if (graph := dict(app.get_subgraphs(recurse=True)).get(wanted)) is None:
        raise NotFound(f"the graph has no subgraph {subgraph_name(namespace)!r}")
    return graph


def _reduced_keys(graph: Any) -> dict[str, bool]:
    """Each key of the state, and whether it has a reducer."""
    if engine_of(graph) == "elsewhen":
        return {key: field.reducer is not None for key, field in graph.blueprint.fields.items()}
    keys = graph.stream_channels_list
    return {key: any(hasattr(graph.channels[key], name) for name in ("operator", "reducer")) for key in keys}


def _put(old: Any, path: KeyPath, new: Any, where: KeyPath) -> Any:
    """A copy of `old` that has `new` at `path`. The last step may add a key to a dict."""
    if not path:
        return _like(old, new, where)
    shown = to_json(old)
    if isinstance(old, dict) and len(path) == 1 and str(path[0]) not in shown:
        return _with(old, {str(path[0]): new})
    step = step_into(shown, path[0], where)
    if isinstance(step, int):
        items = _items(old)
        items[step] = _put(items[step], path[1:], new, (*where, step))
        return _sequence(old, items)
    name, value = _fields(old, shown)[step]
    return _with(old, {name: _put(value, path[1:], new, (*where, step))})


def _like(old: Any, new: Any, where: KeyPath) -> Any:
    """`new`, which is JSON, with the types that `old` has."""
    shown = to_json(old)
    if new is None or old is None or type(new) not in (dict, list, str, int, float, bool):
        return new
    if type(shown) is type(new) and shown == new and not isinstance(new, dict | list):
        return old
    for cls, read in _READERS.items():
        if isinstance(old, cls):
            try:
                return read(old, new)
            except (ArithmeticError, TypeError, ValueError):
                choices = [member.value for member in type(old)] if isinstance(old, Enum) else [shown]
                raise Refused(
                    f"{format_path(where)} is a {type(old).__name__}, and {new!r} is not one",
                    f"Write it like {' or '.join(map(str, choices))}.",
                ) from None
    if isinstance(shown, list) and isinstance(new, list):
        return _like_items(old, new, where)
    if isinstance(shown, dict) and isinstance(new, dict):
        return _like_fields(old, shown, new, where)
    if type(old) not in (dict, list, str, int, float, bool):
        raise Refused(
            f"{format_path(where)} is a {type(old).__name__}, which {new!r:.60} cannot be made into",
            "Set one of its fields, or call update_state() in Python.",
        )
    if isinstance(new, str) and not isinstance(old, str):
        raise Refused(
            f"{format_path(where)} is {json.dumps(shown):.60}, and {new!r:.60} is text",
            "Write it as JSON does, without quotes: 0.8, true, [1, 2] or null.",
        )
    is_same_number = {type(old), type(new)} == {int, float} and abs(new) < 2**53 and type(old)(new) == new
    return type(old)(new) if is_same_number else new


def _like_items(old: Any, new: list[Any], where: KeyPath) -> Any:
    models = _items(old)
    if models and hasattr(models[0], "additional_kwargs"):
        from langchain_core.messages import convert_to_messages

        known = {message.id: message for message in models}
        same = (known.get(item.get("id")) if isinstance(item, dict) else None for item in new)
        pairs = enumerate(zip(same, new, strict=True))
        return [
            _like(was, item, (*where, at)) if was else convert_to_messages([item])[0]
            for at, (was, item) in pairs
        ]
    models += [models[-1] if models else None] * (len(new) - len(models))
    return _sequence(old, [_like(models[at], item, (*where, at)) for at, item in enumerate(new)])


def _like_fields(old: Any, shown: dict[str, Any], new: dict[str, Any], where: KeyPath) -> Any:
    fields, made = _fields(old, shown), {}
    for key, item in new.items():
        if not isinstance(old, Mapping):
            step_into(shown, key, where)
        name, value = fields.get(key, (key, None))
        made[name] = _like(value, item, (*where, key))
    return made if isinstance(old, Mapping) else _with(old, made)


def _items(value: Any) -> list[Any]:
    """In the order in which JSON shows them."""
    if isinstance(value, set | frozenset):
        order = {repr(item): at for at, item in enumerate(to_json(value))}
        return sorted(value, key=lambda item: order[repr(to_json(item))])
    return list(value)


def _sequence(old: Any, items: list[Any]) -> Any:
    if hasattr(old, "maxlen"):
        return type(old)(items, old.maxlen)
    if hasattr(old, "dtype"):
        import numpy

        return numpy.array(items, old.dtype)
    return type(old)(items)


def _fields(value: Any, shown: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """For each name that JSON shows, the real key and value."""
    if isinstance(value, Mapping):
        return dict(zip(shown, value.items(), strict=True))
    return {name: (name, getattr(value, name, None)) for name in shown}


def _with(old: Any, changes: dict[Any, Any]) -> Any:
    if hasattr(old, "model_copy"):
        return old.model_copy(update=changes)
    if hasattr(old, "_replace"):
        return old._replace(**changes)
    changed = copy.copy(old)
    for name, value in changes.items():
        if isinstance(changed, dict):
            changed[name] = value
        else:
            object.__setattr__(changed, name, value)  # It may be frozen.
    return changed
