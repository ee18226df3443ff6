import asyncio
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import END, START

from elsewhen import graph as ours
from elsewhen.eventstore import Erased, Refused, Store, audit, history
from elsewhen.tools.langgraph import ElsewhenSaver, recorder

from .graphs import Trail, authors, chain, config, delta_state, fan_out

T = config()


def looping(node, until):
    builder = chain("step", step=node)
    return builder.add_conditional_edges("step", lambda state: END if until(state) else "step")


def test_a_finished_task_is_stored_while_its_sibling_runs(store, saver):
    def watch(state):
        for _ in range(30_000):
            if any(found.event.node == "quick" for one in store.threads() for found in one.events()):
                return {"value": "seen"}
            time.sleep(0.002)
        return {"value": "never"}

    app = chain("quick").add_node(watch).add_edge(START, "watch").compile(checkpointer=saver)
    assert app.invoke({"trail": []}, T)["value"] == "seen"


def test_a_step_takes_one_journal_entry_when_its_checkpoint_follows(store, saver, monkeypatch):
    monkeypatch.setattr(recorder, "_WAIT_FOR_CHECKPOINT", 30)
    chain("a", "b", "c").compile(checkpointer=saver).invoke({"trail": []}, T, durability="sync")
    kinds = [entry.kind for _, entry in store.thread("t").entries()]
    assert kinds[:3] == ["commit"] * 3


def test_the_last_result_is_stored_though_no_checkpoint_follows(store, saver):
    stream = chain("a", "b").compile(checkpointer=saver).stream({"trail": []}, T, durability="sync")
    next(stream)
    stream.close()
    assert ("a", "trail") in [
        (r.event.node, key) for r in store.thread("t").events() for key, _ in r.event.writes
    ]


def test_another_process_continues_a_thread(tmp_path):
    def turn(text):
        with Store.open(tmp_path / "shared") as store:
            app = chain("a", schema=delta_state()).compile(checkpointer=ElsewhenSaver(store))
            return app.invoke({"trail": [text]}, T)

    with Store.open(tmp_path / "shared") as store:
        app = chain("a", schema=delta_state()).compile(checkpointer=ElsewhenSaver(store))
        app.invoke({"trail": ["here"]}, T)
        if (child := os.fork()) == 0:
            try:
                turn("there")
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert app.invoke({"trail": ["back"]}, T)["trail"][::2] == ["here", "there", "back"]


def test_many_runs_at_once_sync_and_async(store, saver, monkeypatch):
    monkeypatch.setattr("elsewhen.tools.langgraph.recorders._MAX_THREADS", 2)
    app = fan_out(delta_state()).compile(checkpointer=saver)

    async def together():
        await asyncio.gather(*(app.ainvoke({"trail": []}, config(number)) for number in range(8, 16)))
        return [len([each async for each in app.aget_state_history(config(n))]) for n in range(16)]

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: app.invoke({"trail": []}, config(number)), range(8)))
    assert asyncio.run(together()) == [4] * 16
    for number in range(16):
        assert app.get_state(config(number)).values == {"trail": ["aside", "x", "y", "gather"]}
        assert authors(store, str(number))[2] == [
            ("write", "aside"),
            ("write", "worker"),
            ("write", "worker"),
        ]


def test_storage_grows_with_what_changed(store, saver):
    app = looping(lambda state: {"trail": [os.urandom(500)]}, lambda state: len(state["trail"]) >= 100)
    app.compile(checkpointer=saver).invoke({"trail": [], "value": os.urandom(50_000)}, T)
    assert store.thread("t").summary().size < 2 * 50_000 + 100 * 3000


def test_changing_what_was_returned_alters_neither_history_nor_the_next_run(saver):
    app = chain("a").compile(checkpointer=saver)
    app.invoke({"value": {"items": [1]}}, T)["value"]["items"].append("from the result")
    app.get_state(T).values["value"]["items"].append("from the snapshot")
    assert app.invoke({"trail": []}, T)["value"] == {"items": [1]}
    assert app.get_state(T).values["value"] == {"items": [1]}


def test_nodes_that_mutate_while_checkpoints_are_put_lose_nothing(store, saver):
    def churn(state):
        for _ in range(40):
            state["value"][len(state["value"])] = {"nested": (len(state["trail"]),)}
        return {"trail": [{"seen": []}]}

    app = looping(churn, lambda state: len(state["trail"]) >= 50).compile(checkpointer=saver)
    result = app.invoke({"trail": [], "value": {}}, T, durability="async")
    assert app.get_state(T).values == result
    assert not audit.verify(store).findings


