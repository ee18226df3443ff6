"""Values come back as they went in, whatever is mutated later."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, TypedDict
from zoneinfo import ZoneInfo

import pytest

from elsewhen.graph import END, START

from .graphs import before, fan, head, holder, line, mark


def grow(old, new):
    old.extend(new)
    return old


class Grown(TypedDict):
    trail: Annotated[list, grow]


def test_in_place_reducer_applies_once(store):
    """A write lands once, even with an in-place reducer and a router after the node."""
    builder = fan(Grown, a=mark("a"))
    builder.add_conditional_edges("a", lambda s: END)
    assert builder.compile(checkpointer=store).invoke({"trail": []}, head())["trail"] == ["a"]


def uneven_join():
    """One short and one long branch meeting at a join; no node or reducer mutates anything."""
    builder = line(**{f"s{i}": mark(f"s{i}") for i in range(12)})
    builder.add_node("quick", mark("quick"))
    builder.add_node("join", mark("join"))
    builder.add_edge(START, "quick")
    builder.add_edge(["quick", "s11"], "join")
    return builder


def test_replay_across_join_matches_first_run(store):
    """Replaying a deterministic graph from between a split and its join gives the first result."""
    graph = uneven_join().compile(checkpointer=store)
    first = graph.invoke({"trail": []}, head())
    assert graph.invoke(None, before(graph, "s5")) == first


def test_past_is_safe_from_node_mutation(store):
    """A node that edits its input in place cannot alter the checkpoint taken before it ran."""
    nodes = {f"n{i}": mark(f"n{i}") for i in range(10)}
    graph = line(**nodes, last=lambda s: s["note"].append("stray")).compile(checkpointer=store)
    graph.invoke({"note": ["clean"]}, head())
    assert graph.get_state(before(graph, "last")).values["note"] == ["clean"]
    assert graph.get_state(head()).values["note"] == ["clean", "stray"]


def assert_same(got, want):
    assert type(got) is type(want)
    assert repr(got) == repr(want) or (isinstance(want, (set, frozenset)) and got == want)


PLAIN = {
    "tuple": (1, ("a", 2)),
    "set": {1, 2},
    "set_of_tuples": {(0, 1), (2, 3)},
    "non_str_keys": {1: "a", None: "b", (2, 3): "c", b"k": "d"},
    "big_int": 2**80,
    "nan_inf_negzero": [float("nan"), float("inf"), -0.0],
    "nul_char": "a\x00b",
    "decimal": Decimal("1.10"),
    "zoned_datetime": datetime(2025, 10, 26, 1, 30, fold=1, tzinfo=ZoneInfo("Europe/Lisbon")),
    "marker_like_dict": {"lc": 1, "type": "not_implemented", "id": ["x"]},
}


@pytest.mark.parametrize("kind", PLAIN)
def test_value_survives(store, reopen, kind):
    """Everyday Python values read back with the same type and content."""
    builder = holder(PLAIN[kind])
    builder.compile(checkpointer=store).invoke({"go": 1}, head())
    assert_same(builder.compile(checkpointer=reopen()).get_state(head()).values["kept"], PLAIN[kind])
