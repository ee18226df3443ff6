"""What the tools see of a thread that real LangGraph ran, and what it does after they have moved it."""

import pytest
from langgraph.func import entrypoint, task
from langgraph.types import Command

from elsewhen.eventstore import audit, history
from tests.tools.command import elsewhen

from .graphs import Trail, ask, authors, before, chain, config, delta_state, fan_out

T = config()
both_schemas = pytest.mark.parametrize("schema", [Trail, delta_state()], ids=["plain", "delta"])


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_commits_name_who_ran_and_who_is_next(store, saver, durability):
    fan_out().compile(checkpointer=saver).invoke({"trail": []}, T, durability=durability)
    commits = list(store.thread("t").history(oldest_first=True))
    assert [each.commit.next for each in commits] == [
        ("__start__",),
        ("worker", "worker", "aside"),
        ("gather",),
        (),
    ]
    assert authors(store) == [
        [],
        [("input", "__start__")],
        [("write", "aside"), ("write", "worker"), ("write", "worker")],
        [("write", "gather")],
    ]
    assert {key for each in commits for key in each.state()} == {"trail"}


def test_a_deferred_node_and_a_half_filled_join_are_not_next(store, saver):
    builder = (
        chain("a", "b").add_node("late", lambda state: {}, defer=True).add_node("both", lambda state: {})
    )
    app = builder.add_edge("a", "late").add_edge(["a", "b"], "both").compile(checkpointer=saver)
    app.invoke({"trail": []}, T)
    assert [each.commit.next for each in store.thread("t").history()] == [
        each.next for each in app.get_state_history(T)
    ]


@both_schemas
def test_blame_names_nodes_and_people(store, saver, schema):
    app = chain("a", "b", schema=schema).compile(checkpointer=saver)
    app.invoke({"trail": ["go"]}, T)
    app.update_state(config(metadata={"actor": "dana", "message": "forgot"}), {"trail": ["by hand"]})
    head = store.thread("t").head()
    assert head.values() == {"trail": ["go", "a", "b", "by hand"]}
    assert (head.commit.actor, head.commit.message) == ("dana", "forgot")
    found = [line.events[0].event for line in history.blame(head, ("trail",))]
    assert [event.actor or event.node for event in found] == ["__start__", "a", "b", "dana"]


def test_status_follows_questions_answers_and_errors(store, saver):
    app = chain("ask", "pay", ask=ask, pay=lambda state: 1 / 0).compile(checkpointer=saver)
    asked = app.invoke({"trail": []}, T)["__interrupt__"][0]
    (question,) = history.status(store.thread("t")).questions
    assert (question.id, question.node, question.value) == (asked.id, "ask", "may I?")
    with pytest.raises(ZeroDivisionError):
        app.invoke(Command(resume="yes"), T)
    assert authors(store)[-1] == [("question", "ask"), ("answer", "ask"), ("write", "ask")]
    (failure,) = history.status(store.thread("t")).failures
    assert (failure.node, failure.error) == ("pay", "ZeroDivisionError('division by zero')")


def test_what_a_task_of_the_functional_api_returned_is_shown(store, saver):
    double = task(lambda number: 2 * number, name="double")

    @entrypoint(checkpointer=saver)
    def total(number):
        return double(number).result() + 1

    total.invoke(21, T)
    head = store.thread("t").head()
    assert history.values(head)["__end__"] == 43
    assert [history.view(r)["attachments"].get("value") for r in head.events()] == [None, 42]


def test_a_change_in_place_is_recorded_as_one(store, saver):
    builder = chain("sly", sly=lambda state: state["value"]["items"].append(2))
    builder.compile(checkpointer=saver).invoke({"value": {"items": [1]}}, T, durability="sync")
    head = store.thread("t").head()
    assert [each.values()["value"] for each in (head.parent(), head)] == [{"items": [1]}, {"items": [1, 2]}]
    assert authors(store)[-1] == [("write", "sly"), ("mutation", "sly")]


def test_a_subgraphs_result_names_its_last_commit(store, saver):
    chain("outer", outer=chain("inner").compile()).compile(checkpointer=saver).invoke({"trail": []}, T)
    thread = store.thread("t")
    (result,) = thread.head().events()
    ((namespace, hash),) = result.event.details["children"].items()
    assert thread.latest(namespace).hash == hash


