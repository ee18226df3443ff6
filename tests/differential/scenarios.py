"""Turns a short program, written against either engine's names, into a test that runs it on both."""

from elsewhen import graph as elsewhen

from .sides import LANGGRAPH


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
