"""The verbs that list: threads, log and effects."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated

import typer

from elsewhen.eventstore import Thread, history

from .lanes import Lanes
from .options import (
    JsonOption,
    LimitOption,
    RevArgument,
    SinceOption,
    StoreOption,
    ThreadArgument,
    open_store,
    open_thread,
)
from .output import Line, Part, columns, moment, say, say_json_list, say_lines, size
from .rendering import FAINT, change_lines, clipped, ref_names, short, stat_lines, status_text


def threads(
    match: Annotated[
        str | None, typer.Argument(metavar="PATTERN", help="A part of the name, or a pattern like 'order-*'.")
    ] = None,
    status: Annotated[history.StatusKind | None, typer.Option(help="Only those that stand so.")] = None,
    since: SinceOption = None,
    limit: LimitOption = None,
    offset: Annotated[int, typer.Option(min=0, metavar="N", help="Skip the first N.")] = 0,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the threads, the last changed first.

    Example: `elsewhen threads --status waiting --since 2d -n 20`
    """
    with open_store(store) as opened:
        found = history.list_threads(
            opened, match=match, kind=status, since=since, limit=limit, offset=offset
        )
    if as_json:
        say_json_list(map(history.view, found))
    elif not found:
        say(
            "No threads match." if match or status or since or offset else "The store has no threads yet.",
            err=True,
        )
    else:
        rows: Iterable[Line] = (
            [row.name, status_text(row.status), row.branch or "-", moment(row.updated), size(row.size)]
            for row in found
        )
        say_lines(columns(rows, ["THREAD", "STATUS", "BRANCH", "LAST CHANGE", "SIZE"]))


def log(
    thread: ThreadArgument,
    rev: RevArgument = "HEAD",
    every_branch: Annotated[bool, typer.Option("--all", "-a", help="Every branch.")] = False,
    limit: LimitOption = None,
    patch: Annotated[bool, typer.Option("--patch", "-p", help="Show what each commit changed.")] = False,
    stat: Annotated[bool, typer.Option("--stat", help="Count what each commit changed, by key.")] = False,
    key: Annotated[
        str | None, typer.Option("--key", metavar="PATH", help="Only commits that changed this.")
    ] = None,
    node: Annotated[
        str | None, typer.Option("--node", metavar="NAME", help="Only steps in which it ran.")
    ] = None,
    actor: Annotated[str | None, typer.Option("--actor", metavar="NAME", help="Only this person's.")] = None,
    since: SinceOption = None,
    subgraphs: Annotated[bool, typer.Option(help="Show the steps inside subgraphs.")] = True,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Draw a thread's history, newest first.

    Example: `elsewhen log order-1 --all`, or `elsewhen log order-1 -p --key total`
    """
    with open_thread(store, thread) as found:
        tips = (
            history.all_tips(found)
            if every_branch
            else None
            if rev == "HEAD"
            else [history.resolve(found, rev)]
        )
        entries = islice(
            history.log(found, tips, nested=subgraphs, key=key, node=node, actor=actor, since=since), limit
        )

        changed = (
            history.with_changes(entries, key or ()) if patch or stat else ((one, []) for one in entries)
        )
        lines = (
            (entry, [*stat_lines(changes if stat else ()), *change_lines(changes if patch else ())])
            for entry, changes in changed
        )
        if as_json:
            say_json_list(
                history.view(entry) | ({"changes": history.view(changes)} if patch or stat else {})
                for entry, changes in changed
            )
        elif not draw_log(found, lines, joined=not (key or node or actor)):
            _explain_empty_log(found, key, node)


def _explain_empty_log(thread: Thread, key: str | None, node: str | None) -> None:
    """A misspelt key or node gets its near matches."""
    head = thread.head()
    if head is not None and key:
        history.value_at(head, key)
    if head is not None and node:
        history.resolve(thread, f"after:{node}")
    say("No commits match." if head else "The thread has no commits yet.", err=True)


def draw_log(
    thread: Thread, entries: Iterable[tuple[history.LogEntry, list[Line]]], *, joined: bool = True
) -> bool:
    """Print each entry with its lines, and say whether there were any. A filtered log is not `joined`."""
    lanes, names, any_shown = Lanes(), ref_names(thread), False
    for entry, details in entries:
        checkpoint, any_shown = entry.checkpoint, True
        if joined and not entry.depth:
            if row := lanes.join(checkpoint.id):
                say((row, FAINT))
            mark = "◆" if checkpoint.commit.source == "update" else "●"
            left, inset = lanes.place(checkpoint.id, entry.parent.id if entry.parent else None, mark), ""
        else:
            inset = "  " * entry.depth
            left = (lanes.between() or "  ") + inset + "○ " if joined else inset
        say(left, *_headline(thread, entry, names.get(checkpoint.id, [])))
        say_lines(details, f"{lanes.between()}{inset}    ")
    return any_shown


def _headline(thread: Thread, entry: history.LogEntry, names: list[Part]) -> Iterator[Part]:
    checkpoint, commit = entry.checkpoint, entry.checkpoint.commit
    yield from (short(checkpoint), " ", (moment(commit.time), FAINT), " ")
    if commit.namespace:
        yield f"{history.subgraph_name(commit.namespace)}: ", "magenta"
    yield clipped(history.label(checkpoint), 120), "bold" if commit.source == "update" else ""
    yield from names
    if commit.source == "loop" and (
        ran := [name for name in history.nodes_run(checkpoint) if name != "__start__"]
    ):
        keys = history.names(history.changed_keys(entry.parent, checkpoint))
        yield f"  {history.names(ran)} changed {keys or 'nothing'}", FAINT
    if names and (status := history.status(thread, checkpoint)).kind in ("waiting", "failed"):
        yield from ("  ", status_text(status))


def effects(thread: ThreadArgument, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """List the declared side effects that fired, on every branch.

    Example: `elsewhen effects case-7`
    """
    with open_thread(store, thread) as found:
        fired = history.effects(found)
        if as_json:
            say_json_list(map(history.view, fired))
        elif not fired:
            say('No effects fired. A node declares one with add_node(..., effects="...").', err=True)
        else:
            rows: Iterable[Line] = (
                [
                    short(e.event),
                    moment(e.time),
                    e.node or "",
                    e.effect,
                    e.outcome,
                    history.names(e.branches),
                    (e.key or "", FAINT),
                ]
                for e in fired
            )
            say_lines(
                columns(
                    rows, ["EVENT", "STARTED", "NODE", "EFFECT", "OUTCOME", "BRANCHES", "IDEMPOTENCY KEY"]
                )
            )
