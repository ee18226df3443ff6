"""Each answer reaches the question that it was meant for, at any depth."""

import pytest

from elsewhen.graph import Command, interrupt

from .graphs import ask, before, fan, head, line, mark, questions


def test_new_answer_at_old_pause_is_used(store):
    """Going back to a pause and answering differently uses the new answer."""
    graph = line(pay=ask("pay")).compile(checkpointer=store)
    graph.invoke({"trail": []}, head())
    pause = graph.get_state(head()).config
    graph.invoke(Command(resume="yes"), pause)
    assert graph.invoke(Command(resume="no"), pause)["trail"] == ["pay=no"]


def test_replay_asks_again(store):
    """Replaying from before a question asks it again and takes the fresh answer."""
    graph = line(a=mark("a"), pay=ask("pay")).compile(checkpointer=store)
    graph.invoke({"trail": []}, head())
    graph.invoke(Command(resume="yes"), head())
    graph.invoke(None, before(graph, "pay"))
    assert questions(graph) == ["pay"]
    assert graph.invoke(Command(resume="no"), head())["trail"] == ["a", "pay=no"]


def test_second_question_shows_as_pending(store):
    """A node waiting on its second question is still listed in `next`."""
    builder = line(form=lambda s: {"trail": [interrupt("size"), interrupt("colour")]})
    graph = builder.compile(checkpointer=store)
    graph.invoke({"trail": []}, head())
    graph.invoke(Command(resume="large"), head())
    assert graph.get_state(head()).next == ("form",)


@pytest.mark.parametrize("answer", [{}, {7: "seat"}, False], ids=["empty_dict", "int_key", "false"])
def test_answer_reaches_node(store, answer):
    """An ordinary answer reaches the waiting node whatever its shape."""
    graph = line(q=lambda s: {"trail": [interrupt("q")]}).compile(checkpointer=store)
    graph.invoke({"trail": []}, head())
    assert graph.invoke(Command(resume=answer), head())["trail"] == [answer]


def test_unaddressed_answer_is_refused(store):
    """With two questions open inside a subgraph, an answer that names neither is refused."""
    child = fan(wire=ask("wire"), mail=ask("mail")).compile()
    graph = line(child=child).compile(checkpointer=store)
    graph.invoke({"trail": []}, head())
    with pytest.raises(RuntimeError, match="id"):
        graph.invoke(Command(resume="yes"), head())
    assert sorted(questions(graph)) == ["mail", "wire"]


def test_subgraph_replay_starts_where_asked(store):
    """Replaying a checkpoint inside a subgraph does not rerun the subgraph's earlier nodes."""
    calls = []
    child = line(a=mark("a", calls), b=mark("b", calls), q=ask("q")).compile()
    graph = line(child=child).compile(checkpointer=store)
    graph.invoke({"trail": []}, head())
    inner = graph.get_state(head()).tasks[0].state
    target = before(graph, "b", inner)
    calls.clear()
    graph.invoke(None, target)
    assert calls == ["b"]


def test_resume_after_rewind_over_subgraph(store):
    """After rewinding to before a subgraph, the next answer continues the new branch."""
    child = line(q=ask("q")).compile()
    graph = line(child=child, z=mark("z")).compile(checkpointer=store)
    graph.invoke({"trail": []}, head())
    graph.invoke(Command(resume="old"), head())
    graph.invoke(None, before(graph, "child"))
    assert graph.invoke(Command(resume="new"), head())["trail"] == ["q=new", "z"]
