"""What is stored exactly, what is refused, and the bytes themselves."""

import enum
import ipaddress
import re
import subprocess
import sys
import tracemalloc
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, UserString, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from fractions import Fraction
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from types import SimpleNamespace
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
import numpy
import pydantic
import pytest
from langchain_core import messages
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from elsewhen.eventstore import Blob, Damaged, Inert, UnstorableValue, decode, encode, split_items, to_json
from tests.properties.values import Colour, Note, Pair, Profile, fingerprint

HERE = b"tests.properties.values:"
GOLDEN = [
    (None, b"v\xc0"),
    (300, b"v\xcd\x01\x2c"),
    (1.5, b"v\xcb\x3f\xf8\0\0\0\0\0\0"),
    (b"a", b"v\xc4\x01a"),
    ("é\ud800", b"s\xc3\xa9\xed\xa0\x80"),
    ([], b"l"),
    ([True, "a", [1]], b"l\xc3\xa1a\x91\x01"),
    ({"b": 1, "a": 2}, b"v\x82\xa1b\x01\xa1a\x02"),
    (2**64, b"v\x92\xc7\0\0\xc4\x09\x01\0\0\0\0\0\0\0\0"),
    ({(1,): 2}, b"v\x81\x92\xc7\0\x01\x01\x02"),
    ({"b", "a", 1}, b"v\x94\xc7\0\x02\x01\xa1a\xa1b"),
    (frozenset(), b"v\x91\xc7\0\x03"),
    (bytearray(b"a"), b"v\x92\xc7\0\x04\xc4\x01a"),
    (2j, b"v\x93\xc7\0\x05\xcb\0\0\0\0\0\0\0\0\xcb\x40\0\0\0\0\0\0\0"),
    (range(3), b"v\x94\xc7\0\x06\0\x03\x01"),
    (Decimal("1.10"), b"v\x92\xc7\0\x07\xa41.10"),
    (Fraction(1, 3), b"v\x93\xc7\0\x08\x01\x03"),
    (UUID(int=1), b"v\x92\xc7\0\x09\xc4\x10" + bytes(15) + b"\x01"),
    (date(2025, 1, 2), b"v\x92\xc7\0\x0a\xaa2025-01-02"),
    (time(1, 2, tzinfo=UTC), b"v\x94\xc7\0\x0b\xa801:02:00\0\x92\xc7\0\x0e\x94\xc7\0\x0d\0\0\0"),
    (
        datetime(2025, 10, 26, 1, 30, fold=1, tzinfo=ZoneInfo("Europe/Lisbon")),
        b"v\x94\xc7\0\x0c\xb32025-10-26T01:30:00\x01\x92\xc7\0\x0f\xadEurope/Lisbon",
    ),
    (timedelta(1, 2, 3), b"v\x94\xc7\0\x0d\x01\x02\x03"),
    (PurePosixPath("a"), b"v\x92\xc7\0\x10\xa1a"),
    (PureWindowsPath("a"), b"v\x92\xc7\0\x11\xa1a"),
    (PosixPath("a"), b"v\x92\xc7\0\x12\xa1a"),
    (ipaddress.ip_address("0.0.0.1"), b"v\x92\xc7\0\x14\xa70.0.0.1"),
    (ipaddress.ip_address("::1"), b"v\x92\xc7\0\x15\xa3::1"),
    (ipaddress.ip_network("0.0.0.0/8"), b"v\x92\xc7\0\x16\xa90.0.0.0/8"),
    (ipaddress.ip_network("::/8"), b"v\x92\xc7\0\x17\xa4::/8"),
    (ipaddress.ip_interface("0.0.0.1/8"), b"v\x92\xc7\0\x18\xa90.0.0.1/8"),
    (ipaddress.ip_interface("::1/8"), b"v\x92\xc7\0\x19\xa5::1/8"),
    (re.compile("a", re.I), b"v\x93\xc7\0\x1a\xa1a\x22"),
    (deque([1], 5), b"v\x93\xc7\0\x1b\x05\x91\x01"),
    (OrderedDict(a=1), b"v\x92\xc7\0\x1c\x81\xa1a\x01"),
    (Counter("a"), b"v\x92\xc7\0\x1d\x81\xa1a\x01"),
    (defaultdict(list), b"v\x93\xc7\0\x1e\xa4list\x80"),
    (ChainMap({}), b"v\x92\xc7\0\x1f\x80"),
    (UserDict(), b"v\x92\xc7\0\x20\x80"),
    (UserList(), b"v\x92\xc7\0\x21\x90"),
    (UserString("a"), b"v\x92\xc7\0\x22\xa1a"),
    (SimpleNamespace(a=1), b"v\x92\xc7\0\x23\x81\xa1a\x01"),
    (Note(1), b"v\x93\xc7\x29\x40\x92\xbc" + HERE + b"Note\x92\xa4body\xa4tags\x01\x90"),
    (
        Profile(about=1, x=2),
        b"v\x95\xc7\x3d\x41\x96\xbf" + HERE + b"Profile\x94\xa5about\xa3age\xa1x\xa8_scratch"
        b"\x90\x92\0\x02\x01\x01\x01\0\x02\x90",
    ),
    (Pair(1), b"v\x93\xc7\x2a\x42\x92\xbc" + HERE + b"Pair\x92\xa4left\xa5right\x01\xc0"),
    (Colour.RED, b"v\x93\xc7\x2c\x43\x92\xbe" + HERE + b"Colour\x92\xa4name\xa5value\xa3RED\xa3red"),
    (
        numpy.array([7], "u1"),
        b"v\x92\xc7\x15\x44\x92\xadnumpy:ndarray\x91\xa4data"
        b"\x84\xa5dtype\xa3|u1\xa5shape\x91\x01\xa5order\xa1C\xa5bytes\xc4\x01\x07",
    ),
    (KeyError("a"), b"v\x93\xc7\x1e\x45\x92\xb1builtins:KeyError\x92\xa4text\xa4args\xa3'a'\x91\xa1a"),
    (HumanMessage("hi", id="1"), b"v\x93\xd6\x46\0\x02\x10\x21\xa2hi\xa11"),
]


