"""A value of each kind that LangGraph's serializer accepts."""

import dataclasses
import enum
import ipaddress
import re
import uuid
from collections import deque
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import pydantic
import pydantic.v1
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.store.base import Item
from langgraph.types import Command, Interrupt, Overwrite, Send

built = []


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: int


@dataclasses.dataclass(frozen=True)
class Address:
    town: str


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"


class Owner(pydantic.BaseModel):
    pets: list[Cat | Dog]
    homes: dict[str, Address | None]
    span: tuple[int, date]
    colour: Colour

    @pydantic.field_validator("colour")
    @classmethod
    def note(cls, value):
        built.append("validator")
        return value


class OldModel(pydantic.v1.BaseModel):
    number: int


@dataclasses.dataclass
class Computed:
    number: int

    def __post_init__(self):
        built.append("post_init")
        self.double = 2 * self.number


class Day(date):
    pass


class Tags(set):
    pass


class Duck:
    def __init__(self, sound):
        self.sound = sound

    def model_dump(self):
        return {"sound": self.sound}

    def __eq__(self, other):
        return type(other) is Duck and other.sound == self.sound


NOON = datetime(2027, 1, 2, 12, tzinfo=UTC)
SAMPLES = {
    "plain": [None, True, 1.5, b"\0", {1: "one"}, {(1, 2): "pair"}],
    "containers": [{1, 2}, frozenset("a"), deque([1])],
    "times": [NOON, NOON.date(), time(1, 2, tzinfo=UTC), timedelta(1, 2), ZoneInfo("UTC")],
    "others": [
        uuid.UUID(int=7),
        Decimal("1.10"),
        Path("a/b"),
        re.compile("a+"),
        ipaddress.ip_network("10.0.0.0/8"),
    ],
    "secret": pydantic.SecretStr("hush"),
    "classes": [Colour.RED, Point(1, 2), Address("Leeds"), OldModel(number=1), Duck("quack")],
    "model": Owner(pets=[Dog(), Cat()], homes={"main": Address("York")}, span=(1, NOON.date()), colour="red"),
    "langchain": [
        AIMessage("", tool_calls=[{"name": "add", "args": {"a": 1}, "id": "1"}], id="m"),
        ToolMessage("2", tool_call_id="1"),
        Document("text", metadata={"page": 1}),
    ],
    "langgraph": [
        Send("node", {"a": 1}, timeout=3),
        Command(update={"a": 1}, goto="node"),
        Interrupt("why?", "id"),
        Overwrite([1]),
        Item(value={}, key="k", namespace=("a",), created_at=NOON, updated_at=NOON),
    ],
}
