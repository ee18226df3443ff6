"""Other sizes, shapes and interfaces."""

from functools import partial as with_

from . import works
from .harness import Ratio

MODES = ("values", "updates", "messages", "custom", "checkpoints", "tasks", "debug")

ROWS = [
    Ratio("one run of 3 steps in a new process", with_(works.counter, steps=3)),
    Ratio("counter without a checkpointer", works.unsaved),
    Ratio("counter with an `async def` node", works.async_counter),
    Ratio("chat of 20 messages", with_(works.chat, count=20)),
    *(Ratio(f"chat of 300, streaming `{mode}`", with_(works.chat, count=300, how=mode)) for mode in MODES),
    Ratio("200 questions and answers", works.questions),
    Ratio("list 300 checkpoints with values, against Delta", with_(works.listing, values=True)),
    Ratio("500 messages of 20 KB, against Delta", with_(works.chat, count=500, size=20_000, delta=True)),
    Ratio("10 steps beside a 50 MB value", with_(works.counter, steps=10, value=50 * 10**6), slow=True),
    Ratio("edits in the middle of a list of 2,000", works.middle_edits),
    Ratio("200 state keys", with_(works.wide, kind="dict", keys=200)),
    Ratio("a graph of 1,000 nodes", works.long_graph),
    Ratio("5,000 `Send`s in one step", with_(works.sends, count=5000), slow=True),
    Ratio("500 `Send`s through `ainvoke`", with_(works.sends, how="ainvoke")),
    Ratio("1,000 branches of one thread", works.branches),
    Ratio(
        "100,000 threads of one step", with_(works.concurrent, runs=100_000, steps=1, workers=1), slow=True
    ),
    Ratio("a thread of 50,000 steps", with_(works.counter, steps=50_000), slow=True),
    Ratio("chat of 10,000 messages, against Delta", with_(works.chat, count=10_000, delta=True), slow=True),
    Ratio(
        "1,000 threads take 10 turns each", with_(works.turns, count=10, threads=1000, delta=False), slow=True
    ),
    Ratio("our saver: 200 turns", with_(works.turns, delta=False, engine="langgraph")),
    Ratio("our saver: cold `get_state`", with_(works.cold_state, engine="langgraph")),
    Ratio("our saver: counter through `ainvoke`", with_(works.counter, how="ainvoke", engine="langgraph")),
]
