"""What a subgraph with `checkpointer=True` or `False` keeps, on both engines."""

import pytest

from .scenarios import alike, different, line, mark
from .sides import HEAD, describe

pytestmark = pytest.mark.usefixtures("unhurried")


def asking(api, checkpointer):
    """A graph whose only node is a subgraph that takes a note and then asks."""
    nodes = {"note": mark("noted"), "ask": lambda state: {"trail": [api.interrupt(state["trail"])]}}
    return line(api, {"inner": line(api, nodes, checkpointer)})


def question(result):
    return result["__interrupt__"][0].value if "__interrupt__" in result else None


@alike
def it_remembers_a_turn_that_new_input_cuts_short(api):
    app = asking(api, True)
    asked = [question(app.invoke({"trail": [text]}, HEAD)) for text in ("first", "second")]
    return asked, app.invoke(api.Command(resume="yes"), HEAD)


@alike
def a_task_that_has_not_begun_shows_what_its_subgraph_remembers(api):
    app = asking(api, True)
    app.invoke({"trail": ["first"]}, HEAD)
    app.invoke(api.Command(resume="yes"), HEAD)
    app.invoke({"trail": ["second"]}, HEAD, interrupt_before=["inner"])
    return describe(app.get_state(HEAD, subgraphs=True))


@different(theirs=["first", "noted"], ours=["first", "edit", "noted"])
def an_edit_restarts_its_unfinished_turn(api):
    app = asking(api, True)
    app.invoke({"trail": ["first"]}, HEAD)
    app.update_state(HEAD, {"trail": ["edit"]})
    return question(app.invoke(None, HEAD))


@different(theirs=False, ours=True)
def it_runs_again_after_a_breakpoint(api):
    app = asking(api, True)
    app.invoke({"trail": ["first"]}, HEAD)
    app.invoke(api.Command(resume="yes"), HEAD)
    app.invoke({"trail": ["second"]}, HEAD, interrupt_before=["inner"])
    return "second" in (question(app.invoke(None, HEAD)) or ())


@different(theirs=["noted"], ours=None)
def one_that_keeps_nothing_can_be_answered_by_id(api):
    app = asking(api, False)
    [asked] = app.invoke({"trail": []}, HEAD)["__interrupt__"]
    return question(app.invoke(api.Command(resume={asked.id: "yes"}), HEAD))
