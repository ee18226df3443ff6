"""Random graphs and random moves give the same results, streams, calls and histories on both engines.

Moves on which the engines differ by design (docs/from-langgraph.md) are left out here; test_scenarios.py
has them. For a long search: HYPOTHESIS_PROFILE=long pytest tests/differential
"""

import contextlib

import attrs
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st
from langgraph.errors import InvalidUpdateError

from elsewhen import graph as elsewhen

from .designs import START, designs, nested_designs
from .sides import HEAD, LANGGRAPH, Side, describe

pytestmark = pytest.mark.usefixtures("unhurried")

picks = st.integers(0, 30)
onward_moves = st.one_of(
    st.tuples(st.just("proceed"), st.booleans()),
    st.tuples(st.just("answer_one"), picks),
    st.tuples(st.just("start"), st.none(), st.booleans()),
    st.tuples(st.just("fail"), picks),
    st.tuples(st.just("edit_inside")),
)
"""Those that do not rewind a persistent subgraph, which LangGraph never does."""
moves = st.one_of(
    st.tuples(st.just("proceed"), st.booleans()),
    st.tuples(st.just("proceed"), st.booleans()),
    st.tuples(st.just("answer_one"), picks),
    st.tuples(st.just("start"), st.none() | picks, st.booleans()),
    st.tuples(st.just("replay"), picks, st.booleans()),
    st.tuples(st.just("edit"), st.none() | picks, st.none() | picks),
    st.tuples(st.just("fail"), picks),
    st.tuples(st.just("steer"), picks),
    st.tuples(st.just("copy"), picks),
    st.tuples(st.just("edit_inside")),
)


class Parted(Exception):
    """From here on the histories differ by design, as after a step whose writes could not be merged."""


