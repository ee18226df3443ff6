import dataclasses
import gc
import struct
from collections import OrderedDict

import numpy
import pytest
from langchain_core.messages import AIMessage, HumanMessage

from elsewhen.eventstore import Tracker, UnstorableValue, decode, encode, register
from elsewhen.eventstore.codec import encoder, interpreter
from tests.properties.values import Colour, Note, Profile, Slotted


class Account:
    def __init__(self, balance):
        self.balance = balance


register(Account, lambda account: account.balance, Account)


@dataclasses.dataclass(slots=True)
class Sparse:
    early: int = 1
    late: int = dataclasses.field(init=False)


def move_to_the_empty_slot(sparse):
    sparse.late = sparse.early
    del sparse.early


def set_first(container, new):
    container[0] = new


MUTATIONS = {
    "int to bool": ([1], lambda v: set_first(v, True)),
    "zero to minus zero": ([0.0], lambda v: set_first(v, -0.0)),
    "str to enum": (["red"], lambda v: set_first(v, Colour.RED)),
    "bytes to bytearray": ([b"a"], lambda v: set_first(v, bytearray(b"a"))),
    "key renamed": ({"a": 1}, lambda v: v.update(b=v.pop("a"))),
    "key to enum": ({"red": 1}, lambda v: v.update({Colour.RED: v.pop("red")})),
    "key order": ({"a": 1, "b": 1}, lambda v: v.update(a=v.pop("a"))),
    "move_to_end": (OrderedDict(a=1, b=1), lambda v: v.move_to_end("a")),
    "item changes list": ([[1, 1], [1]], lambda v: v[1].append(v[0].pop())),
    "inside a tuple": (([],), lambda v: v[0].append(1)),
    "set": ({1}, lambda v: v.add(2)),
    "bytearray": (bytearray(b"a"), lambda v: set_first(v, 0)),
    "array": (numpy.zeros(2), lambda v: set_first(v, 1)),
    "registered class": (Account(1), lambda v: setattr(v, "balance", 2)),
    "new attribute": (Note(1), lambda v: setattr(v, "more", 1)),
    "inside an attribute": (Note(1, [[]]), lambda v: v.tags[0].append(1)),
    "slot": (Slotted(1), lambda v: setattr(v, "first", 2)),
    "value changes slot": (Sparse(), move_to_the_empty_slot),
    "fields_set": (Profile(about=1), lambda v: setattr(v, "age", v.age)),
    "private attribute": (Profile(about=1), lambda v: v._scratch.append(1)),
    "message extra": (HumanMessage("hi"), lambda v: setattr(v, "mood", "good")),
    "tool calls": (AIMessage("hi"), lambda v: v.tool_calls.append({"name": "add"})),
}


@pytest.mark.parametrize("name", MUTATIONS)
@pytest.mark.parametrize("neighbours", [0, 200])
def test_a_mutation_in_place_is_noticed(name, neighbours):
    original, mutate = MUTATIONS[name]
    blob = encode({"items": [*chat(neighbours), original, *chat(neighbours)]})
    value = decode(blob)
    tracker = Tracker(value, "key", blob)
    assert tracker.intact()
    mutate(value["items"][neighbours])
    assert not tracker.intact()
    assert tracker.update(value)
    assert tracker.blob.data == encode(value).data != blob.data
    assert tracker.intact()


def chat(length):
    return [HumanMessage(f"message {at}", id=str(at)) for at in range(length)]


@pytest.fixture
def encoded(monkeypatch):
    """The objects that have been taken apart for encoding."""
    seen, describe = [], encoder._Lowering._describe
    monkeypatch.setattr(encoder._Lowering, "_describe", lambda self, v: seen.append(v) or describe(self, v))
    return seen


