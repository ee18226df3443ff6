import asyncio
import enum
import functools
import operator
import subprocess
import sys
from typing import Annotated, Literal, TypedDict
from unittest.mock import MagicMock

import pytest

from elsewhen.graph import (
    END,
    START,
    Command,
    NodeTimeoutError,
    RetryPolicy,
    Runtime,
    StateGraph,
    Unsupported,
)


class State(TypedDict, total=False):
    trail: Annotated[list, operator.add]
    secret: str


def a(state):
    return {"trail": ["a"]}


def b(state):
    return {"trail": ["b"]}


def started():
    return StateGraph(State).add_node(a).set_entry_point("a")


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: started().add_node(a), ValueError, "`a` already present"),
        (lambda: started().add_node(END, b), ValueError, "reserved"),
        (lambda: started().add_node("x:y", b), ValueError, "':' is a reserved character"),
        (lambda: started().add_node("b"), TypeError, "Expected a function"),
        (lambda: started().add_node("b", 5), TypeError, "got 5"),
        (lambda: started().add_node("b", started()), TypeError, "compiled graph"),
        (lambda: started().add_node(b, effects=True), TypeError, "effects must be words"),
        (lambda: started().add_node(b, retry_policy=3), TypeError, "RetryPolicy"),
        (lambda: started().add_node(b, timeout=1).compile(), ValueError, "sync node 'b'"),
        (lambda: started().add_edge(END, "a"), ValueError, "END cannot be a start"),
        (lambda: started().add_edge("a", START), ValueError, "START cannot be an end"),
        (lambda: started().add_edge(a, "a"), ValueError, "named by a string"),
        (lambda: started().add_edge([], "a"), ValueError, "needs their names"),
        (lambda: started().add_sequence([]), ValueError, "at least one node"),
        (lambda: started().add_conditional_edges("a", b).add_conditional_edges("a", b), ValueError, "exists"),
        (lambda: StateGraph(State).add_node(a).compile(), ValueError, "entrypoint"),
        (lambda: started().add_edge("a", "aa").compile(), ValueError, "`aa`.*Did you mean 'a'"),
        (lambda: started().add_edge(["a", "z"], END).compile(), ValueError, "starting at unknown node `z`"),
        (lambda: started().add_conditional_edges("z", b).compile(), ValueError, "unknown node `z`"),
        (lambda: started().add_conditional_edges("a", b, {1: "z"}).compile(), ValueError, "unknown node `z`"),
        (lambda: started().add_node(b, destinations=("z",)).compile(), ValueError, "unknown node `z`"),
        (lambda: started().compile(interrupt_after=["z"]), ValueError, "Interrupt node `z`"),
        (lambda: started().compile("runs.elsewhen"), TypeError, "Store.open"),
        (lambda: StateGraph({"trail": list}), TypeError, "must be a class"),
    ],
)
def test_a_malformed_graph_is_refused_with_the_cause(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


@pytest.mark.parametrize(
    "use",
    [
        lambda: started().add_node(b, cache_policy=object()),
        lambda: started().add_node("b", lambda state, store: None),
        lambda: started().set_node_defaults(cache_policy=object()),
        lambda: started().compile(store=object()),
        lambda: started().compile(cache=object()),
    ],
)
def test_features_left_out_point_to_the_saver(use):
    with pytest.raises(Unsupported, match="ElsewhenSaver"):
        use()


def test_compiled_graph_ignores_later_changes_to_its_builder():
    builder = started()
    app = builder.compile()
    builder.add_node(b).add_edge("a", "b")
    assert app.invoke({}) == {"trail": ["a"]}
    assert builder.compile().invoke({}) == {"trail": ["a", "b"]}


def test_sequence_with_a_conditional_entry_and_a_finish_point():
    builder = StateGraph(State).add_sequence([a, ("second", b)]).set_finish_point("second")
    app = builder.set_conditional_entry_point(lambda s: "secret" in s, {True: "second", False: "a"}).compile()
    assert app.invoke({})["trail"] == ["a", "b"]
    assert app.invoke({"secret": "x"})["trail"] == ["b"]


def test_names_may_be_members_of_a_string_enum(store):
    class Name(str, enum.Enum):  # noqa: UP042
        A = "a"
        B = "b"
        C = "c"

    builder = StateGraph(State).add_node(Name.A, a).add_node(Name.C, b).add_edge(START, Name.A)
    builder.add_node(Name.B, lambda s: Command(goto=Name.C)).add_conditional_edges(Name.A, lambda s: Name.B)
    result = builder.compile(store).invoke({}, {"configurable": {"thread_id": "t"}})
    assert result == {"trail": ["a", "b"]}


class Private(TypedDict):
    scratch: int


class Answer(TypedDict):
    secret: str


def test_a_node_reads_the_class_that_its_parameter_names():
    def tell(state: "Private", other: "Undefined" = None):  # noqa: F821
        return {"secret": repr(state)}

    builder = StateGraph(State, output_schema=Answer).add_sequence([("hide", lambda s: {"scratch": 7}), tell])
    assert builder.set_entry_point("hide").compile().invoke({}) == {"secret": "{'scratch': 7}"}


def test_two_schemas_cannot_disagree_on_a_reducer():
    class Other(TypedDict):
        trail: Annotated[list, operator.or_]

    with pytest.raises(ValueError, match="'trail' another reducer"):
        StateGraph(State, input_schema=Other)


def test_only_parameters_meant_for_the_engine_are_filled():
    class Node:
        def __call__(self, state, config, runtime: Runtime, writer: str = "mine", store="also mine"):
            return {"trail": [config["configurable"]["user"], runtime.context, writer, store]}

    app = StateGraph(State).add_node("n", functools.partial(Node())).set_entry_point("n").compile()
    result = app.invoke({}, {"configurable": {"user": "u"}}, context="c")
    assert result["trail"] == ["u", "c", "mine", "also mine"]


def test_a_mock_is_called_like_any_function():
    node = MagicMock(return_value={"trail": ["mocked"]})
    assert (
        StateGraph(State).add_node("n", node).set_entry_point("n").compile().invoke({}) == node.return_value
    )


def test_a_router_is_held_to_its_annotation():
    def route(state) -> Literal["a", "__end__"]:
        return "b"

    with pytest.raises(KeyError, match="may return only"):
        started().add_node(b).add_conditional_edges("a", route).compile().invoke({})


def test_a_router_that_returns_nothing_is_an_error():
    with pytest.raises(ValueError, match="returned None"):
        started().add_conditional_edges("a", lambda state: None).compile().invoke({})


def test_default_retry_policy_reaches_nodes_without_their_own():
    failures = [ConnectionError(), ConnectionError()]

    def flaky(state):
        if failures:
            raise failures.pop()
        return {"trail": ["up"]}

    builder = StateGraph(State).add_node(flaky).set_entry_point("flaky")
    builder.set_node_defaults(retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    assert builder.compile().invoke({}) == {"trail": ["up"]}


def test_a_slow_attempt_is_cancelled_and_may_be_retried():
    hangs = [False, True, True]

    async def fetch(state):
        if hangs.pop():
            await asyncio.Event().wait()
        return {"trail": ["fetched"]}

    builder = StateGraph(State).add_node(fetch, timeout=0.05).set_entry_point("fetch")
    with pytest.raises(NodeTimeoutError, match="'fetch'"):
        asyncio.run(builder.compile().ainvoke({}))
    builder.set_node_defaults(retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    assert asyncio.run(builder.compile().ainvoke({})) == {"trail": ["fetched"]}


def test_default_policy_retries_outages_and_not_bugs():
    import httpx

    def reply(status):
        return httpx.HTTPStatusError("", request=None, response=httpx.Response(status))

    errors = [ConnectionResetError(), reply(503), Exception(), reply(404), KeyError(), FileNotFoundError()]
    assert [RetryPolicy().covers(error) for error in errors] == [True] * 3 + [False] * 3


def test_import_loads_no_extra():
    code = "import sys; from elsewhen.graph import StateGraph, add_messages; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "elsewhen.graph.builder" in loaded
    assert [name for name in loaded if name.startswith(("langchain", "langgraph", "pydantic"))] == []
