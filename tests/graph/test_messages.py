import subprocess
import sys
from typing import Annotated, TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langgraph.graph import add_messages as their_add_messages

from elsewhen.graph import REMOVE_ALL_MESSAGES, START, MessagesState, RemoveMessage, StateGraph, add_messages

ids = st.sampled_from("1234")
said = st.builds(lambda text, id: HumanMessage(text, id=id), st.sampled_from("abc"), ids)
removals = (ids | st.just(REMOVE_ALL_MESSAGES)).map(RemoveMessage)


def outcome(reducer, old, new):
    try:
        return reducer(old, new)
    except ValueError as error:
        return str(error)


@given(st.lists(said, max_size=4), st.lists(said | said | removals, max_size=4))
def test_merges_as_langgraph_does_and_changes_neither_list(old, new):
    before = (old.copy(), new.copy())
    assert outcome(add_messages, old, new) == outcome(their_add_messages, old, new)
    assert (old, new) == before


def test_anything_like_a_message_becomes_one_with_an_id():
    merged = add_messages(["a"], [("ai", "b"), {"role": "system", "content": "c"}, AIMessageChunk("d")])
    assert [(m.type, m.content) for m in merged] == [
        ("human", "a"),
        ("ai", "b"),
        ("system", "c"),
        ("ai", "d"),
    ]
    assert len({message.id for message in merged} - {None}) == 4


def test_a_pair_is_one_message():
    assert [message.content for message in add_messages([], ("user", "hello"))] == ["hello"]


def test_openai_format_rewrites_content_and_keeps_ids():
    class Formatted(TypedDict):
        messages: Annotated[list, add_messages(format="langchain-openai")]

    reply = AIMessage([{"type": "text", "text": "hi"}], id="r")
    app = StateGraph(Formatted).add_node("n", lambda s: {"messages": reply}).add_edge(START, "n").compile()
    assert [(message.id, message.content) for message in app.invoke({})["messages"]] == [("r", "hi")]


def test_none_is_not_a_message():
    with pytest.raises(ValueError, match="got None"):
        add_messages([HumanMessage("a")], None)


def test_ids_are_the_same_in_the_write_the_state_and_a_replay(store):
    builder = StateGraph(MessagesState).add_node("n", lambda s: {"messages": [("ai", "hi")]})
    app = builder.add_edge(START, "n").compile(store)
    config = {"configurable": {"thread_id": "t"}}
    question, answer = app.invoke({"messages": "hello"}, config)["messages"]
    _, asked, start = app.get_state_history(config)
    assert asked.tasks[0].result == {"messages": [answer]}
    assert app.invoke(None, start.config)["messages"][0] == question


def test_a_chat_goes_on_in_a_process_that_never_imports_a_message_class(tmp_path):
    script = """
import sys
from typing import Annotated, TypedDict
from elsewhen.eventstore import Store
from elsewhen.graph import START, StateGraph, add_messages

builder = StateGraph(TypedDict("Chat", {"messages": Annotated[list, add_messages]}))
builder.add_node("reply", lambda state: {"messages": [("ai", "hello")]}).add_edge(START, "reply")
app = builder.compile(checkpointer=Store.open(sys.argv[1]))
print(len(app.invoke({"messages": ["hi"]}, {"configurable": {"thread_id": "t"}})["messages"]))
"""
    assert [int(subprocess.check_output([sys.executable, "-c", script, tmp_path])) for _ in "12"] == [2, 4]
