from elsewhen.graph import Command
from tests.graph.rules.graphs import head


def events(store, kind):
    found = (recorded.event for recorded in store.thread("t").events())
    return [event for event in found if event.kind == kind and "carried" not in event.details]


def sources(graph, config=None):
    return [snapshot.metadata["source"] for snapshot in graph.get_state_history(config or head())][::-1]


def asked(result):
    return [interrupt.value for interrupt in result.get("__interrupt__", ())]


def ids(result):
    return {interrupt.value: interrupt.id for interrupt in result["__interrupt__"]}


def answer(graph, value, config=None, **options):
    return graph.invoke(Command(resume=value), config or head(), **options)


def failing(node, times=1):
    """`node`, which runs and then raises, the first `times` that it gets that far."""
    failures = [OSError("down")] * times

    def flaky(state):
        result = node(state)
        if failures:
            raise failures.pop()
        return result

    return flaky
