import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph_sdk import get_client
from langgraph_sdk.errors import ConflictError, NotFoundError

from . import graphs

WHOLE = ["first", "second"]


def held_run(server, gate, thread, **options):
    run = server.sdk.runs.create(thread, "steps", input=gate.input, **options)["run_id"]
    assert gate.reached.wait(60)
    return run


def statuses(server, thread):
    return [run["status"] for run in server.sdk.runs.list(thread)]


def test_a_background_run_is_reported_and_joined(server, gate):
    thread = server.thread()
    run = held_run(server, gate, thread, metadata={"ticket": 7})
    assert server.sdk.runs.get(thread, run)["status"] == "running"
    assert server.sdk.threads.get(thread)["status"] == "busy"
    gate.opened.set()
    assert (
        server.sdk.runs.join(thread, run) == server.sdk.runs.join(thread, run) == {"log": WHOLE, **gate.input}
    )
    assert statuses(server, thread) == ["success"]
    assert server.sdk.threads.get_state(thread)["metadata"].items() >= {"ticket": 7, "run_id": run}.items()


def test_runs_are_listed_and_deleted(server):
    thread, created = server.thread(), []
    for given in ({}, {"gate": "broken"}, {"gate": ""}):
        server.sdk.runs.wait(thread, "steps", input=given, raise_error=False, on_run_created=created.append)
    runs = [run["run_id"] for run in reversed(created)]
    assert [run["run_id"] for run in server.sdk.runs.list(thread)] == runs
    assert [run["run_id"] for run in server.sdk.runs.list(thread, status="success", offset=1)] == runs[2:]
    with pytest.raises(ConflictError, match="already ended"):
        server.sdk.runs.cancel(thread, runs[0])
    server.sdk.runs.delete(thread, runs[1])
    assert statuses(server, thread) == ["success", "success"]
    for unknown in (runs[1], "nope", runs[0][:-1] + "9", "0" * 28 + runs[0][28:]):
        with pytest.raises(NotFoundError):
            server.sdk.runs.get(thread, unknown)


def test_a_failure_is_reported_and_the_run_continues_after_a_fix(server):
    thread = server.thread()
    with pytest.raises(Exception, match="ValueError: boom"):
        server.sdk.runs.wait(thread, "steps", input={"gate": "broken"})
    assert server.sdk.threads.get(thread)["error"] == {"error": "ValueError", "message": "boom"}
    assert server.sdk.threads.get_state(thread)["tasks"][0]["error"] == "ValueError('boom')"
    server.sdk.threads.update_state(thread, {"gate": ""}, as_node="first")
    assert server.sdk.threads.get(thread)["error"] is None
    assert server.sdk.runs.wait(thread, "steps")["log"] == WHOLE


def test_a_node_that_exits_fails_only_its_run(server):
    with pytest.raises(Exception, match=r"sys\.exit\(3\)"):
        server.sdk.runs.wait(None, "steps", input={"gate": "exit"})
    assert server.sdk.runs.wait(None, "steps", input={}) == {"log": WHOLE}


def test_values_that_json_lacks_still_reach_the_client(server):
    assert server.sdk.runs.wait(None, "steps", input={"gate": "odd"})["log"][1:] == [
        "NaN",
        "half ?",
        "Ynl0ZXM=",
    ]


def test_a_question_is_asked_and_answered(server):
    thread = server.thread()
    [question] = server.sdk.runs.wait(thread, "approval", input={"log": []})["__interrupt__"]
    assert question["value"] == "Send it?"
    shown = server.sdk.threads.get(thread)
    assert (shown["status"], *shown["interrupts"].values()) == ("interrupted", [question])
    assert server.sdk.runs.wait(thread, "approval", command={"resume": {question["id"]: False}})["log"] == [
        False
    ]
    assert statuses(server, thread) == ["success", "success"]


def test_breakpoints_and_commands(server):
    thread = server.thread()
    assert server.sdk.runs.wait(thread, "steps", input={}, interrupt_before=["second"]) == {"log": ["first"]}
    assert server.sdk.runs.wait(thread, "steps") == {"log": WHOLE}
    command = {"update": {"log": ["again"]}, "goto": {"node": "second", "input": {}}}
    assert server.sdk.runs.wait(thread, "steps", command=command) == {"log": [*WHOLE, "again", "second"]}


def test_a_stateless_run_leaves_no_thread_unless_asked(server):
    created = []
    for keep in (None, "keep"):
        result = server.sdk.runs.wait(
            None, "steps", input={}, on_completion=keep, on_run_created=created.append
        )
        assert result == {"log": WHOLE}
    assert [server.store.find(run["thread_id"]) is not None for run in created] == [False, True]


