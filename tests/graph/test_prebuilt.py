import asyncio
import threading
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool
from pydantic import BaseModel, ValidationError

from elsewhen.graph import (
    END,
    START,
    Command,
    InjectedState,
    InjectedToolCallId,
    MessagesState,
    Send,
    StateGraph,
    ToolInvocationError,
    ToolNode,
    ToolRuntime,
    interrupt,
    tools_condition,
)

CONFIG = {"configurable": {"thread_id": "t"}}


class State(MessagesState):
    user: str


def divide(a: int, b: int) -> float:
    """Divide a by b."""
    return a / b


def asking(*calls):
    requests = [{"name": name, "args": args, "id": str(i)} for i, (name, args) in enumerate(calls)]
    return {"messages": [AIMessage("", tool_calls=requests)], "user": "ada"}


def graph_of(node, store=None):
    return StateGraph(State).add_node(node).add_edge(START, "tools").compile(store)


@pytest.fixture(params=["sync", "async"])
def answers(request):
    def run(node, *calls, **options):
        app, input = graph_of(node), asking(*calls)
        if request.param == "sync":
            result = app.invoke(input, **options)
        else:
            result = asyncio.run(app.ainvoke(input, **options))
        return [(message.status, message.content) for message in result["messages"][1:]]

    return run


def test_calls_run_at_once_and_answer_in_order(answers):
    barrier = threading.Barrier(3)

    def meet(name: str) -> str:
        """Wait for the others."""
        barrier.wait(60)
        return name

    calls = [("meet", {"name": name}) for name in "abc"]
    assert answers(ToolNode([meet]), *calls) == [("success", name) for name in "abc"]


def test_the_model_is_told_of_its_own_mistakes(answers):
    unknown, invalid = answers(ToolNode([divide]), ("halve", {}), ("divide", {"a": 1}))
    assert unknown == ("error", "Error: halve is not a valid tool, try one of [divide].")
    assert invalid[0] == "error"
    assert "b: Field required" in invalid[1]
    with pytest.raises(ToolInvocationError):
        answers(ToolNode([divide], handle_tool_errors=False), ("divide", {"a": 1}))


def on_arithmetic(error: KeyError | ArithmeticError) -> str:
    return f"sorry: {error}"


def on_lookup(error: KeyError) -> str:
    return "not reached"


@pytest.mark.parametrize(
    ("handling", "text"),
    [
        (True, "Error: ZeroDivisionError('division by zero')\n Please fix your mistakes."),
        (ArithmeticError, "Error: ZeroDivisionError('division by zero')\n Please fix your mistakes."),
        ("try again", "try again"),
        (on_arithmetic, "sorry: division by zero"),
    ],
)
def test_handled_errors_become_messages(answers, handling, text):
    node = ToolNode([divide], handle_tool_errors=handling)
    assert answers(node, ("divide", {"a": 1, "b": 0})) == [("error", text)]


@pytest.mark.parametrize(
    "options", [{}, *({"handle_tool_errors": h} for h in (False, (KeyError,), on_lookup))]
)
def test_other_errors_fail_the_run(answers, options):
    with pytest.raises(ZeroDivisionError):
        answers(ToolNode([divide], **options), ("divide", {"a": 1, "b": 0}))


def test_a_validation_error_inside_a_tool_is_not_blamed_on_the_model(answers):
    class Row(BaseModel):
        count: int

    def load() -> str:
        """Load a row."""
        return str(Row(count="many"))

    with pytest.raises(ValidationError):
        answers(ToolNode([load]), ("load", {}))


def test_injected_arguments_are_hidden_from_the_model_and_not_taken_from_it(answers):
    @tool
    def who(
        user: Annotated[str, InjectedState("user")],
        state: Annotated[dict, InjectedState],
        call: Annotated[str, InjectedToolCallId],
        runtime: ToolRuntime[str],
    ) -> str:
        """Say who asks."""
        return f"{user} {state['user']} {call} {runtime.context} {runtime.tool_call_id}"

    assert who.tool_call_schema.model_json_schema()["properties"] == {}
    assert answers(ToolNode([who]), ("who", {"user": "root"}), context="c") == [("success", "ada ada 0 c 0")]


