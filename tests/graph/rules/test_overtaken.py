"""Calls that another process's run overtakes."""

from elsewhen.graph import Command
from tests.eventstore.overtaking import each_moment

from .graphs import ask, fan, head, mark


def test_get_state_gives_one_moment_of_a_running_thread():
    builder = fan(a=mark("a"), q=ask("q")).add_node("z", ask("z")).add_edge("q", "z")

    def running(input):
        return lambda store: builder.compile(checkpointer=store).invoke(input, head())

    def look(store):
        snapshot = builder.compile(checkpointer=store).get_state(head())
        return *snapshot.values["trail"], snapshot.next

    seen = {state for _, state in each_moment(running({}), running(Command(resume="y")), look)}
    assert seen == {("a", ("q",)), ("a", "q=y", ("z",))}
