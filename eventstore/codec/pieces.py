"""An encoding kept in pieces beside the objects it came from, so that only changed pieces are made again.

A `Chunk` is a run of neighbouring values with their bytes and a snapshot. A `Branch` is a large
container, cut into chunks and further branches. Following a new value builds new pieces and shares the
old ones, so a failure half way leaves everything as it was.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from math import isqrt
from typing import Any

from .classes import layout_of
from .encoder import encode_items, spell
from .errors import Unfit
from .layouts import ModelLayout, ObjectLayout
from .shapes import Inert, Kind
from .snapshot import IMMUTABLE, Snapshot, same
from .standard import FORM_OF_CLASS
from .wire import array_header, map_header, pack, split, split_groups

LARGE = 1024
"""Below this many bytes, encoding a container again is as quick as finding what changed in it."""
_FEW = 64
_MAX_BRANCH_DEPTH = 8


def open_up(value: Any) -> tuple[bytes, list[Any]] | None:
    """The bytes that start a container's encoding, and the values that follow them."""
    cls = type(value)
    if cls is list:
        return array_header(len(value)), value[:]
    if cls is dict:
        children = [None] * (2 * len(value))
        children[::2], children[1::2] = value, value.values()
        return map_header(len(value)), children
    if cls in IMMUTABLE or cls in FORM_OF_CLASS or cls is Inert:
        return None
    try:
        layout = layout_of(cls)
        if not isinstance(layout, ObjectLayout | ModelLayout):
            return None
        marker, *children = spell(*layout.describe(value))
    except Unfit:
        return None
    return None if marker.code == Kind.MESSAGE else (array_header(len(children) + 1) + pack(marker), children)


class Chunk:
    __slots__ = ("clean", "data", "snapshot", "values")

    def __init__(self, values: list[Any], data: bytes, snapshot: Snapshot | None = None) -> None:
        self.values, self.data, self.snapshot = values, data, snapshot or Snapshot(values)
        self.clean = True

    def check(self) -> bool:
        self.clean = self.snapshot.intact()
        return self.clean

    def encoded(self) -> Iterator[bytes]:
        yield self.data


class Branch:
    __slots__ = ("children", "clean", "depth", "head", "pieces", "values")

    def __init__(self, value: Any, head: bytes, children: list[Any], pieces: list[Piece], depth: int) -> None:
        self.values, self.head, self.children, self.pieces = [value], head, children, pieces
        self.depth = depth
        """That of the children."""
        self.clean = True

    def check(self) -> bool:
        """Scans everything, and leaves each piece marked as clean or not."""
        value = self.values[0]
        opened = (self.head, value) if type(value) is list else open_up(value)
        self.clean = opened is not None and opened[0] == self.head and same(opened[1], self.children)
        for piece in self.pieces:
            if not piece.check():
                self.clean = False
        return self.clean

    def encoded(self) -> Iterator[bytes]:
        return chain([self.head], self.body())

    def body(self) -> Iterator[bytes]:
        return chain.from_iterable(piece.encoded() for piece in self.pieces)

    def is_start_of(self, items: list[Any]) -> bool:
        """Whether the list `items` is this one, as it was encoded, and perhaps more. Call `check` first."""
        unchanged = self.clean or all(piece.clean for piece in self.pieces)
        return unchanged and same(items[: len(self.children)], self.children)

    def extended(self, items: list[Any], tail: bytes) -> Branch:
        """The branch for a list that this one starts, given the encoding of its further items."""
        added, pieces = items[len(self.children) :], self.pieces[:]
        if added:
            _append(pieces, _cut(added, tail, items, self.depth))
        return Branch(items, array_header(len(items)), items[:], pieces, self.depth)

    def follow(self, value: Any, key: str) -> Piece:
        """The piece for `value`, which takes this one's place. Call `check` first."""
        if type(value) is type(self.values[0]) is list and self.is_start_of(value):
            return self.extended(value, encode_items(value[len(self.children) :], key, self.depth))
        opened = open_up(value)
        if opened is None:
            return Chunk([value], encode_items([value], key, self.depth - 1))
        head, children = opened
        plan = self._match(children)
        known = self._known_encodings(plan)
        pieces: list[Piece] = []
        for step in plan:
            if isinstance(step, list):
                _append(pieces, _cut(step, _encode_reusing(step, known, key, self.depth), value, self.depth))
            else:
                _append(pieces, [step[0].follow(step[1], key) if isinstance(step, tuple) else step])
        return Branch(value, head, children, pieces, self.depth)

    def _match(self, children: list[Any]) -> list[Step]:
        """Covers `children` with old pieces where they still fit."""
        by_first = {id(piece.values[0]): piece for piece in self.pieces if piece.clean}
        by_position, at = {}, 0
        for piece in self.pieces:
            by_position[at] = piece
            at += len(piece.values)
        plan: list[Step] = []
        at, end = 0, len(children)
        while at < end:
            child, placed, start = children[at], by_position.get(at), at
            # Each is tried once by identity, or a value that recurs would have it tried again and again.
            for old in (placed, by_first.pop(id(child), None)):
                if old and old.clean and same(old.values, children[at : at + len(old.values)]):
                    plan.append(old)
                    at += len(old.values)
                    break
            else:
                at += 1
                if isinstance(placed, Branch):
                    plan.append((placed, child))
                    continue
                while at < end and at not in by_position and id(children[at]) not in by_first:
                    at += 1
                if plan and isinstance(plan[-1], list):
                    plan[-1] += children[start:at]
                else:
                    plan.append(children[start:at])
        return plan

    def _known_encodings(self, plan: list[Step]) -> dict[int, bytes]:
        """By identity, the bytes of the values in clean chunks that the plan breaks up."""
        wanted = set(map(id, chain.from_iterable(step for step in plan if isinstance(step, list))))
        kept = set(map(id, plan))
        known: dict[int, bytes] = {}
        for piece in self.pieces:
            broken = isinstance(piece, Chunk) and piece.clean and id(piece) not in kept
            if broken and not wanted.isdisjoint(map(id, piece.values)):
                known.update(zip(map(id, piece.values), split(b"".join(piece.encoded())), strict=True))
        return known


