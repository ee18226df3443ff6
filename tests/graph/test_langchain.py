import asyncio
import itertools
from contextvars import ContextVar

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tracers.context import register_configure_hook
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from elsewhen.graph import END, START, TAG_NOSTREAM, InvalidUpdateError, MessagesState, StateGraph

HELLO = {"messages": ["hello"]}


def model():
    return GenericFakeChatModel(messages=itertools.repeat("good day"))


def talk(state):
    return {"messages": [model().invoke(state["messages"])]}


async def atalk(state):
    return {"messages": [await model().ainvoke(state["messages"])]}


def one_node(node, name="talk", **options):
    return StateGraph(MessagesState).add_node(name, node).add_edge(START, name).compile(**options)


def drain(chunks):
    async def collect():
        return [chunk async for chunk in chunks]

    return asyncio.run(collect())


class Lineage(BaseCallbackHandler):
    """Notes the path from the outermost run to each model call, and the runs that are still open."""

    def __init__(self):
        self.open, self.paths, self.errors = {}, [], []

    def on_chain_start(self, serialized, inputs, *, run_id, parent_run_id=None, name, **kwargs):
        self.open[run_id] = (*self.open.get(parent_run_id, ()), name)

    def on_chain_end(self, outputs, *, run_id, **kwargs):
        del self.open[run_id]

    def on_chain_error(self, error, *, run_id, **kwargs):
        self.errors.append(self.open.pop(run_id))

    def on_chat_model_start(self, serialized, messages, *, parent_run_id, tags, metadata, **kwargs):
        self.paths.append((self.open[parent_run_id], metadata["langgraph_node"], metadata["user"], tags))


@pytest.mark.parametrize("node", [talk, atalk])
def test_callbacks_reach_a_model_that_was_not_given_the_config(node):
    app, lineage = one_node(one_node(node, name="inner"), name="outer"), Lineage()
    config = {"callbacks": [lineage], "run_name": "job", "tags": ["night"], "metadata": {"user": "ada"}}
    app.invoke(HELLO, config) if node is talk else asyncio.run(app.ainvoke(HELLO, config))
    assert lineage.paths == [(("job", "outer", "LangGraph", "inner"), "inner", "ada", ["night"])]
    assert lineage.open == {}


def test_a_failure_closes_the_node_and_the_run():
    lineage = Lineage()
    with pytest.raises(ZeroDivisionError):
        one_node(lambda state: 1 / 0).invoke(HELLO, {"callbacks": [lineage]})
    assert lineage.errors == [("LangGraph", "talk"), ("LangGraph",)]


def test_a_tracer_that_is_switched_on_around_the_call_sees_one_tree():
    switch, collector = ContextVar("tracer", default=None), RunCollectorCallbackHandler()
    register_configure_hook(switch, inheritable=True)
    token = switch.set(collector)
    one_node(talk).invoke(HELLO)
    switch.reset(token)
    [run] = collector.traced_runs
    assert [(node.name, [call.run_type for call in node.child_runs]) for node in run.child_runs] == [
        ("talk", ["llm"])
    ]


def test_runnables_serve_as_nodes_and_routers():
    chain = RunnableLambda(lambda state: state["messages"]) | model() | (lambda reply: {"messages": [reply]})
    enough = RunnableLambda(lambda state: END if len(state["messages"]) > 2 else "chain")
    builder = StateGraph(MessagesState).add_node("chain", chain).add_edge(START, "chain")
    app = builder.add_conditional_edges("chain", enough).compile()
    for result in (app.invoke(HELLO), asyncio.run(app.ainvoke(HELLO))):
        assert [message.content for message in result["messages"]] == ["hello", "good day", "good day"]


def test_a_runnable_that_a_node_forgot_to_invoke_is_not_dropped():
    with pytest.raises(InvalidUpdateError, match="invoke it"):
        one_node(lambda state: model()).invoke(HELLO)


def test_tokens_stream_once_with_their_node():
    sync = list(one_node(talk).stream(HELLO, stream_mode="messages"))
    for chunks in (sync, drain(one_node(atalk).astream(HELLO, stream_mode="messages"))):
        assert [(chunk.content, about["langgraph_node"]) for chunk, about in chunks] == [
            (token, "talk") for token in ("good", " ", "day")
        ]


def test_returned_messages_stream_unless_they_were_input_and_quiet_models_do_not():
    def node(state):
        model().with_config(tags=[TAG_NOSTREAM]).invoke("think")
        return {"messages": [*state["messages"], AIMessage("mine")]}

    assert [chunk.content for chunk, _ in one_node(node).stream(HELLO, stream_mode="messages")] == ["mine"]


def test_a_subgraph_streams_tokens_only_when_asked():
    app = one_node(one_node(talk), name="outer")
    assert [chunk.content for chunk, _ in app.stream(HELLO, stream_mode="messages")] == ["good day"]
    nested = list(app.stream(HELLO, stream_mode="messages", subgraphs=True))
    assert [chunk.content for _, (chunk, _) in nested] == ["good", " ", "day"]
    assert {tuple(part.partition(":")[0] for part in path) for path, _ in nested} == {("outer",)}


def test_a_write_records_the_tokens_of_its_models(store):
    usage = {"input_tokens": 7, "output_tokens": 2, "total_tokens": 9}
    counted = FakeMessagesListChatModel(responses=[AIMessage("ok", usage_metadata=usage)])
    app = one_node(lambda state: {"messages": counted.batch(["a", "b"])}, checkpointer=store)
    app.invoke(HELLO, {"configurable": {"thread_id": "t"}})
    [write] = store.thread("t").head().events()
    assert write.event.details["tokens"] == {"input": 14, "output": 4}


def test_a_graph_composes_like_a_runnable():
    app = one_node(talk)
    assert isinstance(app, Runnable)
    chain = (
        RunnableLambda(lambda text: {"messages": [text]}) | app | (lambda state: state["messages"][-1].text)
    )
    assert chain.invoke("hello") == "good day"
    assert [len(result["messages"]) for result in app.batch([HELLO, {"messages": ["a", "b"]}])] == [2, 3]
    assert len(({"messages": lambda text: [text]} | app.with_retry()).invoke("hello")["messages"]) == 2


def test_astream_events_reports_tokens():
    events = drain(one_node(atalk).astream_events(HELLO, version="v2"))
    tokens = [event["data"]["chunk"].content for event in events if event["event"] == "on_chat_model_stream"]
    assert tokens == ["good", " ", "day"]
    assert (events[-1]["event"], events[-1]["name"]) == ("on_chain_end", "LangGraph")
