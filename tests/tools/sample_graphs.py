"""Graphs for the command line's tests. Each function builds one on the engine that it is given."""

import dataclasses
import datetime
import importlib
import operator
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated, TypedDict

ENGINES = ["elsewhen", "langgraph"]
calls = []
broken = set()


def engine(name):
    modules = ["elsewhen.graph"] if name == "elsewhen" else ["langgraph.graph", "langgraph.types"]
    loaded = [importlib.import_module(module) for module in modules]
    names = ("StateGraph", "Send", "interrupt", "add_messages")
    return SimpleNamespace(**{n: getattr(m, n) for m in loaded for n in names if hasattr(m, n)})


def line(builder, *nodes):
    builder.add_sequence(nodes)
    return builder.add_edge("__start__", next(iter(builder.nodes)))


class Order(TypedDict, total=False):
    customer: str
    subtotal: int
    rate: float
    total: float
    notes: Annotated[list, operator.add]


class Prices(TypedDict):
    subtotal: int
    rate: float


def order(api):
    def price(state):
        calls.append("price")
        return {"subtotal": 500, "rate": 0.9, "notes": ["priced"]}

    def discount(state: Prices):
        calls.append("discount")
        return {"total": state["subtotal"] * state["rate"], "notes": ["discounted"]}

    async def ship(state):
        calls.append("ship")
        if "ship" in broken:
            raise ConnectionError("the carrier is down")
        return {"total": state["total"] + 40}

    return line(api.StateGraph(Order), price, discount, ship)


def chat(api):
    def reply(state):
        return {"messages": [("ai", f"You said: {state['messages'][-1].content}")]}

    return line(api.StateGraph(TypedDict("Chat", {"messages": Annotated[list, api.add_messages]})), reply)


class Notes(TypedDict, total=False):
    topics: list
    notes: Annotated[list, operator.add]
    verdict: str


def fan_out(api):
    builder = api.StateGraph(Notes)
    builder.add_node("left", lambda state: {"notes": ["from the left"]})
    builder.add_node("right", lambda state: {"notes": ["from the right"]})
    builder.add_node("ask", lambda topic: {"notes": [api.interrupt(f"About {topic}?")]})
    builder.add_edge("__start__", "left").add_edge("__start__", "right")
    return builder.add_conditional_edges("left", lambda state: [api.Send("ask", t) for t in state["topics"]])


class Paper(TypedDict, total=False):
    text: str
    verdict: str


def nested(api):
    def draft(state):
        return {"text": "A draft"}

    def approve(state):
        return {"verdict": api.interrupt(f"Approve {state['text']!r}?")}

    def publish(state):
        return {"text": f"{state['text']}, published"}

    return line(
        api.StateGraph(Paper), ("write", line(api.StateGraph(Paper), draft, approve).compile()), publish
    )


@dataclasses.dataclass(frozen=True)
class Loan:
    closing: datetime.date
    amount: Decimal
    parties: tuple
    reference: str


def typed(api):
    def extract(state):
        return {"loan": Loan(datetime.date(2026, 3, 4), Decimal("320000.00"), ("Ann", "Bo"), "42")}

    def summarise(state):
        return {"summary": f"{state['loan'].amount:,} on {state['loan'].closing:%d %B}"}

    return line(
        api.StateGraph(TypedDict("Case", {"loan": Loan, "summary": str}, total=False)), extract, summarise
    )


def __getattr__(name):
    """`order_on_langgraph` and the like, for --graph."""
    build, _, on = name.partition("_on_")
    if on not in ENGINES:
        raise AttributeError(name)
    return globals()[build](engine(on))
