"""Error handlers, timeouts and trace policies, each program run on both engines."""

import asyncio
from datetime import timedelta

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from elsewhen import graph as elsewhen

from .designs import START, State
from .scenarios import alike, different, outcome
from .sides import HEAD, LANGGRAPH, describe, plain
from .test_scenarios import history, mark

pytestmark = pytest.mark.usefixtures("unhurried")

INPUT = {"trail": []}


def broken(state):
    raise ValueError("down")


async def hanging(state):
    await asyncio.Event().wait()


def builder_of(api, node=broken, **options):
    """`a` leads to `b`; nothing leads to `c`."""
    builder = api.StateGraph(State).add_node("a", node, **options)
    return builder.add_node("b", mark("b")).add_node("c", mark("c")).add_edge(START, "a").add_edge("a", "b")


def app_of(api, node=broken, **options):
    return builder_of(api, node, **options).compile(api.InMemorySaver())


def reporter(api):
    def report(state, error: api.NodeError):
        return {"trail": [f"{error.node}: {type(error.error).__name__}"]}

    return report


def arun(app, **config):
    return asyncio.run(app.ainvoke(INPUT, {**HEAD, **config}))


def eager(api, attempts):
    return api.RetryPolicy(initial_interval=0, jitter=False, max_attempts=attempts, retry_on=Exception)


@alike
def a_handler_ends_the_path_unless_it_says_where_to_go(api):
    onward = api.Command(update={"note": "saved"}, goto=["c", api.Send("b", INPUT)])
    apps = [app_of(api, error_handler=handler) for handler in (reporter(api), lambda state: onward)]
    results = [app.invoke(INPUT, HEAD) for app in apps]
    errors = [[task.error for each in app.get_state_history(HEAD) for task in each.tasks] for app in apps]
    return results, errors, [history(app) for app in apps]


@alike
def streams_name_the_failure_and_the_handler(api):
    chunks = app_of(api, error_handler=reporter(api)).stream(INPUT, HEAD, stream_mode=["updates", "tasks"])
    return [(mode, {key: repr(chunk[key]) for key in chunk if key != "id"}) for mode, chunk in chunks]


@alike
def a_handler_gets_the_nodes_input_and_its_own_metadata(api):
    seen = []

    async def handler(state, config):
        keys = ("langgraph_node", "langgraph_path", "langgraph_triggers", "langgraph_step", "team")
        seen.append((state, [config["metadata"][key] for key in keys]))

    arun(app_of(api, error_handler=handler, metadata={"team": "x"}))
    return seen


@alike
def each_failed_send_is_handled_in_its_place(api):
    def odd(number):
        return {"trail": [number]} if number % 2 else broken(number)

    builder = api.StateGraph(State).add_node(odd, error_handler=lambda number: {"trail": [-number]})
    builder.add_conditional_edges(START, lambda state: [api.Send("odd", number) for number in range(1, 6)])
    return builder.compile().invoke(INPUT), arun(builder.compile())


@alike
def a_failed_node_does_not_reach_its_join(api):
    builder = builder_of(api, error_handler=reporter(api)).add_node("Z", mark("Z")).add_edge(START, "Z")
    return builder.add_edge(["a", "Z"], "c").compile().invoke(INPUT)


@alike
def retries_come_first_and_only_the_default_policy_covers_the_handler(api):
    calls = []

    def failing(name):
        return lambda state: calls.append(name) or broken(state)

    builder = builder_of(api, failing("a"), error_handler=failing("handler"), retry_policy=eager(api, 3))
    outcome(builder.compile().invoke, INPUT)
    outcome(builder.set_node_defaults(retry_policy=eager(api, 2)).compile().invoke, INPUT)
    return calls


@alike
def the_default_handler_yields_to_a_nodes_own_and_never_handles_a_handler(api):
    builders = [builder_of(api, error_handler=own) for own in (None, mark("own"), broken)]
    apps = [builder.set_node_defaults(error_handler=reporter(api)).compile() for builder in builders]
    return [outcome(lambda app: list(app.stream(INPUT)), app) for app in apps]


@alike
def a_subgraphs_failure_reaches_the_handler_of_its_node(api):
    return app_of(api, builder_of(api).compile(), error_handler=reporter(api)).invoke(INPUT, HEAD)


@alike
def output_that_is_no_update_is_a_failure(api):
    return app_of(api, lambda state: 5, error_handler=reporter(api)).invoke(INPUT, HEAD)


@alike
def a_resumed_run_calls_the_handler_alone_and_a_replay_calls_both(api):
    calls = []

    def handler(state):
        calls.append("handler")
        return {"trail": [api.interrupt("Go on?")]}

    app = app_of(api, lambda state: calls.append("a") or broken(state), error_handler=handler)
    results = [plain(app.invoke(INPUT, HEAD))]
    start = app.get_state(HEAD).config
    results += [app.invoke(api.Command(resume="yes"), HEAD), plain(app.invoke(None, start))]
    return results, calls


@alike
def a_handler_may_have_edges(api):
    builder = builder_of(api, error_handler=reporter(api)).add_edge("__error_handler__a", "c")
    return builder.compile().invoke(INPUT)


@different(theirs=["h", "h"], ours=["h"])
def a_handler_finishes_while_a_sibling_asks(api):
    calls = []
    builder = builder_of(api, error_handler=lambda state: calls.append("h") or {"note": "saved"})
    builder.add_node("z", lambda state: {"trail": [api.interrupt("Go on?")]}).add_edge(START, "z")
    app = builder.compile(api.InMemorySaver())
    app.invoke(INPUT, HEAD)
    app.invoke(api.Command(resume="yes"), HEAD)
    return calls


