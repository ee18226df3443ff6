import dataclasses
import operator
import typing
from collections.abc import Sequence
from typing import Annotated, NotRequired

import attrs
import pydantic
import pytest
import typing_extensions

from elsewhen.graph import START, InvalidUpdateError, IsLastStep, RemainingSteps, StateGraph, Unsupported

CONFIG = {"configurable": {"thread_id": "t"}}


class Standard(typing.TypedDict):
    items: NotRequired[Annotated[list[str], operator.add]]
    count: int


class Extended(typing_extensions.TypedDict):
    items: Annotated[typing_extensions.NotRequired[Sequence[str]], "what was seen", operator.add]
    count: typing_extensions.ReadOnly[int]


@dataclasses.dataclass
class Data:
    items: Annotated[list[str], operator.add]
    count: int = 0
    unit: typing.ClassVar[str] = "m"


@attrs.frozen
class Record:
    items: Annotated[list[str], operator.add]
    count: int = attrs.field(alias="how_many")


class Model(pydantic.BaseModel):
    items: Annotated[list[str], operator.add] = pydantic.Field(max_length=9)
    count: int = pydantic.Field(0, alias="howMany")


def one_node(schema, node, store=None):
    return StateGraph(schema).add_node("n", node).add_edge(START, "n").compile(store)


@pytest.mark.parametrize(
    ("schema", "given"),
    [
        (Standard, {"items": ["in"], "count": 2}),
        (Extended, {"items": ["in"], "count": 2}),
        (Data, Data(["in"], 2)),
        (Record, Record(["in"], 2)),
        (Model, Model(items=["in"], howMany=2)),
    ],
)
def test_each_kind_of_state_is_built_read_and_reduced(schema, given, store):
    seen = []
    app = one_node(schema, lambda state: seen.append(state) or state, store)
    assert app.invoke(given, CONFIG) == {"items": ["in", "in"], "count": 2}
    assert seen == [given]
    assert list(app.get_state_history(CONFIG))[-1].values == {"items": []}


def test_a_model_does_not_write_the_none_that_it_was_left_with():
    class Form(pydantic.BaseModel):
        kept: int | None = None
        cleared: int | None = None

    app = one_node(Form, lambda state: Form(cleared=None))
    assert app.invoke({"kept": 1, "cleared": 2}) == {"kept": 1, "cleared": None}


def test_a_field_outside_init_keeps_its_value():
    @dataclasses.dataclass
    class Derived:
        total: int = dataclasses.field(default=0, init=False)

    assert one_node(Derived, lambda state: {"total": state.total + 1}).invoke({"total": 4}) == {"total": 5}


def test_first_write_starts_a_reducer_whose_type_has_no_empty_value():
    class Peak(typing.TypedDict):
        peak: Annotated[int | None, max]

    assert one_node(Peak, lambda state: {"peak": -7}).invoke({"peak": -3}) == {"peak": -3}


@pytest.mark.parametrize(
    ("schema", "given", "returned", "result"),
    [(dict, {"a": 1}, {"b": 2}, {"b": 2}), (Annotated[list, operator.add], [1], [2], [1, 2]), (int, 1, 2, 2)],
)
def test_a_state_without_fields_is_one_value(schema, given, returned, result, store):
    app = one_node(schema, lambda state: returned, store)
    assert app.invoke(given, CONFIG) == result
    assert app.get_state(CONFIG).values == result


def test_remaining_steps_are_given_and_not_stored():
    class Budget(typing.TypedDict):
        seen: Annotated[list, operator.add]
        left: RemainingSteps
        last: IsLastStep

    builder = StateGraph(Budget).add_node("n", lambda s: {"seen": [(s["left"], s["last"])]})
    builder.add_edge(START, "n").add_conditional_edges("n", lambda s: "__end__" if s["last"] else "n")
    assert builder.compile().invoke({}, {"recursion_limit": 3}) == {"seen": [(2, False), (1, True)]}


def test_a_node_must_return_something_with_keys():
    with pytest.raises(InvalidUpdateError, match="Expected dict, got 5"):
        one_node(Standard, lambda state: 5).invoke({})


def test_a_reducer_must_take_two_values():
    with pytest.raises(ValueError, match="reducer of 'x'"):
        StateGraph(typing.TypedDict("Bad", {"x": Annotated[int, lambda only: only]}))


def test_raw_channels_are_refused():
    from langgraph.channels import EphemeralValue

    with pytest.raises(Unsupported, match="'x'"):
        StateGraph(typing.TypedDict("Raw", {"x": Annotated[int, EphemeralValue]}))
