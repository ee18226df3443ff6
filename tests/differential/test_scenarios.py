"""Short programs, each run on both engines: what the random graphs do not reach, and what they once found."""

import copy
import dataclasses
import operator
from typing import Annotated, TypedDict

import pytest

from .designs import END, START, Design, Step
from .scenarios import alike, different, line, mark, outcome
from .sides import HEAD, Side, describe, plain

pytestmark = pytest.mark.usefixtures("unhurried")


def history(app, **options):
    return [describe(snapshot) for snapshot in app.get_state_history(HEAD, **options)]


def finished(api):
    app = line(api, {name: mark(name) for name in "abc"})
    app.invoke({"trail": []}, HEAD)
    return app, list(app.get_state_history(HEAD))[::-1]


@alike
def history_is_filtered_and_paged(api):
    app, past = finished(api)
    app.invoke(None, {**past[2].config, "metadata": {"reason": "check"}})
    queries = [{"limit": 2}, {"before": past[3].config, "limit": 2}, {"filter": {"source": "fork"}}]
    return [history(app, **query) for query in (*queries, {"filter": {"reason": "check"}})]


@alike
def special_authors_of_an_edit(api):
    def edit(values, as_node):
        app, past = finished(api)
        fork = app.update_state(past[2].config, values, as_node)
        edited = app.get_state(fork)
        return edited.values, edited.next, edited.metadata, app.invoke(None, fork)

    note = {"note": "x"}
    cases = [(None, None), (None, "b"), (note, START), (None, END), (note, END), (note, "zz"), (5, "a")]
    return [outcome(edit, *case) for case in [*cases, (note, "__input__"), (None, "__copy__")]]


@alike
def a_history_is_written_in_bulk(api):
    app = line(api, {name: mark(name) for name in "abc"})
    steps = [[api.StateUpdate({"trail": [name.upper()]}, name)] for name in (START, "a", "b")]
    app.bulk_update_state(HEAD, steps)
    return app.invoke(None, HEAD), [(each["source"], each["step"], each["values"]) for each in history(app)]


@alike
def overwrite_bypasses_the_reducer(api):
    nodes = {"a": mark("a"), "b": lambda s: {"trail": api.Overwrite(["b"])}, "c": mark("c")}
    app = line(api, {**nodes, "d": lambda s: {"trail": {"__overwrite__": [*s["trail"][::-1]]}}})
    return list(app.stream({"trail": ["in"]}, HEAD, stream_mode="values"))


@alike
def a_node_returns_several_commands(api):
    several = [api.Command(update={"trail": ["x"]}), {"trail": ["y"]}, api.Command(update=[("note", "z")])]
    app = line(api, {"a": lambda s: several, "b": lambda s: None, "c": lambda s: {"unknown": 1}})
    return list(app.stream({"trail": []}, HEAD)), app.get_state(HEAD).values


@alike
def the_recursion_limit_counts_steps(api):
    app = line(api, {name: mark(name) for name in "abc"}, None)
    return [outcome(app.invoke, {"trail": []}, {"recursion_limit": limit}) for limit in (0, 3, 4)]


@alike
def misuse_raises_the_same_classes(api):
    app, bare = line(api, {"a": mark("a")}), line(api, {"a": mark("a")}, None)
    calls = [(app.invoke, {}), (app.invoke, None, HEAD), (bare.get_state, HEAD), (bare.invoke, "text")]
    return [outcome(*call) for call in (*calls, (bare.invoke, api.Command(resume=1)))], history(app)


@alike
def breakpoints_are_given_per_call(api):
    app = line(api, {name: mark(name) for name in "abc"})
    first = list(app.stream({"trail": []}, HEAD, interrupt_before=["b"]))
    return first, app.invoke(None, HEAD, interrupt_after="*"), app.invoke(None, HEAD), history(app)


@alike
def schemas_and_context_shape_what_is_seen(api):
    @dataclasses.dataclass
    class Context:
        user: str

    class Note(TypedDict):
        note: str

    def greet(state, runtime):
        api.get_stream_writer()(api.get_config()["metadata"]["langgraph_node"])
        return {"trail": [repr(state)], "note": runtime.context.user}

    app = line(api, {"greet": greet}, context_schema=Context, input_schema=Note, output_schema=Note)
    input, context = {"note": "n", "trail": ["dropped"]}, {"user": "ada"}
    streamed = list(app.stream(input, HEAD, context=context, stream_mode=["values", "updates", "custom"]))
    return streamed, app.invoke(input, HEAD, context=context), app.get_state(HEAD).values


@alike
def a_subgraph_remembers_only_if_asked(api):
    class Inner(TypedDict):
        turns: Annotated[int, operator.add]
        note: str

    def notes(checkpointer):
        inner = api.StateGraph(Inner).add_node("n", lambda s: {"turns": 1, "note": f"turn {s['turns']}"})
        app = line(api, {"child": inner.add_edge(START, "n").compile(checkpointer)})
        return [app.invoke({}, HEAD)["note"] for _ in range(3)], [name for name, _ in app.get_subgraphs()]

    return [notes(checkpointer) for checkpointer in (None, True, False)]


@alike
def debug_stream_has_the_same_shape(api):
    chunks = line(api, {"a": mark("a")}).stream({"trail": []}, HEAD, stream_mode="debug")
    return [(chunk["type"], chunk["step"], sorted(chunk), sorted(chunk["payload"])) for chunk in chunks]


@alike
def an_answered_sibling_shows_no_open_question(api):
    side = Side(api, Design((Step("a", questions=1), Step("b", questions=1)), ("a", "b")))
    side.run({"trail": []})
    side.run(api.Command(resume={side.questions()[0].id: "yes"}))
    return side.head(), side.history()


