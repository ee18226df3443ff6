"""Following parents: the ancestry of a commit, and the log of one branch or many."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile

import attrs

from ..backends import rows
from ..checkpoints import Checkpoint
from ..errors import NotFound
from ..index import Ref, thread_prefix
from ..packs import SLOT_BITS
from ..threads import Thread
from .changes import Change, changed_keys, diff
from .paths import KeyPath, parse_path

_READ_AHEAD = 32
_LARGEST_BATCH = 128


@attrs.frozen
class LogEntry:
    checkpoint: Checkpoint
    parent: Checkpoint | None
    depth: int = 0
    """How many subgraphs deep it is, counted from the commits that were asked for."""


def ancestry(checkpoint: Checkpoint | None) -> Iterator[Checkpoint]:
    """The commit, its parent, and so on to the first."""
    return (commit for commit, _ in with_parents(checkpoint))


def with_parents(checkpoint: Checkpoint | None) -> Iterator[tuple[Checkpoint, Checkpoint | None]]:
    while checkpoint is not None:
        parent = checkpoint.parent(_READ_AHEAD)
        yield checkpoint, parent
        checkpoint = parent


def all_tips(thread: Thread) -> list[Checkpoint]:
    """HEAD, then every other commit that a branch or tag names."""
    named = [thread.head(), *map(thread.target, thread.refs())]
    return list({tip.id: tip for tip in named if tip is not None}.values())


def branches(thread: Thread) -> list[Ref]:
    """`main`, then the others from the least recently moved."""
    found = (ref for ref in thread.refs() if ref.kind == "branch")
    return sorted(found, key=lambda ref: (ref.name != "main", ref.address))


def outermost(thread: Thread, checkpoint: Checkpoint) -> Checkpoint:
    """The commit of the main graph whose step a subgraph's commit is in; any other, itself."""
    commit = checkpoint.commit
    return thread.get(commit.enclosing.get("", ""), "") if commit.namespace else checkpoint


def branch_of(thread: Thread, checkpoint: Checkpoint) -> str | None:
    """The first of `branches` that holds the commit."""
    root = outermost(thread, checkpoint)
    for ref in branches(thread):
        later = takewhile(lambda one: one.position >= root.position, ancestry(thread.target(ref)))
        if any(one.id == root.id for one in later):
            return ref.name
    return None


def nodes_run(checkpoint: Checkpoint) -> list[str]:
    """The node of each task whose result this commit took in."""
    ran = [found.event.node or "" for found in checkpoint.events() if found.event.kind == "write"]
    if ran or checkpoint.commit.source != "loop" or (parent := checkpoint.parent()) is None:
        return ran
    return list(parent.commit.next)  # LangGraph does not always hand over a step's writes.


def log(
    thread: Thread,
    tips: Iterable[Checkpoint] | None = None,
    *,
    nested: bool = True,
    key: str | Sequence[str | int] | None = None,
    node: str | None = None,
    actor: str | None = None,
    since: int | None = None,
) -> Iterator[LogEntry]:
    """The ancestors of `tips` (by default, of HEAD), newest first, with their subgraphs' steps if `nested`.

    The filters keep commits that changed the path `key`, took in a result of `node`, were made by
    `actor`, or were made at or after `since`, in microseconds.
    """
    if tips is None:
        tips = [head] if (head := thread.head()) else []
    entries = _by_position(tips)
    if nested:
        entries = _Subgraphs(thread).among(entries)
    if since is not None:
        entries = (entry for entry in entries if entry.checkpoint.commit.time >= since)
    if actor is not None:
        entries = (entry for entry in entries if entry.checkpoint.commit.actor == actor)
    if node is not None:
        entries = (entry for entry in entries if node in nodes_run(entry.checkpoint))
    if path := parse_path(key or ()):
        entries = (entry for entry in entries if _changes(entry, path))
    return entries


def with_changes(
    entries: Iterable[LogEntry], path: str | Sequence[str | int] = ()
) -> Iterator[tuple[LogEntry, list[Change]]]:
    """Each entry with its diff. A batch is read oldest first, because values are stored as deltas."""
    rest, size = iter(entries), 8
    while batch := list(islice(rest, size)):
        diffs = [diff(entry.parent, entry.checkpoint, path) for entry in reversed(batch)]
        yield from zip(batch, reversed(diffs), strict=True)
        size = min(size * 2, _LARGEST_BATCH)


def _changes(entry: LogEntry, path: KeyPath) -> bool:
    try:
        return path[0] in changed_keys(entry.parent, entry.checkpoint) and (
            len(path) == 1 or bool(diff(entry.parent, entry.checkpoint, path))
        )
    except NotFound:
        return False


def _by_position(tips: Iterable[Checkpoint]) -> Iterator[LogEntry]:
    waiting = {-tip.position: tip for tip in tips}
    order = sorted(waiting)
    while order:
        checkpoint = waiting.pop(heapq.heappop(order))
        parent = checkpoint.parent(_READ_AHEAD)
        if parent is not None and waiting.setdefault(-parent.position, parent) is parent:
            heapq.heappush(order, -parent.position)
        yield LogEntry(checkpoint, parent)


class _Subgraphs:
    """Finds the steps that ran inside other steps, reading each once as the log goes back in time."""

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        keys = rows(thread.pack.view, "index", thread_prefix(thread.pack) + b"s")
        self._unread = sorted(int.from_bytes(key[-5:]) for key, _ in keys)
        self._inside: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))

    def among(self, entries: Iterable[LogEntry]) -> Iterator[LogEntry]:
        for entry in entries:
            checkpoint, depth = entry.checkpoint, entry.depth + 1
            if self._has_steps(checkpoint) and not self._was_continued(checkpoint):
                yield from self._steps(checkpoint, depth)
            yield entry
            if checkpoint.commit.source == "loop" and entry.parent and self._has_steps(entry.parent):
                yield from self._steps(entry.parent, depth)

    def _was_continued(self, checkpoint: Checkpoint) -> bool:
        activity = self._thread.activity(checkpoint.commit.checkpoint_id, checkpoint.commit.namespace)
        return any(child.commit.source == "loop" for child in activity.children)

    def _has_steps(self, checkpoint: Checkpoint) -> bool:
        # LangGraph may store a subgraph's first steps just before the checkpoint that they run in.
        oldest = (checkpoint.links[0] or 0) >> SLOT_BITS if self._unread else 0
        while self._unread and self._unread[-1] > oldest:
            step = self._thread.at(self._unread.pop())
            if step is not None and (enclosing := step.commit.enclosing):
                around = enclosing[max(enclosing, key=len)]
                self._inside[around][step.commit.namespace].append(step.position)
        return checkpoint.commit.checkpoint_id in self._inside

    def _steps(self, checkpoint: Checkpoint, depth: int) -> Iterator[LogEntry]:
        for positions in self._inside.pop(checkpoint.commit.checkpoint_id).values():
            steps = filter(None, map(self._thread.at, positions))
            yield from self.among(LogEntry(step, step.parent(), depth) for step in steps)
