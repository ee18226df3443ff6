"""Who wrote each part of a state.

A value belongs to the last commit that changed it, so a node that hands back what it was given takes
no credit. List items are followed as they move.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import chain, groupby
from typing import Any

import attrs

from ..blobs import Blob
from ..checkpoints import Checkpoint, Recorded, read_checkpoint
from ..codec import split_items
from ..codec.wire import LIST
from .alignment import Items, align, appended_items, signature
from .labels import author, label, names
from .nesting import encoded_fields, list_under
from .paths import KeyPath, parse_path
from .states import locate, plain, state
from .walking import with_parents

_Mark = tuple[bytes, int]
"""A commit's id and address, which take far less memory than the commit."""
_Fields = Sequence[str | int]
_ABSENT: Any = object()


@attrs.frozen
class Attribution:
    path: KeyPath
    value: Any
    checkpoint: Checkpoint
    """The commit that gave the path this value."""
    events: tuple[Recorded, ...]
    """What wrote it: several if parallel writes were merged, none if the commit names none."""

    @property
    def author(self) -> str:
        actor = self.checkpoint.commit.actor
        return names(author(found.event, actor) for found in self.events) or f"({label(self.checkpoint)})"


def blame(checkpoint: Checkpoint, path: str | Sequence[str | int] = ()) -> Iterator[Attribution]:
    """A row for each key of the state, or each field of the dict at `path`, and for each item of a list."""
    if steps := parse_path(path):
        exact, value = locate(checkpoint, steps)
        if isinstance(value, dict) and value:
            return _fields(checkpoint, exact, list(value))
        return (
            _items(checkpoint, exact)
            if isinstance(value, list) and value
            else _fields(checkpoint, exact[:-1], exact[-1:])
        )
    lists = [key for key, blob in state(checkpoint).items() if split_items(blob)]
    others = _keys(checkpoint, [key for key in state(checkpoint) if key not in lists])
    return chain(others, *(_items(checkpoint, (key,)) for key in lists))


def _versions(checkpoint: Checkpoint, key: str) -> Iterator[tuple[Checkpoint, Blob | None]]:
    """Each commit that changed `key`, newest first, with the blob that it replaced."""
    for commit, parent in with_parents(checkpoint):
        before = state(parent).get(key)
        if before is None or before.id != commit.state()[key].id:
            yield commit, before
        if before is None:
            return


def _keys(checkpoint: Checkpoint, keys: list[str]) -> Iterator[Attribution]:
    blobs, origins = checkpoint.state(), dict[str, Checkpoint]()
    pending = set(keys)
    for commit, parent in with_parents(checkpoint):
        before = state(parent)
        origins |= {key: commit for key in pending if key not in before or before[key].id != blobs[key].id}
        if not (pending := pending - origins.keys()):
            break
    return (_Step(origins[key], key).credit((key,), plain(blobs[key])) for key in keys)


def _fields(checkpoint: Checkpoint, path: KeyPath, fields: _Fields) -> Iterator[Attribution]:
    """Go back until each of `fields`, of the dict or list at `path`, was something else."""
    if not path:
        return _keys(checkpoint, [str(field) for field in fields])
    key = str(path[0])
    is_plain = all(map(encoded_fields(checkpoint.state()[key], path[1:]), fields))
    origins = (_plain_field_origins if is_plain else _field_origins)(checkpoint, path, fields)
    holder = _reach(plain(checkpoint.state()[key]), path[1:])
    step_at = cache(partial(_Step, key=key))
    return (step_at(origins[field]).credit((*path, field), holder[field]) for field in fields)


def _plain_field_origins(
    checkpoint: Checkpoint, path: KeyPath, fields: _Fields
) -> dict[str | int, Checkpoint]:
    """For a dict that is reached through plain dicts, whose versions need not be decoded."""
    key = str(path[0])
    now, pending = encoded_fields(checkpoint.state()[key], path[1:]), set(fields)
    origins: dict[str | int, Checkpoint] = {}
    for commit, before in _versions(checkpoint, key):
        was = encoded_fields(before, path[1:])
        changed = {field for field in pending if was(field) != now(field)}
        origins |= dict.fromkeys(changed, commit)
        if not (pending := pending - changed):
            break
    return origins


def _field_origins(checkpoint: Checkpoint, path: KeyPath, fields: _Fields) -> dict[str | int, Checkpoint]:
    key = str(path[0])
    newer = plain(checkpoint.state()[key])
    pending = {field: (*path[1:], field) for field in fields}
    signatures = {field: signature(_reach(newer, inner)) for field, inner in pending.items()}
    origins = {}
    for commit, before in _versions(checkpoint, key):
        older = _ABSENT if before is None else plain(before)
        for field, inner in list(pending.items()):
            pending[field], was = _earlier(older, newer, inner)
            if was is _ABSENT or signature(was) != signatures[field]:
                origins[field] = commit
                del pending[field]
        if not pending:
            break
        newer = older
    return origins


