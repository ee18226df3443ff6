"""A value of every kind that format 1 can hold. The frozen stores name these classes, so they stay here."""

import collections
import dataclasses
import enum
import ipaddress
import re
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from types import SimpleNamespace
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import numpy
import pydantic
from langchain_core import messages

from elsewhen.eventstore import register


@dataclasses.dataclass
class Loan:
    amount: Decimal
    closing: date


@attrs.frozen
class Party:
    name: str


class Point(NamedTuple):
    x: int
    y: int


class Colour(enum.Enum):
    RED = "red"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Profile(pydantic.BaseModel, extra="allow"):
    name: str
    age: int = 0
    _visits: int = 3


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __repr__(self):
        return f"Money({self.cents})"


register(Money, lambda money: money.cents, Money, name="frozen:Money")

OURS = {
    "none": None,
    "text": "Zoë \N{BANK} \ud800",
    "scalars": [True, 0, -1, 2**64 - 1, 0.1, -0.0, float("inf"), b"\0\xff", ""],
    "dict": {"b": 1, "a": [], 3: None, (1, 2): {}},
    "big ints": [2**64, -(2**70)],
    "containers": [(1, "a"), {1, 2}, frozenset({3}), bytearray(b"ab"), range(1, 9, 2)],
    "numbers": [1 + 2j, Decimal("1.10"), Fraction(1, 3), UUID(int=7)],
    "times": [
        date(2026, 4, 3),
        time(9, 30, tzinfo=UTC),
        datetime(2026, 4, 3, 9, 30, 0, 1),
        datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        timedelta(-1, 2, 3),
        timezone(timedelta(hours=2), "east"),
    ],
    "paths": [PurePosixPath("a/b"), PureWindowsPath("C:/a"), PosixPath("c")],
    "addresses": [
        *map(ipaddress.ip_address, ("192.0.2.1", "2001:db8::1")),
        *map(ipaddress.ip_network, ("192.0.2.0/24", "2001:db8::/32")),
        *map(ipaddress.ip_interface, ("192.0.2.1/24", "2001:db8::1/32")),
    ],
    "pattern": re.compile("a+", re.IGNORECASE),
    "collections": [
        collections.deque([1], maxlen=3),
        collections.OrderedDict(b=1, a=2),
        collections.Counter("aab"),
        collections.defaultdict(list, a=[1]),
        collections.ChainMap({"a": 1}, {"a": 2}),
        collections.UserDict(a=1),
        collections.UserList([1]),
        collections.UserString("a"),
        SimpleNamespace(a=1),
    ],
    "classes": [Loan(Decimal(320_000), date(2026, 4, 3)), Party("Ann"), Point(1, 2), Money(250)],
    "enums": [Colour.RED, Access.READ | Access.WRITE],
    "exception": ValueError("no such rate", 3),
}
"""Their encoding depends on this project alone."""

LIBRARIES = {
    "model": Profile(name="Ann", town="Leeds"),
    "pydantic": [pydantic.SecretStr("hush"), pydantic.AnyUrl("https://example.com/"), pydantic.ByteSize(9)],
    "numpy": [numpy.arange(4, dtype="<i2").reshape(2, 2), numpy.float32(0.5), numpy.str_("a")],
    "messages": [
        messages.HumanMessage("Multiply 2 and 3", id="1"),
        messages.AIMessage("", id="2", tool_calls=[{"name": "multiply", "args": {"a": 2}, "id": "c"}]),
        messages.SystemMessage("Be brief", id="4"),
        messages.ToolMessage("6", tool_call_id="c", status="error", id="5"),
        messages.RemoveMessage("1"),
        messages.ChatMessage("Hello", role="judge", id="6"),
        messages.FunctionMessage("6", name="multiply", id="7"),
        messages.AIMessageChunk("Si", id="3"),
    ],
}
"""Their bytes may change when a library adds a field, but the stored ones must still be read."""

VALUES = OURS | LIBRARIES
