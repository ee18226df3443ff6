"""How a run ends: what ran, where the thread stands, and how that compares with the original."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import typer

from elsewhen.eventstore import history

from .output import Line, complain, say_json, say_lines
from .rendering import FAINT, change_lines, short, status_lines, status_text

if TYPE_CHECKING:
    from ..outcomes import Outcome

_MOST_CHANGES = 20


def report(thread: str, outcome: Outcome, as_json: bool = False, options: Sequence[str] = ()) -> None:
    """Print it, and exit with 1 if the run failed. `options` are those that a `resume` would need again."""
    from ..loading import users_frames

    error = outcome.error
    if as_json:
        values = history.value_at(outcome.head)
        say_json(history.view(outcome) | {"error": error and repr(error), "values": values})
    else:
        say_lines(_lines(shlex.quote(thread), outcome, shlex.join(["elsewhen", "resume", thread, *options])))
    if outcome.ignored:
        keys = ", ".join(map(repr, outcome.ignored))
        complain(f"the graph has no place for {keys}, which was ignored", kind="warning")
    if error is not None:
        hint = [*users_frames(error), "The steps before it are stored, and `resume` continues from there."]
        complain(f"the run stopped with {type(error).__name__}: {error}", "\n".join(hint))
        raise typer.Exit(1)


def _tally(nodes: list[str]) -> str:
    return ", ".join(node if count == 1 else f"{node} x{count}" for node, count in Counter(nodes).items())


def _lines(thread: str, outcome: Outcome, resume: str) -> Iterator[Line]:
    status, comparison = outcome.status, outcome.comparison
    reused = f" Reused the recorded result of {_tally(outcome.reused)}." if outcome.reused else ""
    idle = "No node finished." if outcome.error or status.questions else "No node ran."
    yield [f"Ran {_tally(outcome.ran)}." if outcome.ran else idle, reused]
    yield [
        "Branch ",
        (outcome.branch or "-", "bold green"),
        " has " if status.kind == "failed" else " is ",
        status_text(status),
        ", at ",
        short(outcome.head),
        ".",
    ]
    if status.questions:
        yield from (["  ", *line] for line in status_lines(status))
        yield [(f"  Answer with: {resume} --answer ...", FAINT)]
    for reason in outcome.held:
        yield [("  " + reason.partition(" Run again with")[0], "yellow")]
    if outcome.held:
        yield [(f"  To let that happen again: {resume} --repeat-effects", FAINT)]
    if comparison is None:
        return
    if not comparison.changes:
        yield ["The outcome ", ("matches", "green"), " the original."]
    else:
        yield [
            "The outcome " if status.kind == "finished" else "So far, the state ",
            ("differs", "yellow"),
            " from the original:",
        ]
        yield from (["  ", *line] for line in change_lines(comparison.changes[:_MOST_CHANGES]))
        if len(comparison.changes) > _MOST_CHANGES:
            yield [(f"  … see all with: elsewhen diff {thread} {comparison.original.hash[:8]}", FAINT)]
    yield [
        "The original is still on branch ",
        (comparison.branch or "-", "bold green"),
        ", at ",
        short(comparison.original),
        ".",
    ]
