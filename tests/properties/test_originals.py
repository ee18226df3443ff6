"""Whatever is run, replayed, edited, forked, mutated or reopened, no earlier checkpoint ever changes."""

import asyncio
import copy
import operator
import shutil
import tempfile
from typing import Annotated, TypedDict

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from elsewhen.eventstore import Checkpoint, Store, Tracker
from elsewhen.graph import START, Command, Send, StateGraph, interrupt

HEAD = {"configurable": {"thread_id": "t"}}
ORDER = ["plan", "work", "scribble", "review", "close"]
WRITES = {"plan": ["plan"], "work": ["work 0", "work 1"], "scribble": ["scribble"], "close": ["close"]}


class State(TypedDict):
    trail: Annotated[list, operator.add]
    notes: dict


class Review(TypedDict):
    notes: dict
    verdict: str


def build(outage):
    """plan -> two Sends to work -> scribble (mutates) -> review (a subgraph that asks) -> close (may fail)"""
    asking = StateGraph(Review).add_node("ask", lambda state: {"verdict": interrupt("verdict?")})
    inner = asking.add_edge(START, "ask").compile()

    def scribble(state):
        state["notes"]["margin"].append(len(state["trail"]))
        return Command(update={"trail": ["scribble"]}, goto="review")

    def close(state):
        if outage:
            state["notes"]["margin"].append("never committed")
            raise OSError("down")
        return {"trail": ["close"]}

    builder = StateGraph(State).add_node("plan", lambda state: {"trail": ["plan"]}).add_edge(START, "plan")
    builder.add_node("work", lambda number: {"trail": [f"work {number}"]}).add_edge("work", "scribble")
    builder.add_conditional_edges("plan", lambda state: [Send("work", 0), Send("work", 1)])
    builder.add_node("review", lambda state: {"trail": [inner.invoke({"notes": state["notes"]})["verdict"]]})
    return builder.add_node(scribble).add_node(close).add_edge("review", "close")


def predict(values, node, answer=None, failing=False):
    """The model: the state at which a run from before `node` stops, and the node that it stops before."""
    values = copy.deepcopy(values)
    for name in ORDER[ORDER.index(node) :] if node else ():
        if (name == "review" and answer is None) or (name == "close" and failing):
            return values, name
        if name == "scribble":
            values["notes"]["margin"].append(len(values["trail"]))
        values["trail"] += WRITES.get(name, [answer])
    return values, None


def vandalise(value):
    """Change, in place, everything that can be reached from `value`."""
    for item in list(value.values() if isinstance(value, dict) else value):
        if isinstance(item, list | dict):
            vandalise(item)
    value.clear()


picks = st.integers(0, 99)
words = st.sampled_from(["yes", "no", "x" * 300])
manners = st.tuples(st.sampled_from(["sync", "async", "exit"]), st.booleans())


