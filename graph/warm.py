"""The live state of threads that ran lately, so that their next turn need not decode it."""

from __future__ import annotations

from collections.abc import Mapping

from elsewhen.eventstore import NOTHING, Checkpoint, Tracker

from .program import Program


def take(program: Program, at: Checkpoint) -> Mapping[str, Tracker]:
    return NOTHING


def keep(cursor: object) -> None:
    pass