CHANGES = {
    "append": lambda old, new: [*old, new],
    "window": lambda old, new: [*old[1:], new],
    "replace": lambda old, new: [*old[:250], new, *old[251:]],
    "insert": lambda old, new: [*old[:250], new, *old[250:]],
}
NESTINGS = {
    "top": lambda items: items,
    "dict": lambda items: {"n": len(items), "inner": {"log": items}},
    "record": lambda items: Note("title", items),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("nesting", NESTINGS)
def test_only_the_new_item_is_encoded(encoded, change, nesting):
    items, nest = chat(500), NESTINGS[nesting]
    tracker = Tracker(nest(items), "key")
    for new in chat(70):
        items = CHANGES[change](items, new)
        encoded.clear()
        assert not tracker.update(nest(items))
        assert [item for item in encoded if isinstance(item, HumanMessage)] == [new]
    assert tracker.blob.data == encode(nest(items)).data


def test_a_freshly_decoded_value_is_not_encoded_again(encoded):
    blob = encode(chat(100))
    encoded.clear()
    tracker = Tracker(decode(blob), "key", blob)
    assert not tracker.update(tracker.value)
    assert tracker.blob is blob
    assert encoded == []


@pytest.mark.parametrize(
    "make", [lambda: 10**9, lambda: "ab" * len("ab"), lambda: chat(3), lambda: {"a": [1]}]
)
def test_an_equal_value_keeps_the_blob(make):
    tracker = Tracker(make(), "key")
    blob = tracker.blob
    assert not tracker.update(make())
    assert tracker.blob is blob


def test_swapping_a_part_for_its_equal_is_no_mutation():
    value = [{"a": [1]}]
    tracker = Tracker(value, "key")
    value[0]["a"] = [1]
    assert tracker.intact()
    assert not tracker.update([*value, 2])


def test_a_refused_update_names_the_whole_path_and_changes_nothing():
    old = {"log": chat(200)}
    tracker = Tracker(old, "state")
    blob = tracker.blob
    with pytest.raises(UnstorableValue, match=r"state\['log'\]\[200\], of type object"):
        tracker.update({"log": [*old["log"], object()]})
    assert (tracker.value, tracker.blob) == (old, blob)
    assert tracker.intact()


def test_a_value_spoilt_in_place_can_still_be_replaced():
    value = chat(100)
    tracker = Tracker(value, "key")
    value.append(value)
    assert not tracker.intact()
    assert tracker.update(["fresh"])
    assert decode(tracker.blob) == ["fresh"]


def test_the_dict_of_a_living_instance_is_stored_and_watched_like_any_other():
    note = Note(bytearray(b"a"), [(1, 2)])
    for value in (vars(note), [vars(note)] * 9):
        assert repr(decode(encode(value))) == repr(value)
        tracker = Tracker(value, "key")
        note.tags.append(3)
        assert not tracker.intact()


def test_a_collector_that_cannot_see_into_dicts_is_noticed_and_mended(monkeypatch):
    real = gc.get_referents
    monkeypatch.setattr(gc, "get_referents", lambda one: [] if type(one) is dict else real(one))
    assert not interpreter._collector_sees_attributes()
    assert interpreter._referents_mended({"a": 1, "b": 2}, [3], []) == [1, 2, 3]


@pytest.mark.parametrize("length", [0, 1, 21, 5000])
def test_identities_are_the_objects_ids(length):
    objects = [[] for _ in range(length)]
    assert struct.unpack(f"{length}P", interpreter.identities(objects)) == tuple(map(id, objects))


def test_another_layout_of_tuples_is_noticed(monkeypatch):
    real = interpreter.string_at
    monkeypatch.setattr(interpreter, "string_at", lambda address, size: real(address - 8, size))
    assert not interpreter._tuples_hold_ids()


def test_a_mutation_that_was_not_scanned_for_is_found_by_the_next_scan():
    items, more = chat(100), chat(2)
    tracker = Tracker(items, "key")
    items[3].content = "changed"
    assert not tracker.update(items + more[:1], scan=False)
    longer = tracker.extended(more[1:], tracker.blob.extended(encode(more[1:]).data[1:]))
    for one in tracker, longer:
        assert one.update(one.value)
        assert decode(one.blob)[3].content == "changed"
    assert decode(longer.blob) == items + more
