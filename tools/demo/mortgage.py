"""Reads a mortgage offer, asks a person to review it, and sends a summary to the broker.

The extraction has a bug of the kind that models make: it takes the first date that it sees.
"""

import re
from typing import TypedDict

from elsewhen.graph import END, START, Runtime, StateGraph, interrupt

DOCUMENT = "Mortgage offer, issued 2026-03-04. Loan of 320,000 over 25 years. Closing date: 2026-04-03."


class Case(TypedDict, total=False):
    document: str
    closing_date: str
    amount: int
    verdict: str
    summary: str
    sent: bool


outbox: dict[str | None, str] = {}
"""Stands in for a mail service, which sends once for each idempotency key."""


def extract(case: Case) -> Case:
    document = case.get("document", DOCUMENT)
    dates = re.findall(r"\d{4}-\d\d-\d\d", document)
    amounts = re.findall(r"\d{1,3}(?:,\d{3})+", document)
    return {"closing_date": dates[0], "amount": int(amounts[0].replace(",", ""))}


def review(case: Case) -> Case:
    question = f"Approve {case['amount']:,}, closing on {case['closing_date']}? (approve or reject)"
    return {"verdict": interrupt(question)}


def after_review(case: Case) -> str:
    return "summarise" if case["verdict"] == "approve" else END


def summarise(case: Case) -> Case:
    return {"summary": f"The loan of {case['amount']:,} closes on {case['closing_date']}."}


def send(case: Case, runtime: Runtime) -> Case:
    outbox.setdefault(runtime.idempotency_key, case["summary"])
    return {"sent": True}


builder = StateGraph(Case)
builder.add_node(extract)
builder.add_node(review)
builder.add_node(summarise)
builder.add_node(send, effects="e-mails the broker")
builder.add_edge(START, "extract")
builder.add_edge("extract", "review")
builder.add_conditional_edges("review", after_review, ["summarise", END])
builder.add_edge("summarise", "send")
builder.add_edge("send", END)
