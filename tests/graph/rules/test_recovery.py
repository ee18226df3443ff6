"""Failures, overlapping runs and changed code lose nothing."""

import dataclasses
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel, ValidationError

from elsewhen.eventstore import ConflictError, Inert
from elsewhen.graph import Command

from .graphs import ask, fan, head, holder, line, mark, questions


def test_router_failure_is_retried(store, reopen):
    """If a router raises, resuming routes again instead of calling the run finished."""
    outage = [True]

    def route(state):
        if outage:
            raise OSError("lookup down")
        return "b"

    builder = fan(a=mark("a"))
    builder.add_node("b", mark("b"))
    builder.add_conditional_edges("a", route, ["b"])
    with pytest.raises(OSError):
        builder.compile(checkpointer=store).invoke({"trail": []}, head())
    outage.clear()
    assert builder.compile(checkpointer=reopen()).invoke(None, head())["trail"] == ["a", "b"]


def test_finished_sibling_runs_once(store, reopen):
    """A node that finished beside a paused one is not run again after a reopen."""
    calls = []
    builder = fan(bill=mark("bill", calls), q=ask("q"))
    builder.compile(checkpointer=store).invoke({"trail": []}, head())
    out = builder.compile(checkpointer=reopen()).invoke(Command(resume="ok"), head())
    assert (calls, out["trail"]) == (["bill"], ["bill", "q=ok"])


class Stock(BaseModel):
    count: int = 0


def test_invalid_write_leaves_history_readable(store):
    """A write that breaks the schema fails the run, and history can still be listed."""
    graph = line(Stock, a=lambda s: {"count": "many"}, b=lambda s: {}).compile(checkpointer=store)
    with pytest.raises(ValidationError):
        graph.invoke({"count": 3}, head())
    assert [s.values for s in graph.get_state_history(head())] == [{"count": 3}, {}]


def test_overlapping_runs_lose_nothing(store):
    """Of two overlapping runs on a thread, the later writer is told so, and its steps are kept."""

    def work(state):
        if state["note"] == "slow":
            with ThreadPoolExecutor() as pool:
                pool.submit(graph.invoke, {"note": "quick"}, head()).result()
        return {"trail": [state["note"]]}

    graph = line(work=work).compile(checkpointer=store)
    with pytest.raises(ConflictError) as conflict:
        graph.invoke({"note": "slow"}, head())
    assert conflict.value.branch == "fork-1"
    assert graph.get_state(head()).values["trail"] == ["quick"]
    assert ["slow"] in [s.values["trail"] for s in graph.get_state_history(head())]


def test_missing_class_is_not_read_as_none(store, reopen, monkeypatch):
    """When a stored object's class is gone, reading keeps its data."""
    module = sys.modules[__name__]
    cls = dataclasses.make_dataclass("Retired", ["code"])
    cls.__module__ = __name__
    monkeypatch.setattr(module, "Retired", cls, raising=False)
    holder(cls("A1")).compile(checkpointer=store).invoke({"go": 1}, head())
    monkeypatch.delattr(module, "Retired")
    graph = holder(object()).compile(checkpointer=reopen())
    kept = graph.get_state(head()).values["kept"]
    assert isinstance(kept, Inert)
    assert kept.fields == {"code": "A1"}


def test_renamed_node_does_not_swallow_answer(store, reopen):
    """If the paused node no longer exists, it still shows as waiting and an answer is refused."""
    line(old=ask("q")).compile(checkpointer=store).invoke({"trail": []}, head())
    graph = line(new=ask("q")).compile(checkpointer=reopen())
    with pytest.raises(Exception, match="'old'"):
        graph.invoke(Command(resume="yes"), head())
    assert graph.get_state(head()).next == ("old",)
    assert questions(graph) == ["q"]
