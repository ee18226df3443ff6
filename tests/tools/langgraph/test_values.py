from collections import defaultdict
from datetime import date

import numpy
import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.types import _TranscriptWrite

from elsewhen.eventstore import Inert, Refused, UnknownClass, UnstorableValue, decode, register
from elsewhen.tools.langgraph.values import LiveState

from . import samples
from .graphs import chain, config

T = config()


def round_trip(saver, value):
    app = chain("a", a=lambda state: {"value": value}).compile(checkpointer=saver)
    app.invoke({"trail": []}, T)
    app.invoke({"trail": []}, T)
    return app.get_state(T).values["value"]


def test_values_come_back_exactly(saver):
    value = {**samples.SAMPLES, "lost on SqliteSaver": [(1, 2), 2**80]}
    assert round_trip(saver, value) == value
    assert round_trip(saver, numpy.eye(2)).tolist() == [[1, 0], [0, 1]]


def test_subclasses_of_builtins_come_back_plain_as_on_sqlite(saver):
    class Settings(dict):
        pass

    text = AIMessage("hello").text
    found = round_trip(
        saver, [Settings(a=(1,)), defaultdict(lambda: 0, b=2), text, AIMessage("", id="m", extra=text)]
    )
    assert found == [{"a": (1,)}, {"b": 2}, "hello", AIMessage("", id="m", extra="hello")]
    assert list(map(type, found[:3])) == [dict, dict, str]


def test_subclasses_of_standard_types_come_back_plain_and_their_holders_exactly(saver):
    holder = samples.Computed(AIMessage("ab").text)
    found = round_trip(saver, (samples.Day(2027, 1, 2), samples.Tags("a"), holder))
    assert found == (date(2027, 1, 2), {"a"}, samples.Computed("ab"))
    assert found[2].double == "abab"


def test_what_no_saver_can_store_is_refused_by_key_and_path(saver):
    with pytest.raises(UnstorableValue, match=r"value\['handle'\], of type object"):
        round_trip(saver, {"fine": samples.Duck("quack"), "handle": object()})
    (cycle := [samples.Duck("quack")]).extend([cycle, cycle])
    with pytest.raises(UnstorableValue):
        round_trip(saver, cycle)


def test_a_transcript_channel_is_refused():
    with pytest.raises(Refused, match="add_messages"):
        LiveState().encode({"messages": _TranscriptWrite("id", 0, 0)})


def test_a_value_whose_class_is_gone_can_be_seen_but_not_run_on(saver, monkeypatch):
    round_trip(saver, samples.Address("Leeds"))
    monkeypatch.delattr(samples, "Address")
    app = chain("a").compile(checkpointer=saver)
    assert isinstance(app.get_state(T).values["value"], Inert)
    with pytest.raises(UnknownClass, match="Address"):
        app.invoke({"trail": []}, T)


def test_a_change_in_the_middle_of_encoding_is_not_missed_later():
    class Tripwire:
        """Stands in for a node that runs just after the item before it was encoded."""

    def trip(wire):
        item["count"] = (1,)

    register(Tripwire, trip, lambda _: None)
    item, live = {"count": (0,)}, LiveState()
    live.encode({"key": ["start"]}, racing=True)
    value = ["start", item, Tripwire()]
    live.encode({"key": value}, racing=True)
    assert decode(live.encode({"key": value}, racing=True)["key"])[1] == {"count": (1,)}
