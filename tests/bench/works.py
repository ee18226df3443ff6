"""The graphs that are timed. Each checks its own result, so that neither side can win by doing less."""

import asyncio
import contextlib
import dataclasses
import multiprocessing
import operator
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Annotated, Any, TypedDict

from . import peers
from .harness import Side
from .peers import config, english


class Counter(TypedDict, total=False):
    n: int
    value: Any


def loop(api, schema, node, done):
    builder = api.StateGraph(schema)
    builder.add_node("step", node)
    builder.add_edge(api.START, "step")
    builder.add_conditional_edges("step", lambda state: api.END if done(state) else "step")
    return builder


def counting(api, steps, change=lambda state: {}):
    return loop(api, Counter, lambda s: {"n": s["n"] + 1, **change(s)}, lambda s: s["n"] >= steps)


def run(side, builder, input, durability="sync", how="invoke", engine="ours", memory=False):
    """Time one run, through `invoke`, `ainvoke` or a stream mode, and return the final state."""

    async def run_async():
        async with contextlib.AsyncExitStack() as exits:
            app = builder.compile(checkpointer=await peers.async_saver(side, exits, engine))
            with side.timed():
                return await app.ainvoke(input, config(), durability=durability)

    if how == "ainvoke":
        return asyncio.run(run_async())
    app = builder.compile(checkpointer=peers.saver(side, engine, memory))
    with side.timed():
        if how == "invoke":
            return app.invoke(input, config(), durability=durability)
        for _ in app.stream(input, config(), durability=durability, stream_mode=how):
            pass
    return app.get_state(config()).values


def counter(side, steps=1000, value=None, engine="ours", **options):
    input = {"n": 0} if value is None else {"n": 0, "value": english(1, value)[0]}
    assert run(side, counting(peers.api(side, engine), steps), input, engine=engine, **options)["n"] == steps


def async_counter(side, steps=1000):
    async def count(state):
        return {"n": state["n"] + 1}

    builder = loop(peers.api(side), Counter, count, lambda state: state["n"] >= steps)
    assert run(side, builder, {"n": 0}, how="ainvoke")["n"] == steps


def chat_state(side, delta, engine="ours"):
    if delta and not side.ours:
        from langgraph.channels import DeltaChannel
        from langgraph.pregel._messages import _messages_delta_reducer

        return TypedDict("Chat", {"messages": Annotated[list, DeltaChannel(_messages_delta_reducer)]})
    return peers.api(side, engine).MessagesState


def chatting(side, count, delta=False, size=500, engine="ours"):
    from langchain_core.messages import AIMessage

    texts = english(count, size)

    def reply(state):
        return {"messages": [AIMessage(texts[len(state["messages"])], id=str(uuid.uuid4()))]}

    schema = chat_state(side, delta, engine)
    return loop(peers.api(side, engine), schema, reply, lambda state: len(state["messages"]) >= count)


def chat(side, count=1000, delta=False, size=500, engine="ours", **options):
    builder = chatting(side, count, delta, size, engine)
    assert len(run(side, builder, {"messages": []}, engine=engine, **options)["messages"]) == count


def turns(side, count=200, threads=1, delta=True, engine="ours", saver=peers.saver):
    from langchain_core.messages import AIMessage, HumanMessage

    api, texts = peers.api(side, engine), iter(english(2 * count * threads))
    builder = api.StateGraph(chat_state(side, delta, engine))
    builder.add_node("reply", lambda state: {"messages": [AIMessage(next(texts), id=str(uuid.uuid4()))]})
    builder.add_edge(api.START, "reply")
    app = builder.compile(checkpointer=saver(side, engine))
    with side.timed():
        for turn in range(count * threads):
            question = HumanMessage(next(texts), id=str(uuid.uuid4()))
            result = app.invoke({"messages": [question]}, config(turn % threads), durability="sync")
    assert len(result["messages"]) == 2 * count


def _write_chat(ours, folder, options):
    side = Side(ours, folder)
    with side.exits:
        chat(side, **options)


