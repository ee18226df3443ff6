"""The engine's targets."""

from functools import partial as with_

from . import works
from .harness import Ratio
from .importing import import_graph

ROWS = [
    Ratio("counter, 1,000 steps", works.counter, 2),
    Ratio("counter, async durability", with_(works.counter, durability="async"), 8),
    Ratio(
        "counter in memory, against InMemorySaver", with_(works.counter, durability="async", memory=True), 5
    ),
    Ratio("chat of 1,000 messages", works.chat, 6, 200),
    Ratio("chat against Delta, async durability", with_(works.chat, delta=True, durability="async"), 2, 4),
    Ratio("200 turns, against Delta", works.turns, 4),
    Ratio("list 300 checkpoints, against Delta", works.listing, 30),
    Ratio("cold `get_state` of 750 messages", works.cold_state, 1),
    Ratio("counter beside an unchanged 1 MB document", with_(works.counter, steps=150, value=10**6), 8, 50),
    Ratio("growth nested in a dict", with_(works.growth, kind="nested"), 3, 100),
    Ratio("a growing string", with_(works.growth, kind="string"), 3, 100),
    Ratio("window of the last 200 items", with_(works.growth, kind="window", steps=600), 2, 50),
    Ratio("500 `Send`s in one step", works.sends, 4),
    Ratio("64 runs of 20 steps on 32 threads", works.concurrent, 4),
    *(
        Ratio(f"{kind} state of 50 keys", with_(works.wide, kind=kind), 2)
        for kind in ("dict", "dataclass", "pydantic")
    ),
    Ratio("fan-out to 50 subgraphs", with_(works.sends, count=50, subgraph=True), 2),
    Ratio("counter through `ainvoke`", with_(works.counter, how="ainvoke"), 2),
    Ratio(
        "counter through `ainvoke`, async durability",
        with_(works.counter, how="ainvoke", durability="async"),
        8,
    ),
    Ratio("chat through `ainvoke`", with_(works.chat, how="ainvoke"), 6, 200),
    Ratio(
        "chat through `ainvoke` against Delta, async durability",
        with_(works.chat, how="ainvoke", delta=True, durability="async"),
        2,
        4,
    ),
    Ratio("import `StateGraph`", import_graph, 4, lighter=2),
    Ratio("LangGraph on our saver: chat", with_(works.chat, engine="langgraph"), 2.5, 100),
    Ratio("LangGraph on our saver: counter", with_(works.counter, engine="langgraph"), 1),
]
