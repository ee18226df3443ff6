"""Naming commits and moving HEAD. No branch can be moved or deleted here, so no commit is ever lost."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Literal

import attrs

from ..checkpoints import Checkpoint
from ..courses import branch_at
from ..errors import ConflictError, NotFound, Refused, did_you_mean
from ..index import Ref, ThreadIndex
from ..journal import Entry
from ..ledger import Ledger
from ..threads import Thread
from .labels import label
from .revisions import resolve
from .statuses import Time
from .walking import outermost

_NAME = re.compile(r"\w[\w./+@-]{0,199}")
_LIKE_A_REV = re.compile(r"HEAD|[0-9a-f]{12,}|[0-9a-f]{8}(-[0-9a-f]+){4}", re.IGNORECASE)


@attrs.frozen
class Move:
    """One change to a branch, a tag or HEAD."""

    time: Time
    kind: Literal["commit", "branch", "tag", "rename", "delete", "checkout"]
    name: str
    hash: str | None
    description: str
    actor: str | None
    message: str | None


def set_branch(
    thread: Thread,
    name: str,
    rev: str | Checkpoint = "HEAD",
    *,
    actor: str | None = None,
    message: str | None = None,
) -> Checkpoint:
    """Start a branch at `rev`. HEAD stays where it is."""
    return _name(thread, name, "branch", rev, actor, message)


def set_tag(
    thread: Thread,
    name: str,
    rev: str | Checkpoint = "HEAD",
    *,
    actor: str | None = None,
    message: str | None = None,
) -> Checkpoint:
    """Give `rev` a name that never moves. `prune` keeps tagged commits."""
    return _name(thread, name, "tag", rev, actor, message)


def _name(
    thread: Thread, name: str, kind: str, rev: str | Checkpoint, actor: str | None, message: str | None
) -> Checkpoint:
    def change(ledger: Ledger, index: ThreadIndex, target: Checkpoint) -> None:
        _check_free(index, name)
        ledger.point(index, "ref", {"name": name, "kind": kind, "actor": actor, "message": message}, target)

    return _change_at(thread, rev, change)


def rename_branch(
    thread: Thread, old: str, new: str, *, actor: str | None = None, message: str | None = None
) -> None:
    def change(ledger: Ledger, index: ThreadIndex) -> None:
        ref = _existing(index, old, "branch")
        _check_free(index, new)
        details = {"name": new, "kind": "branch", "was": old, "actor": actor, "message": message}
        ledger.declare(index, "ref", details, [ref.id], [ref.address])

    thread.change(change)


def delete_tag(thread: Thread, name: str, *, actor: str | None = None, message: str | None = None) -> None:
    """Drop the name. Its commit stays, on its branch."""

    def change(ledger: Ledger, index: ThreadIndex) -> None:
        _existing(index, name, "tag")
        ledger.point(index, "ref", {"name": name, "kind": "tag", "actor": actor, "message": message}, None)

    thread.change(change)


def checkout(
    thread: Thread, rev: str | Checkpoint, *, actor: str | None = None, message: str | None = None
) -> Checkpoint:
    """Move HEAD, so that `get_state` and the next run start from `rev`.

    At a commit that is no branch's tip, HEAD is on no branch, and the next run or edit opens one.
    """

    def change(ledger: Ledger, index: ThreadIndex, target: Checkpoint) -> None:
        summary = index.summary
        named = index.ref(rev.strip()) if isinstance(rev, str) else None
        branch: str | None
        if named is not None and named.kind == "branch":
            branch, id, address = named.name, named.id, named.address  # A run may just have moved it.
        else:
            id, address = target.id, target.place.address
            branch = branch_at(summary, index.refs(), id)
        if (summary.branch, summary.head_id) != (branch, id):
            ledger.declare(
                index, "head", {"branch": branch, "actor": actor, "message": message}, [id], [address]
            )

    return _change_at(thread, rev, change)


def _change_at(
    thread: Thread, rev: str | Checkpoint, change: Callable[[Ledger, ThreadIndex, Checkpoint], None]
) -> Checkpoint:
    prunes = thread.summary().prunes
    target = thread.get(
        resolve(thread, rev).hash
    )  # One that was handed in may be pruned, or another thread's.
    if target.commit.namespace:
        raise Refused(
            f"{target.hash[:8]} is a step inside a subgraph",
            f"Name a commit of the main graph, such as {outermost(thread, target).hash[:8]}.",
        )

    def checked(ledger: Ledger, index: ThreadIndex) -> None:
        if index.summary.prunes != prunes:
            raise ConflictError(f"thread {thread.name!r} was pruned meanwhile")
        change(ledger, index, target)

    thread.change(checked)
    return target


def _check_free(index: ThreadIndex, name: str) -> None:
    if not _NAME.fullmatch(name):
        raise Refused(
            f"{name[:80]!r} cannot be the name of a branch or tag",
            "Use up to 200 letters, digits and . / + @ - _, starting with a letter or digit.",
        )
    if _LIKE_A_REV.fullmatch(name):
        raise Refused(
            f"{name!r} would be mistaken for HEAD, a hash or a checkpoint id", "Choose another name."
        )
    if (taken := index.ref(name)) is not None:
        raise Refused(
            f"there already is a {taken.kind} {name!r}, at {taken.hash[:8]}", "Choose another name."
        )


def _existing(index: ThreadIndex, name: str, kind: str) -> Ref:
    ref = index.ref(name)
    if ref is None or ref.kind != kind:
        known = (ref.name for ref in index.refs() if ref.kind == kind)
        raise NotFound(f"thread {index.summary.name!r} has no {kind} {name!r}", did_you_mean(name, known))
    return ref


def reflog(thread: Thread) -> Iterator[Move]:
    """Every move of a branch, a tag or HEAD, newest first."""
    for position, entry in thread.entries():
        if entry.kind == "commit" and entry.details:
            name, hash = entry.details["branch"], entry.objects[0].hex()
            if (checkpoint := thread.at(position)) is None:
                yield Move(Time(entry.time), "commit", name, hash, "(pruned)", None, None)
            else:
                commit = checkpoint.commit
                yield Move(
                    Time(entry.time), "commit", name, hash, label(checkpoint), commit.actor, commit.message
                )
        elif entry.kind in ("ref", "head"):
            yield _move(entry)


def _move(entry: Entry) -> Move:
    details = entry.details
    if entry.kind == "head":
        kind, description = "checkout", f"moved to {details['branch'] or 'a commit on no tip'}"
    elif not entry.objects:
        kind, description = "delete", f"{details['kind']} deleted"
    elif details.get("was"):
        kind, description = "rename", f"renamed from {details['was']}"
    else:
        kind, description = details["kind"], f"{details['kind']} set"
    hash = entry.objects[0].hex() if entry.objects else None
    name = details.get("name", "HEAD")
    return Move(Time(entry.time), kind, name, hash, description, details.get("actor"), details.get("message"))  # type: ignore[arg-type]
