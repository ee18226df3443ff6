"""Real runs, killed at random moments, lose no step that they had acknowledged."""

import multiprocessing
import operator
import os
import random
import time
from typing import Annotated, TypedDict

import pytest
from hypothesis import settings

from elsewhen.eventstore import Store
from elsewhen.eventstore.audit import verify
from elsewhen.graph import START, StateGraph

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


class Log(TypedDict):
    log: Annotated[list, operator.add]


def entry(n):
    return f"{n} " * 50


def endless(store):
    builder = StateGraph(Log).add_node("add", lambda state: {"log": [entry(len(state["log"]))]})
    return builder.add_edge(START, "add").add_edge("add", "add").compile(checkpointer=store)


def config(name):
    return {"configurable": {"thread_id": name}, "recursion_limit": 10**9}


def run_for_ever(folder, name, durability, pipe):
    app = endless(Store.open(folder))
    input = None if app.get_state(config(name)).next else {"log": []}
    for values in app.stream(input, config(name), stream_mode="values", durability=durability):
        os.write(pipe, len(values["log"]).to_bytes(4))


def test_killed_writers_lose_no_acknowledged_step(tmp_path):
    chance = random.Random(0 if settings().derandomize else None)
    for _ in range(settings().max_examples // 8):
        writers = {}
        for name in "sync", "async":
            reading, writing = os.pipe()
            child = multiprocessing.get_context("fork").Process(
                target=run_for_ever, args=(tmp_path, name, name, writing)
            )
            child.start()
            os.close(writing)
            writers[name] = child, open(reading, "rb")  # noqa: SIM115
        acknowledged = {}
        for name, (child, pipe) in chance.sample(list(writers.items()), 2):
            with pipe:
                told = pipe.read(8)
                time.sleep(chance.uniform(0, 0.03))
                child.kill()
                child.join()
                acknowledged[name] = int.from_bytes((told + pipe.read())[-4:])
        with Store.open(tmp_path) as store:
            logs = {name: endless(store).get_state(config(name)).values.get("log", []) for name in writers}
        # Under "async" a step is acknowledged only when the call returns, so any prefix will do.
        assert len(logs["sync"]) >= acknowledged["sync"] > 0
        assert all(log == [entry(n) for n in range(len(log))] for log in logs.values())
    with Store.open(tmp_path) as store:
        assert verify(store).ok