Piece = Chunk | Branch
Step = Piece | tuple[Branch, Any] | list[Any]
"""An old piece to keep, an old branch and the value for it to follow, or values that need new pieces."""


def piece_for(value: Any, data: bytes, depth: int) -> Piece:
    """The piece for a value that stands `depth` levels deep and is encoded as `data`."""
    opened = open_up(value) if len(data) >= LARGE and depth < _MAX_BRANCH_DEPTH else None
    if opened is None or not data.startswith(opened[0]):  # Its class may have changed since it was stored.
        return Chunk([value], data)
    head, children = opened
    return Branch(value, head, children, _cut(children, data[len(head) :], value, depth + 1), depth + 1)


def branch_for_list(items: list[Any], body: bytes) -> Branch:
    """The branch for a whole blob that is a list. Such a list does not count as a level."""
    return Branch(items, array_header(len(items)), items[:], _cut(items, body, items, 0), 0)


def _cut(values: list[Any], data: bytes, container: Any, depth: int) -> list[Piece]:
    """Pieces for some of the children of `container`, given their encodings one after another."""
    if not values:
        return []
    length = len(container) if type(container) in (list, dict) else 0
    if type(container) is not list and length <= _FEW and len(data) >= LARGE:
        pieces: list[Piece] = []
        for value, encoded in zip(values, split(data), strict=True):
            _append(pieces, [piece_for(value, encoded, depth)])
        return pieces
    each = max(_FEW // 2, isqrt(length))
    groups = enumerate(split_groups(data, len(values), each))
    return [Chunk(values[at * each : (at + 1) * each], group) for at, group in groups]


def _append(pieces: list[Piece], more: list[Piece]) -> None:
    """Joins small neighbours, because every chunk adds to the cost of a scan."""
    last, first = pieces[-1] if pieces else None, more[0]
    if isinstance(last, Chunk) and isinstance(first, Chunk):
        few = len(last.values) + len(first.values) <= _FEW and len(first.values) <= _FEW // 4
        if few and len(last.data) + len(first.data) <= _FEW * LARGE:
            pieces[-1] = Chunk(
                last.values + first.values, last.data + first.data, last.snapshot + first.snapshot
            )
            more = more[1:]
    pieces += more


def _encode_reusing(values: list[Any], known: dict[int, bytes], key: str, depth: int) -> bytes:
    found = list(map(known.get, map(id, values)))
    new = [value for value, data in zip(values, found, strict=True) if data is None]
    encoded = encode_items(new, key, depth)
    if len(new) == len(values):
        return encoded
    fresh = iter(split(encoded))
    return b"".join([data or next(fresh) for data in found])
