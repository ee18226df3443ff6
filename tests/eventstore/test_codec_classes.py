"""Users' classes: how they are found again, and what happens when they are missing or have changed."""

import dataclasses
import enum
import functools
import sys
import types
from typing import Annotated, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar

import attrs
import pydantic
import pydantic.v1
import pytest

from elsewhen.eventstore import (
    Blob,
    Classes,
    Inert,
    Refused,
    Tracker,
    UnknownClass,
    UnstorableValue,
    decode,
    encode,
    register,
    to_json,
)
from tests.properties.values import Access

T = TypeVar("T")
PRELUDE = "import enum, attrs; from dataclasses import *; from typing import *; from pydantic import *\n"


@pytest.fixture
def release(monkeypatch):
    """Loads a version of the module `shop`, in place of the one before."""

    def load(source, name="shop"):
        module = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        exec(PRELUDE + source, vars(module))
        return module

    return load


@dataclasses.dataclass(frozen=True)
class Doubling:
    amount: int

    def __post_init__(self):
        object.__setattr__(self, "amount", self.amount * 2)
        object.__setattr__(self, "derived", "kept")

    @functools.cached_property
    def reader(self):
        return iter([self.amount])


@attrs.frozen(cache_hash=True)
class Hashed:
    amount: int = attrs.field(converter=lambda amount: amount * 2)


class Validated(pydantic.BaseModel):
    amount: Annotated[int, pydantic.AfterValidator(lambda amount: amount * 2), pydantic.Field(alias="a")]


class Legacy(pydantic.v1.BaseModel):
    amount: int
    unit: str = "kg"
    _note: str = pydantic.v1.PrivateAttr("none")


class Box(pydantic.BaseModel, Generic[T]):
    item: T


@dataclasses.dataclass
class Crate(Generic[T]):
    item: T


@pytest.mark.parametrize(
    "value",
    [
        Doubling(1),
        Hashed(1),
        Validated(a=1),
        Validated.model_construct(),
        Legacy(amount=1),
        Box[int](item=1),
        Box[Validated](item=Validated(a=1)),
        pydantic.RootModel[list[int]]([1]),
        Crate[int](1),
        Access(0),
        Access(3),
    ],
    ids=lambda value: type(value).__name__,
)
def test_instances_come_back_without_running_constructors_or_validators(value):
    back = decode(encode(value), strict=True)
    assert (type(back), back) == (type(value), value)
    assert encode(back).data == encode(value).data


def test_derived_attributes_are_stored_and_caches_are_not():
    value, hashed = Doubling(1), Hashed(1)
    before = encode([value, hashed]).data
    assert value.reader
    assert hashed in {decode(encode(hashed))}
    assert encode([value, hashed]).data == before
    assert decode(Blob(before))[0].derived == "kept"


def test_a_missing_class_reads_as_inert_or_is_refused(release):
    blob = encode(release("@dataclass\nclass Order:\n  total: int\n  lines: list").Order(5, ["tea"]))
    release("")
    order = decode(blob)
    assert (order.name, repr(order)) == ("shop:Order", "Order(total=5, lines=['tea'])")
    assert order.fields == to_json(order) == {"total": 5, "lines": ["tea"]}
    assert encode(order).data == blob.data
    with pytest.raises(UnknownClass, match="shop:Order"):
        decode(blob, strict=True)


@pytest.mark.parametrize(
    "source",
    [
        "def Order(*args, **fields): raise SystemExit",
        "def __getattr__(name): raise SystemExit",
        "class Order:\n  def __new__(cls): raise SystemExit",
        "class Order(enum.Enum):\n  A = 1",
        "@dataclass\nclass Order:\n  total: int\n  def __del__(self): pass",
    ],
)
def test_a_stored_name_reaches_only_a_data_class_of_its_kind(release, source):
    blob = encode(release("@dataclass\nclass Order:\n  total: int").Order(5))
    release(source)
    assert isinstance(decode(blob), Inert)


@pytest.mark.parametrize(
    ("heading", "empty"),
    [
        ("@dataclass\nclass Order:", "field(default_factory=list)"),
        ("@dataclass(slots=True)\nclass Order:", "field(default_factory=list)"),
        ("@attrs.define\nclass Order:", "attrs.Factory(list)"),
        ("class Order(BaseModel):", "Field(default_factory=list)"),
        ("class Order(NamedTuple):", "[]"),
    ],
)
def test_a_changed_class_gets_its_new_defaults(release, heading, empty):
    blob = encode(release(f"{heading}\n  total: int\n  old: str").Order(total=5, old="x" * 2000))
    shop = release(f"{heading}\n  total: int\n  unit: str = 'EUR'\n  lines: list = {empty}")
    order = decode(blob, strict=True)
    assert order == shop.Order(total=5)
    tracker = Tracker(order, "order", blob)
    assert not tracker.update(order)
    order.lines.append("tea")
    assert tracker.update(order)
    assert decode(tracker.blob).lines == ["tea"]

    release(f"{heading}\n  total: int\n  buyer: str")
    assert decode(blob).fields["total"] == 5
    with pytest.raises(UnknownClass, match="'buyer', which has no default"):
        decode(blob, strict=True)


