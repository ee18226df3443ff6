import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from elsewhen.graph import (
    END,
    START,
    Command,
    MessagesState,
    Send,
    StateGraph,
    get_stream_writer,
    interrupt,
)
from tests.graph.rules.graphs import Trail, fan, head, line, mark

from .support import failing


def read_async(graph, *arguments, **options):
    async def read():
        return [chunk async for chunk in graph.astream(*arguments, **options)]

    return asyncio.run(read())


@pytest.mark.parametrize(
    "read", [read_async, lambda graph, *args, **options: list(graph.stream(*args, **options))]
)
def test_modes_come_in_order_with_their_namespaces(store, read):
    child = line(a=lambda state, writer: writer("hello") or {"note": 1}).compile()
    graph = line(child=child).compile(checkpointer=store)
    chunks = read(graph, {}, head(), stream_mode=["custom", "updates", "values"], subgraphs=True)
    assert [(len(path), mode, chunk) for path, mode, chunk in chunks] == [
        (1, "values", {"trail": []}),
        (1, "custom", "hello"),
        (1, "updates", {"a": {"note": 1}}),
        (1, "values", {"trail": [], "note": 1}),
        (0, "updates", {"child": {"trail": [], "note": 1}}),
        (0, "values", {"trail": [], "note": 1}),
    ]


def test_debug_shows_the_checkpoints_of_the_history(store):
    graph = line(a=mark("a")).compile(checkpointer=store)
    chunks = list(graph.stream({"trail": ["in"]}, head(), stream_mode="debug"))
    assert [chunk["type"] for chunk in chunks] == [
        "checkpoint",
        "checkpoint",
        "task",
        "task_result",
        "checkpoint",
    ]
    shown = [chunk["payload"] for chunk in reversed(chunks) if chunk["type"] == "checkpoint"]
    assert [(one["config"], one["values"]) for one in shown] == [
        (s.config, s.values) for s in graph.get_state_history(head())
    ]


def test_a_custom_chunk_arrives_while_its_node_runs():
    heard = threading.Event()
    graph = line(a=lambda state: get_stream_writer()("working") or {"note": heard.wait(60)}).compile()
    stream = graph.stream({}, stream_mode=["custom", "updates"])
    assert next(stream) == ("custom", "working")
    heard.set()
    assert list(stream) == [("updates", {"a": {"note": True}})]


def test_chunks_before_a_failure_are_delivered(store):
    chunks = []
    with pytest.raises(OSError, match="down"):
        chunks.extend(fan(a=mark("a"), b=failing(mark("b"))).compile(checkpointer=store).stream({}, head()))
    assert chunks == [{"a": {"trail": ["a"]}}]


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_an_abandoned_stream_stops_and_can_go_on(store, durability):
    calls = []
    builder = fan(a=mark("a", calls), b=mark("b", calls)).add_node("c", mark("c", calls)).add_edge("a", "c")
    graph = builder.compile(checkpointer=store)
    for _ in graph.stream({}, head(), durability=durability):
        break
    assert "c" not in calls
    assert graph.invoke(None, head())["trail"] == sorted(calls) == ["a", "b", "c"]


def test_an_abandoned_async_stream_stops_and_can_go_on(store):
    calls = []
    graph = line(a=mark("a", calls), b=mark("b", calls)).compile(checkpointer=store)

    async def leave():
        stream = graph.astream({}, head(), durability="async")
        await anext(stream)
        await stream.aclose()

    asyncio.run(leave())
    assert calls == ["a"]
    assert graph.invoke(None, head())["trail"] == calls == ["a", "b"]


def test_a_cancelled_run_keeps_finished_tasks_and_frees_its_answer(store):
    calls = []

    async def scenario():
        entered = asyncio.Event()

        async def slow(state):
            if (reply := interrupt("q")) == "first":
                entered.set()
                await asyncio.Event().wait()
            return {"trail": [reply]}

        graph = line(child=fan(done=mark("done", calls), slow=slow).compile()).compile(checkpointer=store)
        await graph.ainvoke({}, head())
        run = asyncio.create_task(graph.ainvoke(Command(resume="first"), head()))
        await entered.wait()
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run
        return await graph.ainvoke(Command(resume="second"), head())

    assert (asyncio.run(scenario())["trail"], calls) == (["done", "second"], ["done"])


def test_plain_nodes_that_wait_for_a_thread_do_not_start_after_a_cancellation():
    started, release = [], threading.Event()

    def work(job):
        started.append(job)
        release.wait(60)

    builder = StateGraph(Trail).add_node("work", work)
    graph = builder.add_conditional_edges(
        START, lambda state: [Send("work", n) for n in range(100)]
    ).compile()

    async def cancel():
        run = asyncio.create_task(graph.ainvoke({}))
        while not started:
            await asyncio.sleep(0.001)
        run.cancel()
        await asyncio.wait([run])
        release.set()

    asyncio.run(cancel())
    assert len(started) <= 32


def test_updates_show_messages_as_objects_however_the_node_spelled_them():
    [chunk] = line(MessagesState, a=lambda state: {"messages": [("ai", "hi")]}).compile().stream({})
    [message] = chunk["a"]["messages"]
    assert message.content == "hi" and message.id


def test_a_failure_cancels_async_siblings(store):
    async def forever(state):
        await asyncio.Event().wait()

    graph = fan(a=forever, b=failing(mark("b"))).compile(checkpointer=store)
    with pytest.raises(OSError, match="down"):
        asyncio.run(graph.ainvoke({}, head()))
    assert graph.get_state(head()).next == ("a", "b")


def test_neither_the_store_nor_a_plain_node_runs_on_the_event_loop(store, monkeypatch):
    threads = set()

    def watched(function):
        return lambda *arguments, **options: (
            threads.add(threading.current_thread()) or function(*arguments, **options)
        )

    for name in ("get", "write"):
        monkeypatch.setattr(store.backend, name, watched(getattr(store.backend, name)))

    async def question(state):
        return {"note": interrupt("q")}

    async def route(state):
        return END

    builder = fan(a=watched(mark("a")), q=question).add_conditional_edges(START, route)
    graph = line(child=builder.compile()).compile(checkpointer=store)

    async def scenario():
        await graph.ainvoke({}, head())
        store.caches.clear()
        await graph.ainvoke(Command(resume="yes"), head())
        await graph.aupdate_state(head(), {"note": 1})
        assert (await graph.aget_state(head())).values == {"trail": ["a"], "note": 1}
        assert len([snapshot async for snapshot in graph.aget_state_history(head())]) == 4

    asyncio.run(scenario())
    assert threads and threading.current_thread() not in threads


def test_an_async_node_in_a_sync_run_says_what_to_do():
    async def node(state):
        return None

    with pytest.raises(TypeError, match="ainvoke"):
        line(a=node).compile().invoke({})


def test_the_store_does_not_wait_for_threads_that_plain_nodes_hold(store):
    entered, released = threading.Event(), threading.Event()
    graph = line(slow=lambda state: entered.set() or {"note": released.wait(60)}).compile(checkpointer=store)

    async def scenario():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        run = asyncio.create_task(graph.ainvoke({}, head()))
        while not entered.is_set():
            await asyncio.sleep(0.001)
        await graph.aget_state(head())
        released.set()
        return await run

    assert asyncio.run(scenario())["note"] is True
