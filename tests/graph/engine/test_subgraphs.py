import pytest

from elsewhen.graph import START, Command, RetryPolicy, Send, StateGraph, interrupt
from tests.graph.rules.graphs import Trail, ask, before, fan, head, line, mark

from .support import answer, asked, events, ids


def nested(store, calls, depth=2, **options):
    """`a`, a question and `z`, that many graphs deep."""
    graph = line(a=mark("a", calls), q=ask("q"), z=mark("z", calls))
    for _ in range(depth):
        graph = line(child=graph.compile(**options))
    return graph.compile(checkpointer=store)


def innermost(graph):
    snapshot = graph.get_state(head(), subgraphs=True)
    while snapshot.tasks and snapshot.tasks[0].state:
        snapshot = snapshot.tasks[0].state
    return snapshot


def namespace_of(snapshot):
    return {
        "configurable": {"thread_id": "t", "checkpoint_ns": snapshot.config["configurable"]["checkpoint_ns"]}
    }


@pytest.mark.parametrize("persistent", [None, True])
class TestAtDepth:
    def test_resuming_does_not_start_over(self, store, persistent):
        graph = nested(store, calls := [], checkpointer=persistent)
        assert asked(graph.invoke({}, head())) == ["q"]
        assert innermost(graph)[:2] == ({"trail": ["a"]}, ("q",))
        assert (answer(graph, "yes")["trail"], calls) == (["a", "q=yes", "z"], ["a", "z"])

    def test_a_new_answer_forks_at_its_question(self, store, persistent):
        graph = nested(store, calls := [], checkpointer=persistent)
        graph.invoke({}, head())
        pause = graph.get_state(head()).config
        answer(graph, "yes")
        original = graph.get_state(pause, subgraphs=True)
        assert (answer(graph, "no", pause)["trail"], calls) == (["a", "q=no", "z"], ["a", "z", "z"])
        assert graph.get_state(pause, subgraphs=True) == original

    def test_editing_the_pause_keeps_its_question_answerable(self, store, persistent):
        graph = nested(store, calls := [], checkpointer=persistent)
        id = ids(graph.invoke({}, head()))["q"]
        graph.update_state(innermost(graph).config, {"trail": ["hand"]})
        assert (answer(graph, {id: "yes"})["trail"], calls) == (["a", "hand", "q=yes", "z"], ["a", "z"])

    def test_standing_in_for_the_question(self, store, persistent):
        graph = nested(store, [], checkpointer=persistent)
        graph.invoke({}, head())
        graph.update_state(innermost(graph).config, {"trail": ["hand"]}, as_node="q")
        assert graph.invoke(None, head())["trail"] == ["a", "hand", "z"]

    def test_editing_the_past_forks_the_graphs_around_it(self, store, persistent):
        graph = nested(store, calls := [], checkpointer=persistent)
        graph.invoke({}, head())
        inner = namespace_of(innermost(graph))
        original = answer(graph, "yes")
        end = graph.get_state(head()).config
        fork = graph.update_state(before(graph, "z", inner), {"trail": ["hand"]})
        assert (graph.invoke(None, fork)["trail"], calls) == (["a", "q=yes", "hand", "z"], ["a", "z", "z"])
        assert graph.get_state(end).values == original

    def test_replay_asks_again(self, store, persistent):
        graph = nested(store, calls := [], checkpointer=persistent)
        graph.invoke({}, head())
        pause = innermost(graph).config
        answer(graph, "yes")
        assert asked(graph.invoke(None, pause)) == ["q"]
        assert (answer(graph, "no")["trail"], calls) == (["a", "q=no", "z"], ["a", "z", "z"])

    def test_an_update_with_the_answer_does_not_start_it_over(self, store, persistent):
        graph = nested(store, calls := [], checkpointer=persistent)
        graph.invoke({}, head())
        result = graph.invoke(Command(resume="yes", update={"note": 1}), head())
        assert (result, calls) == ({"trail": ["a", "q=yes", "z"], "note": 1}, ["a", "z"])


def test_an_unsaved_subgraph_starts_over_and_keeps_its_answers(store):
    calls = []
    child = line(a=mark("a", calls), p=ask("p"), q=ask("q")).compile(checkpointer=False)
    graph = line(child=child).compile(checkpointer=store)
    graph.invoke({}, head())
    answer(graph, 1)
    assert (answer(graph, 2)["trail"], calls) == (["a", "p=1", "q=2"], ["a"] * 3)
    assert {at.commit.namespace for at in store.thread("t").history(None)} == {""}