def test_writes_may_come_before_their_checkpoint(saver):
    checkpoint = empty_checkpoint()
    at = {"configurable": {"thread_id": "t", "checkpoint_id": checkpoint["id"]}}
    saver.put_writes(at, [("key", 1)], "task")
    saver.put(T, checkpoint, {}, {})
    assert saver.get_tuple(T).pending_writes == [("task", "key", 1)]


def test_a_repeated_put_changes_nothing_and_a_changed_one_keeps_the_original(store, saver):
    checkpoint = empty_checkpoint() | {"channel_values": {"key": 1}}
    at = saver.put(T, checkpoint, {"step": 0}, {})
    length = store.thread("t").summary().length
    saver.put(T, checkpoint, {"step": 0}, {})
    assert store.thread("t").summary().length == length
    saver.put(at, checkpoint | {"channel_values": {"key": 2}}, {"step": 0}, {})
    assert [found.checkpoint["channel_values"] for found in saver.list(T)] == [{"key": 2}]
    assert [found.values() for found in store.thread("t").history()] == [{"key": 2}, {"key": 1}]


def test_a_commit_hash_serves_as_a_checkpoint_id(store, saver):
    app = chain("a", "b").compile(checkpointer=saver)
    app.invoke({"trail": []}, T)
    at = {"configurable": {"thread_id": "t", "checkpoint_id": store.thread("t").head().parent().hash}}
    assert app.invoke(None, app.update_state(at, {"trail": ["edit"]})) == {"trail": ["a", "edit", "b"]}


@pytest.mark.parametrize(
    "schema", [Trail, delta_state(), delta_state(4)], ids=["plain", "delta", "snapshots"]
)
def test_pruning_breaks_no_surviving_checkpoint(store, saver, schema):
    app = chain("a", "b", schema=schema).compile(checkpointer=saver)
    for run in "123":
        app.invoke({"trail": [run]}, config(metadata={"run_id": run}))
    saver.copy_thread("t", "copy")
    states = {each.config["configurable"]["checkpoint_id"]: each.values for each in app.get_state_history(T)}
    history.set_tag(store.thread("t"), "kept", "HEAD~1")
    for remove, left in [(lambda: saver.delete_for_runs(["2"]), 8), (lambda: saver.prune(["t"]), 2)]:
        remove()
        found = [(e.config["configurable"]["checkpoint_id"], e.values) for e in app.get_state_history(T)]
        assert len(found) == left and all(states[id] == values for id, values in found)
    for name in ("t", "copy"):
        app.invoke({"trail": ["4"]}, config(name))
        assert "".join(app.get_state(config(name)).values["trail"]) == "1ab2ab3ab4ab"
    assert not audit.verify(store).problems


def test_deleting_a_thread_fails_its_run_and_frees_its_name(store, saver):
    def erase(state):
        saver.delete_thread("t")
        return chain("inner").compile().invoke(state)

    app = chain("a", "erase", "b", erase=erase).compile(checkpointer=saver)
    with pytest.raises(Erased):
        app.invoke({"trail": ["private"]}, T, durability="sync")
    assert store.find("t") is None
    assert chain("a").compile(checkpointer=saver).invoke({"trail": []}, T) == {"trail": ["a"]}


def test_a_thread_of_the_other_engine_is_refused(store, saver):
    builder = ours.StateGraph(Trail).add_node("a", lambda state: {}).add_edge(START, "a")
    builder.compile(checkpointer=store).invoke({"trail": []}, T)
    with pytest.raises(Refused, match="elsewhen engine"):
        chain("a").compile(checkpointer=saver).invoke({"trail": []}, T)
    assert list(saver.list(None)) == []


def test_a_serde_is_refused(store, saver):
    with pytest.raises(Refused, match="key="):
        ElsewhenSaver(store, serde=JsonPlusSerializer())
    with pytest.raises(Refused, match="serde"):
        saver.serde = JsonPlusSerializer()


def test_a_join_is_stored_as_it_was_when_aput_began(saver):
    checkpoint = empty_checkpoint() | {"channel_values": {"join:a+b:c": (arrived := {"a"})}}

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(ThreadPoolExecutor(1))
        busy = loop.run_in_executor(None, (free := threading.Event()).wait)
        putting = asyncio.create_task(saver.aput(T, checkpoint, {}, {}))
        await asyncio.sleep(0)
        arrived.add("b")
        free.set()
        await asyncio.gather(busy, putting)

    asyncio.run(main())
    assert saver.get(T)["channel_values"] == {"join:a+b:c": {"a"}}