@different(theirs=[], ours=["Go on?"])
def a_handlers_question_is_in_the_snapshot(api):
    app = app_of(api, error_handler=lambda state: api.interrupt("Go on?"))
    app.invoke(INPUT, HEAD)
    return describe(app.get_state(HEAD))["tasks"][0]["questions"]


@different(theirs={"trail": ["a", "a: ValueError", "b"]}, ours="ValueError")
def a_router_fails_after_a_node_with_a_handler(api):
    builder = builder_of(api, mark("a"), error_handler=reporter(api)).add_conditional_edges("a", broken)
    return builder.compile().invoke(INPUT)


@different(theirs=("b",), ours=())
def an_edit_follows_a_handled_failure(api):
    app = app_of(api, error_handler=reporter(api))
    app.invoke(INPUT, HEAD)
    return app.get_state(app.update_state(HEAD, {"note": "seen"})).next


@different(theirs="ParentCommand", ours={"trail": ["b", "c"]})
def a_handler_commands_the_parent_graph(api):
    escape = api.Command(graph=api.Command.PARENT, goto="c")
    return app_of(api, builder_of(api, error_handler=lambda state: escape).compile()).invoke(INPUT, HEAD)


def limit_passed(api, app):
    try:
        return arun(app)
    except api.NodeTimeoutError as error:
        return error.node, error.kind, error.timeout, error.run_timeout, error.idle_timeout


@alike
def the_nearer_limit_ends_an_attempt(api):
    limits = [(0.01, None), (None, 0.01), (60, timedelta(seconds=0.01)), (0.01, 60), (0, None), (None, -1)]
    policies = [api.TimeoutPolicy(run_timeout=run, idle_timeout=idle) for run, idle in limits]
    return [
        outcome(lambda one: limit_passed(api, app_of(api, hanging, timeout=one)), one) for one in policies
    ]


@alike
def a_timeout_is_retried_and_then_handled(api):
    calls = []

    async def stubborn(state):
        calls.append("a")
        try:
            await hanging(state)
        except asyncio.CancelledError:
            return {"trail": ["late"]}

    options = {"timeout": 0.02, "retry_policy": eager(api, 2), "error_handler": reporter(api)}
    return arun(app_of(api, stubborn, **options)), calls


@different(theirs={"trail": ["a: ValueError"]}, ours="NeedsEventLoop")
def a_node_with_a_timeout_and_a_handler_is_run_without_an_event_loop(api):
    return app_of(api, hanging, timeout=1, error_handler=reporter(api)).invoke(INPUT, HEAD)


@alike
def a_sends_timeout_replaces_the_nodes_and_survives_a_pause(api):
    async def slow(state):
        await asyncio.sleep(0.1)
        return {"trail": ["done"]}

    builder = api.StateGraph(State).add_node(slow, timeout=0.01, error_handler=reporter(api))
    limits = (None, 60, api.TimeoutPolicy(idle_timeout=60), api.TimeoutPolicy(idle_timeout=0.01))
    builder.add_conditional_edges(START, lambda state: [api.Send("slow", {}, timeout=one) for one in limits])
    app = builder.compile(api.InMemorySaver(), interrupt_before=["slow"])
    arun(app)
    return asyncio.run(app.ainvoke(None, HEAD)), repr(api.Send("slow", 1, timeout=2))


@pytest.mark.parametrize("refresh_on", ["auto", "heartbeat"])
@pytest.mark.parametrize("api", [elsewhen, LANGGRAPH], ids=["elsewhen", "langgraph"])
def test_signs_of_progress(api, refresh_on, unstalled):
    async def nothing(state):
        pass

    async def beat(state, runtime):
        runtime.heartbeat()

    quiet, beating = (
        api.StateGraph(State).add_node("n", n).add_edge(START, "n").compile() for n in (nothing, beat)
    )
    signs = {
        "none": lambda runtime: asyncio.sleep(0),
        "heartbeat": lambda runtime: asyncio.to_thread(runtime.heartbeat),
        "inner heartbeat": lambda runtime: beating.ainvoke({}),
        "chunk": lambda runtime: asyncio.to_thread(runtime.stream_writer, 1),
        "callback": lambda runtime: RunnableLambda(nothing).ainvoke(1),
        "subgraph": lambda runtime: quiet.ainvoke({}),
    }

    async def work(sign, runtime):
        for _ in range(14):
            await asyncio.sleep(0.05)
            await signs[sign](runtime)
        return {"trail": [sign]}

    policy = api.TimeoutPolicy(idle_timeout=0.5, refresh_on=refresh_on)
    builder = api.StateGraph(State).add_node(work, timeout=policy, error_handler=lambda sign: None)
    builder.add_conditional_edges(START, lambda state: [api.Send("work", sign) for sign in signs])
    assert arun(builder.compile())["trail"] == list(signs)[1 : None if refresh_on == "auto" else 3]


@alike
def a_trace_policy_changes_what_tracers_record_and_nothing_else(api):
    class Listener(BaseCallbackHandler):
        def on_chain_end(self, outputs, **kwargs):
            seen.append(outputs)

    def node(state):
        return {"trail": [RunnableLambda(str.upper, name="inner").invoke("a")]}

    seen = []
    policies = [
        api.TracePolicy(process_inputs=api.omit_payload, process_outputs=lambda out: {"keys": list(out)}),
        api.TracePolicy(process_inputs=broken),
    ]
    for policy in policies:
        tracer = RunCollectorCallbackHandler()
        app = app_of(api, node, trace_policy=policy)
        seen.append(app.invoke(INPUT, {**HEAD, "callbacks": [tracer, Listener()]}))
        for run in tracer.traced_runs[0].child_runs:
            seen.append((run.name, run.inputs, run.outputs, [child.outputs for child in run.child_runs]))
    return seen