def _reach(value: Any, path: KeyPath) -> Any:
    for step in path:
        value = value[step]
    return value


def _earlier(older: Any, newer: Any, path: KeyPath) -> tuple[KeyPath, Any]:
    """Where the thing at `path` in `newer` was in `older`, and what it was."""
    steps: list[str | int] = []
    for step in path:
        was: str | int | None = None
        if isinstance(step, int) and isinstance(older, list):
            was = align(Items.of(older), Items.of(newer)).origin(step)
        elif isinstance(older, dict) and step in older:
            was = step
        if was is None:
            return (), _ABSENT
        older, newer = older[was], newer[step]
        steps.append(was)
    return tuple(steps), older


def _items(checkpoint: Checkpoint, path: KeyPath) -> Iterator[Attribution]:
    key, pack = str(path[0]), checkpoint.place.pack
    blob = list_under(checkpoint.state()[key], path[1:])
    is_plain = blob is not None and blob.data.startswith(LIST)
    items, origins = (_origins if is_plain else _nested_origins)(checkpoint, path)
    for mark, indices in groupby(range(len(origins)), origins.__getitem__):
        step = _Step(read_checkpoint(pack, *mark), key)
        yield from (step.credit((*path, index), items.read(index)) for index in indices)


def _origins(checkpoint: Checkpoint, path: KeyPath) -> tuple[Items, list[_Mark]]:
    """This goes forwards in time, because then reading and comparing an append costs only what it added."""
    key = str(path[0])
    marks = [(commit.id, commit.place.address) for commit, _ in _versions(checkpoint, key)]
    encoded: list[bytes] = []
    origins: list[_Mark] = []
    previous = None
    for mark in reversed(marks):
        whole = read_checkpoint(checkpoint.place.pack, *mark).state()[key]
        blob = list_under(whole, path[1:]) or Blob(LIST)
        if previous is not None and encoded and (tail := blob.tail_after(previous)) is not None:
            added = appended_items(tail)
            encoded += added
            origins += [mark] * len(added)
        else:
            old, encoded = encoded, split_items(blob) or []
            sources = _unchanged(Items.encoded(old), Items.encoded(encoded))
            origins = [mark if source is None else origins[source] for source in sources]
        previous = blob
    return Items.encoded(encoded), origins


def _nested_origins(checkpoint: Checkpoint, path: KeyPath) -> tuple[Items, list[_Mark]]:
    """For a tuple, a set, or a list inside a model or another list. This decodes every version."""
    key, inner = str(path[0]), path[1:]
    newer = plain(checkpoint.state()[key])
    items = final = Items.of(_reach(newer, inner))
    pending = {index: index for index in range(len(items.signatures))}
    origins: list[_Mark] = [(b"", 0)] * len(pending)
    for commit, before in _versions(checkpoint, key):
        older = _ABSENT if before is None else plain(before)
        inner, was = _earlier(older, newer, inner)
        old = Items.of(was if isinstance(was, list) else [])
        sources = _unchanged(old, items)
        for index in pending:
            origins[index] = commit.id, commit.place.address
        pending = {index: source for index, at in pending.items() if (source := sources[at]) is not None}
        if not pending:
            break
        newer, items = older, old
    return final, origins


def _unchanged(old: Items, new: Items) -> list[int | None]:
    """For each new item, its old index if it was there as it is."""
    alignment = align(old, new)
    sources: list[int | None] = [None] * len(new.signatures)
    for was, now, length in alignment.kept:
        sources[now : now + length] = range(was, was + length)
    for before, after in alignment.rest:
        if before is not None and after is not None and old.signatures[before] == new.signatures[after]:
            sources[after] = before
    return sources


class _Step:
    """The events of one commit that wrote one key."""

    def __init__(self, checkpoint: Checkpoint, key: str) -> None:
        self._checkpoint, self._key = checkpoint, key
        self._writers = [found for found in checkpoint.events() if key in dict(found.event.writes)]

    def credit(self, path: KeyPath, value: Any) -> Attribution:
        writers = self._writers
        if len(writers) > 1 and len(path) > 1:
            # A reducer may have made a message of a text, so the content is looked for as well.
            traces = [value, value.get("content", value)] if isinstance(value, dict) else [value]
            writers = next(filter(None, (self._offers.get(signature(trace)) for trace in traces)), writers)
            writers = [found for found in writers if found.event.kind != "mutation"] or writers
        return Attribution(path, value, self._checkpoint, tuple(writers))

    @cached_property
    def _offers(self) -> dict[str, list[Recorded]]:
        """For every part of what was written, who wrote it."""
        offers = defaultdict(list)
        for found in self._writers:
            written = [plain(blob) for key, blob in found.event.writes if key == self._key]
            for trace in {signature(part) for part in _parts(written)}:
                offers[trace].append(found)
        return offers


def _parts(value: Any) -> Iterator[Any]:
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield part
        yield from _parts(part)
