import subprocess
import sys
import threading
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel, ValidationError

from elsewhen.eventstore import Commit, Refused, UnstorableValue, decode
from elsewhen.graph import (
    END,
    START,
    Command,
    EmptyInputError,
    GraphRecursionError,
    InMemorySaver,
    InvalidUpdateError,
    Overwrite,
    RemainingSteps,
    RetryPolicy,
    Send,
    StateGraph,
    Unsupported,
    get_config,
    get_runtime,
)
from tests.graph.rules.graphs import Trail, ask, fan, head, line, mark

from .support import events, failing, sources


class Stock(BaseModel):
    count: int = 0


def test_each_step_is_a_commit_that_names_its_events(store):
    graph = line(a=lambda state: {"note": 1, "stray": 2}).compile(checkpointer=store)
    graph.invoke({"trail": ["x"]}, head() | {"metadata": {"actor": "dana", "message": "why"}})
    commits = list(store.thread("t").history(oldest_first=True))
    assert [(at.commit.source, at.commit.step, at.commit.next) for at in commits] == [
        ("input", -1, (START,)),
        ("loop", 0, ("a",)),
        ("loop", 1, ()),
    ]
    assert {(at.commit.actor, at.commit.message, at.commit.bookkeeping) for at in commits} == {
        ("dana", "why", None)
    }
    [write] = (recorded.event for recorded in commits[-1].events())
    assert [(key, decode(blob)) for key, blob in write.writes] == [("note", 1)]
    assert write.details == {"ignored": ["stray"]}
    assert graph.get_state(head()).commit == commits[-1].hash


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_every_durability_has_stored_all_when_the_call_returns(store, durability):
    graph = line(a=mark("a"), b=mark("b")).compile(checkpointer=store)
    graph.invoke({}, head(), durability=durability)
    assert sources(graph) == ["input", "loop", "loop", "loop"]


def test_by_default_a_step_is_stored_before_the_next_starts(store):
    graph = line(a=mark("a"), b=lambda state: {"note": store.thread("t").head().values()}).compile(
        checkpointer=store
    )
    assert graph.invoke({}, head())["note"] == {"trail": ["a"]}


@pytest.mark.parametrize(
    ("input", "error"),
    [
        (None, EmptyInputError),
        (5, InvalidUpdateError),
        ({"count": "many"}, ValidationError),
        ({"count": object()}, UnstorableValue),
    ],
)
def test_bad_input_creates_no_thread(store, input, error):
    with pytest.raises(error):
        line(Stock, a=lambda state: None).compile(checkpointer=store).invoke(input, head())
    assert store.find("t") is None


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"durability": "later"}, ValueError),
        ({"interrupt_before": ["nowhere"]}, ValueError),
        ({"stream_mode": "everything"}, ValueError),
        ({"version": "v2"}, Unsupported),
        ({"reuse_results": True}, TypeError),
    ],
)
def test_a_bad_option_is_refused(store, options, error):
    with pytest.raises(error):
        line(a=mark("a")).compile(checkpointer=store).invoke({}, head(), **options)
    assert store.find("t") is None


def test_a_thread_id_is_required(store):
    with pytest.raises(ValueError, match="thread_id"):
        line(a=mark("a")).compile(checkpointer=store).invoke({})


def test_a_thread_of_another_engine_is_refused(store):
    writer = store.thread("t", create=True).writer()
    writer.commit(None, Commit(engine="langgraph"), {})
    writer.flush()
    with pytest.raises(Refused, match="langgraph"):
        line(a=mark("a")).compile(checkpointer=store).invoke({}, head())


def test_credentials_stay_out_of_history(store):
    graph = line(a=mark("a")).compile(checkpointer=store)
    graph.invoke(
        {}, {"configurable": {"thread_id": "t", "model": "small", "openai_api_key": "sk", "max_tokens": 9}}
    )
    assert graph.get_state(head()).metadata == {
        "source": "loop",
        "step": 1,
        "parents": {},
        "model": "small",
        "max_tokens": 9,
    }


def test_without_a_store_values_need_not_be_storable():
    lock = threading.Lock()
    assert line(a=lambda state: {"note": lock}).compile().invoke({})["note"] is lock


def test_a_change_in_place_is_an_event_and_leaves_the_callers_input_alone(store):
    given = {"note": {"items": []}}
    graph = line(a=lambda state: state["note"]["items"].append(1)).compile(checkpointer=store)
    assert graph.invoke(given, head())["note"] == {"items": [1]}
    assert given == {"note": {"items": []}}
    [mutation] = events(store, "mutation")
    assert (mutation.node, [key for key, _ in mutation.writes]) == ("a", ["note"])


def test_returning_what_was_changed_is_only_a_write(store):
    def grow(state):
        state["note"].append(1)
        return {"note": state["note"]}

    fan(grow=grow, other=mark("other")).compile(checkpointer=store).invoke({"note": []}, head())
    assert events(store, "mutation") == []


