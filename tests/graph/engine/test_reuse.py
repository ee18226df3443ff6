import dataclasses
from typing import TypedDict

import attrs
import pydantic
import pytest

from elsewhen.graph import END, START, Send, StateGraph
from tests.graph.rules.graphs import Trail, ask, before, fan, head, line, mark

from .support import answer, asked


class Order(TypedDict, total=False):
    item: str
    rate: float
    price: float
    total: float


class Item(TypedDict):
    item: str


def pricing(store, calls, price=500):
    def look_up(state: Item):
        calls.append("look_up")
        return {"price": price}

    def discount(state):
        calls.append("discount")
        return {"total": state["price"] * state["rate"]}

    return line(Order, look_up=look_up, discount=discount).compile(checkpointer=store)


def test_a_fork_pays_only_for_the_nodes_that_the_change_reaches(store):
    graph = pricing(store, calls := [])
    graph.invoke({"item": "desk", "rate": 0.9}, head())
    fork = graph.update_state(before(graph, "look_up"), {"rate": 0.8})
    assert graph.invoke(None, fork, reuse=True)["total"] == 400
    assert calls == ["look_up", "discount", "discount"]
    assert store.thread("t").head().parent().events()[0].event.follows == next(
        one.hash for one in store.thread("t").events() if one.event.node == "look_up"
    )


@pytest.mark.parametrize(
    ("price", "context", "again"),
    [(500, {"user": 1}, False), (600, {"user": 1}, True), (500, {"user": 2}, True), (500, object(), True)],
)
def test_other_code_or_context_is_not_reused(store, price, context, again):
    pricing(store, []).invoke({"item": "desk", "rate": 1}, head(), context={"user": 1})
    graph = pricing(store, calls := [], price)
    assert graph.invoke(None, before(graph, "look_up"), reuse=True, context=context)["total"] == price
    assert ("look_up" in calls) == again


def test_questions_are_asked_again(store):
    graph = line(child=line(q=ask("q")).compile()).compile(checkpointer=store)
    graph.invoke({}, head())
    answer(graph, "yes")
    assert asked(graph.invoke(None, before(graph, "child"), reuse=True)) == ["q"]


def test_a_change_in_place_is_made_again(store):
    graph = line(a=lambda state: state["note"].append(1)).compile(checkpointer=store)
    graph.invoke({"note": []}, head())
    assert graph.invoke(None, before(graph, "a"), reuse=True)["note"] == [1]


def test_sends_and_nodes_in_subgraphs_are_reused_one_by_one(store):
    calls = []
    child = StateGraph(Trail).add_node("w", lambda job: calls.append(job) or {"trail": [job]})
    child.add_conditional_edges(START, lambda state: [Send("w", job) for job in state["note"]])
    graph = line(child=child.compile()).compile(checkpointer=store)
    graph.invoke({"note": [1, 2]}, head())
    fork = graph.update_state(before(graph, "child"), {"note": [2, 3]})
    assert (graph.invoke(None, fork, reuse=True)["trail"], sorted(calls)) == ([2, 3], [1, 2, 3])


def test_a_loop_that_polls_gets_each_recorded_result_once(store):
    replies = iter([None, None, "done"])
    builder = fan(poll=lambda state: {"note": next(replies)})
    graph = builder.add_conditional_edges("poll", lambda state: END if state["note"] else "poll").compile(
        checkpointer=store
    )
    graph.invoke({"note": None}, head())
    assert graph.invoke(None, before(graph, "poll") | {"recursion_limit": 9}, reuse=True)["note"] == "done"


def test_a_reused_effect_neither_fires_nor_pauses(store):
    calls = []
    graph = (
        StateGraph(Trail)
        .add_node("send", mark("send", calls), effects="e-mails")
        .add_edge(START, "send")
        .compile(checkpointer=store)
    )
    graph.invoke({}, head())
    assert graph.invoke(None, before(graph, "send"), reuse=True) == {"trail": calls} == {"trail": ["send"]}


@pytest.mark.parametrize(
    ("base", "decorate"),
    [(pydantic.BaseModel, lambda cls: cls), (object, dataclasses.dataclass), (object, attrs.define)],
)
def test_another_default_in_the_state_class_is_another_input(store, base, decorate):
    calls = []

    def pricing_at(default):
        @decorate
        class Priced(base):
            rate: float = default
            total: float = 0

        return line(Priced, a=lambda s: calls.append(1) or {"total": 10 * s.rate}).compile(checkpointer=store)

    pricing_at(1).invoke({"total": 0}, head())
    start = before(pricing_at(1), "a")
    assert [pricing_at(rate).invoke(None, start, reuse=True)["total"] for rate in (1, 2)] == [10, 20]
    assert len(calls) == 2


def test_a_prompt_that_was_edited_in_its_dict_is_other_code(store):
    prompts = {"greeting": "Hello"}
    graph = line(a=lambda state: {"note": prompts["greeting"]}).compile(checkpointer=store)
    graph.invoke({}, head())
    prompts["greeting"] = "Good day"
    assert graph.invoke(None, before(graph, "a"), reuse=True)["note"] == "Good day"
