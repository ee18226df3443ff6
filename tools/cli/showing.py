"""The verbs that look at one or two commits: show and diff."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated

import typer

from elsewhen.eventstore import (
    Blob,
    Checkpoint,
    NotFound,
    Recorded,
    Thread,
    decode,
    decode_item,
    did_you_mean,
    history,
    split_items,
    to_json,
)

from .options import JsonOption, OptionalRev, RevArgument, StoreOption, ThreadArgument, open_thread
from .output import Line, columns, counted, moment, say, say_json, say_json_list, say_lines
from .rendering import (
    FAINT,
    HASH,
    change_lines,
    event_lines,
    item_lines,
    named_lines,
    ref_names,
    short,
    stat_lines,
    status_lines,
    value_lines,
)

PathArgument = Annotated[
    str | None, typer.Argument(metavar="PATH", help="A key, or a path such as `messages[-1].content`.")
]
_LAST_ITEMS = 20


def rev_and_path(thread: Thread, first: str | None, second: str | None) -> tuple[Checkpoint, str]:
    """Read `[REV] [PATH]`. A lone word is a REV if it can be, else a path at HEAD."""
    try:
        return history.resolve(thread, first or "HEAD"), second or ""
    except NotFound as error:
        if first is None or second is not None or (head := thread.head()) is None:
            raise
        key = next(iter(history.parse_path(first)), "")
        if key in history.state(head):
            return head, first
        if near := did_you_mean(str(key), history.state(head)):
            raise NotFound(f"thread {thread.name!r} has no revision or key {first!r}", near) from error
        raise


def show(
    thread: ThreadArgument,
    rev: OptionalRev = None,
    path: PathArgument = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a commit's state and events, one value in it, or any object by its hash.

    Example: `elsewhen show order-1 before:add_shipping`, or `elsewhen show chat 'messages[-1].content'`
    """
    with open_thread(store, thread) as found:
        try:
            checkpoint, path = rev_and_path(found, rev, path)
        except NotFound:
            if rev is None or path is not None or not _show_object(found, rev, as_json):
                raise
            return
        if path:
            _show_value(history.value_at(checkpoint, path), as_json)
        elif as_json:
            metadata = checkpoint.commit.metadata
            more = {
                "status": history.view(history.status(found, checkpoint)),
                "metadata": {} if metadata is None else to_json(decode(metadata)),
                "events": history.view(checkpoint.events()),
                "values": history.value_at(checkpoint),
            }
            say_json(history.view(checkpoint) | more)
        else:
            say_lines(_commit_lines(found, checkpoint))


def _show_value(value: object, as_json: bool) -> None:
    if as_json:
        say_json(value)
    else:
        say_lines([[line] for line in value.split("\n")] if isinstance(value, str) else value_lines(value))


def _show_object(thread: Thread, prefix: str, as_json: bool) -> bool:
    """Whether anything has such a hash."""
    if (found := history.find_object(thread, prefix)) is None:
        return False
    if as_json:
        say_json(history.view(found))
    elif isinstance(found, Blob):
        _show_value(to_json(decode(found)), as_json)
    else:
        say((f"{'event' if isinstance(found, Recorded) else 'tree'} {found.id.hex()}", HASH))
        for name, value in history.view(found).items():
            if name != "hash" and value:
                say_lines(named_lines([(f"{name}:", FAINT)], value_lines(value)))
    return True


def _commit_lines(thread: Thread, checkpoint: Checkpoint) -> Iterator[Line]:
    commit = checkpoint.commit
    yield [(f"commit {checkpoint.hash}", HASH), *ref_names(thread).get(checkpoint.id, [])]
    yield [(history.label(checkpoint), "bold")]
    facts = {
        "time": moment(commit.time),
        "by": commit.actor,
        "message": commit.message,
        "subgraph": commit.namespace,
        "step": f"{commit.step} ({commit.source})",
        "next": history.names(commit.next),
        "checkpoint id": commit.checkpoint_id,
        "parent": checkpoint.parent_hash and checkpoint.parent_hash[:8],
        "origin": commit.origin,
    }
    yield from (
        ["  ", *row] for row in columns([(name, FAINT), fact] for name, fact in facts.items() if fact)
    )
    sections = {
        "What led here": list(_events_lines(checkpoint.events())),
        "State": [line for key, blob in history.state(checkpoint).items() for line in _key_lines(key, blob)],
        "Open": list(status_lines(history.status(thread, checkpoint))),
    }
    for title, lines in sections.items():
        if lines or title == "State":
            yield from ([], [(title, "bold")])
            yield from (["  ", *line] for line in lines or [[("(empty)", FAINT)]])


def _events_lines(events: list[Recorded]) -> Iterator[Line]:
    if (hidden := len(events) - _LAST_ITEMS) > 0:
        yield [(f"… {counted(hidden, 'earlier event')}; --json has all", FAINT)]
    for recorded in events[-_LAST_ITEMS:]:
        yield from event_lines(recorded)


def _key_lines(key: str, blob: Blob) -> list[Line]:
    """Only the end of a long list is decoded and shown."""
    name, items = [(f"{key}:", "cyan")], split_items(blob) or []
    if (hidden := len(items) - _LAST_ITEMS) <= 0:
        return named_lines(name, value_lines(to_json(decode(blob))))
    last = [to_json(decode_item(item)) for item in items[hidden:]]
    note = f"… {counted(hidden, 'earlier item')}; name the key to see all"
    return named_lines(name, [[(note, FAINT)], *item_lines(last, hidden)])


def diff(
    thread: ThreadArgument,
    old: RevArgument,
    new: RevArgument = "HEAD",
    key: Annotated[str, typer.Option("--key", metavar="PATH", help="Only this key or path.")] = "",
    stat: Annotated[bool, typer.Option("--stat", help="Count the changes, by key.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare two states, path by path. The second is HEAD unless you name it.

    Example: `elsewhen diff order-1 main fork-1`, or `elsewhen diff order-1 HEAD~1`
    """
    with open_thread(store, thread) as found:
        before, after = history.resolve(found, old), history.resolve(found, new)
        changes = history.diff(before, after, key)
        if as_json:
            say_json_list(map(history.view, changes))
        elif not changes:
            say("No differences.", err=True)
        else:
            for sign, rev, side in (("---", old, before), ("+++", new, after)):
                name = "" if side.hash.startswith(rev) else f" ({rev})"
                say((sign, "bold"), " ", short(side), name, " ", (history.label(side), FAINT))
            say_lines(stat_lines(changes) if stat else change_lines(changes))
