"""Choosing which commits to prune."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import islice
from typing import NamedTuple

import attrs

from ..errors import Erased, Refused
from ..objects import now
from ..reconciliation import is_fork
from ..removal import remove_commits
from ..store import Store
from ..threads import Thread


@attrs.frozen
class Pruned:
    """What a prune took from one thread, or would take."""

    thread: str
    commits: list[str]
    """Their hashes, oldest first."""
    kept: int


def prune(
    store: Store,
    thread: str | None = None,
    *,
    older_than: timedelta | None = None,
    abandoned: bool = False,
    keep_last: int | None = None,
    dry_run: bool = False,
    actor: str | None = None,
    message: str | None = None,
) -> list[Pruned]:
    """Remove the commits that meet all the given conditions, from one thread or from every thread.

    `keep_last` counts along each branch. `abandoned` means only on `fork-N` branches that neither lead to
    HEAD nor contain it, so `main`, the original run, never is. HEAD, tagged commits and whatever a surviving
    commit needs always stay. A subgraph's commits go with the step that ran it. `gc` then frees the bytes.
    """
    if older_than is None and keep_last is None and not abandoned:
        raise Refused("nothing says what to prune", "Give an age, a number to keep, or abandoned branches.")
    if (keep_last is not None and keep_last < 1) or (older_than is not None and older_than < timedelta()):
        raise Refused("keep at least 1 checkpoint, and give no negative age", "To remove a thread, erase it.")
    cutoff = None if older_than is None else now() - older_than // timedelta(microseconds=1)
    chosen: dict[str, Pruned] = {}

    def choose(found: Thread) -> list[bytes]:
        shape = _Shape(found)
        kept = shape.with_subgraphs(shape.spared(cutoff, abandoned, keep_last))
        doomed = [id for id in shape.nodes if id not in kept]
        chosen[found.name] = Pruned(found.name, [id.hex() for id in doomed], len(kept))
        return doomed

    for found in store.threads() if thread is None else [store.thread(thread)]:
        with suppress(Erased):
            # Choosing again inside the transaction spares what was checked out or forked meanwhile.
            if choose(found) and not dry_run:
                remove_commits(found, choose, actor=actor, message=message)
        if found.name in chosen and not chosen[found.name].commits:
            del chosen[found.name]
    return sorted(chosen.values(), key=lambda pruned: pruned.thread)


class _Node(NamedTuple):
    parent: bytes | None
    time: int
    namespace: str
    checkpoint_id: str
    enclosing: str | None
    """For a subgraph's commit, the checkpoint id of the main graph's."""
    subgraphs: tuple[tuple[str, str], ...]


class _Shape:
    """How a thread's commits hang together, oldest first."""

    def __init__(self, thread: Thread) -> None:
        summary = thread.summary()
        self._head, self._refs = summary.head_id, thread.refs()
        self._late: set[bytes] = set()
        """Written since HEAD was read, so that nothing here is known to lead to them."""
        self.nodes: dict[bytes, _Node] = {}
        newest: dict[str, bytes] = {}
        for checkpoint in thread.history(None, oldest_first=True):
            commit = checkpoint.commit
            parent = checkpoint.parents[0] if checkpoint.parents else None
            self.nodes[checkpoint.id] = _Node(
                parent,
                commit.time,
                commit.namespace,
                commit.checkpoint_id,
                commit.enclosing.get(""),
                tuple(commit.subgraphs.items()),
            )
            if checkpoint.position > summary.length:
                self._late.add(checkpoint.id)
            if commit.namespace and ":" not in commit.namespace and commit.engine == "langgraph":
                newest[commit.namespace] = checkpoint.id
        self._memories = list(newest.values())
        """LangGraph continues a persistent subgraph from its last commit, whichever step ran it."""

    def _ancestry(self, id: bytes | None) -> Iterator[bytes]:
        while id is not None and id in self.nodes:
            yield id
            id = self.nodes[id].parent

    def spared(self, cutoff: int | None, abandoned: bool, keep_last: int | None) -> set[bytes]:
        """The commits that miss one of the conditions, with their subgraphs' commits."""
        kept = {ref.id for ref in self._refs if ref.kind == "tag"}.union(
            islice(self._ancestry(self._head), 1), self._late
        )
        if cutoff is not None:
            kept.update(id for id, node in self.nodes.items() if node.time >= cutoff)
        if keep_last is not None:
            for tip in {self._head, *(ref.id for ref in self._refs if ref.kind == "branch")}:
                kept.update(islice(self._ancestry(tip), keep_last))
        if abandoned:
            kept |= self._in_use()
        return kept.union(self._followers(kept), self._memories)

    def _in_use(self) -> set[bytes]:
        onward = {self._head}
        for id, node in self.nodes.items():
            if node.parent is not None and node.parent in onward:
                onward.add(id)
        named = (ref.id for ref in self._refs if ref.kind == "tag" or not is_fork(ref.name))
        used: set[bytes] = set()
        for tip in onward.union(named):
            for id in self._ancestry(tip):
                if id in used:
                    break
                used.add(id)
        return used

    def _followers(self, kept: Collection[bytes]) -> Iterable[bytes]:
        """Subgraphs' commits whose step is kept, or may be yet to be written."""
        roots = {node.checkpoint_id: id for id, node in self.nodes.items() if not node.namespace}
        after_every_loss = True
        for id, node in reversed(self.nodes.items()):
            if not node.namespace:
                after_every_loss = after_every_loss and id in kept
            elif node.enclosing in roots:
                if roots[node.enclosing] in kept:
                    yield id
            elif node.enclosing is None or after_every_loss:
                yield id

    def with_subgraphs(self, ids: Iterable[bytes]) -> set[bytes]:
        """These commits, and the commits that their persistent subgraphs would continue from."""
        nested = {
            (node.namespace, node.checkpoint_id): id for id, node in self.nodes.items() if node.namespace
        }
        kept: set[bytes] = set()
        waiting: list[bytes | None] = list(ids)
        while waiting:
            if (id := waiting.pop()) is not None and id not in kept and (node := self.nodes.get(id)):
                kept.add(id)
                waiting += map(nested.get, node.subgraphs)
        return kept
