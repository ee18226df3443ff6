import pytest

from elsewhen.graph import END, START, Command, InvalidUpdateError, Send, StateGraph, StateUpdate
from tests.graph.rules.graphs import Trail, ask, before, fan, head, line, mark, questions

from .support import answer, events, ids, sources


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (StateUpdate({"nite": 1}), "Did you mean 'note'"),
        (StateUpdate({}, "aa"), "Node aa does not exist"),
        (StateUpdate(5), "Expected dict"),
        (StateUpdate({"note": 1}, END), "takes no values"),
    ],
)
def test_a_bad_edit_changes_nothing(store, update, message):
    graph = line(a=mark("a")).compile(checkpointer=store)
    graph.invoke({}, head())
    with pytest.raises(InvalidUpdateError, match=message):
        graph.bulk_update_state(head(), [[StateUpdate({"note": 1})], [update]])
    assert "update" not in sources(graph)


def test_routers_choose_again_on_the_edited_state(store):
    builder = fan(a=mark("a")).add_node("x", mark("x")).add_node("y", mark("y"))
    graph = builder.add_conditional_edges("a", lambda state: state["note"]).compile(
        checkpointer=store, interrupt_after=["a"]
    )
    graph.invoke({"note": "x"}, head())
    assert [graph.get_state(graph.update_state(head(), {"note": to})).next for to in "yx"] == [("y",), ("x",)]


@pytest.mark.parametrize("as_node", [None, "a"])
def test_an_edit_after_a_parallel_step_keeps_its_join(store, as_node):
    builder = fan(a=mark("a"), b=mark("b")).add_node("join", mark("join")).add_edge(["a", "b"], "join")
    graph = builder.compile(checkpointer=store, interrupt_before=["join"])
    graph.invoke({}, head())
    graph.update_state(head(), {"trail": ["hand"]}, as_node)
    assert graph.invoke(None, head())["trail"] == ["a", "b", "hand", "join"]


def test_a_commands_sends_are_cancelled_and_listed(store):
    builder = (
        fan(a=lambda state: Command(goto=["b", Send("c", {})]))
        .add_node("b", mark("b"))
        .add_node("c", mark("c"))
    )
    graph = builder.compile(checkpointer=store, interrupt_after=["a"])
    graph.invoke({}, head())
    assert graph.get_state(graph.update_state(head(), {"note": 1})).next == ("b",)
    assert events(store, "edit")[0].details == {"cancelled": ["c"]}


def test_standing_in_for_one_node_keeps_the_rest_of_its_step(store):
    calls = []
    builder = (
        fan(done=mark("done", calls), p=ask("p"), q=ask("q"))
        .add_node("join", mark("join"))
        .add_node("after", mark("after"))
    )
    graph = builder.add_edge(["done", "p", "q"], "join").add_edge("p", "after").compile(checkpointer=store)
    id = ids(graph.invoke({}, head()))["q"]
    graph.update_state(head(), {"trail": ["hand"]}, as_node="p")
    assert (graph.get_state(head()).next, questions(graph)) == (("q",), ["q"])
    assert answer(graph, {id: 1})["trail"] == ["done", "hand", "q=1", "after", "join"]
    assert calls == ["done"]


def test_a_task_id_stands_in_for_one_send(store):
    builder = StateGraph(Trail).add_node("w", lambda job: {"trail": [job]})
    builder.add_conditional_edges(START, lambda state: [Send("w", n) for n in range(3)])
    graph = builder.compile(checkpointer=store, interrupt_before=["w"])
    graph.invoke({}, head())
    with pytest.raises(InvalidUpdateError, match="no task 'nope'"):
        graph.update_state(head(), {}, "w", "nope")
    graph.update_state(head(), {"trail": ["hand"]}, task_id=graph.get_state(head()).tasks[1].id)
    assert graph.invoke(None, head())["trail"] == ["hand", 0, 2]


def test_standing_in_at_an_old_step_runs_the_siblings_again(store):
    calls = []
    graph = fan(a=mark("a", calls), b=mark("b")).compile(checkpointer=store)
    graph.invoke({}, head())
    fork = graph.update_state(before(graph, "b"), {"trail": ["hand"]}, as_node="b")
    assert (graph.invoke(None, fork)["trail"], calls) == (["hand", "a"], ["a", "a"])


def test_an_edit_of_an_abandoned_step_is_not_shown_as_its_result(store):
    graph = line(q=ask("q")).compile(checkpointer=store)
    graph.invoke({}, head())
    pause = graph.get_state(head())
    graph.invoke({}, head())
    graph.update_state(pause.config, {"note": 1}, as_node="q")
    assert graph.get_state(pause.config) == pause


@pytest.mark.parametrize(
    ("as_node", "values", "source", "next"),
    [
        (END, None, "update", ()),
        ("__copy__", None, "fork", ("q",)),
        ("__input__", {"note": 1}, "input", (START, "q")),
        (START, {"note": 1}, "update", ("a",)),
    ],
)
def test_special_nodes(store, as_node, values, source, next):
    graph = line(a=mark("a"), q=ask("q")).compile(checkpointer=store)
    graph.invoke({}, head())
    graph.update_state(head(), values, as_node)
    snapshot = graph.get_state(head())
    assert (snapshot.metadata["source"], snapshot.next, snapshot.values["trail"]) == (source, next, ["a"])


def test_a_history_can_be_built_by_hand(store):
    graph = fan(a=mark("a"), b=mark("b")).compile(checkpointer=store)
    steps = [[({"trail": ["in"]}, START)], [({"trail": ["B"]}, "b"), ({"trail": ["A"]}, "a")]]
    graph.bulk_update_state(head(), [[StateUpdate(*update) for update in step] for step in steps])
    assert [snapshot[:2] for snapshot in graph.get_state_history(head())] == [
        ({"trail": ["in", "B", "A"]}, ()),
        ({"trail": ["in"]}, ("a", "b")),
    ]


def test_running_an_edit_that_is_no_longer_the_latest_moves_head_to_it(store):
    graph = line(a=mark("a")).compile(checkpointer=store)
    graph.invoke({}, head())
    edit = graph.update_state(head(), {"note": "edited"})
    graph.invoke(None, before(graph, "a"))
    graph.invoke(None, edit)
    assert graph.get_state(head()).values["note"] == "edited"