class Pair:
    """Makes each move on both engines and compares what follows."""

    def __init__(self, design, asynchronous, api=elsewhen):
        self.design = design
        self.pauses_inside = any(inner.before or inner.after for inner in design.subgraphs())
        self.answered_without_id = False
        self.ours, self.theirs = Side(api, design, asynchronous), Side(LANGGRAPH, design, asynchronous)

    def both(self, action):
        theirs, ours = action(self.theirs), action(self.ours)
        assert ours == theirs
        return ours

    def run(self, make_input, at=None, streamed=False):
        if "error" in self.both(lambda side: side.run(make_input(side), at, streamed)):
            raise Parted
        self.part_if_a_handler_waits()
        self.compare()

    def part_if_a_handler_waits(self):
        """LangGraph calls a finished handler again each time that its unfinished step is resumed."""
        try:
            tasks = list(self.theirs.call("get_state", HEAD, subgraphs=True).tasks)
        except InvalidUpdateError:  # It cannot show a paused step whose writes will not merge.
            raise Parted from None
        for task in tasks:
            if task.error and task.name in self.design.rescued():
                raise Parted
            tasks += getattr(task.state, "tasks", ())

    def compare(self):
        self.both(Side.history)
        self.both(Side.head)
        self.both(lambda side: [describe(snapshot) for snapshot in side.inside()])

    def index(self, pick):
        return None if pick is None else pick % len(self.theirs.snapshots())

    def start(self, pick, streamed):
        self.answered_without_id = False
        self.run(lambda side: {"trail": ["input"]}, self.index(pick), streamed)

    def replay(self, pick, streamed):
        at, latest = self.index(pick), self.theirs.history()[-1]
        begun = any(task["result"] or task["inner"] or task["questions"] for task in latest["tasks"])
        if at == self.index(-1) and latest["source"] in ("update", "fork") and begun:
            return  # We go on with this fork; LangGraph repeats what it has finished.
        self.run(lambda side: None, at, streamed)

    def proceed(self, streamed, only=None):
        """Answer the open questions, if there are any, and go on."""

        def answers(side):
            questions = side.questions()
            if questions and only is not None:
                chosen = questions[only % len(questions)].value  # Equal ones have no order to share.
                questions = [question for question in questions if question.value == chosen]
            # After a subgraph's breakpoint, LangGraph gives an answer without an id to a second question too.
            if len(questions) == 1 and only is None and not self.pauses_inside:
                self.answered_without_id = True
                return side.api.Command(resume="yes")
            if questions and self.answered_without_id and self.design.subgraphs():
                raise Parted  # So it does after an answer by id.
            given = {question.id: f"yes to {question.value}" for question in questions}
            return side.api.Command(resume=given) if given else None

        self.run(answers, None, streamed)

    def answer_one(self, pick):
        self.proceed(False, pick)

    def edit(self, pick, author):
        at = self.index(pick)
        names = [START, *(step.name for step in self.design.steps)]
        as_node = None if author is None else names[author % len(names)]
        if self.loses_work_there(at, as_node):
            return
        update = {"trail": ["edit"], "note": "edited"}
        try:
            self.theirs.edit(update, at, as_node)
        except InvalidUpdateError:  # It cannot always tell which node wrote last.
            assert as_node is None
            return
        self.ours.edit(update, at, as_node)
        self.compare()

    def steer(self, pick):
        """Continue with a `Command` as input. We record it as a checkpoint, so histories part here."""
        step = self.design.steps[pick % len(self.design.steps)]
        goto = step.name if pick % 2 and not step.defer else ()
        self.both(lambda side: side.run(side.api.Command(update={"trail": ["steered"]}, goto=goto)))
        raise Parted

    def copy(self, pick):
        at = self.index(pick)
        if START not in self.theirs.snapshots()[at].next:  # LangGraph's copy would lose the input.
            self.both(lambda side: side.edit(None, at, "__copy__"))
            self.compare()

    def edit_inside(self):
        inside = self.theirs.inside()
        stays_pending = self.design.deferred() | {
            target for inner in self.design.subgraphs() for _, target in inner.joins
        }
        if inside and len(inside[-1].tasks) == 1 and inside[-1].tasks[0].name not in stays_pending:
            node = inside[-1].tasks[0].name
            self.both(lambda side: side.edit({"trail": ["edit"]}, side.inside()[-1].config, node))
            self.compare()

    def loses_work_there(self, at, as_node):
        """Whether this is one of the edits in which LangGraph drops or repeats work, or that it refuses."""
        history = self.theirs.history()
        target = history[-1 if at is None else at]
        pending = [task["name"] for task in target["tasks"]]
        if self.design.deferred() & set(pending):  # There it stays pending, whatever the edit.
            return True
        joined = {name for _, name in self.design.joins if name in pending}
        if joined and self.design.deferred():  # There a deferred node runs beside the join's target.
            return True
        if as_node is not None:
            is_unrun = any(task["name"] == as_node and not task["result"] for task in target["tasks"])
            if is_unrun and at is not None and any(each["parent"] == at for each in history):
                return True  # We show the edit as that task's result.
            return as_node in pending and (len(pending) > 1 or as_node in joined)
        if target["source"] != "loop":
            return True
        writer, *others = history[target["parent"]]["tasks"]
        commands = [
            step.name
            for step in self.design.steps
            if step.goto or step.rescue is not None or (step.inner and step.inner.escapes)
        ]
        return bool(others) or writer["name"] in commands + pending or writer["path"][0] == "__pregel_push"

    def fail(self, pick):
        """Start a run in which one node fails, then mend it and go on."""
        if self.pauses_inside or any(inner.notes for inner in self.design.subgraphs()):
            return  # Whether a sibling subgraph pauses or fails first is a matter of timing.
        steps = [step for design in (self.design, *self.design.subgraphs()) for step in design.steps]
        if self.ours.asynchronous and any(step.route or step.sends or step.loop for step in steps):
            return  # LangGraph may cancel a sibling within its router, and then never routes it.
        names = self.design.names()
        for side in (self.ours, self.theirs):
            side.world.broken = {names[pick % len(names)]}
        outcome = self.both(lambda side: side.run({"trail": ["input"]}))
        for side in (self.ours, self.theirs):
            side.world.broken = set()
        self.part_if_a_handler_waits()
        if outcome.get("error") == "Outage":
            # Which siblings had finished is a matter of timing, so their calls are not compared.
            outcome = self.both(lambda side: {**side.run(None), "calls": None})
        if "error" in outcome:
            raise Parted
        self.part_if_a_handler_waits()
        self.compare()


def play(design, asynchronous, script, api=elsewhen):
    pair = Pair(design, asynchronous, api)
    with contextlib.suppress(Parted):
        for name, *arguments in [("start", None, False), *script]:
            note(f"{name}{tuple(arguments)}")
            getattr(pair, name)(*arguments)


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
@settings(max_examples=settings().max_examples // 2)
@given(designs(), st.lists(moves, max_size=6))
def test_engines_agree(asynchronous, design, script):
    play(design, asynchronous, script)


@settings(max_examples=settings().max_examples // 2)
@given(designs().filter(lambda design: design.joins), st.none() | picks, st.lists(moves, max_size=3))
def test_engines_agree_on_edits_before_a_join(design, author, script):
    paused = attrs.evolve(design, before=(design.joins[0][1],))
    play(paused, False, [("edit", None, author), ("proceed", False), *script])


@settings(max_examples=settings().max_examples // 2)
@given(nested_designs, st.booleans(), st.lists(onward_moves, max_size=5))
def test_engines_agree_whatever_a_subgraph_keeps(design, asynchronous, script):
    play(design, asynchronous, script)
