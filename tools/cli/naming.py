"""The verbs that name commits and move between them: branch, tag, checkout, reflog and copy."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from elsewhen.eventstore import Checkpoint, Thread, copy_thread, history

from .options import (
    ActorOption,
    JsonOption,
    LimitOption,
    MessageOption,
    OptionalRev,
    RevArgument,
    StoreOption,
    ThreadArgument,
    open_thread,
    who,
)
from .output import Line, columns, counted, moment, say, say_json_list, say_lines
from .rendering import FAINT, HASH, short, status_text

NameArgument = Annotated[str | None, typer.Argument(metavar="NAME", help="Without it, they are listed.")]


def branch(
    thread: ThreadArgument,
    name: NameArgument = None,
    rev: OptionalRev = None,
    rename: Annotated[
        str | None, typer.Option("--rename", metavar="NEW", help="Give branch NAME this name.")
    ] = None,
    message: MessageOption = None,
    actor: ActorOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the branches, start one at a commit, or rename one.

    Example: `elsewhen branch order-1`, or `elsewhen branch order-1 fork-1 --rename promo`
    """
    if rename is not None and (name is None or rev is not None):
        raise typer.BadParameter("name the one branch to rename", param_hint="--rename")
    with open_thread(store, thread) as found:
        if name is None:
            _list(found, "branch", as_json)
        elif rename is not None:
            history.rename_branch(found, name, rename, actor=who(actor), message=message)
            say(f"Branch {name} is now ", (rename, "bold green"), ".")
        else:
            target = history.set_branch(found, name, rev or "HEAD", actor=who(actor), message=message)
            say("Branch ", (name, "bold green"), " starts at ", *_described(target), ". HEAD has not moved.")


def tag(
    thread: ThreadArgument,
    name: NameArgument = None,
    rev: OptionalRev = None,
    delete: Annotated[bool, typer.Option("--delete", "-d", help="Drop the tag; its commit stays.")] = False,
    message: MessageOption = None,
    actor: ActorOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the tags, or give a commit a name that never moves.

    Example: `elsewhen tag order-1 quoted main -m "sent to the customer"`
    """
    if delete and (name is None or rev is not None):
        raise typer.BadParameter("name the one tag to delete", param_hint="--delete")
    with open_thread(store, thread) as found:
        if name is None:
            _list(found, "tag", as_json)
        elif delete:
            history.delete_tag(found, name, actor=who(actor), message=message)
            say(f"Tag {name} is gone; its commit stays.")
        else:
            target = history.set_tag(found, name, rev or "HEAD", actor=who(actor), message=message)
            say("Tag ", (name, "bold yellow"), " names ", *_described(target), ".")


def _described(checkpoint: Checkpoint) -> Line:
    return [short(checkpoint), f" ({history.label(checkpoint)})"]


def _list(thread: Thread, kind: str, as_json: bool) -> None:
    current = thread.summary().branch
    targets = {ref.name: thread.target(ref) for ref in thread.refs() if ref.kind == kind}
    if as_json:
        say_json_list(
            {"name": name, "is_head": name == current} | history.view(at) for name, at in targets.items()
        )
        return
    if kind == "branch" and current is None and (head := thread.head()):
        targets = {"(no branch)": head} | targets
        current = "(no branch)"
    rows: Iterable[Line] = (
        [
            (f"* {name}", "bold green") if name == current else f"  {name}" if kind == "branch" else name,
            short(at),
            (moment(at.commit.time), FAINT),
            status_text(history.status(thread, at)) if kind == "branch" else history.label(at),
        ]
        for name, at in targets.items()
    )
    say_lines(columns(rows))


def checkout(
    thread: ThreadArgument,
    rev: RevArgument,
    to: Annotated[
        Path | None,
        typer.Option("--to", metavar="DIR", help="Write the state there as files, and leave HEAD."),
    ] = None,
    message: MessageOption = None,
    actor: ActorOption = None,
    store: StoreOption = None,
) -> None:
    """Move HEAD, so that get_state and the next run start from there. Nothing runs, and nothing is lost.

    Example: `elsewhen checkout order-1 main`, or `elsewhen checkout order-1 HEAD~2 --to state/`
    """
    with open_thread(store, thread) as found:
        if to is not None:
            target = history.resolve(found, rev)
            files = history.write_state(target, to)
            say(f"Wrote {counted(len(files), 'key')} of ", *_described(target), ". HEAD has not moved.")
            say_lines(columns([str(file), (key, FAINT)] for key, file in files.items()), "  ")
            return
        target = history.checkout(found, rev, actor=who(actor), message=message)
        name = found.summary().branch
        rest = f", on branch {name}." if name else ", on no branch. The next run or edit opens one."
        say("HEAD is at ", *_described(target), rest)


def reflog(
    thread: ThreadArgument, limit: LimitOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """List every move of a branch, a tag or HEAD, newest first.

    Example: `elsewhen reflog order-1 -n 10`
    """
    with open_thread(store, thread) as found:
        moves = islice(history.reflog(found), limit)
        if as_json:
            say_json_list(map(history.view, moves))
            return
        for move in moves:
            by = f" by {move.actor}" if move.actor and move.kind != "commit" else ""
            reason = f": {move.message}" if move.message and move.kind != "commit" else ""
            say(
                ((move.hash or "")[:8].ljust(8), HASH),
                " ",
                (moment(move.time), FAINT),
                " ",
                (move.name, "bold"),
                f": {move.description}{by}{reason}",
            )


def copy(
    thread: ThreadArgument,
    name: Annotated[str, typer.Argument(metavar="NEW", help="The new thread's name.")],
    rev: RevArgument = "HEAD",
    every_branch: Annotated[bool, typer.Option("--all", "-a", help="Copy every branch and tag.")] = False,
    actor: ActorOption = None,
    store: StoreOption = None,
) -> None:
    """Start a new thread from a revision, with the history that led to it.

    Example: `elsewhen copy order-1 experiment before:add_shipping`
    """
    if every_branch and rev != "HEAD":
        raise typer.BadParameter("give either a REV or --all")
    with open_thread(store, thread) as found:
        tip = history.resolve(found, rev)
        made = copy_thread(found, name, None if every_branch else tip, actor=who(actor))
        say(
            "Thread ",
            (name, "bold"),
            " is at ",
            *_described(history.resolve(made)),
            f". {thread} is unchanged.",
        )