@pytest.mark.parametrize("persistent", [None, True])
def test_a_node_that_calls_a_graph_twice_resumes_each_call(store, persistent):
    calls = []
    child = line(a=mark("a", calls), q=lambda state: {"note": interrupt("q")}).compile(
        checkpointer=persistent
    )
    graph = line(twice=lambda state: {"trail": [child.invoke({})["note"] for _ in range(2)]}).compile(
        checkpointer=store
    )
    graph.invoke({}, head())
    answer(graph, 1)
    assert (answer(graph, 2)["trail"], calls) == ([1, 2], ["a", "a"])


def remembering(store):
    child = line(count=lambda state: {"trail": ["turn"]}).compile(checkpointer=True)
    return line(child=lambda state: {"note": child.invoke({})["trail"]}).compile(checkpointer=store)


def test_a_persistent_subgraph_is_rewound_with_its_parent(store):
    graph = remembering(store)
    graph.invoke({}, head())
    first = graph.get_state(head()).config
    assert [len(graph.invoke({}, config)["note"]) for config in (head(), head(), first, head())] == [
        2,
        3,
        2,
        3,
    ]


def test_what_a_persistent_subgraph_remembers_can_be_edited_between_turns(store):
    graph, memory = remembering(store), {"configurable": {"thread_id": "t", "checkpoint_ns": "child"}}
    graph.invoke({}, head())
    for text in "ab":
        graph.update_state(memory, {"trail": [text]})
    assert graph.get_state(memory).values["trail"] == ["turn", "a", "b"]
    assert graph.invoke({}, head())["note"] == ["turn", "a", "b", "turn"]


def test_parallel_subgraphs_are_answered_apart(store):
    child = line(q=lambda state: {"trail": [(state["note"], interrupt(state["note"]))]}).compile()
    builder = StateGraph(Trail).add_node("child", lambda job: {"trail": child.invoke(job)["trail"]})
    builder.add_conditional_edges(START, lambda state: [Send("child", {"note": n}) for n in range(3)])
    graph = builder.compile(checkpointer=store)
    open_ids = ids(graph.invoke({}, head()))
    assert asked(answer(graph, {open_ids[2]: "c", open_ids[0]: "a"})) == [1]
    assert answer(graph, "b")["trail"] == [(0, "a"), (1, "b"), (2, "c")]


def test_a_command_reaches_the_parent(store):
    child = line(up=lambda state: Command(graph=Command.PARENT, goto="z", update={"note": 1})).compile()
    middle = fan(child=child).add_node("z", mark("middle")).compile()
    graph = fan(middle=middle).add_node("z", mark("outer")).compile(checkpointer=store)
    assert graph.invoke({}, head()) == {"trail": ["middle"], "note": 1}


def test_the_parents_event_names_the_childs_commit(store):
    line(child=line(a=mark("a")).compile()).compile(checkpointer=store).invoke({}, head())
    [(namespace, hash)] = events(store, "write")[-1].details["children"].items()
    assert store.thread("t").latest(namespace).hash == hash


def test_a_call_that_names_its_own_thread_stands_alone(store):
    other, config = line(a=mark("a")).compile(checkpointer=store), {"configurable": {"thread_id": "other"}}
    line(call=lambda state: other.invoke({}, config)).compile(checkpointer=store).invoke({}, head())
    assert other.get_state(config).values == {"trail": ["a"]}


@pytest.mark.parametrize(("effects", "expected"), [(None, 2), ("e-mails", 1)])
def test_a_retry_runs_a_finished_subgraph_anew_unless_it_has_effects(store, effects, expected):
    calls, seen = [], []
    builder = StateGraph(Trail).add_node(
        "a", lambda s: calls.append(1) or {"note": len(calls)}, effects=effects
    )
    child = builder.add_edge(START, "a").compile()

    def picky(state):
        seen.append(child.invoke({})["note"])
        if len(seen) == 1:
            raise ConnectionError("not good enough")

    builder = line(picky=picky)
    builder.set_node_defaults(retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    builder.compile(checkpointer=store).invoke({}, head())
    assert seen == [1, expected]