@both_schemas
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_after_checkout_the_nodes_run_again(store, saver, schema, durability):
    calls = []

    def count(state):
        calls.append(1)
        return {"trail": [len(calls)]}

    app = chain("a", "count", "c", schema=schema, count=count).compile(checkpointer=saver)
    app.invoke({"trail": []}, T)
    original = app.get_state(T).config
    for turn in (2, 3):
        history.checkout(store.thread("t"), before(app, "count")["configurable"]["checkpoint_id"])
        assert app.get_state(T)[:2] == ({"trail": ["a"]}, ("count",))
        assert app.invoke(None, T, durability=durability) == {"trail": ["a", turn, "c"]}
        assert app.get_state(T).values == {"trail": ["a", turn, "c"]}
    assert app.get_state(original).values == {"trail": ["a", 1, "c"]}
    assert [ref.name for ref in store.thread("t").refs()] == ["fork-1", "fork-2", "main"]
    assert not audit.verify(store).findings


@both_schemas
def test_after_checkout_edits_and_input_start_from_there(store, saver, schema):
    app = chain("a", "b", schema=schema).compile(checkpointer=saver)
    app.invoke({"trail": []}, T)
    start = history.checkout(store.thread("t"), "before:b")
    app.update_state(T, {"trail": ["in its place"]}, as_node="b")
    assert app.get_state(T).values == {"trail": ["a", "in its place"]}
    history.checkout(store.thread("t"), start)
    app.invoke({"trail": ["again"]}, T)
    assert app.get_state(T).values == {"trail": ["a", "again", "a", "b"]}


@pytest.mark.parametrize("nested", [False, True], ids=["node", "subgraph"])
def test_after_checkout_a_question_takes_a_new_answer(store, saver, nested):
    node = chain("ask", ask=ask).compile() if nested else ask
    app = chain("review", review=node).compile(checkpointer=saver)
    app.invoke({"trail": []}, T)
    app.invoke(Command(resume="yes"), T)
    history.checkout(store.thread("t"), "before:review")
    assert app.invoke(None, T)["__interrupt__"][0].value == "may I?"
    assert app.invoke(Command(resume="no"), T) == {"trail": ["no"]}


def test_checkout_rewinds_a_persistent_subgraph(store, saver):
    memory = chain("note").compile(checkpointer=True)

    def recall(state):
        return {"value": memory.invoke({"trail": [state["value"]]})["trail"][::2]}

    app = chain("a", "recall", recall=recall).compile(checkpointer=saver)
    app.invoke({"value": 1}, T)
    first = store.thread("t").head()
    assert app.invoke({"value": 2}, T)["value"] == [1, 2]
    history.checkout(store.thread("t"), first)
    assert app.invoke({"value": 3}, T)["value"] == [1, 3]
    assert app.invoke({"value": 4}, T)["value"] == [1, 3, 4]
    history.checkout(store.thread("t"), "main")
    assert app.invoke({"value": 5}, T)["value"] == [1, 2, 5]


def test_the_command_line_shows_no_internal_channels(store, saver):
    fan_out().compile(checkpointer=saver).invoke({"trail": []}, T)
    verbs = [("log", "t", "-p"), ("show", "t", "HEAD~1"), ("diff", "t", "HEAD~3"), ("blame", "t")]
    shown = "".join(elsewhen(*words, "--store", store.location).out for words in verbs)
    assert "worker" in shown
    assert "branch:to" not in shown and "join:" not in shown and "__pregel" not in shown


def test_a_finished_thread_waits_once_a_command_sends_it_to_a_question(store, saver):
    app = chain("a").add_node("ask", ask).compile(checkpointer=saver)
    app.invoke({"trail": []}, T)
    assert history.status(store.thread("t")).kind == "finished"
    app.invoke(Command(goto="ask"), T)
    [listed] = history.list_threads(store)
    assert listed.status.kind == "waiting"
    assert [asked.value for asked in listed.status.questions] == ["may I?"]
    app.invoke(Command(resume="yes"), T)
    assert history.status(store.thread("t")).kind == "finished"