class OriginalsNeverChange(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.mkdtemp()
        self.outage = []
        self.originals = {}
        """Everything stored for each commit, at any depth, as it was first seen."""
        self.places = []
        """Each root checkpoint that has a state: its config, its values and its next node."""
        self.open()

    def open(self):
        self.store = Store.open(f"{self.folder}/store")
        self.app = build(self.outage).compile(self.store)

    def teardown(self):
        self.store.close()
        shutil.rmtree(self.folder)

    def run(self, input, config, manner, expected):
        durability, asynchronous = manner
        try:
            if asynchronous:
                result = asyncio.run(self.app.ainvoke(input, config, durability=durability))
            else:
                result = self.app.invoke(input, config, durability=durability)
            assert {key: result[key] for key in expected[0]} == expected[0]
            vandalise(result)
        except OSError:
            assert self.outage
        self.head = expected

    @initialize(manner=manners)
    def first_run(self, manner):
        self.start(HEAD, {"trail": []}, "first", manner)

    def start(self, config, values, word, manner):
        input = {"trail": [word], "notes": {"margin": [word]}}
        self.run(input, config, manner, predict({**input, "trail": [*values["trail"], word]}, "plan"))
        assert input == {"trail": [word], "notes": {"margin": [word]}}
        vandalise(input)

    def place(self, pick):
        return self.places[pick % len(self.places)]

    @rule(pick=picks, word=words, manner=manners)
    def new_input(self, pick, word, manner):
        config, values, _ = self.place(pick)
        self.start(config, values, word, manner)

    @rule(pick=picks, manner=manners)
    def replay(self, pick, manner):
        config, values, node = self.place(pick)
        self.run(None, config, manner, predict(values, node, failing=self.outage))

    @precondition(lambda self: self.head[1] == "review" and self.app.get_state(HEAD).interrupts)
    @rule(word=words, manner=manners)
    def answer(self, word, manner):
        self.run(Command(resume=word), HEAD, manner, predict(*self.head, word, self.outage))

    @rule(pick=picks, word=words, manner=manners)
    def answer_an_old_question(self, pick, word, manner):
        asked = [place for place in self.places if self.app.get_state(place[0]).interrupts]
        config, values, node = asked[pick % len(asked)]
        self.run(Command(resume=word), config, manner, predict(values, node, word, self.outage))

    @rule(pick=picks, word=words, author=st.sampled_from(["plan", "work", "review"]))
    def edit(self, pick, word, author):
        config, values, node = self.place(pick)
        if node == author == "work":
            return  # Standing in for one of several Sends needs a task id.
        update = {"trail": [word], "notes": {"margin": [word]}}
        expected = {"trail": [*values["trail"], word], "notes": {"margin": [word]}}
        self.app.update_state(config, update, as_node=author)
        vandalise(update)
        self.head = (expected, ORDER[ORDER.index(author) + 1])

    @rule(pick=picks)
    def mutate_what_was_read(self, pick):
        snapshot = self.app.get_state(self.place(pick)[0])
        for value in (snapshot.values, snapshot.metadata, *(task.result or {} for task in snapshot.tasks)):
            vandalise(value)
        vandalise(self.store.thread("t").head().values())

    @rule()
    def toggle_outage(self):
        self.outage[:] = [] if self.outage else [True]

    @rule()
    def reopen(self):
        self.store.close()
        self.open()

    @invariant()
    def head_is_as_predicted(self):
        snapshot = self.app.get_state(HEAD)
        assert (snapshot.values, next(iter(snapshot.next), None)) == self.head

    @invariant()
    def originals_are_intact(self):
        stored = {each.commit.checkpoint_id: record(each) for each in self.store.thread("t").history(None)}
        assert {key: stored.get(key) for key in self.originals} == self.originals
        self.originals = stored
        for config, values, _ in self.places:
            assert self.app.get_state(config).values == values
        known = [config for config, _, _ in self.places]
        for snapshot in self.app.get_state_history(HEAD):
            if snapshot.config not in known and START not in snapshot.next:
                node = next(iter(snapshot.next), None)
                self.places.append((snapshot.config, copy.deepcopy(snapshot.values), node))


def record(checkpoint):
    events = [(each.hash, [blob.data for _, blob in each.event.writes]) for each in checkpoint.events()]
    state = {key: blob.data for key, blob in checkpoint.state().items()}
    return checkpoint.hash, checkpoint.parent_hash, state, repr(checkpoint.values()), events


def test_originals_never_change():
    effort = settings(stateful_step_count=10, max_examples=settings().max_examples // 2)
    run_state_machine_as_test(OriginalsNeverChange, settings=effort)


def share_decoded_values(monkeypatch):
    """A cache that hands out the same object twice."""
    decoded = {}
    original = Checkpoint.values
    monkeypatch.setattr(
        Checkpoint, "values", lambda self, *args: decoded.setdefault(self.id, original(self, *args))
    )


def miss_mutation(monkeypatch):
    """A tracker that trusts an object to be unchanged because it is the same object."""
    original = Tracker.update

    def update(self, value, *args, **options):
        return value is not self.value and original(self, value, *args, **options)

    monkeypatch.setattr(Tracker, "update", update)


@pytest.mark.parametrize("plant", [share_decoded_values, miss_mutation])
def test_a_planted_fault_is_found(plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(AssertionError):
        search = settings(phases=[Phase.generate], stateful_step_count=10, report_multiple_bugs=False)
        run_state_machine_as_test(OriginalsNeverChange, settings=search)
