import pytest

from elsewhen.graph import END, plan
from tests.graph.rules.graphs import ask, before, head, line, mark, questions

from .support import answer, asked, events, failing, sources


def mailing(keys, send=None):
    """draft → review → send, where `keys` gets the idempotency key of each call of `send`."""

    def deliver(state, runtime):
        keys.append(runtime.idempotency_key)
        return (send or mark("send"))(state)

    builder = line(draft=mark("draft"), review=mark("review"))
    return builder.add_node("send", deliver, effects="e-mails the broker").add_edge("review", "send")


def test_a_replay_pauses_before_an_effect_until_it_is_allowed(store):
    graph = mailing(keys := []).compile(checkpointer=store)
    graph.invoke({}, head())
    for config in (before(graph, "review"), head()):
        [why] = asked(graph.invoke(None, config))
        assert "e-mails the broker" in why and "repeat_effects=True" in why
    assert (graph.get_state(head()).next, len(keys)) == (("send",), 1)
    assert graph.invoke(None, head(), repeat_effects=True)["trail"] == ["draft", "review", "send"]
    assert len(set(keys)) == 2
    assert [event.details["key"] for event in events(store, "effect")] == keys


@pytest.mark.parametrize("saved", [None, False])
def test_an_effect_in_a_subgraph_is_guarded(store, saved):
    graph = line(child=mailing(keys := []).compile(checkpointer=saved)).compile(checkpointer=store)
    graph.invoke({}, head())
    assert asked(graph.invoke(None, before(graph, "child")))
    assert (len(keys), questions(graph)) == (1, [])
    assert not asked(graph.invoke(None, head(), repeat_effects=True))
    assert len(keys) == 2


def test_new_input_at_an_old_checkpoint_is_a_fork_but_a_new_turn_is_not(store):
    graph = mailing(keys := []).compile(checkpointer=store)
    graph.invoke({}, head())
    first = graph.get_state(head()).config
    graph.invoke({}, head())
    assert asked(graph.invoke({}, first))
    assert not asked(graph.invoke({}, head()))
    assert len(keys) == 3


def test_an_edit_before_the_first_firing_does_not_pause_but_a_second_fork_does(store):
    graph = mailing(keys := []).compile(checkpointer=store, interrupt_before=["send"])
    graph.invoke({}, head())
    pause = graph.get_state(head()).config
    forks = [graph.update_state(pause, {"note": note}) for note in "ab"]
    assert [bool(asked(graph.invoke(None, fork))) for fork in forks] == [False, True]
    assert len(keys) == 1


@pytest.mark.parametrize("as_node", ["draft", "review"])
def test_an_edit_at_the_head_that_goes_back_before_an_effect_pauses(store, as_node):
    graph = mailing(keys := []).compile(checkpointer=store)
    graph.invoke({}, head())
    for sent in 1, 2:
        edit = graph.update_state(head(), {"note": sent}, as_node=as_node)
        assert [effect.effect for effect in graph.plan(edit).effects] == ["e-mails the broker"]
        assert asked(graph.invoke(None, head())) and len(keys) == sent
        graph.invoke(None, head(), repeat_effects=True)


def test_edits_between_a_loops_rounds_do_not_pause(store):
    graph = mailing(keys := []).add_edge("send", "review").compile(store, interrupt_before=["send"])
    graph.invoke({}, head())
    for note in range(3):
        graph.update_state(head(), {"note": note}, as_node="review")
        assert not asked(graph.invoke(None, head()))
    assert len(set(keys)) == 3


def test_a_loops_further_rounds_are_no_repeats(store):
    builder = mailing(keys := [])
    builder.add_conditional_edges(
        "send", lambda state: "send" if state["trail"].count("send") < state["note"] else END
    )
    graph = builder.compile(checkpointer=store)
    graph.invoke({"note": 2}, head())
    assert not asked(graph.invoke(None, graph.update_state(head(), {"note": 4})))
    assert len(set(keys)) == 4


def test_the_start_is_stored_first_and_the_key_survives_a_failure(store):
    started = []
    send = failing(lambda state: started.append(len(events(store, "effect"))))
    graph = mailing(keys := [], send).compile(checkpointer=store)
    with pytest.raises(OSError, match="down"):
        graph.invoke({}, head(), durability="async")
    graph.invoke(None, head())
    assert (started, keys[0]) == ([1, 1], keys[1])


def test_an_edit_after_a_failed_effect_pauses(store):
    graph = mailing([], failing(mark("send"))).compile(checkpointer=store)
    with pytest.raises(OSError, match="down"):
        graph.invoke({}, head())
    assert asked(graph.invoke(None, graph.update_state(head(), {"note": 1})))


def test_a_new_answer_waits_through_the_pause(store):
    graph = mailing([], ask("send")).compile(checkpointer=store)
    graph.invoke({}, head())
    pause = graph.get_state(head()).config
    answer(graph, "yes")
    assert "repeat" in asked(answer(graph, "no", pause))[0]
    assert graph.invoke(None, head(), repeat_effects=True)["trail"][-1] == "send=no"


def test_a_plan_tells_what_followed_and_runs_nothing(store):
    child = line(q=ask("approve?")).compile()
    builder = (
        line(a=mark("a"), child=child)
        .add_node("send", mark("send"), effects="e-mails")
        .add_edge("child", "send")
    )
    graph = builder.compile(checkpointer=store)
    graph.invoke({}, head())
    answer(graph, "yes")
    graph.invoke({}, head())
    start, length = before(graph, "child"), len(sources(graph))
    found = graph.plan(start)
    assert found.nodes == ("child", "child|q", "send")
    assert [(one.node, one.value) for one in found.questions] == [("child|q", "approve?")]
    assert [(one.node, one.effect) for one in found.effects] == [("send", "e-mails")]
    assert found.seconds == pytest.approx(found.steps[0].seconds + found.steps[2].seconds)
    assert "will ask again: 'approve?'" in str(found) and "e-mails" in str(found)
    assert len(sources(graph)) == length
    edited = graph.plan(graph.update_state(start, {"note": 1}))
    assert (edited.nodes, edited.effects) == (found.nodes, found.effects)


def test_a_plan_needs_no_graph_and_knows_an_end(store):
    line(a=mark("a")).compile(checkpointer=store).invoke({}, head())
    thread = store.thread("t")
    assert plan(thread, thread.head().parent()).nodes == ("a",)
    assert "Nothing would run" in str(plan(thread, thread.head()))


def test_editing_before_approving_is_no_repeat(store):
    graph = mailing(keys := [], ask("send")).compile(checkpointer=store)
    graph.invoke({}, head())
    for note in "ab":
        edited = graph.update_state(head(), {"note": note})
    assert answer(graph, "yes")["trail"][-1] == "send=yes"
    assert (len(set(keys)), len(events(store, "effect"))) == (1, 1)
    assert "repeat" in asked(graph.invoke(None, edited))[0]


def test_a_plan_of_an_edit_inside_a_subgraph_names_the_effects(store):
    graph = line(child=mailing([]).compile()).compile(checkpointer=store)
    graph.invoke({}, head())
    inner = graph.get_state(before(graph, "child")).tasks[0].state
    edited = graph.update_state(before(graph, "review", inner), {"note": 1})
    assert [effect.node for effect in graph.plan(edited).effects] == ["child|send"]
