"""Strategies for storable values, and a comparison that is stricter than `==`."""

import dataclasses
import enum
import re
import struct
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, defaultdict, deque
from datetime import timedelta, timezone
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import attrs
import pydantic
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage


class Colour(enum.StrEnum):
    RED = "red"
    GREEN = "green"


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Pair(NamedTuple):
    left: Any
    right: Any = None


@dataclasses.dataclass
class Note:
    body: Any
    tags: list = dataclasses.field(default_factory=list)


@attrs.define
class Slotted:
    first: Any
    second: Any = 0


class Profile(pydantic.BaseModel, extra="allow"):
    about: Any
    age: int = 0
    _scratch: Any = pydantic.PrivateAttr(default_factory=list)


texts = st.text(max_size=8) | st.sampled_from(["\ud800", "a\x00b", "red", "long " * 300])
scalars = st.one_of(
    st.none(), st.booleans(), st.integers(-2, 2), st.integers(), st.floats(), texts, st.binary(max_size=8)
)
zones = st.sampled_from([None, timezone(timedelta(0)), timezone(timedelta(hours=-3), "X"), ZoneInfo("UTC")])
keys = st.one_of(
    texts,
    st.integers(),
    st.sampled_from([None, True, 1.5, b"k", Colour.RED, Access(3), (1, ("a",)), frozenset({1, "a"})]),
    st.uuids(),
    st.dates(),
)
leaves = st.one_of(
    scalars,
    keys,
    st.datetimes(timezones=zones),
    st.times(timezones=zones),
    st.timedeltas(),
    st.decimals(),
    st.fractions(),
    st.complex_numbers(),
    st.ip_addresses(),
    st.binary(max_size=8).map(bytearray),
    st.sets(keys, max_size=4),
    st.sampled_from([range(1, 9, 2), Path("a/b"), PureWindowsPath("C:/a"), re.compile("a+", re.I), -(2**70)]),
)


def _containers(inner):
    lists, dicts = st.lists(inner, max_size=4), st.dictionaries(keys, inner, max_size=4)
    return st.one_of(
        lists,
        dicts,
        lists.map(tuple),
        lists.map(lambda items: deque(items, 9)),
        lists.map(UserList),
        st.builds(
            lambda make, entries: make(entries),
            st.sampled_from([OrderedDict, Counter, UserDict, ChainMap, lambda d: defaultdict(list, d)]),
            dicts,
        ),
        st.builds(Pair, inner, inner),
        st.builds(Note, inner, lists),
        st.builds(Slotted, inner, inner),
        inner.map(lambda part: SimpleNamespace(part=part)),
        inner.map(lambda part: Profile(about=part)),
        inner.map(lambda part: Profile(about=None, age=0, more=part)),
        texts.map(lambda text: HumanMessage.model_construct(content=text, id="h")),
        inner.map(lambda part: AIMessage("", id="a", additional_kwargs={"part": part})),
        inner.map(lambda part: ToolMessage("done", id="t", tool_call_id="c", artifact=part)),
    )


plain_values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=10,
)
values = st.recursive(leaves, _containers, max_leaves=10)


def fingerprint(value):
    """Equal only for values with the same types, order and content throughout. Uses nothing of the codec."""
    if isinstance(value, float):
        content = struct.pack("d", value)
    elif isinstance(value, set | frozenset):
        content = sorted(map(repr, map(fingerprint, value)))
    elif isinstance(value, dict):
        content = getattr(value, "default_factory", None), [fingerprint(entry) for entry in value.items()]
    elif isinstance(value, list | tuple | deque):
        content = getattr(value, "maxlen", None), [fingerprint(item) for item in value]
    elif isinstance(value, pydantic.BaseModel):
        content = fingerprint(value.__getstate__())
    elif isinstance(value, Slotted):
        content = fingerprint([value.first, value.second])
    elif isinstance(value, Note | SimpleNamespace | UserDict | UserList | ChainMap):
        content = fingerprint(vars(value))
    else:
        content = repr(value)
    return type(value), content
