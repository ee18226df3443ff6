import os
import subprocess
import sys
from typing import TypedDict

import pytest

from elsewhen.graph import START, StateGraph
from elsewhen.graph.actions import action_of
from elsewhen.graph.fingerprint import code_fingerprint, shape_fingerprint

PROGRAM = """
import dataclasses, functools, re
from langchain_core.prompts import ChatPromptTemplate
from elsewhen.graph import START, StateGraph

RATE = 0.9
PRICES = {"pen": 3}
flat = 5
UNUSED = "unused"
calls, tally, count = [], {}, 0
prompt = ChatPromptTemplate.from_messages([("system", "Be brief")])

@functools.lru_cache
def shipping(weight=2):
    return weight * 20

@dataclasses.dataclass
class Tax:
    share: float
    uses: int = 0
    def set(self, share):
        self.share = share
    def on(self, amount):
        self.uses += 1
        return amount * self.share

tax = Tax(0.2)
child = StateGraph(dict).add_node("inner", lambda state: "small").add_edge(START, "inner").compile()

def make(greeting):
    def price(state, currency):
        global count
        count += 1
        state.flat = flat
        calls.append(1)
        tally["runs"] = 1
        if state in {"x", "y", "z"} and re.match("a", greeting):
            return prompt, child, tax.on(PRICES["pen"] * RATE + shipping()) + 1
    return price

node = functools.partial(make("hello"), currency="EUR")
"""


def load(program):
    namespace = {"__name__": __name__}
    exec(program, namespace)
    return namespace


def fingerprint(program):
    return code_fingerprint(action_of(load(program)["node"]))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (") + 1", ") - 1"),
        ("0.9", "0.8"),
        ('"pen": 3', '"pen": 4'),
        ("Be brief", "Be kind"),
        ("weight * 20", "weight * 30"),
        ("weight=2", "weight=3"),
        ("amount * self", "amount / self"),
        ("Tax(0.2)", "Tax(0.25)"),
        ('"small"', '"large"'),
        ('"hello"', '"goodbye"'),
        ("EUR", "USD"),
        ("flat = 5", "flat = 6"),
        ("re.match", "re.search"),
    ],
)
def test_changes_with_what_the_node_depends_on(old, new):
    assert fingerprint(PROGRAM.replace(old, new)) != fingerprint(PROGRAM)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("RATE = ", "# A comment.\n\nRATE = "),
        ('"unused"', '"other"'),
        ("Tax(0.2)", "Tax(0.2, 7)"),
        ("[], {}, 0", '[1], {"runs": 1}, 5'),
    ],
)
def test_ignores_layout_unrelated_code_and_what_the_node_only_records(old, new):
    assert old in PROGRAM
    assert fingerprint(PROGRAM.replace(old, new)) == fingerprint(PROGRAM)


def test_is_the_same_in_another_process():
    report = "from elsewhen.graph import actions, fingerprint\n"
    report += "print(fingerprint.code_fingerprint(actions.action_of(node)))"
    environment = {**os.environ, "PYTHONHASHSEED": "12345"}
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM + report], env=environment, text=True)
    assert printed.strip() == fingerprint(PROGRAM)
    assert printed.startswith("1:")


def test_notices_a_constant_that_is_bound_anew():
    namespace = load(PROGRAM)
    action = action_of(namespace["node"])
    before = code_fingerprint(action)
    namespace["RATE"] = 0.8
    assert code_fingerprint(action) != before
    namespace["RATE"] = 0.9
    assert code_fingerprint(action) == before


def test_cyclic_data_is_read_once():
    program = "ring = [1]\nring.append(ring)\nnode = lambda state: ring"
    assert fingerprint(program) == fingerprint(program) != fingerprint(program.replace("1", "2"))


@pytest.mark.parametrize(
    "data", ["list(range(200_000))", "functools.reduce(lambda inner, _: [inner], range(5000))"]
)
def test_what_cannot_be_read_whole_matches_nothing(data):
    program = f"import functools\ndata = {data}\nnode = lambda state: data"
    assert fingerprint(program) != fingerprint(program)


def test_shape_follows_edges_and_not_code_or_order():
    def shape(names, node, first):
        builder = StateGraph(TypedDict("State", {"x": int}))
        for name in names:
            builder.add_node(name, node)
        return shape_fingerprint(builder.add_edge(START, first).compile().blueprint)

    assert shape("ab", lambda s: 1, "a") == shape("ba", lambda s: 2, "a") != shape("ab", lambda s: 1, "b")


def test_reads_a_helper_that_is_named_like_a_containers_method():
    program = "class Fees:\n  def add(self, x): return x + 1\nfees = Fees()\nnode = lambda s: fees.add(s)"
    assert fingerprint(program) != fingerprint(program.replace("1", "2"))
