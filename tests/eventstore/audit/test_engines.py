"""Pruning, bundles and erasure on what the two engines really write."""

import operator
from typing import Annotated, TypedDict

import langgraph.graph
import langgraph.types
import pytest
from langgraph.channels import DeltaChannel

import elsewhen.graph
from elsewhen.eventstore import Store
from elsewhen.eventstore.audit import erase, export_bundle, gc, import_bundle, prune, verify
from elsewhen.tools.langgraph import ElsewhenSaver

from . import independent
from .test_erasure import MARKER, left_in

CONFIG = {"configurable": {"thread_id": "chat"}}


class Outer(TypedDict):
    said: Annotated[list, operator.add]
    turns: int


class Inner(TypedDict):
    turns: int
    remembered: Annotated[list, operator.add]


def chat(engine, store):
    """A subgraph that counts its turns from its own memory, and asks a question in each."""
    graphs, types = (elsewhen.graph,) * 2 if engine == "elsewhen" else (langgraph.graph, langgraph.types)
    inner = graphs.StateGraph(Inner)
    inner.add_node("ask", lambda state: {"remembered": [types.interrupt("And?")]})
    inner.add_node("count", lambda state: {"turns": len(state["remembered"])})
    inner.add_edge("__start__", "ask").add_edge("ask", "count")
    outer = graphs.StateGraph(Outer).add_node("memory", inner.compile(checkpointer=True))
    outer.add_edge("__start__", "memory")
    return outer.compile(checkpointer=store if engine == "elsewhen" else ElsewhenSaver(store)), types.Command


@pytest.fixture(params=["elsewhen", "langgraph"])
def engine(request):
    return request.param


def test_a_run_goes_on_after_every_prune_and_in_another_store(engine, store, tmp_path):
    app, command = chat(engine, store)
    for turn in range(1, 4):
        app.invoke({"said": [turn]}, CONFIG)
        assert prune(store, keep_last=1)
        assert app.invoke(command(resume="yes"), CONFIG)["turns"] == turn
        assert prune(store, keep_last=1)
    assert verify(store).problems == [] and len(list(store.thread("chat").history(None))) <= 2
    app.invoke({"said": [4]}, CONFIG)
    export_bundle(store.thread("chat"), tmp_path / "bundle")
    assert store.thread("chat").head().hash in independent.verify((tmp_path / "bundle").read_bytes())
    import_bundle(other := Store.memory(), tmp_path / "bundle")
    assert chat(engine, other)[0].invoke(command(resume="yes"), CONFIG) == {"said": [1, 2, 3, 4], "turns": 4}
    assert verify(other).problems == []


def test_pruning_keeps_a_delta_channel_whole(store):
    class State(TypedDict):
        said: Annotated[list, DeltaChannel(lambda old, writes: old + [n for new in writes for n in new])]

    builder = langgraph.graph.StateGraph(State).add_node("reply", lambda state: {"said": ["ok"]})
    builder.add_edge("__start__", "reply")
    for turn in range(3):
        builder.compile(checkpointer=ElsewhenSaver(store)).invoke({"said": [turn]}, CONFIG)
        prune(store, keep_last=1)
        gc(store)
    said = builder.compile(checkpointer=ElsewhenSaver(store)).get_state(CONFIG).values["said"]
    assert said == [0, "ok", 1, "ok", 2, "ok"] and verify(store).ok


def test_nothing_that_a_run_was_given_outlives_its_erasure(engine, store, tmp_path):
    app, command = chat(engine, store)
    config = {
        "configurable": {"thread_id": MARKER, "user": MARKER},
        "metadata": {"actor": MARKER, "message": MARKER, "run_id": MARKER, MARKER: MARKER},
    }
    app.invoke({"said": [MARKER]}, config)
    app.invoke(command(resume=MARKER), config)
    app.update_state(config, {"said": [MARKER * 100]})
    traces = [MARKER.encode(), store.thread(MARKER).pack.key]
    assert left_in(tmp_path, traces) == traces
    erase(store, MARKER, message="request 7")
    assert left_in(tmp_path, traces) == []