@pytest.mark.parametrize(("value", "data"), GOLDEN, ids=lambda part: type(part).__name__)
def test_the_encoding_is_frozen(value, data):
    assert encode(value).data == data
    assert fingerprint(decode(Blob(data), strict=True)) == fingerprint(value)


MESSAGES = [
    HumanMessage("hi"),
    AIMessage("", tool_calls=[{"name": "add", "args": {"a": (1, 2)}, "id": "c"}]),
    messages.SystemMessage([{"type": "text", "text": "hi"}], name="rules"),
    ToolMessage("no", tool_call_id="c", status="error", artifact={1, 2}),
    messages.RemoveMessage(id="1"),
    messages.ChatMessage("hi", role="critic"),
    messages.FunctionMessage("hi", name="f"),
    messages.AIMessageChunk("h"),
]


@pytest.mark.parametrize("number", range(len(MESSAGES)))
def test_messages_have_a_short_spelling(number):
    message = MESSAGES[number]
    assert encode(message).data[2:5] == b"\xd6\x46" + bytes([number])
    assert fingerprint(decode(encode(message))) == fingerprint(message)
    assert to_json(message) == message.model_dump(mode="json")


def test_decoded_messages_share_nothing():
    first, second = decode(encode([AIMessage("a"), AIMessage("a")]))
    first.tool_calls.append({})
    first.name = "changed"
    assert (second.tool_calls, second.model_fields_set) == ([], {"content"})


class Stamped(pydantic.BaseModel):
    at: datetime
    link: pydantic.HttpUrl
    token: pydantic.SecretStr


