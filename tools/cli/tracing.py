"""The verbs that find where a value came from: blame, why and bisect."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Annotated

import typer

from elsewhen.eventstore import Checkpoint, Refused, decode, history, to_json

from .options import (
    JsonOption,
    LimitOption,
    OptionalRev,
    RevArgument,
    StoreOption,
    ThreadArgument,
    open_thread,
)
from .output import Line, columns, moment, say, say_json, say_json_list, say_lines
from .rendering import FAINT, brief, change_lines, clipped, short
from .showing import PathArgument, rev_and_path

_ROWS_ALIGNED_TOGETHER = 1000


def blame(
    thread: ThreadArgument,
    rev: OptionalRev = None,
    path: PathArgument = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say who wrote each key and list item, when, in which commit and with which code.

    Example: `elsewhen blame order-1`, or `elsewhen blame chat main messages`
    """
    with open_thread(store, thread) as found:
        rows = history.blame(*rev_and_path(found, rev, path))
        if as_json:
            say_json_list(map(history.view, rows))
            return
        headings = ["COMMIT", "WHEN", "WHO", "CODE", "PATH", "VALUE"]
        while page := [_blame_row(row) for row in islice(rows, _ROWS_ALIGNED_TOGETHER)]:
            say_lines(columns(page, headings))
            headings = []


def _blame_row(row: history.Attribution) -> Line:
    events = [recorded.event for recorded in row.events]
    time = events[-1].time if events else row.checkpoint.commit.time
    codes = {event.code for event in events if event.code}
    return [
        short(row.checkpoint),
        (moment(time), FAINT),
        (clipped(row.author, 40), "bold"),
        (codes.pop()[:10] if len(codes) == 1 else "several" if codes else "-", FAINT),
        (history.format_path(row.path), "cyan"),
        brief(row.value, 60),
    ]


def why(
    thread: ThreadArgument,
    rev: OptionalRev = None,
    key: Annotated[str | None, typer.Argument(metavar="KEY", help="A key of the state.")] = None,
    limit: LimitOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Trace a key back through the events that fed it, to the input.

    Example: `elsewhen why order-1 total`, or `elsewhen why order-1 main total`
    """
    if rev is None:
        raise typer.BadParameter(
            "name the key to trace, as in `elsewhen why order-1 total`", param_hint="KEY"
        )
    rev, key = ("HEAD", rev) if key is None else (rev, key)
    with open_thread(store, thread) as found:
        checkpoint = history.resolve(found, rev)
        if key not in history.state(checkpoint) and len(path := history.parse_path(key)) > 1:
            raise Refused(f"`why` traces whole keys, such as {path[0]!r}", f"`blame` says who wrote {key}.")
        causes = islice(history.why(checkpoint, key), limit)
        if as_json:
            say_json_list(map(history.view, causes))
        else:
            say(
                (key, "cyan"),
                " is ",
                brief(history.value_at(checkpoint, [key])),
                " at ",
                short(checkpoint),
                ", because",
            )
            say_lines(chain.from_iterable(map(_cause_lines, causes)), "  ")


def _cause_lines(cause: history.Cause) -> Iterator[Line]:
    event, commit = cause.event.event, cause.checkpoint.commit
    reason = f": {commit.message}" if event.kind == "edit" and commit.message else ""
    given = f", given {history.names(cause.given)}" if cause.given else ""
    yield [
        short(cause.checkpoint),
        " ",
        (moment(event.time), FAINT),
        " ",
        (cause.author, "bold"),
        reason,
        (given, FAINT),
    ]
    for key, blob in event.writes if cause.wrote else event.attachments.items():
        if key in (cause.wrote or ["value"]):
            yield [
                "    ",
                (key if cause.wrote else f"to {event.node}", "cyan"),
                ": ",
                brief(to_json(decode(blob))),
            ]


def bisect(
    thread: ThreadArgument,
    rev: RevArgument = "HEAD",
    check: Annotated[
        str | None,
        typer.Option(
            "--check",
            metavar="EXPRESSION",
            help="Python that is true of a good state, whose keys are its variables.",
        ),
    ] = None,
    run: Annotated[
        str | None,
        typer.Option(
            "--run",
            metavar="COMMAND",
            help="A shell command that reads the state as JSON and exits with 0 if it is good.",
        ),
    ] = None,
    good: Annotated[
        str | None, typer.Option("--good", metavar="REV", help="Search only after this commit.")
    ] = None,
    every: Annotated[
        bool, typer.Option("--every", help="Try each commit, for a fault that comes and goes.")
    ] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the first commit at which a check fails. Exits with 1 if none does.

    Example: `elsewhen bisect order-1 --check 'total > 450'`, or `--run 'python check.py'`
    """
    if (check is None) == (run is None):
        raise typer.BadParameter("give either --check or --run")
    with open_thread(store, thread) as found:
        tip, start = history.resolve(found, rev), None if good is None else history.resolve(found, good)
        is_good = _command_check(run or "") if check is None else _expression_check(check, tip)
        first = history.bisect(tip, is_good, good=start, every=every)
        if first is None:
            where = "every commit" if every else rev
            raise Refused(
                f"the check passes at {where}",
                None if every else "--every finds a fault that went away again.",
            )
        changes = history.diff(first.parent(), first)
        if as_json:
            say_json(history.view(first) | {"changes": history.view(changes)})
        else:
            ran = history.names(history.nodes_run(first))
            say(
                "The first commit that fails is ",
                short(first),
                " ",
                (history.label(first), "bold"),
                f", after {ran}" if ran else "",
            )
            say_lines(change_lines(changes), "  ")


def _expression_check(expression: str, tip: Checkpoint) -> Callable[[Checkpoint], object]:
    """A state that does not yet hold what the expression looks at is good. The tip's must hold it."""
    try:
        code = compile(expression.strip(), "--check", "eval")
    except SyntaxError as error:
        raise typer.BadParameter(
            f"this is not a Python expression: {error.msg}", param_hint="--check"
        ) from None

    def is_good(checkpoint: Checkpoint) -> object:
        state = history.value_at(checkpoint)
        try:
            return eval(code, {"state": state} | state | {"__builtins__": __builtins__})
        except Exception as error:
            if isinstance(error, NameError | LookupError) and checkpoint.id != tip.id:
                return True
            raise Refused(
                f"the check raised {type(error).__name__} at {checkpoint.hash[:8]}: {error}",
                f"The state there has {', '.join(state) or 'no keys'}, as JSON shows them.",
            ) from error

    return is_good


def _command_check(command: str) -> Callable[[Checkpoint], object]:
    def is_good(checkpoint: Checkpoint) -> bool:
        state = json.dumps(history.value_at(checkpoint)).encode()
        done = subprocess.run(
            command, shell=True, input=state, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
        )
        lines: Iterable[str] = done.stdout.decode(errors="replace").splitlines()[-3:]
        verdict = ("good", "green") if done.returncode == 0 else (f"bad (exit {done.returncode})", "red")
        say(short(checkpoint), " ", verdict, " ", (history.label(checkpoint), FAINT), err=True)
        for line in lines:
            say(("    " + line, FAINT), err=True)
        if not 0 <= done.returncode < 126:
            raise Refused(f"the command could not be run, or was killed (exit {done.returncode})")
        return done.returncode == 0

    return is_good
