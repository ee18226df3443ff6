"""`StateGraph`: collects nodes and edges, checks them, and compiles them for the engine."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Generic, Self

import attrs
from typing_extensions import TypeVar

from elsewhen.eventstore import Store, did_you_mean

from . import actions
from .blueprint import Action, Blueprint, Branch, Join, Node
from .compiled import CompiledStateGraph
from .errors import refuse_options
from .runnable import introduce
from .schema import Field, Schema
from .types import END, START, All, ContextT, RetryPolicy, StateT, Timeout, TimeoutPolicy, TracePolicy

InputT = TypeVar("InputT", default=Any)
OutputT = TypeVar("OutputT", default=Any)

PathMap = Mapping[Any, str] | Sequence[str] | None
Retry = RetryPolicy | Sequence[RetryPolicy] | None

_DEFAULT_HANDLER = "__default_error_handler__"


class StateGraph(Generic[StateT, ContextT, InputT, OutputT]):
    """A graph whose nodes read a shared state and return changes to it."""

    def __init__(
        self,
        state_schema: type[StateT],
        context_schema: type[ContextT] | None = None,
        *,
        input_schema: type[InputT] | None = None,
        output_schema: type[OutputT] | None = None,
        config_schema: type[ContextT] | None = None,
    ) -> None:
        if not isinstance(state_schema, type) and not hasattr(state_schema, "__origin__"):
            raise TypeError(
                f"the state schema must be a class, such as a TypedDict, not {state_schema!r:.100}"
            )
        self.state_schema = state_schema
        self.context_schema = context_schema or config_schema
        self.input_schema = input_schema or state_schema
        self.output_schema = output_schema or state_schema
        self.nodes: dict[str, Node] = {}
        self.edges: set[tuple[str, str]] = set()
        self.waiting_edges: set[tuple[tuple[str, ...], str]] = set()
        self.branches: dict[str, list[Branch]] = {}
        self._schemas: dict[Any, Schema] = {}
        self._fields: dict[str, Field] = {}
        self._handlers: dict[str, str] = {}
        """The name of each node's own error handler, which is a node too."""
        self._default_handler: Action | None = None
        self._default_timeout: TimeoutPolicy | None = None
        self._default_retry: tuple[RetryPolicy, ...] = ()
        for cls in (state_schema, self.input_schema, self.output_schema):
            self._schema(cls)

    def add_node(
        self,
        node: Any,
        action: Any = None,
        *,
        defer: bool = False,
        metadata: Mapping[str, Any] | None = None,
        input_schema: type[Any] | None = None,
        retry_policy: Retry = None,
        destinations: Mapping[str, str] | Sequence[str] | None = None,
        effects: str | None = None,
        cache_policy: None = None,
        error_handler: Any = None,
        timeout: Timeout = None,
        trace_policy: TracePolicy | None = None,
    ) -> Self:
        """Add a function, a runnable or a compiled graph, under the given name or its own.

        `effects` says in words what the node does to the outside world, such as "e-mails the broker".
        A replay or fork that would do it again pauses first.

        `error_handler` is called with the node's input once the node has failed and its retries are spent.
        Its result stands for the node's, and the node's edges are not followed.
        """
        refuse_options("add_node", cache_policy=cache_policy)
        name, source = (_plain(node), action) if isinstance(node, str) else (actions.name_of(node), node)
        self._check_name(name)
        if effects is not None and not (isinstance(effects, str) and effects.strip()):
            raise TypeError(f'effects must be words, such as "e-mails the broker", not {effects!r}')
        if not isinstance(trace_policy, TracePolicy | None):
            raise TypeError(f"trace_policy must be elsewhen's TracePolicy, not {trace_policy!r:.100}")
        called = actions.action_of(source)
        input = self._schema(input_schema or actions.input_class(source) or self.state_schema)
        added = Node(
            name,
            attrs.evolve(called, input_class=input.type) if input.construct else called,
            input,
            retry=_policies(retry_policy),
            defer=defer,
            effects=effects,
            metadata=dict(metadata or {}),
            destinations=_labelled(destinations or actions.command_destinations(source)),
            timeout=TimeoutPolicy.coerce(timeout),
            trace=trace_policy,
        )
        if error_handler is not None:
            self._check_name(handler := f"__error_handler__{name}")
            self.nodes[handler] = Node(
                handler, actions.action_of(error_handler), input, metadata=added.metadata
            )
            self._handlers[name] = handler
        self.nodes[name] = added
        return self

    def add_edge(self, start_key: str | Sequence[str], end_key: str) -> Self:
        """Run `end_key` after `start_key`, or, given several, once all of them have run."""
        sources = [start_key] if isinstance(start_key, str) or callable(start_key) else list(start_key)
        *sources, target = map(_plain, (*sources, end_key))
        if END in sources:
            raise ValueError("END cannot be a start node")
        if target == START:
            raise ValueError("START cannot be an end node")
        if isinstance(start_key, str):
            self.edges.add((sources[0], target))
        elif not sources or START in sources:
            raise ValueError(f"an edge that waits for several nodes needs their names, not {sources}")
        else:
            self.waiting_edges.add((tuple(dict.fromkeys(sources)), target))
        return self

    def add_conditional_edges(self, source: str, path: Any, path_map: PathMap = None) -> Self:
        """After `source`, let the router `path` choose what runs next. `path_map` translates its results."""
        action = actions.action_of(path)
        name = actions.name_of(path)
        siblings = self.branches.setdefault(_plain(source), [])
        if any(branch.action.source is path for branch in siblings):
            raise ValueError(f"Branch with name `{name}` already exists for node `{source}`")
        reads = actions.input_class(path)
        choices = actions.returned_literals(path) if path_map is None else path_map
        pairs = choices.items() if isinstance(choices, Mapping) else zip(choices, choices, strict=True)
        ends: dict[Hashable, str] = {result: _plain(target) for result, target in pairs}
        siblings.append(Branch(name, action, self._schema(reads or self.state_schema), ends or None))
        return self

    def add_sequence(self, nodes: Sequence[Any]) -> Self:
        """Add nodes, each a function or a (name, function) pair, with an edge from each to the next."""
        if not nodes:
            raise ValueError("Sequence requires at least one node.")
        previous = None
        for item in nodes:
            name, source = item if isinstance(item, tuple) else (actions.name_of(item), item)
            self.add_node(name, source)
            if previous is not None:
                self.add_edge(previous, name)
            previous = name
        return self

    def set_entry_point(self, key: str) -> Self:
        return self.add_edge(START, key)

    def set_conditional_entry_point(self, path: Any, path_map: PathMap = None) -> Self:
        return self.add_conditional_edges(START, path, path_map)

    def set_finish_point(self, key: str) -> Self:
        return self.add_edge(key, END)

    def set_node_defaults(
        self,
        *,
        retry_policy: Retry = None,
        cache_policy: None = None,
        error_handler: Any = None,
        timeout: Timeout = None,
    ) -> Self:
        """Give a policy to every node that has none of its own. Error handlers get no error handler."""
        refuse_options("set_node_defaults", cache_policy=cache_policy)
        if error_handler is not None:
            self._default_handler = actions.action_of(error_handler)
        self._default_retry = _policies(retry_policy) or self._default_retry
        self._default_timeout = TimeoutPolicy.coerce(timeout) or self._default_timeout
        return self

    def validate(self, interrupt: Sequence[str] | None = None) -> Self:
        """Raise `ValueError` unless the graph has an entry point and every name in it is a node."""
        links = sorted(self._links())
        for source, _ in links:
            self._require(source, START, f"Found edge starting at unknown node `{source}`")
        if all(source != START for source, _ in links):
            raise ValueError("Graph must have an entrypoint: add at least one edge from START to a node")
        for source, target in links:
            self._require(target, END, f"Found edge ending at unknown node `{target}` (from `{source}`)")
        for name in interrupt or ():
            self._require(name, None, f"Interrupt node `{name}` not found")
        return self

    def compile(
        self,
        checkpointer: Store | bool | None = None,
        *,
        interrupt_before: All | Sequence[str] | None = None,
        interrupt_after: All | Sequence[str] | None = None,
        debug: bool = False,
        name: str | None = None,
        cache: None = None,
        store: None = None,
        transformers: None = None,
    ) -> CompiledStateGraph:
        """The runnable graph. Later changes to this builder do not reach it.

        A subgraph uses its parent's store: it starts afresh on each call if `checkpointer` is None,
        remembers between calls if it is True, and records nothing if it is False.
        """
        refuse_options("compile", cache=cache, store=store, transformers=transformers)
        if not isinstance(checkpointer, Store | bool | None):
            raise TypeError(
                f"Invalid checkpointer provided: {type(checkpointer).__name__}. "
                "Pass elsewhen's Store.open(path) or InMemorySaver(), or for a subgraph True, False or None."
            )
        before, after = _breakpoints(interrupt_before), _breakpoints(interrupt_after)
        self.validate([node for nodes in (before, after) if nodes != "*" for node in nodes])
        app = CompiledStateGraph(
            self._blueprint(),
            checkpointer=checkpointer,
            interrupt_before=before,
            interrupt_after=after,
            name=name or "LangGraph",
            debug=debug,
        )
        app.builder = self
        introduce(CompiledStateGraph)
        return app

    def _blueprint(self) -> Blueprint:
        edges: dict[str, tuple[str, ...]] = {}
        for source, target in sorted(self.edges):
            edges[source] = (*edges.get(source, ()), target)
        return Blueprint(
            state=self._schema(self.state_schema),
            input=self._schema(self.input_schema),
            output=self._schema(self.output_schema),
            context=self.context_schema,
            fields=dict(self._fields),
            nodes=self._finished_nodes(),
            edges=edges,
            branches={source: tuple(branches) for source, branches in self.branches.items()},
            joins=tuple(Join(sources, target) for sources, target in sorted(self.waiting_edges)),
        )

    def _finished_nodes(self) -> dict[str, Node]:
        nodes = dict(self.nodes)
        if self._default_handler is not None:
            self._check_name(_DEFAULT_HANDLER)
            state = self._schema(self.state_schema)
            nodes[_DEFAULT_HANDLER] = Node(_DEFAULT_HANDLER, self._default_handler, state)
        names = {*self._handlers.values(), _DEFAULT_HANDLER}
        handlers = {name: self._finished_handler(nodes[name]) for name in names & nodes.keys()}
        return {
            name: handlers.get(name)
            or self._finished(node, handlers.get(self._handlers.get(name, _DEFAULT_HANDLER)))
            for name, node in nodes.items()
        }

    def _finished_handler(self, node: Node) -> Node:
        named = _labelled(actions.command_destinations(node.action.source))
        known = {name: label for name, label in named.items() if name == END or name in self.nodes}
        return self._finished(attrs.evolve(node, destinations=known), None)

    def _finished(self, node: Node, handler: Node | None) -> Node:
        timeout = node.timeout or self._default_timeout
        if timeout and node.action.acall is None:
            raise ValueError(f"the sync node {node.name!r} cannot be cancelled, so it cannot have a timeout")
        return attrs.evolve(
            node,
            retry=node.retry or self._default_retry,
            subgraph=actions.subgraph_of(node.action.source),
            timeout=timeout,
            handler=handler,
        )

    def _links(self) -> Iterator[tuple[str, str]]:
        yield from self.edges
        for sources, target in self.waiting_edges:
            yield from ((source, target) for source in sources)
        for source, branches in self.branches.items():
            for branch in branches:
                yield from ((source, target) for target in (branch.ends or {END: END}).values())
        for node in self.nodes.values():
            yield from ((node.name, target) for target in node.destinations)

    def _require(self, name: str, special: str | None, problem: str) -> None:
        if name != special and name not in self.nodes:
            raise ValueError(f"{problem}. {did_you_mean(name, self.nodes) or 'Add it with add_node().'}")

    def _check_name(self, name: str) -> None:
        if name in self.nodes:
            raise ValueError(f"Node `{name}` already present.")
        if name in (START, END, ""):
            raise ValueError(f"Node `{name}` is reserved.")
        for separator in "|:":
            if separator in name:
                raise ValueError(f"{separator!r} is a reserved character and is not allowed in node names.")

    def _schema(self, cls: Any) -> Schema:
        """The schema of `cls`, whose keys become part of the state."""
        if cls not in self._schemas:
            schema = Schema.of(cls)
            for key, field in schema.fields.items():
                if _clash(self._fields.setdefault(key, field), field):
                    raise ValueError(
                        f"{cls.__name__} gives the key {key!r} another reducer than the state does"
                    )
            self._schemas[cls] = schema
        return self._schemas[cls]


