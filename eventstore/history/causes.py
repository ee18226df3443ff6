"""The chain of events that fed a value."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from ..checkpoints import Checkpoint, Recorded
from ..objects import Event
from .changes import changed_keys
from .labels import START, author
from .paths import step_into
from .states import state
from .walking import with_parents


@attrs.frozen
class Cause:
    checkpoint: Checkpoint
    event: Recorded
    wrote: tuple[str, ...]
    """The keys through which it matters; none for an answer to a question."""
    given: tuple[str, ...]
    """The keys that its node was given. Which of them it looked at is not known."""

    @property
    def author(self) -> str:
        return author(self.event.event, self.checkpoint.commit.actor)


def why(checkpoint: Checkpoint, key: str) -> Iterator[Cause]:
    """The event that last changed `key`, those that changed what it was given, and so on, newest first."""
    return _causes(checkpoint, {str(step_into(state(checkpoint), key))})


def _causes(tip: Checkpoint, wanted: set[str]) -> Iterator[Cause]:
    for checkpoint, parent in with_parents(tip):
        if parent is None and checkpoint is not tip and checkpoint.commit.source == "input":
            return  # It holds only the reducers' empty starting values.
        if not (changed := wanted.intersection(changed_keys(parent, checkpoint))):
            continue
        before, after, events = state(parent), state(checkpoint), checkpoint.events()
        nodes: set[str | None] = set()
        replaced: set[str] = set()
        needed: set[str] = set()
        for recorded in reversed(events):
            event = recorded.event
            if wrote := {key: blob for key, blob in event.writes if key in changed}:
                given = tuple(key for key in before if _was_given(event, key))
                # A value that is not what was written went through a reducer, so its past matters too.
                replaced.update(
                    key for key, blob in wrote.items() if key in after and after[key].id == blob.id
                )
                needed.update(given)
                nodes.add(event.node)
                yield Cause(checkpoint, recorded, tuple(wrote), given)
            elif event.kind == "answer" and event.node in nodes:
                yield Cause(checkpoint, recorded, (), ())
        if not (wanted := (wanted - replaced | needed) & before.keys()):
            return


def _was_given(event: Event, key: str) -> bool:
    if event.kind in ("input", "edit") or event.node == START:
        return False
    # The argument of a Send was made by a router, which saw the whole state.
    return event.reads is None or key in event.reads or "given" in event.attachments
