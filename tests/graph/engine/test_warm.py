import gc
import weakref

import attrs

from elsewhen.eventstore import erase_thread
from tests.graph.rules.graphs import head, line


@attrs.define
class Patient:
    name: str


def test_a_turn_gets_values_that_share_nothing_as_if_read_from_the_store(store):
    turns = iter(
        [
            lambda state: {"trail": [], "note": []},
            lambda state: dict.fromkeys(["trail", "note"], [{"done": False}]),  # noqa: RUF024
            lambda state: state["note"][0].update(done=True),
        ]
    )
    graph = line(a=lambda state: next(turns)(state)).compile(checkpointer=store)
    results = [graph.invoke({"trail": []}, head()) for _ in range(3)]
    assert results[-1] == {"trail": [{"done": False}], "note": [{"done": True}]}


def test_an_erased_threads_values_leave_memory(store):
    graph = line(a=lambda state: {"trail": [Patient("A")]}).compile(checkpointer=store)
    patient = weakref.ref(graph.invoke({}, head())["trail"][0])
    erase_thread(store.thread("t"))
    gc.collect()
    assert patient() is None
