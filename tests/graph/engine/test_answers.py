import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel, TypeAdapter, ValidationError

from elsewhen.eventstore import ConflictError, decode
from elsewhen.graph import Command, UnknownInterruptError, interrupt, question_scope
from tests.graph.rules.graphs import ask, fan, head, line, mark, questions

from .support import answer, asked, failing, ids, sources


def test_an_answer_is_an_event_with_its_actor(store):
    graph = line(q=ask("q")).compile(checkpointer=store)
    id = ids(graph.invoke({}, head()))["q"]
    answer(graph, "yes", head() | {"metadata": {"actor": "dana"}})
    named = [recorded.event for recorded in store.thread("t").head().events()]
    assert [event.kind for event in named] == ["question", "answer", "write"]
    assert (named[1].actor, named[1].details["id"], decode(named[1].attachments["value"])) == (
        "dana",
        id,
        "yes",
    )


def test_parallel_questions_are_answered_by_id_and_repeating_an_answer_changes_nothing(store):
    graph = fan(a=ask("a"), b=ask("b")).compile(checkpointer=store)
    open_ids = ids(graph.invoke({}, head()))
    with pytest.raises(UnknownInterruptError):
        answer(graph, {"0" * 32: 1})
    assert asked(answer(graph, {open_ids["a"]: 1})) == questions(graph) == ["b"]
    assert answer(graph, {open_ids["a"]: 1, open_ids["b"]: 2})["trail"] == ["a=1", "b=2"]
    assert "fork" not in sources(graph)


def test_a_second_answer_conflicts_while_the_first_is_acted_on(store):
    sent, entered, release = [], threading.Event(), threading.Event()

    def send(state):
        sent.append(interrupt("send?"))
        entered.set()
        release.wait(60)

    graph = line(send=send).compile(checkpointer=store)
    graph.invoke({}, head())
    with ThreadPoolExecutor() as pool:
        first = pool.submit(answer, graph, "first")
        assert entered.wait(60)
        with pytest.raises(ConflictError, match="answered already"):
            answer(graph, "second")
        release.set()
        first.result()
    assert sent == ["first"]


def test_of_simultaneous_answers_one_is_acted_on(store):
    sent, start = [], threading.Barrier(6)
    graph = line(send=lambda state: sent.append(interrupt("send?"))).compile(checkpointer=store)
    graph.invoke({}, head())
    with ThreadPoolExecutor(6) as pool:
        for number in range(6):
            pool.submit(lambda number=number: (start.wait(), answer(graph, number)))
    assert len(sent) == 1


@pytest.mark.parametrize(("again", "expected"), [(None, "q=first"), (Command(resume="second"), "q=second")])
def test_after_a_failure_the_answer_stands_or_is_replaced(store, again, expected):
    graph = line(q=failing(ask("q"))).compile(checkpointer=store)
    graph.invoke({}, head())
    with pytest.raises(OSError, match="down"):
        answer(graph, "first")
    assert graph.invoke(again, head())["trail"] == [expected]
    assert "fork" not in sources(graph)


def test_leaving_a_stream_lets_go_of_its_answer(store):
    graph = line(q=ask("q")).compile(checkpointer=store)
    graph.invoke({}, head())
    stream = graph.stream(Command(resume="first"), head(), stream_mode="values")
    next(stream)
    stream.close()
    assert answer(graph, "second")["trail"] == ["q=second"]


def test_a_new_answer_to_one_of_several_questions_keeps_those_before_it(store):
    graph = line(form=lambda state: {"trail": [interrupt("size"), interrupt("colour")]}).compile(
        checkpointer=store
    )
    size = ids(graph.invoke({}, head()))["size"]
    pause = graph.get_state(head()).config
    colour = ids(answer(graph, "large"))["colour"]
    answer(graph, "red")
    assert answer(graph, {colour: "blue"}, pause)["trail"] == ["large", "blue"]
    assert asked(answer(graph, {size: "small"}, pause)) == ["colour"]
    assert answer(graph, "green")["trail"] == ["small", "green"]


def test_an_answer_after_an_edit_reaches_the_question_when_it_is_asked_again(store):
    graph = line(q=lambda state: {"trail": [interrupt(1), interrupt(2)]}).compile(checkpointer=store)
    graph.invoke({}, head())
    graph.update_state(head(), {"note": "checked"})
    assert asked(answer(graph, "a")) == [2]
    assert answer(graph, "b")["trail"] == ["a", "b"]


def test_an_answer_with_an_update_keeps_finished_siblings(store):
    calls = []
    graph = fan(
        done=mark("done", calls), q=lambda state: {"trail": [(interrupt("q"), state["note"])]}
    ).compile(checkpointer=store)
    graph.invoke({"note": "old"}, head())
    assert graph.invoke(Command(resume="yes", update={"note": "new"}), head())["trail"] == [
        "done",
        ("yes", "new"),
    ]
    assert calls == ["done"]


def test_a_router_may_ask_after_its_node_did(store):
    builder = fan(q=ask("q")).add_node("b", mark("b"))
    graph = builder.add_conditional_edges("q", lambda state: interrupt("where?"), ["b"]).compile(
        checkpointer=store
    )
    graph.invoke({}, head())
    assert asked(answer(graph, "yes")) == ["where?"]
    assert answer(graph, "b")["trail"] == ["q=yes", "b"]


def test_an_answer_that_does_not_fit_its_schema_leaves_the_question_open(store):
    class Approval(BaseModel):
        amount: int

    graph = line(q=lambda state: {"note": interrupt("?", response_schema=Approval).amount}).compile(
        checkpointer=store
    )
    [question] = graph.invoke({}, head())["__interrupt__"]
    assert question.response_schema["required"] == ["amount"]
    with pytest.raises(ValidationError):
        answer(graph, {"amount": "lots"})
    assert asked(graph.invoke(None, head())) == ["?"]
    assert answer(graph, {"amount": "3"})["note"] == 3


def test_scoped_questions_keep_their_answers_whatever_the_order(store):
    orders = iter([(0, 1), (1, 0), (1, 0)])

    def node(state):
        answers = {}
        for index in next(orders):
            with question_scope(index):
                answers[index] = interrupt(index)
        return {"note": answers}

    graph = line(node=node).compile(checkpointer=store)
    assert asked(graph.invoke({}, head())) == [0]
    assert asked(answer(graph, "for 0")) == [1]
    assert answer(graph, "for 1")["note"] == {0: "for 0", 1: "for 1"}


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_a_question_is_stored_before_it_is_yielded(store, durability):
    graph = line(q=ask("q")).compile(checkpointer=store)
    stream = graph.stream({}, head(), durability=durability)
    assert "__interrupt__" in next(stream)
    assert questions(graph) == ["q"]


def test_a_web_framework_can_turn_a_paused_result_into_json(store):
    result = line(q=ask("q")).compile(checkpointer=store).invoke({}, head())
    [question] = TypeAdapter(dict).dump_python(result, mode="json")["__interrupt__"]
    assert question == {"value": "q", "id": ids(result)["q"], "response_schema": None}


def test_after_an_edit_an_answer_cannot_slip_to_an_earlier_question(store):
    builder = line(form=lambda state: {"note": [interrupt("name"), interrupt("age")]})
    graph = builder.compile(checkpointer=store)
    graph.invoke({}, head())
    answer(graph, "Al")
    graph.update_state(head(), {"note": 1})
    with pytest.raises(UnknownInterruptError, match="asks them again"):
        answer(graph, 30)
    assert asked(graph.invoke(None, head())) == ["name"]
    answer(graph, "Al")
    assert answer(graph, 30)["note"] == ["Al", 30]
