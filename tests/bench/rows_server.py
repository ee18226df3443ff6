"""The HTTP server

The server is another process, and the client is the unmodified `langgraph_sdk`.
"""

import asyncio
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypedDict

from . import peers
from .harness import Limit

SERVER = """
import sys
from elsewhen.eventstore import Store
from elsewhen.tools.server import create_app, serve
from tests.bench.rows_server import three_nodes

app = create_app(Store.open(sys.argv[1]), {"three": three_nodes()})
serve(app, port=0, ready=lambda url: print(url, flush=True))
"""


class Count(TypedDict):
    n: int


class Titled(Count):
    title: str


def three_nodes():
    from elsewhen.graph import START, StateGraph

    nodes = [(name, lambda state: {"n": state["n"] + 1}) for name in "abc"]
    return StateGraph(Count).add_sequence(nodes).add_edge(START, "a")


def start_server(side):
    command, root = [sys.executable, "-c", SERVER, side.folder / "served"], Path(__file__).parents[2]
    process = side.exits.enter_context(subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True))
    side.exits.callback(process.terminate)
    return process.stdout.readline().strip()


async def seconds(work):
    start = time.perf_counter()
    await work
    return time.perf_counter() - start


async def costs(side):
    """The median times of `runs.wait`, a trivial request, `ainvoke` and `invoke`, measured in turn."""
    from langgraph_sdk import get_client

    app, rounds = three_nodes().compile(checkpointer=peers.saver(side)), []

    async def invoke(config):
        app.invoke({"n": 0}, config)

    async with get_client(url=start_server(side), api_key=None) as client:
        for number in range(200):
            thread = (await client.threads.create())["thread_id"]
            calls = (
                client.runs.wait(thread, "three", input={"n": 0}),
                client.assistants.count(),
                app.ainvoke({"n": 0}, peers.config(f"async {number}")),
                invoke(peers.config(f"sync {number}")),
            )
            rounds.append([await seconds(call) for call in calls])
        assert (await client.threads.get(thread))["values"] == {"n": 3}
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def overhead(side):
    served, trivial, on_a_loop, _ = asyncio.run(costs(side))
    return (served - on_a_loop) / trivial


def ratio(side):
    served, trivial, _, direct = asyncio.run(costs(side))
    return served / (trivial + direct)


def hundred_streams(side):
    from langgraph_sdk import get_client

    from elsewhen.eventstore.audit import verify

    async def stream_all():
        async with get_client(url=start_server(side), api_key=None) as client:

            async def one(n):
                thread = (await client.threads.create())["thread_id"]
                parts = [part async for part in client.runs.stream(thread, "three", input={"n": n})]
                return parts[-1].data != {"n": n + 3}

            return sum(await asyncio.gather(*map(one, range(100))))

    return asyncio.run(stream_all()) + len(verify(side.folder / "served").problems)


def fetch_seconds(side, *paths):
    """The longest that any of `paths` takes, the first time that it is asked for."""
    import httpx

    with httpx.Client(base_url=start_server(side), timeout=60, trust_env=False) as http:
        http.get("/session")
        return max(http.get(path).raise_for_status().elapsed.total_seconds() for path in paths)


def on_a_long_thread(*routes):
    def work(side):
        from elsewhen.eventstore import Store
        from elsewhen.graph import END, START, StateGraph

        loop = StateGraph(Titled).add_node("count", lambda state: {"n": state["n"] + 1})
        loop.add_edge(START, "count").add_conditional_edges(
            "count", lambda s: "count" if s["n"] < 4998 else END
        )
        with Store.open(side.folder / "served") as store:
            config = peers.config("long") | {"recursion_limit": 5000}
            loop.compile(checkpointer=store).invoke({"n": 0, "title": "old"}, config, durability="async")
        return fetch_seconds(side, *(f"/threads/long/{route}" for route in routes))

    return work


def listing(side):
    from elsewhen.eventstore import Store

    with Store.open(side.folder / "served") as store, ThreadPoolExecutor(64) as pool:
        list(pool.map(lambda number: store.thread(f"order-{number}", create=True).name, range(100_000)))
    return fetch_seconds(side, "/threads", "/threads?q=order-77")


ROWS = [
    Limit("three-node runs.wait, less ainvoke in process", overhead, 3, "trivial requests"),
    Limit("three-node runs.wait, over a trivial request plus invoke", ratio, 3, "times"),
    Limit("100 streaming runs at once, then verify", hundred_streams, 0, "errors"),
    Limit("the page's tree of 5,000 commits", on_a_long_thread("tree"), 1, "s"),
    Limit("the page's step, on 5,000 commits", on_a_long_thread("steps/HEAD", "steps/HEAD~1"), 0.1, "s"),
    Limit("the page's blame, through 5,000 commits", on_a_long_thread("blame"), 2, "s"),
    Limit("the page's list of 100,000 threads", listing, 3, "s", slow=True),
]
