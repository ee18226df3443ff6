"""From what a person types to the commit, or other object, that they mean."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain, islice

from ..blobs import Blob
from ..checkpoints import Checkpoint, Recorded
from ..errors import NotFound, did_you_mean
from ..threads import Thread, contents
from ..trees import Tree
from .labels import START, label
from .walking import ancestry, log, nodes_run

_BACK = re.compile(r"~(\d{0,15})")
_HASH = re.compile("[0-9a-f]{4,64}")

StoredObject = Checkpoint | Recorded | Tree | Blob


def resolve(thread: Thread, rev: str | Checkpoint = "HEAD") -> Checkpoint:
    """The commit that a REV names. Raises `NotFound`, with near matches, if it is unknown or ambiguous.

    A REV is HEAD, a branch, a tag, a checkpoint id, a hash or its first four or more digits,
    `before:NODE` or `after:NODE`, each with an optional `~N` for its Nth ancestor.
    """
    if isinstance(rev, Checkpoint):
        return rev
    name, steps = rev.strip(), 0
    while back := _BACK.fullmatch(name, max(name.rfind("~"), 1)):
        name, steps = name[: back.start()], steps + int(back[1] or 1)
    count = 0
    for count, ancestor in enumerate(ancestry(_named(thread, name))):
        if count == steps:
            return ancestor
    raise NotFound(f"{rev!r} is before the first commit", f"The furthest back is {name}~{count}.")


def _named(thread: Thread, name: str) -> Checkpoint:
    side, colon, node = name.partition(":")
    if name == "HEAD":
        return _head(thread)
    if colon and side in ("before", "after"):
        return _beside(thread, side, node)
    if (ref := thread.ref(name)) is not None:
        return thread.target(ref)
    if (found := thread.find(name)) is not None:
        return found
    matches = thread.with_prefix(name.lower()) if _HASH.fullmatch(name.lower()) else []
    if len(matches) == 1:
        return matches[0]
    if matches:
        near = (f"{match.hash[:12]} ({label(match)})" for match in matches[:5])
        raise NotFound(
            f"{name!r} starts the hashes of {len(matches)} commits", f"Did you mean {' or '.join(near)}?"
        )
    raise NotFound(f"thread {thread.name!r} has no revision {name!r}", _near(thread, name))


def _head(thread: Thread) -> Checkpoint:
    if (head := thread.head()) is None:
        raise NotFound(f"thread {thread.name!r} has no commits yet")
    return head


def _beside(thread: Thread, side: str, node: str) -> Checkpoint:
    """The main graph's nodes come before a subgraph's of the same name."""
    head, seen = _head(thread), set[str]()
    inner = (entry.checkpoint for entry in log(thread, [head]) if entry.depth)
    for checkpoint in chain(ancestry(head), inner):
        nodes = checkpoint.commit.next if side == "before" else nodes_run(checkpoint)
        if node in nodes:
            return checkpoint
        seen.update(nodes)
    known = sorted(seen - {START})
    raise NotFound(
        f"no commit that leads to HEAD is {side} a node {node!r}",
        did_you_mean(node, known) or (f"The nodes there are {', '.join(known)}." if known else None),
    )


def _near(thread: Thread, name: str) -> str:
    recent = list(islice(thread.history(), 500))
    nodes = {node for found in recent for node in found.commit.next} - {START}
    if name in nodes:
        return f"Did you mean 'before:{name}' or 'after:{name}'?"
    known = ["HEAD", *(ref.name for ref in thread.refs())]
    if name.upper() == "HEAD":
        return "Did you mean 'HEAD'?"
    if name.endswith("^"):
        return f"Its parent is {name.rstrip('^') + '~1'!r}."
    if ".." in name:
        return "A revision names one commit. Give `diff` two, with a space between them."
    if ":" in name:
        known += [f"{side}:{node}" for node in nodes for side in ("before", "after")]
    elif _HASH.fullmatch(name):
        known += [found.hash[: len(name)] for found in recent if found.hash[:2] == name[:2]]
    return did_you_mean(name, known) or "`elsewhen log THREAD --all` lists the commits and their names."


def find_object(thread: Thread, prefix: str) -> StoredObject | None:
    """The commit, event, tree or value whose hash starts with `prefix`. This reads the whole thread."""
    if not _HASH.fullmatch(prefix):
        return None
    matches = {found.id.hex(): found for found in _objects(thread) if found.id.hex().startswith(prefix)}
    if len(matches) > 1:
        hint = f"Did you mean {' or '.join(hash[:12] for hash in islice(matches, 5))}?"
        raise NotFound(f"{prefix!r} starts the hashes of {len(matches)} objects", hint)
    return next(iter(matches.values()), None)


def _objects(thread: Thread) -> Iterator[StoredObject]:
    for _, record in thread.pack.records():
        checkpoint, events = contents(thread.pack, record)
        if checkpoint is not None:
            yield checkpoint
            yield checkpoint.tree()
            yield from checkpoint.state().values()
            yield from filter(None, (checkpoint.commit.bookkeeping, checkpoint.commit.metadata))
        for recorded in events:
            yield recorded
            yield from (blob for _, blob in (*recorded.event.writes, *recorded.event.attachments.items()))
