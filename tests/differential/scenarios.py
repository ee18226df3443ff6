"""Turns a short program, written against either engine's names, into a test that runs it on both."""

from elsewhen import graph as elsewhen

from .designs import START, State
from .sides import LANGGRAPH


def mark(name):
    return lambda state: {"trail": [name]}


def line(api, nodes, checkpointer="memory", **options):
    builder = api.StateGraph(State, **options).add_sequence(list(nodes.items()))
    builder.add_edge(START, next(iter(nodes)))
    return builder.compile(api.InMemorySaver() if checkpointer == "memory" else checkpointer)


def outcome(action, *args):
    try:
        return action(*args)
    except Exception as error:
        return type(error).__name__


def alike(scenario):
    def test():
        assert scenario(elsewhen) == scenario(LANGGRAPH)

    test.__test__ = True  # So that pytest collects it under the scenario's name.
    return test


def different(theirs, ours):
    """For a difference that docs/from-langgraph.md lists."""

    def as_test(scenario):
        def test():
            assert (outcome(scenario, LANGGRAPH), outcome(scenario, elsewhen)) == (theirs, ours)

        test.__test__ = True
        return test

    return as_test
