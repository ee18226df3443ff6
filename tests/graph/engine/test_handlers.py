"""Error handlers and timeouts under time travel, and the history that they leave."""

import asyncio
import subprocess
import sys
import textwrap

import pytest

from elsewhen.eventstore import ConflictError, Store, StoreError, history
from elsewhen.graph import (
    START,
    Command,
    NodeError,
    RecordedError,
    Send,
    StateGraph,
    TimeoutPolicy,
    interrupt,
)
from tests.graph.rules.graphs import Trail, ask, before, head, line, mark

from .support import answer, asked, events, failing, ids

HANDLER = "__error_handler__a"
INPUT = {"trail": []}


class Declined(Exception):
    pass


def guarded(node, handler, **options):
    return StateGraph(Trail).add_node("a", node, error_handler=handler, **options).add_edge(START, "a")


def test_history_has_the_failure_and_names_the_handler(store):
    app = guarded(failing(mark("a")), mark("h"), effects="charges").compile(store)
    app.invoke(INPUT, head())
    thread = store.thread("t")
    effect, error, write = (one.event for one in thread.head().events())
    assert (effect.kind, error.kind, write.kind) == ("effect", "error", "write")
    assert (error.node, error.details["handler"]) == ("a", HANDLER)
    assert (write.node, write.details["handles"], write.task) == (HANDLER, "a", error.task)
    assert next(history.why(thread.head(), "trail")).author == HANDLER
    assert [one.outcome for one in history.effects(thread)] == ["failed"]
    plan = app.plan(before(app, "a"))
    assert (plan.nodes, len(plan.effects)) == (("a", HANDLER), 1)


def test_a_handlers_result_is_never_reused(store):
    calls = []
    app = guarded(failing(mark("a", calls), 2), mark("h", calls)).compile(store)
    app.invoke(INPUT, head())
    start = before(app, "a")
    assert [app.invoke(None, start, reuse=True)["trail"] for _ in range(3)] == [["h"], ["a"], ["a"]]
    assert calls == ["a", "h", "a", "h", "a"]


def test_reuse_does_not_displace_a_waiting_handler(store):
    down = []
    app = guarded(lambda state: down[0] if not down else {"trail": ["a"]}, ask("h")).compile(store)
    down.append(1)
    app.invoke(INPUT, head())
    down.clear()
    app.invoke(None, before(app, "a"))
    assert answer(app, "yes", reuse=True)["trail"] == ["h=yes"]


def test_a_crash_in_the_handler_does_not_run_the_node_again(tmp_path):
    program = """
        import os, sys
        from elsewhen.eventstore import Store
        from elsewhen.graph import START, StateGraph

        builder = StateGraph(dict).add_node("a", lambda s: 1 / 0, error_handler=lambda s: os._exit(3))
        app = builder.add_edge(START, "a").compile(Store.open(sys.argv[1]))
        app.invoke({}, {"configurable": {"thread_id": "t"}}, durability="exit")
    """
    assert subprocess.run([sys.executable, "-c", textwrap.dedent(program), tmp_path / "s"]).returncode == 3

    def handler(state, error: NodeError):
        return {"seen": type(error.error).__name__}

    with Store.open(tmp_path / "s") as store:
        assert history.status(store.thread("t")).kind == "paused"
        builder = StateGraph(dict).add_node("a", lambda state: {}, error_handler=handler)
        assert builder.add_edge(START, "a").compile(store).invoke(None, head()) == {
            "seen": "ZeroDivisionError"
        }


def test_an_exception_that_cannot_be_rebuilt_has_a_stand_in(store):
    seen = []

    def decline(state):
        raise Declined("no funds")

    def handler(state, error: NodeError):
        seen.append(error.error)
        interrupt("?")

    app = guarded(decline, handler).compile(store)
    app.invoke(INPUT, head())
    assert history.status(store.thread("t")).kind == "waiting"
    answer(app, "ok")
    live, recalled = seen
    assert (type(live), type(recalled), recalled.class_name) == (Declined, RecordedError, "Declined")
    assert (str(recalled), repr(recalled)) == (str(live), repr(live))


def nested(builder, depth, store):
    for _ in range(depth):
        builder = line(outer=builder.compile())
    return builder.compile(store)


@pytest.mark.parametrize("depth", [0, 1])
@pytest.mark.parametrize("handler", [ask("h"), line(inner=ask("h")).compile()], ids=["function", "graph"])
def test_a_new_answer_reaches_whichever_of_the_two_asked(store, depth, handler):
    app = nested(guarded(failing(ask("a")), handler), depth, store)
    first = ids(app.invoke(INPUT, head()))
    waiting = app.get_state(head()).config
    second = ids(answer(app, 1))
    assert answer(app, 2)["trail"] == ["h=2"]
    assert answer(app, {second["h"]: 3}, waiting)["trail"] == ["h=3"]
    assert answer(app, {first["a"]: 4}, waiting)["trail"] == ["a=4"]


@pytest.mark.parametrize("depth", [0, 1])
def test_replacing_the_answer_after_both_failed_runs_the_node_again(store, depth):
    app = nested(guarded(failing(ask("a")), failing(mark("h"))), depth, store)
    app.invoke(INPUT, head())
    with pytest.raises(OSError, match="down"):
        answer(app, 1)
    assert answer(app, 2)["trail"] == ["a=2"]
    assert app.get_state(head()).values["trail"] == ["a=2"]


