"""Small graphs, and ways to look at them."""

import operator
from typing import Annotated, Any, TypedDict

from elsewhen.graph import END, START, StateGraph, interrupt


class Trail(TypedDict, total=False):
    trail: Annotated[list, operator.add]
    note: Any


def head():
    return {"configurable": {"thread_id": "t"}}


def mark(name, calls=None):
    def node(state):
        if calls is not None:
            calls.append(name)
        return {"trail": [name]}

    return node


def ask(name):
    return lambda state: {"trail": [f"{name}={interrupt(name)}"]}


def line(schema=Trail, /, **nodes):
    """A builder that runs the given nodes one after another."""
    builder, last = StateGraph(schema), START
    for name, node in nodes.items():
        builder.add_node(name, node)
        builder.add_edge(last, name)
        last = name
    builder.add_edge(last, END)
    return builder


def fan(schema=Trail, /, **nodes):
    """A builder that runs the given nodes in one step."""
    builder = StateGraph(schema)
    for name, node in nodes.items():
        builder.add_node(name, node)
        builder.add_edge(START, name)
    return builder


def before(graph, node, config=None):
    """Config of the oldest checkpoint at which `node` is about to run."""
    return [s for s in graph.get_state_history(config or head()) if node in s.next][-1].config


def questions(graph):
    return [i.value for task in graph.get_state(head()).tasks for i in task.interrupts]


def holder(value):
    class Holder(TypedDict, total=False):
        go: int
        kept: type(value)

    return line(Holder, put=lambda s: {"kept": value})
