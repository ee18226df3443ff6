"""Prices an order in three steps: 500, less a tenth, plus 40 for shipping."""

from typing import TypedDict

from elsewhen.graph import END, START, StateGraph


class Order(TypedDict, total=False):
    subtotal: int
    discount_rate: float
    """The share of the subtotal that the customer pays."""
    discounted: int
    total: int


def calculate_subtotal(order: Order) -> Order:
    return {"subtotal": 500, "discount_rate": 0.9}


def apply_discount(order: Order) -> Order:
    return {"discounted": round(order["subtotal"] * order["discount_rate"])}


def add_shipping(order: Order) -> Order:
    return {"total": order["discounted"] + 40}


builder = StateGraph(Order)
builder.add_sequence([calculate_subtotal, apply_discount, add_shipping])
builder.add_edge(START, "calculate_subtotal")
builder.add_edge("add_shipping", END)
