"""The graphs that the server's tests run, built with either engine."""

import asyncio
import datetime
import operator
import re
import sys
import threading
import types
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage, ToolMessage

ENGINES = ["elsewhen", "langgraph"]


def names(engine):
    if engine == "elsewhen":
        import elsewhen.graph

        return elsewhen.graph
    import langgraph.graph
    import langgraph.types

    return types.SimpleNamespace(**vars(langgraph.graph) | vars(langgraph.types))


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    gate: str
    due: datetime.date
    size: int


class Gate:
    """Holds a node until the test opens it."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    async def hold(self):
        self.reached.set()
        while not self.opened.is_set():
            await asyncio.sleep(0.005)


GATES = {}
SENT = []


def chain(api, state, *nodes):
    return api.StateGraph(state).add_sequence(nodes).add_edge(api.START, nodes[0].__name__).compile()


def calculator(api):
    def assistant(state):
        last = state["messages"][-1]
        if last.type == "tool":
            return {"messages": [AIMessage(f"The result is {last.content}")]}
        a, b = map(int, re.findall(r"\d+", last.content))
        call = {"name": "multiply", "args": {"a": a, "b": b}, "id": "call"}
        return {"messages": [AIMessage("", tool_calls=[call])]}

    def tools(state):
        [call] = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(str(operator.mul(*call["args"].values())), tool_call_id="call")]}

    builder = api.StateGraph(api.MessagesState).add_node(assistant).add_node(tools)
    builder.add_edge(api.START, "assistant").add_edge("tools", "assistant")
    builder.add_conditional_edges(
        "assistant",
        lambda state: "tools" if state["messages"][-1].tool_calls else api.END,
        ["tools", api.END],
    )
    return builder.compile()


def build(engine):
    api = names(engine)

    def first(state, writer):
        writer({"progress": 1})
        return {"log": ["first"]}

    async def second(state):
        if (gate := GATES.get(state.get("gate"))) is not None:
            await gate.hold()
        if state.get("gate") == "broken":
            raise ValueError("boom")
        if state.get("gate") == "exit":
            sys.exit(3)
        if state.get("gate") == "odd":
            return {"log": [float("nan"), "half \ud800", b"bytes"]}
        return {"log": ["second"]}

    def draft(state):
        return {"due": datetime.date(2027, 3, 1)}

    async def send(state):
        SENT.append(answer := api.interrupt("Send it?"))
        await second(state)
        return {"log": [answer]}

    def archive(state):
        return {"log": [api.interrupt("Archive it?")]}

    def talk(state):
        from langchain_core.language_models.fake_chat_models import GenericFakeChatModel

        return {"messages": [GenericFakeChatModel(messages=iter(["one two"])).invoke(state["messages"])]}

    async def flood(state, writer):
        for _ in range(8):
            writer("x" * state["size"])

    def floods(count):
        nodes = [(f"flood{n}", flood) for n in range(count)]
        return api.StateGraph(Log).add_sequence(nodes).add_edge(api.START, "flood0").compile()

    nested = api.StateGraph(Log).add_node("inner", chain(api, Log, draft, send)).add_edge(api.START, "inner")
    both = api.StateGraph(Log).add_node(send).add_node(archive)
    return {
        "both": both.add_edge(api.START, "send").add_edge(api.START, "archive").compile(),
        "agent": calculator(api),
        "steps": chain(api, Log, first, second),
        "approval": chain(api, Log, draft, send, archive),
        "nested": nested.compile(),
        "chat": chain(api, api.MessagesState, talk),
        "flood": floods(10),
    }