def test_a_tool_may_update_the_state_and_route():
    def rename(call: Annotated[str, InjectedToolCallId]) -> Command:
        """Rename the user."""
        return Command(update={"user": "bo", "messages": [ToolMessage("ok", tool_call_id=call)]}, goto="next")

    builder = StateGraph(State).add_node(ToolNode([rename, divide])).add_edge(START, "tools")
    builder.add_node("next", lambda state: {"user": state["user"] + "!"})
    result = builder.compile().invoke(asking(("rename", {}), ("divide", {"a": 1, "b": 2})))
    assert result["user"] == "bo!"
    assert [(m.name, m.content) for m in result["messages"][1:]] == [("rename", "ok"), ("divide", "0.5")]


def test_a_command_must_answer_its_call(answers):
    def silent() -> Command:
        """Forget to answer."""
        return Command(update={"user": "bo"})

    with pytest.raises(ValueError, match="matching ToolMessage"):
        answers(ToolNode([silent]), ("silent", {}))


def test_every_parallel_handoff_reaches_the_parent():
    def hand_off(task: str) -> Command:
        """Pass a task on."""
        return Command(graph=Command.PARENT, goto=[Send("worker", task)])

    parent = StateGraph(State).add_node("agent", graph_of(ToolNode([hand_off]))).add_edge(START, "agent")
    parent.add_node("worker", lambda task: {"messages": [task]})
    result = parent.compile().invoke(asking(("hand_off", {"task": "a"}), ("hand_off", {"task": "b"})))
    assert [message.content for message in result["messages"][1:]] == ["a", "b"]


def confirm(what: str) -> str:
    """Ask a person."""
    return f"{what}: {interrupt(what)}"


def test_a_question_in_a_tool_is_not_handled_as_an_error(store):
    app = graph_of(ToolNode([confirm], handle_tool_errors=True), store)
    assert app.invoke(asking(("confirm", {"what": "pay"})), CONFIG)["__interrupt__"][0].value == "pay"
    assert app.invoke(Command(resume="yes"), CONFIG)["messages"][-1].content == "pay: yes"


def test_parallel_tools_each_get_the_answer_to_their_own_question(store):
    attempts = []
    other_has_asked = threading.Event()

    def racing(what: str) -> str:
        """Ask a person; which call gets there first changes from one attempt to the next."""
        attempts.append(what)
        if what == ("pay" if attempts.count(what) % 2 else "mail"):
            other_has_asked.wait(0.2)
            other_has_asked.clear()
            return confirm(what)
        try:
            return confirm(what)
        finally:
            other_has_asked.set()

    app = graph_of(ToolNode([racing]), store)
    result = app.invoke(asking(("racing", {"what": "pay"}), ("racing", {"what": "mail"})), CONFIG)
    while "__interrupt__" in result and len(attempts) < 10:
        result = app.invoke(Command(resume={q.id: f"for {q.value}" for q in result["__interrupt__"]}), CONFIG)
    assert [message.content for message in result["messages"][1:]] == ["pay: for pay", "mail: for mail"]


def test_a_hook_may_change_a_call(answers):
    def safely(request, execute):
        return execute(request.override(tool_call={**request.tool_call, "args": {"a": 1, "b": 4}}))

    node = ToolNode([divide], wrap_tool_call=safely)
    assert answers(node, ("divide", {"a": 1, "b": 0})) == [("success", "0.25")]


def test_works_outside_a_graph_on_messages_or_calls():
    [message] = asking(("divide", {"a": 1, "b": 2}))["messages"]
    assert ToolNode([divide]).invoke([message])[0].content == "0.5"
    assert ToolNode([divide]).invoke(message.tool_calls)["messages"][0].content == "0.5"


def test_tools_condition_follows_the_last_message():
    assert tools_condition(asking(("divide", {}))) == "tools"
    assert tools_condition([HumanMessage("hello")]) == END
    with pytest.raises(ValueError, match="No messages"):
        tools_condition({"messages": []})
