"""Finding the commit at which a run went wrong."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable

from ..checkpoints import Checkpoint, read_checkpoint
from ..errors import Refused
from .walking import ancestry


def bisect(
    tip: Checkpoint,
    is_good: Callable[[Checkpoint], object],
    *,
    good: Checkpoint | None = None,
    every: bool = False,
) -> Checkpoint | None:
    """The first commit that leads to `tip`, after `good`, and fails `is_good`. None if there is none.

    It halves the range, which assumes that a run stays wrong once it has gone wrong. With `every` it
    tries each commit in turn, and so also finds a fault that went away again.
    """
    marks = []
    for checkpoint in ancestry(tip):
        if good is not None and checkpoint.id == good.id:
            break
        marks.append((checkpoint.id, checkpoint.place.address))
    else:
        if good is not None:
            raise Refused(f"{good.hash[:8]} does not lead to {tip.hash[:8]}", "Name one of its ancestors.")
    marks.reverse()

    def fails(mark: tuple[bytes, int]) -> bool:
        return not is_good(read_checkpoint(tip.place.pack, *mark))

    if every:
        first = next(filter(fails, marks), None)
    elif marks and fails(marks[-1]):
        first = marks[bisect_left(marks, True, hi=len(marks) - 1, key=fails)]
    else:
        first = None
    return None if first is None else read_checkpoint(tip.place.pack, *first)
