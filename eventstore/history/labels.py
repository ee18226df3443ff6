"""Commits and events, named as a person would name them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from ..checkpoints import Checkpoint
from ..objects import Event
from .changes import changed_keys

START = "__start__"
_MOST_NAMES = 4


def names(many: Iterable[str]) -> str:
    """A short list, such as "fetch, score x500"."""
    shown = [name if count == 1 else f"{name} x{count}" for name, count in Counter(many).items()]
    more = len(shown) - _MOST_NAMES
    return ", ".join(shown) if more < 2 else f"{', '.join(shown[:_MOST_NAMES])} and {more} more"


def label(checkpoint: Checkpoint) -> str:
    """Such as "before apply_discount", "edited by dana: promo" or "finished"."""
    commit = checkpoint.commit
    by = f" by {commit.actor}" if commit.actor else ""
    place = f"before {names(commit.next)}" if commit.next else "finished"
    if commit.source == "update":
        what = commit.message or names(changed_keys(checkpoint.parent(), checkpoint))
        return f"edited{by}: {what}" if what else f"edited{by}"
    if commit.source == "input":
        return f"input from {commit.actor}" if commit.actor and not commit.namespace else "input"
    if commit.source == "fork":
        return f"replayed{by}, {'from the input' if START in commit.next else place}"
    return place


def author(event: Event, actor: str | None = None) -> str:
    """The node or person behind an event. `actor` is its commit's, for an event that names none."""
    person = event.actor or actor
    if event.kind == "input" or (event.node == START and event.kind == "write"):
        return f"input from {person}" if person and not event.namespace else "input"
    if event.kind in ("edit", "answer"):
        return f"{event.kind} by {person}" if person else event.kind
    node = event.node or names(event.details.get("nodes", ())) or "a node"
    return f"{node} (in place)" if event.kind == "mutation" else node


def subgraph_name(namespace: str) -> str:
    """The nodes that lead to a namespace, such as "research/summarise", without their task ids."""
    return "/".join(part.partition(":")[0] for part in namespace.split("|"))