def _clash(known: Field, new: Field) -> bool:
    """Reducers are compared by name, because each schema may spell out the same lambda or partial."""
    if new.reducer is None or known.reducer is None:
        return new.reducer is not None
    return actions.name_of(known.reducer) != actions.name_of(new.reducer)


def _plain(name: Any) -> str:
    """A node's name as an exact `str`; users often keep names in a string enum."""
    if not isinstance(name, str):
        raise ValueError(f"a node is named by a string, not by {name!r:.100}")
    return str.__str__(name)


def _policies(given: Retry) -> tuple[RetryPolicy, ...]:
    policies = (given,) if isinstance(given, RetryPolicy) else given or ()
    if not isinstance(policies, Sequence) or not all(isinstance(each, RetryPolicy) for each in policies):
        raise TypeError(f"retry_policy must be elsewhen's RetryPolicy or a list of them, not {given!r:.100}")
    return tuple(policies)


def _labelled(destinations: Mapping[str, str] | Sequence[str]) -> dict[str, str | None]:
    labels = destinations if isinstance(destinations, Mapping) else {}
    return {_plain(name): labels.get(name) for name in destinations}


def _breakpoints(given: All | Sequence[str] | None) -> All | list[str]:
    if isinstance(given, str):
        return "*" if given == "*" else [_plain(given)]
    return [_plain(name) for name in given or ()]
