"""A live value and its encoding, kept in step at the cost of what changed."""

from __future__ import annotations

from typing import Any

from ..blobs import Blob
from .encoder import encode, encode_items
from .errors import UnstorableValue
from .pieces import Branch, Piece, branch_for_list, piece_for
from .snapshot import IMMUTABLE
from .wire import LIST, VALUE


class Tracker:
    """Follows the value of one state key from step to step. Use it from one thread at a time.

    Pass `blob` if `value` was just decoded from it or encoded to it.
    """

    __slots__ = ("_piece", "blob", "key", "value")

    def __init__(self, value: Any, key: str = "value", blob: Blob | None = None) -> None:
        self.value, self.key = value, key
        self.blob = encode(value, key) if blob is None else blob
        self._piece = _watch(value, self.blob)

    def intact(self) -> bool:
        """Whether `value` still encodes as `blob`."""
        return self._piece is None or self._piece.check() or not self._really_mutated()

    def update(self, value: Any, blob: Blob | None = None, *, scan: bool = True) -> bool:
        """Follow `value`, and return whether the value tracked until now was mutated in place.

        `blob` is the encoding of `value`, if the caller has just made it. `self.blob` stays the same object
        if its bytes do not change. After `UnstorableValue` the tracker is as it was.
        Without `scan`, a mutation since the last scan is left for the next one to find.
        """
        is_same = value is self.value
        if self._piece is None and type(value) in IMMUTABLE:
            if not is_same:
                new = encode(value, self.key) if blob is None else blob
                self.value, self.blob = value, new if new.data != self.blob.data else self.blob
            return False
        clean = self._piece is None or (not scan and self._piece.clean) or self._piece.check()
        if clean and is_same:
            return False
        mutated = not clean and not is_same and self._really_mutated()
        self._piece, new = self._follow(value, blob)
        self.value = value
        if _differ(new, self.blob):
            self.blob = new
            return mutated or is_same
        return mutated

    def extended(self, items: list[Any], blob: Blob) -> Tracker:
        """A tracker of a new list: the one last followed, then `items`. `blob` must be its encoding.

        Nothing is scanned or encoded, so the new tracker still notices what was mutated before.
        """
        piece, tail = self._piece, blob.tail_after(self.blob)
        if not isinstance(piece, Branch) or type(self.value) is not list or tail is None:
            raise ValueError("only a list can be extended, and only by appending")
        longer = Tracker(None, self.key, blob)
        longer.value = piece.children + items
        longer._piece = piece.extended(longer.value, tail)
        return longer

    def _really_mutated(self) -> bool:
        """The scan also trips when an object gives way to its equal. Only the bytes can tell."""
        try:
            return _differ(self._follow(self.value, None)[1], self.blob)
        except UnstorableValue:
            return True

    def _follow(self, value: Any, blob: Blob | None) -> tuple[Piece | None, Blob]:
        old = self._piece
        if isinstance(old, Branch) and type(value) is type(self.value):
            try:
                return self._follow_branch(old, value, blob)
            except UnstorableValue:
                pass  # Encoding the whole value raises it again, with the whole path.
        if blob is None:
            blob = encode(value, self.key)
        return _watch(value, blob), blob

    def _follow_branch(self, old: Branch, value: Any, blob: Blob | None) -> tuple[Piece, Blob]:
        if type(value) is list and old.is_start_of(value):
            tail = encode_items(value[len(old.children) :], self.key)
            return old.extended(value, tail), blob or (self.blob.extended(tail) if tail else self.blob)
        new = old.follow(value, self.key)
        if type(value) is list and isinstance(new, Branch):
            return new, blob or Blob(b"".join([LIST, *new.body()]))
        return new, blob or Blob(b"".join([VALUE, *new.encoded()]))


def _watch(value: Any, blob: Blob) -> Piece | None:
    if type(value) in IMMUTABLE:
        return None
    body = blob.data[1:]
    return branch_for_list(value, body) if type(value) is list else piece_for(value, body, 0)


def _differ(new: Blob, old: Blob) -> bool:
    return new is not old and (new.size != old.size or new.data != old.data)