@pytest.mark.parametrize(
    "value",
    [
        Stamped(at="2025-01-02T03:04:05+02:00", link="https://example.org/a", token="hush"),
        pydantic.SecretBytes(b"hush"),
        HumanMessage("hi", mood="good"),
        messages.HumanMessageChunk("h"),
        numpy.arange(6.0).reshape(2, 3).T,
        numpy.arange(6)[::2],
        numpy.zeros((0, 3)),
        numpy.array(["a", "bc"]),
        numpy.array([(1, 2.0)], dtype=[("a", "i4"), ("b", ">f8")]),
        numpy.float64(1.5),
        numpy.longlong(1),
        numpy.bool_(True),
        numpy.str_("a"),
        numpy.bytes_(b"a"),
        numpy.datetime64("2025-01-02"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_library_values_come_back(value):
    back = decode(encode(value), strict=True)
    assert fingerprint(back) == fingerprint(value)
    assert numpy.all(back == value)
    assert not isinstance(back, numpy.ndarray) or back.flags.writeable
    assert "hush" not in str(to_json(value))


def test_other_exceptions_keep_their_name_and_text():
    back = decode(encode(subprocess.TimeoutExpired("ls", 3)), strict=True)
    assert (back.name, str(back)) == ("subprocess:TimeoutExpired", "Command 'ls' timed out after 3 seconds")


class Tagged(str):
    pass


class Rows(list):
    pass


class Zone(tzinfo):
    pass


@pytest.mark.parametrize(
    "culprit",
    [
        object(),
        print,
        enum.Enum,
        Tagged("a"),
        Rows(),
        memoryview(b"a"),
        msgpack.Timestamp(1),
        defaultdict(lambda: 0),
        numpy.array([None]),
        numpy.ma.array([1]),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize("padding", [0, 50])
def test_a_refusal_names_key_path_and_type(culprit, padding):
    with pytest.raises(UnstorableValue) as refusal:
        encode([{"a": 1}] * padding + [{"note": Note((0, culprit))}], "orders")
    path = f"[{padding}]['note'].body[1]"
    assert (refusal.value.key, refusal.value.path) == ("orders", path)
    assert re.search(rf"orders{re.escape(path)}, of type \S*{type(culprit).__name__}", str(refusal.value))


def test_unstorable_keys_zones_and_message_fields_are_found():
    for value, path in [
        ([{"a": 1}] * 20 + [{Tagged("k"): 1}], "[20]['k']"),
        ({"at": datetime(2025, 1, 2, tzinfo=Zone())}, "['at']"),
        (ToolMessage("", tool_call_id="c", artifact=object()), ".artifact"),
    ]:
        with pytest.raises(UnstorableValue) as refusal:
            encode(value)
        assert refusal.value.path == path


@pytest.mark.parametrize("odd", [bytearray(b"a"), msgpack.ExtType(1, b""), (1,)])
def test_what_msgpack_would_change_is_kept_even_among_much_plain_data(odd):
    value = [{"a": [1]}] * 50 + [{"a": [odd]}]
    assert fingerprint(decode(encode(value))) == fingerprint(value)


def nested(depth, wrap):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize("wrap", [lambda v: {"a": v}, lambda v: (v,), lambda v: Pair(v)])
def test_nesting_is_limited(wrap):
    deepest = nested(256, wrap)
    assert decode(encode(deepest)) == deepest
    assert to_json(deepest)
    with pytest.raises(UnstorableValue, match="more than 256 levels"):
        encode(wrap(deepest))


def test_cycles_and_vast_sharing_are_refused():
    parent = {"children": []}
    parent["children"] += [{"parent": parent} for _ in range(20_000)]
    with pytest.raises(UnstorableValue, match=r"\['children'\]\[0\]\['parent'\].*contains itself"):
        encode(parent)
    with pytest.raises(UnstorableValue, match="more than 100,000,000 parts"):
        encode(nested(60, lambda v: [v, v]))


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"x1",
        b"v",
        b"v\x01\x01",
        b"s\xff",
        b"l\x01\xa5ab",
        b"l\x92\x01",
        b"v\xc7\0\x01",
        b"l\xc7\0\x01\x01",
        b"v\x92\x01\xc7\0\x01",
        b"v\x91\xc7\0\x3f",
        b"v\x81\x90\x01",
        b"v\x92\xc7\0\x04\xce\x7f\xff\xff\xff",
        b"v\x93\xc7\0\x1e\xa4eval\x80",
        b"v\x91\xd6\x46\0\0\0\x01",
        b"v" + b"\x91" * 100_000 + b"\0",
        b"v" + b"\xdd\0\0\xc0\0" * 1000 + bytes(50_000),
    ],
    ids=lambda data: data[:12].hex(),
)
def test_bytes_that_are_no_encoding_are_damaged_and_claim_little_memory(data):
    tracemalloc.start()
    try:
        with pytest.raises(Damaged):
            decode(Blob(data))
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("value", "part"), [(ChainMap({"a": 1}), {"a": 1}), (KeyError("a"), ["a"]), (numpy.zeros(7), [7])]
)
def test_a_vast_range_in_place_of_a_part_is_never_walked(value, part):
    data = encode(value).data.replace(encode([part]).data[1:], encode(range(10**6)).data[1:])
    assert isinstance(decode(Blob(data)), Inert)


def test_a_zone_that_this_machine_lacks_keeps_its_data():
    data = encode(datetime(2025, 1, 2, tzinfo=ZoneInfo("Europe/Lisbon"))).data.replace(b"Lisbon", b"Nobsil")
    back = decode(Blob(data))
    assert isinstance(back, Inert)
    assert encode(back).data == data


def test_only_lists_split():
    assert split_items(encode([1, "a"])) == [b"\x01", b"\xa1a"]
    assert split_items(encode((1, "a"))) is None


def test_json_keeps_keys_apart_and_survives_anything():
    looped = []
    looped.append(looped)
    value = {1: float("nan"), "1": b"a", None: looped, (1, 2): {3, 10}, Colour.RED: date(2025, 1, 2)}
    expected = {"1'": "NaN", "1": "YQ==", "null": ["..."], "[1, 2]": [3, 10], "red": "2025-01-02"}
    assert to_json(value) == expected


def test_threads_can_share_the_codec():
    def round_trips(seed):
        batch = [[seed + at, float(at), Note(f"\ud800{seed}" * at), 2**70 + seed] for at in range(200)]
        return all(decode(encode(item)) == item for row in batch for item in (row, *row))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(round_trips, range(0, 8000, 1000)))


def test_reading_imports_nothing():
    value = [AIMessage("hi", id="1"), numpy.zeros(1), pydantic.SecretStr("hush"), Note(1)]
    script = """
import sys
from elsewhen.eventstore import Blob, decode, encode, to_json
data, before = sys.stdin.buffer.read(), set(sys.modules)
value = decode(Blob(data))
assert encode(value).data == data
assert set(sys.modules) == before and not {"pydantic", "numpy", "langchain_core"} & before
print(to_json(value[0]), value[2:], sep="\\n")
"""
    done = subprocess.run([sys.executable, "-c", script], input=encode(value).data, capture_output=True)
    expected = [str(value[0].model_dump()), "[SecretStr('**********'), Note(body=1, tags=[])]"]
    assert done.stdout.decode().splitlines() == expected, done.stderr
