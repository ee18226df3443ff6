"""The same program gives the same results and history on SqliteSaver and on ours."""

import contextlib
import functools
import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.cache.memory import InMemoryCache
from langgraph.channels import DeltaChannel, EphemeralValue, UntrackedValue
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import create_react_agent
from langgraph.types import CachePolicy, Command, Overwrite, interrupt

from elsewhen.eventstore import Store, audit
from elsewhen.tools.langgraph import ElsewhenSaver

from .graphs import Trail, ask, before, chain, config, delta_state, fan_out, sqlite_saver, story

pytestmark = pytest.mark.usefixtures("unhurried")

PROGRAMS = []
T = config()


def program(function):
    PROGRAMS.append(function)
    return function


@program
def turns_edits_and_forks(saver, run, schema):
    app = chain("a", "b", "c", schema=schema).compile(checkpointer=saver)
    yield run(app, {"trail": ["1"]}, T)
    first = app.get_state(T).config
    yield run(app, {"trail": ["2"]}, T)
    app.update_state(T, {"trail": ["edit"]}, as_node="a")
    yield run(app, None, T)
    yield run(app, None, app.update_state(first, {"trail": ["fork"]}, as_node="b"))
    yield run(app, {"trail": ["3"]}, first)
    app.update_state(first, None, as_node="__copy__")
    yield app.get_state(T).values
    yield run(app, {"trail": Overwrite(["anew"])}, T)
    yield story(app)


@program
def replays(saver, run, schema):
    app = chain("a", "b", "c", schema=schema).compile(checkpointer=saver, interrupt_before=["b"])
    yield run(app, {"trail": []}, T)
    yield run(app, Command(update={"trail": ["told"]}), T)
    yield run(app, None, before(app, "b"))
    yield story(app)


@program
def sends_and_joins(saver, run, schema):
    app = fan_out(schema).compile(checkpointer=saver)
    yield run(app, {"trail": []}, T)
    yield story(app)


@program
def questions(saver, run, schema):
    def twice(state):
        return {"trail": [interrupt("first?"), interrupt({"second": 2})]}

    app = chain("a", "ask", "b", schema=schema, ask=twice).compile(checkpointer=saver)
    run(app, {"trail": []}, T)
    run(app, Command(resume="one"), T)
    (question,) = app.get_state(T).interrupts
    yield question.value
    yield run(app, Command(resume={question.id: "two"}), T)
    yield story(app)


@program
def failure_beside_a_finished_task(saver, run, schema):
    calls = []

    def flaky(state):
        calls.append("flaky")
        if calls.count("flaky") == 1:
            raise TimeoutError("no answer")
        return {"trail": ["flaky"]}

    builder = chain("a", schema=schema, calls=calls).add_node(flaky).add_edge(START, "flaky")
    app = builder.compile(checkpointer=saver)
    with pytest.raises(TimeoutError):
        run(app, {"trail": []}, config(max_concurrency=1))
    yield [task.error for task in app.get_state(T).tasks]
    yield run(app, None, T), calls.count("flaky")


@program
def subgraphs(saver, run, schema):
    asking = chain("in", "ask", schema=schema, ask=ask).compile()
    remembering = chain("note", schema=schema).compile(checkpointer=True)
    app = chain("one", "two", schema=schema, one=asking, two=remembering).compile(checkpointer=saver)
    for answer in ("yes", "no"):
        run(app, {"trail": ["go"]}, T)
        yield app.get_state(T, subgraphs=True).tasks[0].state.values
        yield run(app, Command(resume=answer), T)
    yield story(app)


@program
def functional_api(saver, run, schema):
    doubled = []

    @task
    def double(number):
        doubled.append(number)
        return 2 * number

    @entrypoint(checkpointer=saver)
    def total(numbers, *, previous=None):
        result = sum(future.result() for future in [double(number) for number in numbers]) + (previous or 0)
        return entrypoint.final(value=[result, interrupt("fine?")], save=result)

    for numbers in ([1, 2], [3]):
        run(total, numbers, T)
        yield run(total, Command(resume="ok"), T)
    yield sorted(doubled), story(total)


@program
def prebuilt_agent(saver, run, schema):
    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    def multiply(a: int, b: int) -> int:
        """Multiply two numbers."""
        return a * b

    call = {"name": "multiply", "args": {"a": 2, "b": 3}, "id": "call"}
    model = Model(messages=iter([AIMessage("", tool_calls=[call]), AIMessage("Six.")]))
    with pytest.warns(DeprecationWarning):
        app = create_react_agent(model, [multiply], checkpointer=saver)
    run(app, {"messages": [HumanMessage("Multiply 2 and 3")]}, T)
    yield [[(type(m), m.content) for m in each.values["messages"]] for each in app.get_state_history(T)]


@program
def other_channels_and_cached_nodes(saver, run, schema):
    def merge(value, writes):
        return functools.reduce(operator.or_, writes, value)

    class State(TypedDict, total=False):
        brief: Annotated[str, EphemeralValue]
        secret: Annotated[str, UntrackedValue]
        totals: Annotated[dict, DeltaChannel(merge, snapshot_frequency=3)]

    builder = StateGraph(State)
    builder.add_node("a", lambda state: {"brief": "x", "secret": "y", "totals": {"a": 1}})
    builder.add_node("b", lambda state: {"totals": {"b": 2}}, cache_policy=CachePolicy(key_func=lambda _: ""))
    builder.add_node("late", lambda state: None, defer=True)
    builder.add_edge(START, "a").add_edge("a", "b").add_edge(START, "late")
    app = builder.compile(checkpointer=saver, cache=InMemoryCache())
    yield [run(app, {}, T) for _ in range(3)]
    yield story(app)


@program
def handled_error(saver, run, schema):
    builder = StateGraph(schema)
    builder.add_node("a", lambda state: 1 / 0, error_handler=lambda state: {"trail": ["handled"]})
    app = builder.add_edge(START, "a").compile(checkpointer=saver)
    yield run(app, {"trail": []}, T)
    yield story(app)


@program
def plain_key_that_becomes_a_delta_channel(saver, run, schema):
    for each in (Trail, delta_state(), delta_state(), Trail):
        app = chain("a", schema=each).compile(checkpointer=saver)
        yield run(app, {"trail": ["go"]}, T), app.get_state(T).values


@pytest.mark.parametrize(
    ("durability", "schema"),
    [("sync", Trail), ("async", delta_state(3)), ("exit", delta_state())],
    ids=["sync", "async-snapshots", "exit-delta"],
)
@pytest.mark.parametrize("play", PROGRAMS)
def test_behaves_as_on_sqlite(play, durability, schema):
    def run(app, input, config):
        return app.invoke(input, config, durability=durability)

    store = Store.memory()
    with contextlib.closing((theirs := sqlite_saver()).conn):
        assert list(play(ElsewhenSaver(store), run, schema)) == list(play(theirs, run, schema))
    assert not audit.verify(store).findings
    if durability != "exit":  # Every node's write is known first hand.
        guessed = [r.event for r in store.thread("t").events() if r.event.details.get("inferred")]
        assert not [event for event in guessed if event.kind != "edit" and "trail" in dict(event.writes)]
