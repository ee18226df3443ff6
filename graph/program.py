"""What the engine works out about a blueprint once, so that no step has to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from elsewhen.eventstore import Classes, NotFound

from .blueprint import Blueprint, Join, Node
from .fingerprint import shape_fingerprint
from .messages import preparer
from .schema import ROOT
from .types import END


class Program:
    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self.token = object()
        """Identifies this program in caches without keeping it, and the store it may refer to, alive."""
        self.fields, self.branches = blueprint.fields, blueprint.branches
        nodes = blueprint.nodes.values()
        self.reducers = {key: field.reducer for key, field in self.fields.items() if field.reducer}
        self.preparers = {key: prepare for key, fn in self.reducers.items() if (prepare := preparer(fn))}
        self.successors = {
            source: [target for target in targets if target != END]
            for source, targets in blueprint.edges.items()
        }
        self.joins_after: dict[str, list[Join]] = defaultdict(list)
        self.joins_before: dict[str, list[Join]] = defaultdict(list)
        for join in blueprint.joins:
            self.joins_before[join.target].append(join)
            for source in join.sources:
                self.joins_after[source].append(join)
        self.rank = {name: rank for rank, name in enumerate(blueprint.nodes)}
        self.deferred = frozenset(node.name for node in nodes if node.defer)
        self.has_effects = any(node.effects for node in nodes)
        self.reads = {node.name: self._reads(node) for node in nodes}
        """The keys that each node is given; None for all of them."""

    def _reads(self, node: Node) -> tuple[str, ...] | None:
        return None if len(node.input.fields) == len(self.fields) else tuple(node.input.fields)

    @cached_property
    def classes(self) -> Classes:
        inputs = (node.input.type for node in self.blueprint.nodes.values())
        return Classes.of(*(field.annotation for field in self.fields.values()), *dict.fromkeys(inputs))

    @cached_property
    def shape(self) -> str:
        return shape_fingerprint(self.blueprint)

    def node(self, name: str) -> Node:
        if (node := self.blueprint.nodes.get(name)) is None:
            raise NotFound(
                f"this thread is waiting for the node {name!r}, which the graph no longer has",
                "Add the node again, or choose what runs next with update_state(..., as_node=...).",
            )
        return node

    def triggers(self, node: str) -> tuple[str, ...]:
        """LangGraph's names for the edges into a node."""
        return (f"branch:to:{node}", *map(join_name, self.joins_before.get(node, ())))

    def present(self, values: Mapping[str, Any], keys: str | Iterable[str] | None = None) -> Any:
        """What callers see: a dict of `keys` (by default all), or the bare value of a single key."""
        if keys is None:
            keys = ROOT if self.blueprint.state.is_root else self.fields
        if isinstance(keys, str):
            return values.get(keys)
        return {key: values[key] for key in keys if key in values}


def join_name(join: Join) -> str:
    return f"join:{'+'.join(join.sources)}:{join.target}"
