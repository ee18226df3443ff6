import pickle

import pytest

from elsewhen.eventstore import NotFound, Store
from elsewhen.graph import StateSnapshot
from tests.graph.rules.graphs import ask, fan, head, line, mark

from .support import answer


def test_history_filters_pages_and_takes_hashes(store):
    graph = line(a=mark("a"), b=mark("b")).compile(checkpointer=store)
    graph.invoke({}, head())
    history = list(graph.get_state_history(head()))
    assert list(graph.get_state_history(head(), before=history[0].config, limit=2)) == history[1:3]
    assert list(graph.get_state_history(head(), filter={"source": "input"})) == history[-1:]
    assert list(graph.get_state_history(history[1].config)) == [history[1]]
    assert (
        graph.get_state({"configurable": {"thread_id": "t", "checkpoint_id": history[2].commit}})
        == history[2]
    )


def test_a_snapshot_acts_as_a_named_tuple(store):
    graph = line(a=mark("a")).compile(checkpointer=store)
    graph.invoke({}, head())
    snapshot = graph.get_state(head())
    values, next, *_ = snapshot
    assert (values, next) == ({"trail": ["a"]}, ())
    assert snapshot == StateSnapshot(**snapshot._asdict()) == pickle.loads(pickle.dumps(snapshot))
    assert snapshot != snapshot._replace(next=("a",))


def test_snapshots_stay_readable_after_the_store_is_closed(tmp_path):
    with Store.open(tmp_path / "closing") as store:
        graph = line(a=mark("a")).compile(checkpointer=store)
        graph.invoke({}, head())
        last, previous, _ = graph.get_state_history(head())
    assert last.values == previous.tasks[0].result == {"trail": ["a"]}


def test_a_single_snapshot_outlives_the_store_without_a_copy_of_its_thread(tmp_path):
    with Store.open(tmp_path / "closing") as store:
        graph = line(child=fan(done=mark("done"), q=ask("q")).compile()).compile(checkpointer=store)
        graph.invoke({"note": "x" * 1000}, head())
        snapshot = graph.get_state(head(), subgraphs=True)
        assert not store.thread("t").pack.kept
    assert snapshot.tasks[0].state.values == {"trail": ["done"], "note": "x" * 1000}
    assert [one.value for one in snapshot.interrupts] == ["q"]


def test_a_snapshot_of_a_pause_does_not_change_when_the_run_goes_on(store):
    graph = line(q=ask("q")).compile(checkpointer=store)
    graph.invoke({}, head())
    snapshots = graph.get_state(head()), next(graph.get_state_history(head()))
    answer(graph, "yes")
    assert [snapshot.tasks[0].result for snapshot in snapshots] == [None, None]


def test_an_unknown_thread_is_empty_but_an_unknown_checkpoint_is_an_error(store):
    graph = line(a=mark("a")).compile(checkpointer=store)
    assert graph.get_state(head())[:2] == ({}, ())
    with pytest.raises(NotFound, match="nope"):
        graph.get_state({"configurable": {"thread_id": "t", "checkpoint_id": "nope"}})


@pytest.mark.parametrize("mode", [None, "updates", "values"])
def test_a_later_turn_does_not_alter_what_earlier_ones_handed_out(store, mode):
    def touch_all(state):
        for item in state["trail"] if state.get("note") else ():
            item["touched"] = True
        return {"trail": [{}]}

    graph = line(a=touch_all).compile(checkpointer=store)
    handed = [
        list(graph.stream({}, head(), stream_mode=mode)) if mode else graph.invoke({}, head())
        for _ in range(4)
    ]
    assert graph.invoke({"note": True}, head())["trail"] == [{"touched": True}] * 4 + [{}]
    assert "touched" not in repr(handed)


def test_changing_a_result_does_not_reach_the_next_turn(store):
    graph = line(a=lambda state: {"trail": [{"n": len(state["trail"])}]}).compile(checkpointer=store)
    for turn in range(1, 6):
        trail = graph.invoke({}, head())["trail"]
        assert trail == [{"n": n} for n in range(turn)]
        if turn > 2:
            trail[0]["n"] = "scribble"
            trail.append("scribble")


def test_a_turn_does_not_decode_the_turns_before_it(store):
    seen = []
    graph = line(a=lambda state: seen.append(state["trail"][0])).compile(checkpointer=store)
    for _ in range(4):
        graph.invoke({"trail": [{}]}, head())
    assert seen[-1] is seen[-2]
