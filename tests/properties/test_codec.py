import contextlib
import copy
import json
from collections import OrderedDict, UserDict, UserList, deque
from types import SimpleNamespace

import pydantic
from hypothesis import given
from hypothesis import strategies as st

from elsewhen.eventstore import Blob, Damaged, Tracker, decode, encode, split_items, to_json
from elsewhen.eventstore.codec import decode_item
from tests.properties.values import Colour, Note, Profile, Slotted, fingerprint, plain_values, values


@given(values)
def test_a_value_comes_back_exactly_and_encodes_alike(value):
    blob = encode(value)
    back = decode(blob, strict=True)
    assert fingerprint(back) == fingerprint(value)
    assert encode(back).data == blob.data


@given(st.lists(values, max_size=3), st.lists(values, max_size=3))
def test_a_longer_list_extends_the_bytes_of_the_shorter(old, new):
    shorter, longer = encode(old), encode(old + new)
    assert longer.data == shorter.data + encode(new).data[1:]
    added = split_items(longer, shorter.size)
    assert fingerprint([decode_item(item) for item in added]) == fingerprint(new)
    for item, encoded in zip(new, added, strict=True):
        assert type(item) in (list, str) or encode(item).data[1:] == encoded


@given(values)
def test_values_without_their_classes_encode_to_the_same_bytes(value):
    data = encode([value]).data.replace(b"tests.properties", b"gone_.properties")
    assert encode(decode(Blob(data))).data == data


@given(values)
def test_every_value_has_a_json_form(value):
    plain = to_json(value)
    assert json.loads(json.dumps(plain, allow_nan=False)) == plain


@given(values, st.randoms(use_true_random=True))
def test_altered_bytes_decode_or_are_reported_as_damaged(value, random):
    for _ in range(20):
        data = bytearray(encode([value]).data)
        for _ in range(random.randint(1, 3)):
            at = random.randrange(len(data) + 1)
            data[at : at + random.randint(0, 2)] = random.randbytes(random.randint(0, 2))
        with contextlib.suppress(Damaged):
            split_items(Blob(bytes(data)))
        with contextlib.suppress(Damaged):
            json.dumps(to_json(decode(Blob(bytes(data)))))


RECORDS = (Note, Slotted, SimpleNamespace, pydantic.BaseModel)
LOOKALIKES = [0, False, 0.0, -0.0, 1, True, 1.0, "red", Colour.RED, b"", (), None]


def parts_of(value):
    if isinstance(value, dict | UserDict):
        return list(value.values())
    if isinstance(value, list | tuple | deque | UserList):
        return list(value)
    if isinstance(value, pydantic.BaseModel):
        return [vars(value), value.__pydantic_extra__, value.__pydantic_private__]
    if isinstance(value, Slotted):
        return [value.first, value.second]
    return list(vars(value).values()) if isinstance(value, RECORDS) else []


def edit_somewhere(value, new, random):
    """Changes `value`, or something within it, in place."""
    while (parts := parts_of(value)) and random.random() < 0.7:
        part = random.choice(parts)
        if isinstance(value, pydantic.BaseModel) and isinstance(part, dict):
            part = random.choice([value, *part.values()])
        value = part
    if isinstance(value, list | UserList):
        at = random.randint(0, len(value))
        value[at : at + random.randint(0, 2)] = [new] * random.randint(0, 1)
    elif isinstance(value, OrderedDict) and value:
        value.move_to_end(next(iter(value)))
    elif isinstance(value, dict | UserDict):
        key = random.choice([*value, "red"])
        if key in value and random.random() < 0.5:
            value[random.choice([key, "renamed", Colour.RED])] = value.pop(key)
        else:
            value[key] = new
    elif isinstance(value, set):
        value ^= {random.choice(LOOKALIKES)}
    elif isinstance(value, deque | bytearray):
        value.append(7)
    elif isinstance(value, Profile):
        setattr(value, random.choice(["about", "more", "_scratch"]), new)
    elif isinstance(value, RECORDS):
        setattr(value, "first" if isinstance(value, Slotted) else random.choice(list(vars(value))), new)


def successor(value, new, random):
    """A new value that shares most of its parts with `value`, as a reducer makes one."""
    if isinstance(value, list):
        at = random.randint(0, len(value))
        return random.choice(
            [
                [*value, new],
                [*value[1:], new],
                [*value[:at], new, *value[at + 1 :]],
                value[::-1],
                value[at:] * 2,
            ]
        )
    if type(value) is dict and value:
        key = random.choice(list(value))
        return {**value, key: successor(value[key], new, random)}
    if isinstance(value, Note):
        return Note(value.body, successor(value.tags, new, random))
    return new


SURROUNDINGS = [
    lambda items: items[0],
    lambda items: items,
    lambda items: {"count": 0, "items": items},
    lambda items: {f"key {at}": item for at, item in enumerate(items)},
    lambda items: {"note": Note("long " * 300, items), "other": {"red": []}},
]


@given(
    st.lists(values | plain_values, min_size=1, max_size=4),
    st.sampled_from([1, 12, 40]),
    st.sampled_from(SURROUNDINGS),
    st.randoms(use_true_random=True),
)
def test_the_tracker_agrees_with_encoding_afresh(samples, copies, surround, random):
    value = surround([copy.deepcopy(sample) for sample in samples * copies])
    tracker = Tracker(value, "key")
    for _ in range(20):
        before = tracker.blob
        for _ in range(random.randint(0, 2)):
            edit_somewhere(value, copy.deepcopy(random.choice(LOOKALIKES + samples)), random)
        mutated = encode(value).data != before.data
        if random.random() < 0.5:
            assert tracker.intact() is not mutated
        if random.random() < 0.5:
            value = successor(value, copy.deepcopy(random.choice(samples)), random)
        expected = encode(value)
        assert tracker.update(value, random.choice([None, None, expected])) is mutated
        assert tracker.blob.data == expected.data
        assert (tracker.blob is before) == (expected.data == before.data)
