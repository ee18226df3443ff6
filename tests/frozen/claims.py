"""The graph that wrote the frozen threads and continues them. Its nodes and edges must not change."""

import operator
from typing import Annotated, TypedDict

from elsewhen.tools.loading import attach
from tests.tools.sample_graphs import engine, line


class Claim(TypedDict, total=False):
    items: list
    rate: float
    prices: Annotated[list, operator.add]
    total: float
    verdict: str
    filed: bool
    paid: float


class Review(TypedDict, total=False):
    total: float
    verdict: str


def claim(on, store, calls, *, failing=False):
    """It prices each item, then files the claim while a subgraph asks for approval, and then pays."""
    api = engine(on)

    def price(item):
        calls.append("price")
        return {"prices": [100 * len(item)]}

    def add_up(state):
        calls.append("add_up")
        if failing:
            raise ConnectionError("the rates are unavailable")
        if on == "elsewhen":
            state["items"].sort()  # A change in place, which only our engine records.
        return {"total": sum(state["prices"]) * state["rate"]}

    def approve(state):
        calls.append("approve")
        return {"verdict": api.interrupt(f"Pay {state['total']}?")}

    def file(state):
        calls.append("file")
        return {"filed": True}

    def pay(state):
        calls.append("pay")
        return {"paid": state["total"] if state["verdict"] == "yes" else 0}

    builder = api.StateGraph(Claim).add_node(price).add_node(add_up).add_node(file)
    builder.add_node("review", line(api.StateGraph(Review), approve).compile())
    builder.add_node(pay, **({"effects": "pays the claim"} if on == "elsewhen" else {}))
    builder.add_conditional_edges(
        "__start__", lambda state: [api.Send("price", item) for item in state["items"]]
    )
    builder.add_edge("price", "add_up").add_edge("add_up", "review").add_edge("add_up", "file")
    return attach(builder.add_edge(["review", "file"], "pay"), store)