def test_routers_of_parallel_tasks_see_only_their_own_write_and_reducers_land_once(store):
    def extend_inside(old, new):
        old.setdefault("items", []).extend(new)
        return old

    seen = []

    class Bag(TypedDict):
        bag: Annotated[dict, extend_inside]

    builder = fan(Bag, a=lambda state: {"bag": ["a"]}, b=lambda state: {"bag": ["b"]})
    for node in "ab":
        builder.add_conditional_edges(node, lambda state: seen.append(state["bag"]["items"]) or END)
    assert builder.compile(checkpointer=store).invoke({"bag": ["in"]}, head())["bag"] == {
        "items": ["in", "a", "b"]
    }
    assert sorted(seen) == [["in", "a"], ["in", "b"]]


def test_a_failed_router_is_retried_without_its_node(store):
    calls = []
    builder = fan(a=mark("a", calls)).add_conditional_edges("a", failing(lambda state: END))
    graph = builder.compile(checkpointer=store)
    with pytest.raises(OSError, match="down"):
        graph.invoke({}, head())
    assert graph.get_state(head()).next == ("a",)
    assert (graph.invoke(None, head())["trail"], calls) == (["a"], ["a"])


def test_a_task_whose_router_recovers_is_finished_while_its_sibling_waits(store):
    routed = []
    builder = fan(a=mark("a"), q=ask("q"))
    builder.add_conditional_edges("a", failing(lambda state: routed.append(1) or END))
    graph = builder.compile(checkpointer=store)
    with pytest.raises(OSError, match="down"):
        graph.invoke({}, head())
    graph.invoke(None, head())
    assert graph.get_state(head())[:2] == ({"trail": ["a"]}, ("q",))
    assert (graph.invoke(Command(resume=1), head())["trail"], routed) == (["a", "q=1"], [1, 1])


def test_a_step_that_cannot_merge_runs_its_tasks_again(store):
    updates = [{}, {"note": "b"}]
    calls = []
    graph = fan(a=lambda state: calls.append("a") or {"note": "a"}, b=lambda state: updates.pop()).compile(
        checkpointer=store
    )
    with pytest.raises(InvalidUpdateError, match="one value per step"):
        graph.invoke({}, head())
    assert graph.get_state(head()).next == ("a", "b")
    assert (graph.invoke(None, head())["note"], calls) == ("a", ["a", "a"])


def test_a_finished_task_keeps_its_sends_and_overwrite_while_a_sibling_fails(store):
    done = Command(update={"trail": Overwrite(["a"])}, goto=Send("worker", ("job", 1)))
    builder = fan(a=lambda state: done, b=failing(lambda state: None))
    graph = builder.add_node("worker", lambda job: {"trail": [job]}).compile(checkpointer=store)
    with pytest.raises(OSError, match="down"):
        graph.invoke({"trail": ["in"]}, head())
    assert graph.invoke(None, head())["trail"] == ["a", ("job", 1)]


def test_retries_follow_the_policy(store):
    policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=OSError)

    def graph(failures):
        node = failing(lambda state: {"note": get_runtime().execution_info.node_attempt}, failures)
        return (
            StateGraph(Trail)
            .add_node("a", node, retry_policy=policy)
            .add_edge(START, "a")
            .compile(checkpointer=store)
        )

    assert graph(2).invoke({}, head())["note"] == 3
    with pytest.raises(OSError, match="down"):
        graph(3).invoke({}, head())


def test_the_recursion_limit_counts_down_and_leaves_a_thread_that_goes_on(store):
    class Counted(Trail):
        left: RemainingSteps

    def note(state):
        return {"trail": [state["left"]]}

    graph = line(Counted, a=note, b=note, c=note).compile(checkpointer=store)
    with pytest.raises(GraphRecursionError):
        graph.invoke({}, head() | {"recursion_limit": 2})
    assert graph.get_state(head())[:2] == ({"trail": [1, 0]}, ("c",))


def test_a_node_reaches_its_config_and_context():
    def node(state, config, runtime):
        assert get_config() is config
        return {
            "note": (config["configurable"]["model"], config["metadata"]["langgraph_node"], runtime.context)
        }

    graph = line(a=node).compile().with_config(configurable={"model": "small"})
    assert graph.invoke({}, context="ctx")["note"] == ("small", "a", "ctx")
    with pytest.raises(RuntimeError, match="outside"):
        get_config()


def test_max_concurrency_bounds_a_step():
    names = set()
    nodes = dict.fromkeys("abcd", lambda state: names.add(threading.current_thread().name))
    fan(**nodes).compile().invoke({}, {"max_concurrency": 1})
    assert len(names) == 1


def test_importing_the_engine_imports_nothing_heavy():
    code = "import sys; from elsewhen.graph import StateGraph; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {"asyncio", "pydantic", "langchain_core", "langgraph"}.isdisjoint(loaded)


def test_a_deleted_thread_starts_afresh():
    graph = line(a=mark("a")).compile(checkpointer=InMemorySaver())
    for _ in range(2):
        graph.checkpointer.delete_thread("t")
        assert graph.invoke({}, head())["trail"] == ["a"]
