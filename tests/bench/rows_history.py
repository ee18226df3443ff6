"""The command line on long threads."""

import operator
import subprocess
import sys
import time
from typing import Annotated, TypedDict

from .harness import Limit

COMMAND = "from elsewhen.tools.cli import main; main()"
REPORT_PEAK = (
    "import atexit, sys; from pathlib import Path; "
    "atexit.register(lambda: sys.stderr.write(Path('/proc/self/status').read_text())); "
)


class State(TypedDict):
    first: str
    count: int
    notes: Annotated[list, operator.add]


def make_threads(side, *lengths):
    """A thread named after each length. Each step counts, and appends a note of 100 bytes."""
    from elsewhen.eventstore import Store
    from elsewhen.graph import END, START, StateGraph

    with Store.open(side.folder / "store") as store:
        for commits in lengths:
            builder = StateGraph(State)
            builder.add_node("work", lambda s: {"count": s["count"] + 1, "notes": [f"{s['count']:0100}"]})
            builder.add_edge(START, "work")
            builder.add_conditional_edges("work", lambda s, n=commits: END if s["count"] >= n - 2 else "work")
            config = {"configurable": {"thread_id": str(commits)}, "recursion_limit": commits + 1}
            builder.compile(store).invoke({"first": "set once", "count": 0}, config, durability="async")


def seconds(*arguments, tries=5):
    """The best wall time of a fresh Python process."""
    times = []
    for _ in range(tries):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", *arguments], stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - start)
    return min(times)


def words(side, verb, commits):
    name, *rest = verb.split()
    return [name, str(commits), *rest, "--store", str(side.folder / "store")]


def against_short_thread(verb):
    def work(side):
        make_threads(side, 10, 10_000)
        return seconds(COMMAND, *words(side, verb, 10_000)) / seconds(COMMAND, *words(side, verb, 10))

    return work


def against_importing_langgraph(verb):
    def work(side):
        make_threads(side, 10_000)
        return seconds(COMMAND, *words(side, verb, 10_000)) / seconds(
            "from langgraph.graph import StateGraph"
        )

    return work


def growth(verb):
    """Time per commit, less start-up, at 30,000 commits over that at 10,000: 1 if linear, 3 if quadratic."""

    def work(side):
        make_threads(side, 10, 10_000, 30_000)
        idle, short, long = (seconds(COMMAND, *words(side, verb, n), tries=2) for n in (10, 10_000, 30_000))
        return (long - idle) / (short - idle) / 3

    return work


def memory(verb):
    def work(side):
        make_threads(side, 10_000)
        command = [sys.executable, "-c", REPORT_PEAK + COMMAND, *words(side, verb, 10_000)]
        status = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        return int(status.partition("VmHWM:")[2].split()[0]) / 1000

    return work


GLANCES = ["log -n 20", "show", "diff HEAD~1"]
ROWS = [
    *(Limit(f"`{v}`: 10,000 commits over ten", against_short_thread(v), 2, "times") for v in GLANCES),
    *(
        Limit(f"`{v}`: 10,000 commits over importing LangGraph", against_importing_langgraph(v), 1, "times")
        for v in GLANCES
    ),
    *(
        Limit(f"`{v}`: time per commit, 30,000 over 10,000", growth(v), 1.5, "times")
        for v in ("log", "blame")
    ),
    *(Limit(f"`{v}`: peak memory on 10,000 commits", memory(v), 150, "MB") for v in ("log", "blame")),
]
