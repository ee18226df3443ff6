import asyncio

import pytest

from elsewhen.tools.server import Limits, routing
from elsewhen.tools.server.feeds import Feed

from . import graphs
from .conftest import serving


def events(server, graph, given, **options):
    parts = server.sdk.runs.stream(server.thread(), graph, input=given, **options)
    assert next(parts).event == "metadata"
    return [(part.event, part.data) for part in parts]


def test_values_updates_and_custom_come_in_order(server):
    assert events(server, "steps", {"log": [0]}, stream_mode=["values", "updates", "custom"]) == [
        ("values", {"log": [0]}),
        ("custom", {"progress": 1}),
        ("updates", {"first": {"log": ["first"]}}),
        ("values", {"log": [0, "first"]}),
        ("updates", {"second": {"log": ["second"]}}),
        ("values", {"log": [0, "first", "second"]}),
    ]


def test_checkpoints_tasks_and_debug(server):
    checkpoints = [data for _, data in events(server, "steps", {}, stream_mode="checkpoints")]
    assert [data["next"] for data in checkpoints] == [["__start__"], ["first"], ["second"], []]
    assert checkpoints[1]["parent_config"] == checkpoints[0]["config"]
    tasks = [(data["name"], "result" in data) for _, data in events(server, "steps", {}, stream_mode="tasks")]
    assert tasks == [("first", False), ("first", True), ("second", False), ("second", True)]
    kinds = {data["type"] for _, data in events(server, "steps", {}, stream_mode="debug")}
    assert kinds == {"checkpoint", "task", "task_result"}


def test_tokens_come_in_both_message_modes(server):
    tuples = [data for _, data in events(server, "chat", {"messages": "hi"}, stream_mode="messages-tuple")]
    assert "".join(message["content"] for message, _ in tuples) == "one two"
    assert {metadata["langgraph_node"] for _, metadata in tuples} == {"talk"}
    (first, _), *rest = events(server, "chat", {"messages": "hi"}, stream_mode="messages")
    assert first == "messages/metadata"
    assert [(name, data[0]["content"]) for name, data in rest] == [
        ("messages/partial", text) for text in ("one", "one ", "one two")
    ]


def test_subgraphs_questions_and_errors_have_their_events(server):
    found = events(server, "nested", {}, stream_mode="updates", stream_subgraphs=True)
    assert found[0][0].startswith("updates|inner:")
    assert found[-1][1]["__interrupt__"][0]["value"] == "Send it?"
    assert events(server, "steps", {"gate": "broken"})[-1] == (
        "error",
        {"error": "ValueError", "message": "boom"},
    )


def test_a_resumable_stream_is_joined_from_any_event(server, gate):
    thread = server.thread()
    options = {"stream_mode": ["values", "updates"], "stream_resumable": True}
    run = server.sdk.runs.create(thread, "steps", input=gate.input, **options)["run_id"]
    assert gate.reached.wait(60)
    joined = server.sdk.runs.join_stream(thread, run, last_event_id="-1")
    whole = [next(joined)]
    gate.opened.set()
    whole += joined
    assert [part.event for part in whole] == ["metadata", "values", *["updates", "values"] * 2]
    assert list(server.sdk.runs.join_stream(thread, run, last_event_id=whole[2].id)) == whole[3:]
    assert (
        list(server.sdk.runs.join_stream(thread, run, last_event_id="1", stream_mode="updates"))
        == whole[2::2]
    )
    assert list(server.sdk.runs.join_stream(thread, run)) == []


@pytest.mark.parametrize("how", ["stream", "wait"])
@pytest.mark.parametrize(("choice", "status"), [(None, "success"), ("cancel", "interrupted")])
def test_a_client_that_goes_cancels_only_if_it_asked_to(server, gate, how, choice, status):
    thread = server.thread()
    body = {"assistant_id": "steps", "input": gate.input, "on_disconnect": choice}
    with server.http.stream("POST", f"/threads/{thread}/runs/{how}", json=body) as reply:
        assert gate.reached.wait(60)
    if choice is None:
        server.get("/ok")
        gate.opened.set()
    server.get(f"{reply.headers['content-location']}/join")
    assert server.get(reply.headers["content-location"])["status"] == status


def test_a_client_that_reads_nothing_is_dropped_and_its_run_finishes(store, monkeypatch):
    read = routing._json_body  # So little patience would also refuse a request that a busy machine delays.
    monkeypatch.setattr(routing, "_json_body", lambda request, limits: read(request, Limits()))
    with serving(
        store, graphs.build("elsewhen"), limits=Limits(backlog_bytes=1 << 20, patience=0.3)
    ) as server:
        body = {"assistant_id": "flood", "input": {"size": 400_000}, "stream_mode": "custom"}
        with server.http.stream("POST", f"/threads/{server.thread()}/runs/stream", json=body) as stalled:
            assert server.sdk.runs.wait(None, "steps", input={}) == {"log": ["first", "second"]}
            assert server.get(f"{stalled.headers['content-location']}/join")["size"] == 400_000


def test_a_client_that_keeps_reading_gets_far_more_than_the_backlog(store):
    with serving(store, graphs.build("elsewhen"), limits=Limits(backlog_bytes=100_000)) as server:
        assert (
            events(server, "flood", {"size": 50_000}, stream_mode="custom") == [("custom", "x" * 50_000)] * 80
        )


@pytest.mark.parametrize(("mode", "most"), [("values", 1200), ("custom", 8200)])
def test_a_feed_holds_a_bounded_amount_and_says_what_was_lost(mode, most):
    async def flood():
        feed = Feed(Limits(backlog_bytes=1000, patience=0.01), resumable=True)
        reader = feed.join()
        for _ in range(100):
            feed.publish(mode, mode, "x" * 100)
            await feed.drain(mode)
            assert len(reader.backlog) < most
            assert feed.kept_bytes <= 1000
        return [b"".join([chunk async for chunk in late.chunks()]) for late in (reader, feed.join(after=-1))]

    slow, returning = asyncio.run(flood())
    assert slow.startswith(b"event: error") and b"too slowly" in slow
    assert returning.startswith(b"event: error") and b"no longer kept" in returning
