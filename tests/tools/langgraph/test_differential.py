"""Random graphs and random moves on real LangGraph give the same with SqliteSaver and with ours.

For a long search: HYPOTHESIS_PROFILE=long pytest tests/tools/langgraph/test_differential.py
"""

import contextlib
from types import SimpleNamespace

import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st
from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.types import INTERRUPT

from elsewhen.eventstore import Store, audit, history
from elsewhen.tools.langgraph import ElsewhenSaver
from tests.differential.designs import START, designs, nested_designs
from tests.differential.scenarios import outcome as result_of
from tests.differential.sides import HEAD, LANGGRAPH, Side

from .graphs import sqlite_saver

pytestmark = pytest.mark.usefixtures("unhurried")

picks = st.integers(0, 30)
moves = st.tuples(
    st.sampled_from(["start", "proceed", "proceed", "replay", "edit", "copy", "steer", "replay_inside"]),
    st.none() | picks,
    picks,
)


class Saved(Side):
    def __init__(self, saver, design, durability, asynchronous=False):
        api = SimpleNamespace(**vars(LANGGRAPH) | {"InMemorySaver": lambda: saver})
        super().__init__(api, design, asynchronous)
        self.names, self.durability = [step.name for step in design.steps], durability

    def move(self, name, place, pick):
        at = None if place is None or name == "proceed" else place % len(self.snapshots())
        node, inside = self.names[pick % len(self.names)], self.inside()
        if name in ("edit", "copy"):
            as_node = "__copy__" if name == "copy" else [None, START, node, node][pick % 4]
            try:
                return self.edit(None if name == "copy" else {"trail": ["edit"]}, at, as_node)
            except Exception as error:
                return {"refused": type(error).__name__}
        if name == "replay_inside" and inside:
            return self.run(None, inside[pick % len(inside)].config)
        answers = {question.id: f"yes to {question.value}" for question in self.questions()}
        inputs = {
            "start": {"trail": ["input"]},
            "steer": LANGGRAPH.Command(update={"trail": ["steered"]}, goto=node),
            "proceed": LANGGRAPH.Command(resume=answers) if answers else None,
        }
        return self.run(inputs.get(name), at)

    def run(self, *args):
        outcome = super().run(*args)
        self.last_asked = (outcome.get("seen") or {}).get("__interrupt__", ())
        return outcome


def assert_the_tools_agree(thread, side):
    """What is derived without the graph is what LangGraph derives with it."""
    scheduled = [[task.name for task in snapshot.tasks] for snapshot in side.snapshots()]
    assert [list(found.commit.next) for found in thread.history(oldest_first=True)] == scheduled
    open_questions = {asked.id for asked in [*side.questions(), *unlisted_questions(side)]}
    shown = {asked.id: asked.value for asked in history.status(thread).questions}
    assert shown.keys() >= open_questions
    # `get_state` also hides the question of a task that asks again, in a replay, after it has finished.
    assert all(shown[id] in side.last_asked for id in shown.keys() - open_questions)


def unlisted_questions(side):
    """`get_state` leaves out the tasks that a `Command(goto=)` given as input started, though they wait."""
    listed = {task.id for task in side.call("get_state", HEAD).tasks}
    writes = side.app.checkpointer.get_tuple(HEAD).pending_writes
    finished = {task for task, channel, _ in writes if channel not in WRITES_IDX_MAP}
    asked = (
        value for task, channel, value in writes if channel == INTERRUPT and task not in listed | finished
    )
    return [question for questions in asked for question in questions]


@settings(max_examples=settings().max_examples // 2)
@given(
    designs() | nested_designs,
    st.lists(moves, max_size=5),
    st.sampled_from(["sync", "async", "exit"]),
    st.booleans(),
)
def test_savers_agree(design, script, durability, asynchronous):
    if durability == "async" and any(each.joins for each in [design, *design.subgraphs()]):
        durability = "sync"  # LangGraph changes a join's set in place while any saver is still reading it.
    store = Store.memory()
    with contextlib.closing((sqlite := sqlite_saver()).conn):
        ours = Saved(ElsewhenSaver(store), design, durability, asynchronous)
        theirs = Saved(sqlite, design, durability)
        for move in [("start", None, 0), *script]:
            note(move)
            outcome = theirs.move(*move)
            assert ours.move(*move) == outcome
            if outcome and "error" in outcome:  # Which of its siblings had finished is a matter of timing.
                break
            assert ours.history() == theirs.history()
            head = result_of(theirs.head)
            assert result_of(ours.head) == head
            if head == "InvalidUpdateError":  # It cannot show a paused step whose writes will not merge.
                break
            assert_the_tools_agree(store.thread("t"), ours)
    assert not audit.verify(store).findings