def test_a_model_gets_its_new_private_attributes(release):
    blob = encode(release("class Order(BaseModel):\n  total: int").Order(total=5))
    release("class Order(BaseModel):\n  total: int\n  _tries: int = 3\n  _unset: int")
    assert decode(blob).__pydantic_private__ == {"_tries": 3}


def test_an_enum_member_is_found_by_name_then_by_value(release):
    blob = encode(release("class Size(enum.Enum):\n  BIG = 1").Size.BIG)
    assert release("class Size(enum.Enum):\n  SMALL = 1\n  BIG = 2").Size.BIG is decode(blob)
    assert release("class Size(enum.Enum):\n  LARGE = 1").Size.LARGE is decode(blob)
    release("class Size(enum.Enum):\n  SMALL = 0")
    assert repr(decode(blob)) == "Size.BIG"


def test_a_script_reads_its_values_when_imported_under_its_own_name(release):
    source = "@dataclass\nclass Order:\n  total: int"
    blob = encode(release(source, "__main__").Order(5))
    release("", "__main__")
    shop = release(source)
    assert decode(blob, Classes.of(shop.Order)) == shop.Order(5)


def test_a_schema_finds_its_one_class_of_a_name(release):
    order, first, second = (
        release("@dataclass\nclass Order:\n  total: int").Order,
        local_class(),
        local_class(),
    )
    classes = Classes.of(order, first, second)
    assert classes.named("shop:Order") is classes.named("__main__:Order") is order
    assert classes.named("bank:Order") is None
    assert classes.named(f"{__name__}:{first.__qualname__}") is None


def local_class():
    @dataclasses.dataclass
    class Local:
        amount: int

    return Local


def test_local_classes_with_one_name_are_told_apart_by_the_schema_or_refused():
    first, second = local_class(), local_class()
    blob = encode(first(1))
    assert decode(blob) == first(1)
    encode(second(1))
    assert decode(blob, Classes.of(first)) == first(1)
    with pytest.raises(UnknownClass, match="several classes of that name"):
        decode(blob, Classes.of(first, second), strict=True)
    with pytest.raises(UnstorableValue, match="same name"):
        encode([first(1), second(1)])
    register(second, name="tests:second local")
    assert decode(encode([first(1), second(1)])) == [first(1), second(1)]


def test_a_schema_reaches_classes_through_every_kind_of_annotation():
    def schema():
        class Mode(enum.Enum):
            FAST = 1

        class Leaf(NamedTuple):
            mode: Literal[Mode.FAST]

        class Middle(pydantic.BaseModel):
            leaf: Leaf | None

        @attrs.define
        class Outer:
            middles: dict[str, list[Middle]]

        class State(TypedDict):
            outer: NotRequired[Annotated[Outer, print]]

        return State, Outer({"a": [Middle(leaf=Leaf(Mode.FAST))]})

    (_, written), (state, expected) = schema(), schema()
    assert decode(encode(written), Classes.of(state)) == expected != written


def test_a_registered_class_goes_through_its_functions():
    class Money:
        def __init__(self, cents):
            self.cents = int(cents)

    with pytest.raises(UnstorableValue, match="register"):
        encode(Money(5))
    register(Money, lambda money: (str(money.cents),), lambda data: Money(*data), name="tests:Money")
    assert decode(encode(Money(5))).cents == 5
    with pytest.raises(UnknownClass, match="from_data function raised ValueError"):
        decode(Blob(encode(Money(5)).data[:-1] + b"x"), strict=True)
    with pytest.raises(UnstorableValue, match="converting it raised AttributeError"):
        encode(object.__new__(Money))


def test_a_plain_class_can_be_registered_by_its_attributes():
    @register
    class Plain:
        def __init__(self):
            self.items = [1]

    assert vars(decode(encode(Plain()))) == {"items": [1]}


def test_registrations_that_would_lose_data_are_refused():
    class Rows(list):
        pass

    register(local_class(), name="tests:taken")
    for arguments in [(Rows,), (Rows, list), (dict, list, dict)]:
        with pytest.raises(Refused):
            register(*arguments)
    with pytest.raises(Refused, match="belongs to"):
        register(Rows, list, Rows, name="tests:taken")
