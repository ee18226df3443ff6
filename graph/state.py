"""The live state of a run: merging writes into it, and learning what changed."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from elsewhen.eventstore import NOTHING, Blob, StoreError, Tracker, decode, encode

from .errors import InvalidUpdateError
from .messages import add_messages
from .program import Program
from .schema import Write
from .types import START, Overwrite

_PURE_REDUCERS = (operator.add, operator.or_, operator.concat, add_messages, max, min)


class State:
    """Values as nodes see them and, if the run is saved, their encodings as of the last `seal`."""

    def __init__(
        self,
        program: Program,
        saved: bool,
        stored: Mapping[str, Blob] = NOTHING,
        warm: Mapping[str, Tracker] = NOTHING,
    ) -> None:
        """`warm` has trackers of stored values that need not be decoded again."""
        self._program, self.saved = program, saved
        self.blobs = dict(stored)
        self.trackers: dict[str, Tracker] = {}
        self.values: dict[str, Any] = {}
        self.defaults: list[tuple[str, Blob]] = []
        """Reducers' starting values that no commit holds yet."""
        self.merged = False
        """Whether the current step's writes are in `values`."""
        self.unseen = False
        """Whether none of the user's code sees the values between their loading and the next `seal`."""
        self._written: dict[str, bool] = {}
        self._followed: list[str] = []
        for key, field in program.fields.items():
            if (blob := stored.get(key)) is not None:
                tracker = warm.get(key) or Tracker(decode(blob, program.classes, strict=True), key, blob)
                self.trackers[key], self.values[key], self.blobs[key] = tracker, tracker.value, tracker.blob
            elif field.start is not None:
                self.values[key] = field.start()
                if saved:
                    self.blobs[key] = self._follow(key, self.values[key])
                    self.defaults.append((key, self.blobs[key]))

    def _follow(self, key: str, value: Any) -> Blob:
        if (tracker := self.trackers.get(key)) is None:
            tracker = self.trackers[key] = Tracker(value, key)
        else:
            tracker.update(value)
        return tracker.blob

    def encode(self, writes: Sequence[Write], alone: bool = False) -> list[tuple[str, Blob]]:
        """Encode a task's writes. If it ran `alone`, one that becomes the value costs only what changed."""
        blobs = []
        for key, value in writes:
            if type(value) is Overwrite:
                blobs.append((key, encode(value.value, key)))
            elif alone and key not in self._program.reducers:
                self._followed.append(key)
                blobs.append((key, self._follow(key, value)))
            else:
                blobs.append((key, encode(value, key)))
        return blobs

    def expect_input(self) -> None:
        """Taking in the input needs no scan for mutation, unless it calls the user's reducers or routers."""
        program = self._program
        pure = all(reducer in _PURE_REDUCERS for reducer in program.reducers.values())
        self.unseen = pure and START not in program.branches

    def merge(self, writes: Iterable[Write]) -> None:
        self.merged = True
        self._written |= apply_writes(self._program, self.values, writes)

    def preview(self, writes: Sequence[Write]) -> dict[str, Any]:
        """The values as they would be after `writes`, leaving both untouched whatever the reducers do."""
        values, reducers = self.values.copy(), self._program.reducers
        at_risk = {key for key, _ in writes if reducers.get(key, max) not in _PURE_REDUCERS}
        for key in at_risk & values.keys():
            values[key] = duplicate(self._program, values[key])
        copies = [
            (key, duplicate(self._program, value) if key in at_risk else value) for key, value in writes
        ]
        apply_writes(self._program, values, copies)
        return values

    def seal(self) -> list[tuple[str, Blob]]:
        """End the step: bring `blobs` up to date, and return the changes that no write accounts for."""
        mutated = []
        if self.saved:
            for key, value in self.values.items():
                if (tracker := self.trackers.get(key)) is None:
                    tracker = self.trackers[key] = Tracker(value, key)
                else:
                    same = tracker.value is value
                    if tracker.update(value, scan=not self.unseen) and not (same and self._explains(key)):
                        mutated.append((key, tracker.blob))
                self.blobs[key] = tracker.blob
        self.merged = self.unseen = False
        self._written.clear()
        self._followed.clear()
        return mutated

    def _explains(self, key: str) -> bool:
        """A reducer may work in place, and a node may return what it changed."""
        return key in self._written and key not in self._followed


def apply_writes(program: Program, values: dict[str, Any], writes: Iterable[Write]) -> dict[str, bool]:
    """Merge one step's writes into `values`. Returns each key written, and whether it was replaced."""
    replaced: dict[str, bool] = {}
    for key, value in writes:
        reducer = program.reducers.get(key)
        if reducer is None or type(value) is Overwrite:
            if replaced.get(key):
                raise InvalidUpdateError(
                    f"At key {key!r}: Can receive only one {'Overwrite' if reducer else 'value'} per step. "
                    "Give the key a reducer, as in Annotated[list, operator.add], or write it from one node."
                )
            values[key] = value.value if type(value) is Overwrite else value
            replaced[key] = True
        elif not replaced.setdefault(key, False):
            values[key] = reducer(values[key], value) if key in values else value
    return replaced


def duplicate(program: Program, value: Any, blob: Blob | None = None) -> Any:
    """A deep copy, as far as `value` allows one. The codec is several times as fast as `deepcopy`."""
    try:
        return decode(blob or encode(value), program.classes, strict=True)
    except StoreError:
        try:
            return copy.deepcopy(value)
        except TypeError:  # It holds a lock or a connection, which a graph without a store may.
            return copy.copy(value)
