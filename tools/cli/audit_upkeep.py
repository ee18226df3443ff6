"""The verbs that remove and maintain: erase, prune, gc, backup and stats."""

from __future__ import annotations

import re
import sys
from datetime import timedelta
from typing import Annotated

import attrs
import typer

from elsewhen.eventstore import Refused, audit

from .options import (
    ActorOption,
    JsonOption,
    MessageOption,
    OptionalThread,
    StoreOption,
    ThreadArgument,
    open_store,
    who,
)
from .output import columns, complain, counted, escaped, progress, say, say_json, say_lines, size

_AGE = re.compile(r"(\d{1,5}) ?(s|min|h|d|w|y|(?:second|minute|hour|day|week|year)s?)")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}


def erase(
    thread: ThreadArgument,
    message: Annotated[
        str,
        typer.Option(
            "--message", "-m", metavar="TEXT", help="Why. It is kept for good, so name no person in it."
        ),
    ],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    actor: ActorOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove a thread's content for good. The journal keeps who did it, when and why.

    Example: `elsewhen erase order-17 -m "erasure request 2291"`
    """
    with open_store(store) as opened:
        opened.thread(thread)
        if not yes:
            _confirm(f"Erase thread {escaped(repr(thread))} and all its branches for good?")
        with progress("Purging") as shown:
            done = audit.erase(opened, thread, message=message, actor=who(actor), progress=shown)
    if as_json:
        say_json(attrs.asdict(done) | {"purged": done.purged})
        return
    say(f"Erased thread {thread!r}. The journal knows it as #{done.number}.")
    if done.purged:
        say("The file was rewritten without it. Backups, bundles and copies keep it.")
    else:
        complain(f"its bytes remain until `elsewhen gc` runs: {done.obstacle}", kind="warning")


def _confirm(question: str) -> None:
    try:
        agreed = typer.confirm(question, err=True)
    except typer.Abort:
        agreed = False
    if not agreed:
        raise Refused(
            "nothing was erased", None if sys.stdin.isatty() else "Pass --yes to erase without asking."
        )


def _age(text: str) -> timedelta:
    if (match := _AGE.fullmatch(text.strip().lower())) is None:
        raise typer.BadParameter(f"{text!r} is not an age such as 90min, 12h, 30d, 6w or 2y")
    return timedelta(seconds=int(match[1]) * _SECONDS[match[2][0]])


def prune(
    thread: OptionalThread = None,
    older_than: Annotated[
        timedelta | None,
        typer.Option(parser=_age, metavar="AGE", help="Commits older than this, such as 30d."),
    ] = None,
    abandoned: Annotated[
        bool, typer.Option("--abandoned", help="Commits that are only on fork-N branches that HEAD has left.")
    ] = False,
    keep_last: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="All but the last N of each branch.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Only say what would go.")] = False,
    message: MessageOption = None,
    actor: ActorOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove the commits that meet all the given conditions. HEAD and tagged commits stay.

    Example: `elsewhen prune --abandoned --older-than 30d --dry-run`
    """
    if older_than is None and keep_last is None and not abandoned:
        raise typer.BadParameter("give --older-than, --abandoned or --keep-last")
    with open_store(store) as opened:
        done = audit.prune(
            opened,
            thread,
            older_than=older_than,
            abandoned=abandoned,
            keep_last=keep_last,
            dry_run=dry_run,
            actor=who(actor),
            message=message,
        )
    if as_json:
        say_json({"dry_run": dry_run, "threads": [attrs.asdict(pruned) for pruned in done]})
    elif not done:
        say("Nothing to prune.")
    else:
        rows = ((one.thread, f"{len(one.commits):,}", f"{one.kept:,}") for one in done)
        say_lines(columns(rows, ("THREAD", "WOULD GO" if dry_run else "PRUNED", "KEPT")))
        total = counted(sum(len(one.commits) for one in done), "commit")
        say(f"Would prune {total}." if dry_run else f"Pruned {total}. The bytes remain until `elsewhen gc`.")


def gc(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Rewrite the store so that nothing erased or pruned remains in it.

    Example: `elsewhen gc`
    """
    with open_store(store) as opened, progress("Rewriting") as shown:
        done = audit.gc(opened, progress=shown)
    if as_json:
        say_json(attrs.asdict(done))
    elif done.before is None or done.after is None:
        say("Rewrote the tables.")
    else:
        say(f"Rewrote the file: {size(done.before)} before, {size(done.after)} now.")


def backup(
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="A new folder for the copy.")],
    store: StoreOption = None,
) -> None:
    """Make a consistent, private copy of the store, even while others write to it.

    Example: `elsewhen backup backups/monday`
    """
    with open_store(store) as opened, progress("Copying") as shown:
        audit.backup(opened, folder, progress=shown)
    say(f"Copied the store to {folder}. It is a store like any other: name it with --store.")


def stats(thread: OptionalThread = None, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Show where the bytes are: by table and thread, or in one thread by state key.

    Example: `elsewhen stats order-17`
    """
    with open_store(store) as opened:
        found = audit.stats(opened) if thread is None else audit.thread_stats(opened.thread(thread))
    if as_json:
        say_json(attrs.asdict(found))
    elif isinstance(found, audit.StoreStats):
        entries = counted(found.entries, "journal entry", "journal entries")
        say(f"{counted(found.threads, 'thread')}, {found.erased:,} erased, {entries}")
        parts = dict(found.tables)
        if found.file is not None:
            parts |= {"slack and free pages": found.file - sum(parts.values()), "the whole file": found.file}
        _sizes("PART", parts)
        _sizes("LARGEST THREADS", found.largest)
    else:
        say(
            f"{counted(found.commits, 'commit')} and {counted(found.events, 'event')} in {size(found.stored)}"
        )
        _sizes("KEY, BEFORE COMPRESSION", found.keys | {"(commits, events, trees and notes)": found.rest})


def _sizes(heading: str, sizes: dict[str, int]) -> None:
    if sizes:
        say()
        say_lines(columns(((name, size(count)) for name, count in sizes.items()), (heading, "SIZE")))
