"""Branches stay apart, and edits keep the work that was scheduled."""

import pytest

from elsewhen.eventstore import NotFound
from elsewhen.graph import START, Command, Send, StateGraph

from .graphs import Trail, ask, before, fan, head, line, mark


def test_edit_fork_omits_old_future(store):
    """A fork made by update_state holds nothing that was written after its fork point."""
    graph = line(a=mark("a"), b=mark("b"), c=mark("c")).compile(checkpointer=store)
    graph.invoke({"trail": []}, head())
    fork = graph.update_state(before(graph, "b"), {"trail": ["hand"]}, as_node="b")
    assert graph.invoke(None, fork)["trail"] == ["a", "hand", "c"]


def test_sibling_forks_keep_own_values(store, reopen):
    """Two equally deep forks of one checkpoint each read back their own data."""
    builder = line(a=mark("a"), b=mark("b"))
    graph = builder.compile(checkpointer=store)
    graph.invoke({"trail": []}, head())
    base = before(graph, "b")
    forks = [graph.update_state(base, {"trail": [tag]}, as_node="a") for tag in "xy"]
    graph = builder.compile(checkpointer=reopen())
    assert [graph.get_state(f).values["trail"] for f in forks] == [["a", "x"], ["a", "y"]]


def test_command_forks_do_not_mix(store):
    """A Command(update=...) sent to a checkpoint is absent from a later fork of that checkpoint."""
    graph = line(a=mark("a"), b=mark("b")).compile(checkpointer=store)
    graph.invoke({"trail": []}, head())
    base = before(graph, "b")
    graph.invoke(Command(update={"trail": ["x"]}), base)
    assert graph.invoke(Command(update={"trail": ["y"]}), base)["trail"] == ["a", "y", "b"]


def test_parallel_order_survives_reopen(store, reopen):
    """Parallel writes read back in the order in which the live run merged them."""
    builder = StateGraph(Trail)
    builder.add_node("w", lambda job: {"trail": [job["note"]]})
    builder.add_conditional_edges(START, lambda s: [Send("w", {"note": n}) for n in range(12)])
    live = builder.compile(checkpointer=store).invoke({"trail": []}, head())
    assert builder.compile(checkpointer=reopen()).get_state(head()).values == live


def test_unknown_checkpoint_does_not_blank_thread(store):
    """Naming a checkpoint the thread lacks must not replace the thread's state with a blank one."""
    graph = line(a=mark("a")).compile(checkpointer=store)
    other = {"configurable": {"thread_id": "other"}}
    graph.invoke({"trail": ["elsewhere"]}, other)
    graph.invoke({"trail": ["precious"]}, head())
    foreign = graph.get_state(other).config["configurable"]["checkpoint_id"]
    with pytest.raises(NotFound, match=foreign):
        graph.invoke({"trail": ["new"]}, {"configurable": {"thread_id": "t", "checkpoint_id": foreign}})
    assert graph.get_state(head()).values["trail"] == ["precious", "a"]


def test_edit_keeps_scheduled_work(store):
    """Editing an unrelated key during a pause does not cancel work a Command scheduled."""
    builder = StateGraph(Trail)
    builder.add_node("a", lambda s: Command(update={"trail": ["a"]}, goto="b"))
    builder.add_node("b", mark("b"))
    builder.add_edge(START, "a")
    graph = builder.compile(checkpointer=store, interrupt_before=["b"])
    graph.invoke({"trail": []}, head())
    graph.update_state(head(), {"note": "checked"})
    assert graph.invoke(None, head())["trail"] == ["a", "b"]


def test_edit_keeps_finished_sibling(store):
    """Standing in for a paused node keeps the output its finished sibling already showed."""
    graph = fan(done=mark("done"), q=ask("q")).compile(checkpointer=store)
    graph.invoke({"trail": []}, head())
    assert graph.get_state(head()).values["trail"] == ["done"]
    graph.update_state(head(), {"trail": ["hand"]}, as_node="q")
    assert graph.invoke(None, head())["trail"] == ["done", "hand"]
