"""Real LangGraph graphs for the saver's and the importer's tests."""

import operator
import sqlite3
from typing import Annotated, Any, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt


class Trail(TypedDict, total=False):
    trail: Annotated[list, operator.add]
    value: Any


def concatenate(value, writes):
    return [*value, *(item for write in writes for item in write)]


def delta_state(every=1000):
    return TypedDict("Delta", {"trail": Annotated[list, DeltaChannel(concatenate, snapshot_frequency=every)]})


def config(thread="t", **more):
    return {"configurable": {"thread_id": thread}, **more}


def sqlite_saver(path=":memory:", **options):
    return SqliteSaver(sqlite3.connect(path, check_same_thread=False), **options)


def chain(*names, schema=Trail, calls=None, **nodes):
    """Nodes in a row. Each adds its name to the trail, unless it is given as a keyword."""

    def signing(name):
        def node(state):
            if calls is not None:
                calls.append(name)
            return {"trail": [name]}

        return node

    builder = StateGraph(schema)
    for before, name in zip([START, *names], names, strict=False):
        builder.add_node(name, nodes.get(name) or signing(name))
        builder.add_edge(before, name)
    return builder


def ask(state):
    return {"trail": [interrupt("may I?")]}


def fan_out(schema=Trail):
    """Two `Send`s beside an ordinary node, and then a join."""
    builder = StateGraph(schema)
    builder.add_node("worker", lambda item: {"trail": [item]})
    builder.add_node("aside", lambda state: {"trail": ["aside"]})
    builder.add_node("gather", lambda state: {"trail": ["gather"]})
    builder.add_conditional_edges(START, lambda state: [Send("worker", "x"), Send("worker", "y"), "aside"])
    builder.add_edge(["worker", "aside"], "gather")
    return builder


def story(app, thread="t"):
    """Every snapshot, oldest first, without ids and times."""
    snapshots = list(app.get_state_history(config(thread)))[::-1]
    index = {each.config["configurable"]["checkpoint_id"]: at for at, each in enumerate(snapshots)}
    return [
        (
            each.values,
            each.next,
            (each.metadata.get("source"), each.metadata["step"]),
            each.parent_config and index.get(each.parent_config["configurable"]["checkpoint_id"]),
            [(t.name, t.result, t.error, [asked.value for asked in t.interrupts]) for t in each.tasks],
        )
        for each in snapshots
    ]


def before(app, node, thread="t"):
    """The config of the oldest checkpoint from which `node` runs."""
    return [each.config for each in app.get_state_history(config(thread)) if node in each.next][-1]


def authors(store, thread="t"):
    """For each commit, oldest first, the kind and node of its events."""
    commits = store.thread(thread).history(oldest_first=True)
    return [[(r.event.kind, r.event.node) for r in commit.events()] for commit in commits]