def after_restart(side, engine="ours", **options):
    """A graph on a chat that another process wrote, so that nothing of it is held here."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(_write_chat, side.ours, side.folder, {**options, "engine": engine}).result()
    app = chatting(side, engine=engine, **options).compile(checkpointer=peers.saver(side, engine))
    app.get_state(config("another"))  # Imports and first-call set-up are not what is timed.
    return app


def listing(side, count=300, values=False):
    app = after_restart(side, count=count - 2, delta=True)
    with side.timed():
        history = app.get_state_history(config())
        found = [(s.next, s.metadata, values and len(s.values["messages"])) for s in history]
    assert len(found) == count


def cold_state(side, count=750, engine="ours"):
    app = after_restart(side, engine, count=count)
    with side.timed():
        assert len(app.get_state(config()).values["messages"]) == count


GROWTH = {
    "nested": ({"log": {"items": []}}, lambda old, text: {"log": {"items": [*old["log"]["items"], text]}}),
    "string": ("", operator.add),
    "window": ([], lambda old, text: [*old[-199:], text]),
}


def growth(side, kind, steps=700, **options):
    (start, grow), texts = GROWTH[kind], english(steps)
    builder = counting(peers.api(side), steps, lambda s: {"value": grow(s["value"], texts[s["n"]])})
    assert texts[-1] in str(run(side, builder, {"n": 0, "value": start}, **options)["value"])


def middle_edits(side, items=2000, steps=300):
    texts = english(items + steps)

    def edit(state):
        at = state["n"] * 997 % items
        return {"value": [*state["value"][:at], texts[items + state["n"]], *state["value"][at + 1 :]]}

    result = run(side, counting(peers.api(side), steps, edit), {"n": 0, "value": texts[:items]})
    assert texts[-1] in result["value"]


class Gathered(TypedDict):
    results: Annotated[list, operator.add]


def sends(side, count=500, subgraph=False, **options):
    api = peers.api(side)

    def work(state):
        return {"results": [state["n"] * 2]}

    if subgraph:
        inner = api.StateGraph(TypedDict("Job", {"n": int, "results": list}))
        inner.add_sequence([("prepare", lambda state: {"n": state["n"]}), ("work", work)])
        work = inner.add_edge(api.START, "prepare").compile()
    builder = api.StateGraph(Gathered).add_node("work", work)
    builder.add_conditional_edges(api.START, lambda state: [api.Send("work", {"n": n}) for n in range(count)])
    assert run(side, builder, {"results": []}, **options)["results"] == list(range(0, 2 * count, 2))


def concurrent(side, runs=64, steps=20, workers=32, saver=peers.saver):
    app = counting(peers.api(side), steps).compile(checkpointer=saver(side, "ours"))
    with side.timed(), ThreadPoolExecutor(workers) as pool:
        results = list(pool.map(lambda n: app.invoke({"n": 0}, config(n), durability="sync"), range(runs)))
    assert results == [{"n": steps}] * runs


def wide(side, kind, keys=50, steps=500):
    fields = {"n": int} | {f"key{n}": str for n in range(keys - 1)}
    if kind == "pydantic":
        import pydantic

        schema = pydantic.create_model("Wide", **fields)
    else:
        schema = (
            TypedDict("Wide", fields)
            if kind == "dict"
            else dataclasses.make_dataclass("Wide", fields.items())
        )
    count = operator.itemgetter("n") if kind == "dict" else operator.attrgetter("n")
    texts = english(keys + steps, 100)

    def step(state):
        return {"n": count(state) + 1, f"key{count(state) % (keys - 1)}": texts[keys + count(state)]}

    builder = loop(peers.api(side), schema, step, lambda state: count(state) >= steps)
    assert run(side, builder, dict(zip(fields, texts, strict=False), n=0))["n"] == steps


def long_graph(side, nodes=1000):
    api = peers.api(side)
    with side.timed():
        builder = api.StateGraph(Counter)
        builder.add_sequence([(f"node{n}", lambda state: {"n": state["n"] + 1}) for n in range(nodes)])
        app = builder.add_edge(api.START, "node0").compile()
    assert run(side, app.builder, {"n": 0})["n"] == nodes


def branches(side, count=1000):
    app = counting(peers.api(side), 3).compile(checkpointer=peers.saver(side))
    app.invoke({"n": 0}, config())
    base = list(app.get_state_history(config()))[1].config
    with side.timed():
        for n in range(count):
            fork = app.update_state(base, {"value": n}, as_node="step")
            assert app.invoke(None, fork, durability="sync") == {"n": 3, "value": n}


def questions(side, count=200):
    api = peers.api(side)
    builder = counting(api, count, lambda state: {"value": api.interrupt(state["n"])})
    app = builder.compile(checkpointer=peers.saver(side))
    with side.timed():
        app.invoke({"n": 0}, config(), durability="sync")
        for n in range(count):
            result = app.invoke(api.Command(resume=str(n)), config(), durability="sync")
    assert result == {"n": count, "value": str(count - 1)}


def unsaved(side, steps=1000):
    app = counting(peers.api(side), steps).compile()
    with side.timed():
        assert app.invoke({"n": 0}, config()) == {"n": steps}
