"""A graph as frozen data: what the builder makes and the engine runs."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable, Mapping
from typing import Any

import attrs

from .errors import InvalidUpdateError
from .schema import Field, Schema
from .types import END, START, RetryPolicy, Send, TimeoutPolicy, TracePolicy


@attrs.frozen(eq=False)
class Action:
    """A user's function, runnable or compiled graph. At least one of `call` and `acall` is set."""

    source: Any
    call: Callable[..., Any] | None
    acall: Callable[..., Awaitable[Any]] | None
    wants: tuple[str, ...] = ()
    """The keyword arguments it takes after its input, among `config`, `writer`, `runtime` and `error`."""
    input_class: Any = None
    """The class that builds its input, whose defaults and methods count as its code."""


@attrs.frozen(eq=False)
class Node:
    name: str
    action: Action
    input: Schema
    retry: tuple[RetryPolicy, ...] = ()
    defer: bool = False
    effects: str | None = None
    metadata: Mapping[str, Any] = attrs.Factory(dict)
    destinations: Mapping[str, str | None] = attrs.Factory(dict)
    """Where its `Command`s may go, with a label for each. Used for drawing only."""
    subgraph: Any = None
    """The compiled graph that this node is, or that its code refers to."""
    timeout: TimeoutPolicy | None = None
    trace: TracePolicy | None = None
    handler: Node | None = None
    """The node that finishes a task in which this one has failed."""


@attrs.frozen(eq=False)
class Branch:
    """A router, and the conditional edges that it chooses among."""

    name: str
    action: Action
    input: Schema
    ends: Mapping[Hashable, str] | None = None
    """The node that each result stands for; None if the router returns node names freely."""

    def targets(self, result: Any) -> list[str | Send]:
        """The nodes, `END`s and `Send`s that a result of the router stands for."""
        choices = result if isinstance(result, list | tuple) else (result,)
        return [self._target(choice) for choice in choices]

    def _target(self, choice: Any) -> str | Send:
        if isinstance(choice, Send):
            if choice.node == END:
                raise InvalidUpdateError(f"the router {self.name!r} returned a Send to END, which is no node")
            return choice
        if self.ends is not None:
            try:
                return self.ends[choice]
            except KeyError as error:
                error.add_note(f"The router {self.name!r} may return only {list(self.ends)}.")
                raise
        if not isinstance(choice, str) or choice == START:
            raise ValueError(f"the router {self.name!r} returned {choice!r:.100}, not a node, END or a Send")
        return choice


@attrs.frozen
class Join:
    """An edge that waits until each of `sources` has run."""

    sources: tuple[str, ...]
    target: str


@attrs.frozen(eq=False)
class Blueprint:
    state: Schema
    input: Schema
    output: Schema
    context: Any
    """The class given as `context_schema`, or None."""
    fields: Mapping[str, Field]
    """Every stored key: those of the state, the input, the output and each node's own schema."""
    nodes: Mapping[str, Node]
    edges: Mapping[str, tuple[str, ...]]
    """From START or a node to its plain successors, END included. A source without any is absent."""
    branches: Mapping[str, tuple[Branch, ...]]
    joins: tuple[Join, ...]

    def starting_values(self) -> dict[str, Any]:
        """The state before any write: a fresh empty value for each reducer whose type has one."""
        return {key: field.start() for key, field in self.fields.items() if field.start is not None}

    def context_from(self, given: Any) -> Any:
        """The run's context; a dict is turned into the context class, unless that is a TypedDict."""
        if isinstance(given, dict) and isinstance(self.context, type) and not issubclass(self.context, dict):
            return self.context(**given)
        return given