@alike
def a_deferred_node_runs_beside_sends(api):
    steps = (Step("a", defer=True), Step("b", sends=("c", "c")), Step("c"))
    return Side(api, Design(steps, ("a", "b"))).run({"trail": []})


@alike
def an_edit_that_head_has_left_is_forked_to_run(api):
    app, past = finished(api)
    forks = [app.update_state(past[2].config, {"note": name}, name) for name in "ac"]
    app.invoke(None, past[3].config)
    return [app.invoke(None, fork) for fork in forks], app.get_state(HEAD).values, history(app)


@alike
def a_finished_sibling_is_announced_with_its_input(api):
    side = Side(api, Design((Step("a"), Step("b", questions=1)), ("a", "b")))
    side.run({"trail": ["in"]})
    chunks = side.app.stream(api.Command(resume="yes"), HEAD, stream_mode="tasks")
    return sorted((chunk["name"], chunk["input"]) for chunk in chunks if "input" in chunk)


@alike
def a_router_that_was_cut_short_finishes_beside_a_question(api):
    steps = (Step("b", questions=1), Step("c", route=("d",)), Step("d"))
    side = Side(api, Design(steps, ("b", "c")), asynchronous=True)
    side.world.broken.add("b")
    side.run({"trail": []})
    side.world.broken.clear()
    return side.run(None)["seen"], side.head()


@alike
def an_edit_is_no_result_of_an_abandoned_task(api):
    side = Side(api, Design((Step("a", questions=1),), ("a",)))
    side.run({"trail": []})
    side.run({"trail": []})
    side.edit({"trail": ["edit"]}, 1, "a")
    return side.history()


@alike
def updates_show_pairs_as_messages_and_dicts_with_ids(api):
    said = [("ai", "pair"), "text", {"role": "user", "content": "dict"}]
    builder = api.StateGraph(api.MessagesState).add_node("say", lambda s: {"messages": copy.deepcopy(said)})
    app = builder.add_edge(START, "say").compile()
    [update] = app.stream({"messages": []})
    return list(app.nodes), [(type(each), "id" in dict(each)) for each in update["say"]["messages"]]


@different(theirs={}, ours="NotFound")
def an_unknown_checkpoint_is_read(api):
    return finished(api)[0].get_state({"configurable": {"thread_id": "t", "checkpoint_id": "none"}}).values


@different(theirs=6, ours="InvalidUpdateError")
def an_unknown_key_is_edited(api):
    app, _ = finished(api)
    app.update_state(HEAD, {"notes": "x"})
    return len(history(app))


@different(theirs={"trail": ["yes"]}, ours={"trail": ["no"]})
def an_old_question_is_answered_anew(api):
    app = line(api, {"ask": lambda s: {"trail": [api.interrupt("?")]}})
    app.invoke({"trail": []}, HEAD)
    paused = app.get_state(HEAD).config
    app.invoke(api.Command(resume="yes"), paused)
    return plain(app.invoke(api.Command(resume="no"), paused))


@different(theirs=["edit"], ours=["edit", "b", "c"])
def one_of_two_pending_nodes_is_stood_in_for(api):
    design = Design((Step("a"), Step("b"), Step("c")), ("a", "b"), ((("a", "b"), "c"),), before=("a",))
    side = Side(api, design)
    side.run({"trail": []})
    side.edit({"trail": ["edit"]}, None, "a")
    return side.run(None)["seen"]["trail"]


@different(theirs=["loop", "loop"], ours=["loop", "update"])
def a_command_is_given_as_input(api):
    app, _ = finished(api)
    assert app.invoke(api.Command(update={"note": "x"}, goto="c"), HEAD)["trail"] == ["a", "b", "c", "c"]
    return [snapshot["source"] for snapshot in history(app, limit=2)]


@different(theirs=["x", "y"], ours=["y"])
def a_checkpoint_from_a_subgraphs_history_is_replayed(api):
    inner = Design((Step("x", then=("y",)), Step("y", questions=1)), ("x",))
    side = Side(api, Design((Step("a", inner=inner),), ("a",)))
    side.run({"trail": []})
    return [name for name, *_ in side.run(None, side.inside()[-1].config)["calls"]]


@different(theirs=["x", "yes", "x", "yes"], ours=[])
def a_subgraph_asks_again_after_a_breakpoint(api):
    inner = Design((Step("x", loop="x", questions=1),), ("x",), before=("x",))
    side = Side(api, Design((Step("a", inner=inner),), ("a",)))
    for input in ({"trail": []}, None, api.Command(resume="yes")):
        side.run(input)
    return side.run(None)["seen"]["trail"]


@different(theirs=("b",), ours=())
def a_run_that_ended_in_a_send_is_edited(api):
    side = Side(api, Design((Step("a", sends=("b",)), Step("b")), ("a",)))
    side.run({"trail": []})
    side.edit({"note": "checked"}, None, None)
    return side.head()["next"]


@different(theirs=["x", "y"], ours=["y"])
def a_paused_fork_is_run_again_by_its_config(api):
    side = Side(api, Design((Step("x"), Step("y", questions=1)), ("x", "y")))
    side.run({"trail": []})
    side.run(None, 1)
    return [name for name, *_ in side.run(None, -1)["calls"]]


@different(theirs=("c",), ours=())
def an_edit_stands_in_for_a_joins_target(api):
    steps = (Step("a"), Step("b"), Step("c"))
    side = Side(api, Design(steps, ("a", "b"), joins=((("a", "b"), "c"),), before=("c",)))
    side.run({"trail": []})
    side.edit({"note": "by hand"}, None, "c")
    return side.head()["next"]
