"""Each answer given to real LangGraph is on record once, with the question that it answered."""

import contextlib

import pytest
from langgraph.types import Command, interrupt

from elsewhen.eventstore import decode, history
from elsewhen.tools.langgraph import ElsewhenSaver

from .graphs import chain, config

T = config()
FIRST_ANSWERED = [("question", "first?"), ("answer", "first?", "a"), ("question", "second?")]


def ask_twice(state):
    return {"trail": [interrupt("first?"), interrupt("second?")]}


def dialogue(thread):
    """The root's questions, and its answers with the question that each names."""
    asked, lines = {}, []
    for event in (recorded.event for recorded in thread.events() if not recorded.event.namespace):
        if event.kind == "question":
            asked[event.details["id"]] = decode(event.attachments["value"])
            lines.append(("question", asked[event.details["id"]]))
        elif event.kind == "answer":
            lines.append(("answer", asked.get(event.details["id"]), decode(event.attachments["value"])))
    return lines


@pytest.mark.parametrize("fails", [False, True], ids=["asks again", "fails"])
def test_going_on_without_an_answer_records_none(store, saver, fails):
    broken = []

    def node(state):
        first = interrupt("first?")
        if broken:
            raise OSError
        return {"trail": [first, interrupt("second?")]}

    app = chain("ask", ask=node).compile(checkpointer=saver)
    [first] = app.invoke({"trail": []}, T)["__interrupt__"]
    app.invoke(Command(resume={first.id: "a"}), T)
    broken += [True] * fails
    with contextlib.suppress(OSError):
        app.invoke(None, T)
    assert dialogue(store.thread("t")) == FIRST_ANSWERED + [("question", "second?")] * (not fails)


@pytest.mark.parametrize("nested", [False, True], ids=["node", "subgraph"])
def test_an_answer_that_the_next_question_overtakes_does_not_answer_that(store, nested):
    held = []

    class Overtaken(ElsewhenSaver):
        def put_writes(self, config, writes, task_id, task_path=""):
            if [channel for channel, _ in writes] == ["__resume__"]:
                held.append((config, writes, task_id, task_path))
            else:
                super().put_writes(config, writes, task_id, task_path)

    saver, node = Overtaken(store), chain("ask", ask=ask_twice).compile() if nested else ask_twice
    app = chain("review", review=node).compile(checkpointer=saver)
    app.invoke({"trail": []}, T)
    app.invoke(Command(resume="a"), T)
    ElsewhenSaver.put_writes(saver, *held.pop())
    assert sorted(dialogue(store.thread("t"))) == sorted(FIRST_ANSWERED)
    assert [asked.value for asked in history.status(store.thread("t")).questions] == ["second?"]
    assert app.invoke(Command(resume="b"), T) == {"trail": ["a", "b"]}
