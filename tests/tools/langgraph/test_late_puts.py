"""LangGraph puts checkpoints in the background, so one may land at any moment of a subgraph's read."""

from functools import partial
from itertools import count
from threading import get_ident

import pytest
from langgraph.graph import END

from elsewhen.eventstore import Store, history
from elsewhen.tools.langgraph import ElsewhenSaver

from .graphs import chain, config

T = config()


class LateSaver(ElsewhenSaver):
    """Holds the root's puts back until subgraphs have read the backend `patience` times."""

    def __init__(self, store, patience):
        super().__init__(store)
        self.patience, self.held, self.reader = patience, [], None
        store.backend.get = partial(self.read, store.backend.get)
        store.backend.scan = partial(self.read, store.backend.scan)

    def read(self, method, *args):
        if self.reader == get_ident():
            self.patience -= 1
            if self.patience == 0:
                self.land()
        return method(*args)

    def land(self):
        while self.held:
            self.held.pop(0)()

    def put(self, config, checkpoint, *args):
        if config["configurable"]["checkpoint_ns"]:
            return super().put(config, checkpoint, *args)
        self.held.append(partial(super().put, config, checkpoint, *args))
        return {"configurable": {"thread_id": "t", "checkpoint_ns": "", "checkpoint_id": checkpoint["id"]}}

    def get_tuple(self, config):
        self.reader = get_ident() if config["configurable"].get("checkpoint_ns") else None
        found = super().get_tuple(config)
        self.reader = None
        return found


def remembering(saver):
    """Tells a persistent subgraph the value twice in each run, and ends with all that it remembers."""
    memory = chain("note", note=lambda state: {}).compile(checkpointer=True)

    def recall(state):
        return {"trail": [memory.invoke({"trail": [state["value"]]})["trail"]]}

    builder = chain("recall", recall=recall)
    builder.add_conditional_edges("recall", lambda state: "recall" if len(state["trail"]) % 2 else END)
    app = builder.compile(checkpointer=saver)
    return lambda value: "".join(app.invoke({"value": value}, T, durability="sync")["trail"][-1])


@pytest.mark.parametrize(("branch", "expected"), [("main", "aabbdd"), ("fork-1", "aaccdd")])
def test_a_subgraph_remembers_its_own_branch_whenever_the_parents_puts_land(branch, expected):
    for patience in count(1):
        store = Store.memory()
        tell = remembering(ElsewhenSaver(store))
        tell("a")
        first = store.thread("t").head()
        tell("b")
        history.checkout(store.thread("t"), first)
        tell("c")
        history.checkout(store.thread("t"), branch)
        late = LateSaver(store, patience)
        assert remembering(late)("d") == expected, f"when the puts land before read {patience}"
        if late.patience > 0:
            break
    assert patience > 4


def test_a_subgraph_remembers_its_own_branch_when_other_threads_fill_the_cache():
    store = Store.memory()
    others = [store.thread(str(number), create=True) for number in range(300)]

    class Busy(ElsewhenSaver):
        def get_tuple(self, asked):
            found = super().get_tuple(asked)
            for other in others:
                super().get_tuple(config(other.name))
            return found

    tell = remembering(Busy(store))
    tell("a")
    first = store.thread("t").head()
    tell("b")
    history.checkout(store.thread("t"), first)
    assert tell("c") == "aacc"