def test_a_busy_thread_queues_runs_in_order_and_refuses_edits(server, gate):
    thread = server.thread()
    held_run(server, gate, thread)
    queued = [server.sdk.runs.create(thread, "steps", input={"log": [n]})["run_id"] for n in range(2)]
    assert statuses(server, thread) == ["pending", "pending", "running"]
    with pytest.raises(ConflictError, match="busy"):
        server.sdk.runs.create(thread, "steps", input={}, multitask_strategy="reject")
    with pytest.raises(ConflictError, match="busy"):
        server.sdk.threads.update_state(thread, {"log": ["x"]})
    gate.opened.set()
    assert server.sdk.runs.join(thread, queued[-1])["log"] == [*WHOLE, 0, *WHOLE, 1, *WHOLE]


def test_cancelling_a_queued_run_keeps_the_order_of_the_rest(server, gate):
    thread = server.thread()
    held_run(server, gate, thread)
    dropped, last = [server.sdk.runs.create(thread, "steps", input={"log": [n]})["run_id"] for n in range(2)]
    server.sdk.runs.cancel(thread, dropped, wait=True)
    assert statuses(server, thread) == ["pending", "interrupted", "running"]
    gate.opened.set()
    assert server.sdk.runs.join(thread, last)["log"] == [*WHOLE, 1, *WHOLE]


def test_interrupt_keeps_the_steps_so_far(server, gate):
    thread = server.thread()
    held_run(server, gate, thread)
    result = server.sdk.runs.wait(thread, "steps", input={"gate": ""}, multitask_strategy="interrupt")
    assert result["log"] == ["first", *WHOLE]
    assert statuses(server, thread) == ["success", "interrupted"]


@pytest.mark.parametrize("earlier", [[], WHOLE])
def test_rollback_moves_head_and_deletes_nothing(server, gate, earlier):
    thread = server.thread()
    if earlier:
        server.sdk.runs.wait(thread, "steps", input={})
    run = held_run(server, gate, thread)
    abandoned = server.store.thread(thread).head().hash
    result = server.sdk.runs.wait(thread, "steps", input={"size": 1}, multitask_strategy="rollback")
    assert result == {"log": [*earlier, *WHOLE], "size": 1}
    assert server.sdk.runs.get(thread, run)["status"] == "interrupted"
    assert server.get(f"/threads/{thread}/branches")["branches"]["main"] == abandoned


def test_a_cancelled_run_can_be_continued(server, gate):
    thread = server.thread()
    run = held_run(server, gate, thread)
    server.sdk.runs.cancel(thread, run, wait=True)
    assert server.sdk.runs.join(thread, run)["log"] == ["first"]
    gate.opened.set()
    assert server.sdk.runs.wait(thread, "steps")["log"] == WHOLE


def test_of_simultaneous_answers_one_counts_and_none_reaches_the_next_question(server, gate):
    thread = server.thread()
    server.sdk.runs.wait(thread, "approval", input=gate.input)
    body = {"assistant_id": "approval", "command": {"resume": "yes"}}
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: server.http.post(f"/threads/{thread}/runs", json=body), range(4)))
    gate.opened.set()
    for reply in replies:
        if reply.status_code != 409:
            server.sdk.runs.join(thread, reply.json()["run_id"])
    assert graphs.SENT == ["yes"]
    assert statuses(server, thread).count("success") == 2  # The run that asked, and one answer.
    assert server.sdk.threads.get_state(thread)["next"] == ["archive"]


def test_a_late_answer_to_one_of_two_questions_is_refused(server, gate):
    thread = server.thread()
    asked = {
        one["value"]: one["id"] for one in server.sdk.runs.wait(thread, "both", input={})["__interrupt__"]
    }
    server.sdk.runs.wait(thread, "both", command={"resume": {asked["Send it?"]: "yes"}})
    with pytest.raises(ConflictError, match="not open"):
        server.sdk.runs.create(thread, "both", command={"resume": {asked["Send it?"]: "again"}})
    ended = server.sdk.runs.wait(thread, "both", command={"resume": {asked["Archive it?"]: "no"}})
    assert (sorted(ended["log"]), graphs.SENT) == (["no", "yes"], ["yes"])


def test_the_tree_names_the_run_at_work_and_not_one_in_the_queue(server, gate):
    thread = server.thread()
    first, second = (server.sdk.runs.create(thread, "steps", input=gate.input)["run_id"] for _ in range(2))
    assert server.get(f"/threads/{thread}/tree")["run"]["run_id"] == first
    gate.opened.set()
    server.sdk.runs.join(thread, second)
    assert server.get(f"/threads/{thread}/tree")["run"]["run_id"] == second


def test_many_streams_at_once(server, engine):
    runs = range(100 if engine == "elsewhen" else 25)

    async def stream_all():
        async with get_client(url=server.url, api_key=None) as client:

            async def one(n):
                thread = (await client.threads.create())["thread_id"]
                parts = [part async for part in client.runs.stream(thread, "steps", input={"log": [n]})]
                return parts[-1].data

            return await asyncio.gather(*map(one, runs))

    assert asyncio.run(stream_all()) == [{"log": [n, *WHOLE]} for n in runs]
    assert server.get("/verify")["ok"]