def test_an_answer_stays_claimed_while_the_handler_runs(store):
    def handler(state):
        with pytest.raises(ConflictError):
            answer(app, 2)
        return {"trail": ["h"]}

    app = guarded(failing(ask("a")), handler).compile(store)
    app.invoke(INPUT, head())
    assert answer(app, 1)["trail"] == ["h"]


def test_a_handler_that_is_a_graph_can_be_inspected_and_replayed(store):
    calls = []
    app = guarded(failing(mark("a", calls)), line(x=mark("x", calls), y=ask("y")).compile()).compile(store)
    app.invoke(INPUT, head())
    inside = app.get_state(head(), subgraphs=True).tasks[0].state
    assert inside.next == ("y",)
    answer(app, 1)
    assert asked(app.invoke(None, inside.config)) == ["y"]
    assert (answer(app, 2)["trail"], calls) == (["x", "y=2"], ["a", "x"])


@pytest.mark.parametrize("finish", ["answer", "edit"])
def test_a_handlers_result_waits_for_its_siblings(store, finish):
    calls = []
    builder = guarded(failing(mark("a", calls)), mark("h", calls)).add_node("z", ask("z"))
    app = builder.add_node("b", mark("b")).add_edge("a", "b").add_edge(START, "z").compile(store)
    app.invoke(INPUT, head())
    if finish == "edit":
        app.update_state(head(), {"trail": ["z=1"]}, "z")
    result = answer(app, 1) if finish == "answer" else app.invoke(None, head())
    assert (result["trail"], calls) == (["h", "z=1"], ["a", "h"])


@pytest.mark.parametrize(("as_node", "trail"), [(None, ["a", "b"]), ("a", ["b"]), (HANDLER, [])])
def test_editing_while_the_handler_waits(store, as_node, trail):
    app = guarded(failing(mark("a")), ask("h")).add_node("b", mark("b")).add_edge("a", "b").compile(store)
    app.invoke(INPUT, head())
    app.update_state(head(), {"note": "fixed"}, as_node)
    assert app.invoke(None, head())["trail"] == trail


def test_the_node_runs_again_if_its_handler_was_removed(store):
    guarded(failing(mark("a")), ask("h")).compile(store).invoke(INPUT, head())
    app = guarded(mark("a"), None).compile(store)
    start = app.get_state(head()).config
    app.invoke(None, head())
    assert app.get_state(start).tasks[0].result == {"trail": ["a"]}


def test_a_value_that_cannot_be_stored_is_not_handled(store):
    with pytest.raises(StoreError):
        guarded(lambda state: {"note": object()}, mark("h")).compile(store).invoke(INPUT, head())


def test_cancelling_calls_no_handler_and_a_cancelled_handler_resumes(store):
    calls = []

    async def scenario():
        reached = asyncio.Queue()

        def hanging_once(name, then):
            async def node(state):
                calls.append(name)
                if calls.count(name) == 1:
                    reached.put_nowait(name)
                    await asyncio.Event().wait()
                return then(state)

            return node

        app = guarded(hanging_once("a", failing(mark("a"))), hanging_once("h", mark("h"))).compile(store)
        for input in (INPUT, None):
            run = asyncio.create_task(app.ainvoke(input, head()))
            await reached.get()
            run.cancel()
            await asyncio.wait([run])
        return await app.ainvoke(None, head())

    assert (asyncio.run(scenario())["trail"], calls) == (["h"], ["a", "a", "h", "h"])


def test_a_subgraph_that_times_out_is_named_by_the_failure(store):
    async def hang(state):
        await asyncio.Event().wait()

    app = guarded(line(hang=hang).compile(), mark("h"), timeout=0.3).compile(store)
    assert asyncio.run(app.ainvoke(INPUT, head()))["trail"] == ["h"]
    [failure] = [event for event in events(store, "error") if event.node == "a"]
    assert "run timeout" in failure.details["error"] and len(failure.details["children"]) == 1


@pytest.mark.parametrize("finish", ["answer", "edit"])
def test_a_sends_timeout_is_kept_while_its_step_waits(store, finish):
    async def hang(state):
        await asyncio.Event().wait()

    def report(state, error: NodeError):
        return {"trail": [error.error.kind]}

    send = Command(goto=Send("hang", {}, timeout=TimeoutPolicy(idle_timeout=0.01)))
    builder = guarded(lambda state: send, None).add_node(hang, error_handler=report)
    builder.add_node("y", ask("y")).add_node("z", ask("z")).add_edge(START, "y").add_edge(START, "z")
    app = builder.compile(store)
    questions = ids(app.invoke(INPUT, head()))
    if finish == "edit":
        app.update_state(head(), None, "y")
        del questions["y"]
    result = asyncio.run(app.ainvoke(Command(resume=dict.fromkeys(questions.values(), 1)), head()))
    assert result["trail"][-1] == "idle"


def test_a_drawing_shows_the_way_to_the_handler():
    edges = guarded(mark("a"), mark("h")).compile().get_graph().edges
    assert ("a", HANDLER, "error", True) in edges
