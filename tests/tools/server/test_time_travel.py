"""The unmodified client, sync and async: run, look back, replay and fork."""

import asyncio

import pytest
from langgraph_sdk import get_client, get_sync_client
from langgraph_sdk.errors import NotFoundError, UnprocessableEntityError

QUESTION = {"messages": {"type": "human", "content": "Multiply 2 and 3"}}


def answer(parts):
    return [part.data for part in parts if part.event == "values"][-1]["messages"][-1]["content"]


def corrected(state):
    return {
        "messages": {
            "type": "human",
            "content": "Multiply 3 and 3",
            "id": state["values"]["messages"][0]["id"],
        }
    }


def test_the_sync_client_replays_and_forks(server):
    with get_sync_client(url=server.url, api_key=None) as client:
        thread = client.threads.create()["thread_id"]
        assert answer(client.runs.stream(thread, "agent", input=QUESTION)) == "The result is 6"
        past = client.threads.get_history(thread)[-2]
        assert past["next"] == ["assistant"]
        assert (
            answer(client.runs.stream(thread, "agent", checkpoint_id=past["checkpoint_id"]))
            == "The result is 6"
        )
        fork = client.threads.update_state(thread, corrected(past), checkpoint_id=past["checkpoint_id"])
        assert (
            answer(client.runs.stream(thread, "agent", checkpoint_id=fork["checkpoint_id"]))
            == "The result is 9"
        )
        assert len(client.threads.get_history(thread, limit=100)) == 13
        assert len(client.threads.get_state(thread)["values"]["messages"]) == 4


def test_the_async_client_replays_and_forks(server):
    async def travel():
        async with get_client(url=server.url, api_key=None) as client:

            async def run(**options):
                return answer([part async for part in client.runs.stream(thread, "agent", **options)])

            thread = (await client.threads.create())["thread_id"]
            original = await run(input=QUESTION)
            past = (await client.threads.get_history(thread))[-2]
            replayed = await run(checkpoint_id=past["checkpoint_id"])
            fork = await client.threads.update_state(thread, corrected(past), checkpoint=past["checkpoint"])
            return original, replayed, await run(checkpoint=fork["checkpoint"])

    assert asyncio.run(travel()) == ("The result is 6", "The result is 6", "The result is 9")


def test_history_pages_with_each_form_of_before(server):
    thread = server.thread()
    server.sdk.runs.wait(thread, "agent", input=QUESTION, metadata={"team": "blue"})
    states = server.sdk.threads.get_history(thread)
    second = states[1]["checkpoint"]
    for before in (second["checkpoint_id"], second, {"configurable": second}):
        assert server.sdk.threads.get_history(thread, before=before, limit=2) == states[2:4]
    assert server.sdk.threads.get_history(thread, metadata={"source": "input", "team": "blue"}) == states[-1:]
    assert server.sdk.threads.get_history(thread, checkpoint=second) == states[1:2]
    assert server.sdk.threads.get_state(thread, checkpoint=second) == states[1]
    assert states[0]["parent_checkpoint"] == second


def test_a_hash_names_a_checkpoint(server):
    thread = server.thread()
    server.sdk.runs.wait(thread, "steps", input={"log": []})
    earlier = server.store.thread(thread).head().parent().hash
    assert server.sdk.threads.get_state(thread, checkpoint_id=earlier)["next"] == ["second"]
    assert server.sdk.runs.wait(thread, "steps", checkpoint_id=earlier) == {"log": ["first", "second"]}


def test_an_unknown_checkpoint_is_not_found_and_changes_nothing(server):
    thread = server.thread()
    server.sdk.runs.wait(thread, "agent", input=QUESTION)
    length = server.store.thread(thread).summary().length
    for call in (
        lambda: server.sdk.threads.get_state(thread, checkpoint_id="nope"),
        lambda: server.sdk.threads.get_history(thread, before="nope"),
        lambda: server.sdk.threads.update_state(thread, QUESTION, checkpoint_id="nope"),
        lambda: list(server.sdk.runs.stream(thread, "agent", checkpoint_id="nope")),
    ):
        with pytest.raises(NotFoundError, match="no checkpoint 'nope'"):
            call()
    assert server.store.thread(thread).summary().length == length


def test_an_edit_that_the_graph_refuses_is_a_bad_request(server):
    thread = server.thread()
    server.sdk.runs.wait(thread, "steps", input={"log": []})
    with pytest.raises(UnprocessableEntityError, match="ghost"):
        server.sdk.threads.update_state(thread, {"log": ["x"]}, as_node="ghost")
    with pytest.raises(UnprocessableEntityError, match="TypeError"):
        server.sdk.threads.update_state(thread, {"log": 3})
    assert server.sdk.threads.get_state(thread)["values"] == {"log": ["first", "second"]}


def test_a_subgraph_shows_its_state_and_takes_an_answer(server):
    thread = server.thread()
    server.sdk.runs.wait(thread, "nested", input={"log": []})
    [task] = server.sdk.threads.get_state(thread)["tasks"]
    [opened] = server.sdk.threads.get_state(thread, subgraphs=True)["tasks"]
    inner = server.sdk.threads.get_state(thread, checkpoint=task["checkpoint"])
    assert inner["next"] == opened["state"]["next"] == ["send"]
    assert server.sdk.threads.get_history(thread, checkpoint=task["checkpoint"])[0]["next"] == ["send"]
    assert server.sdk.runs.wait(thread, "nested", command={"resume": "yes"})["log"] == ["yes"]


def test_an_edit_inside_a_subgraph_is_kept_or_refused(server, engine):
    thread = server.thread()
    server.sdk.runs.wait(thread, "nested", input={"log": []})
    waiting = server.get(f"/threads/{thread}/tree")["commits"][-1]
    change = {"rev": waiting["hash"], "set": [{"path": ["due"], "value": "2027-04-01"}], "message": "late"}
    edited = server.post(f"/threads/{thread}/edit", **change)["commit"]
    server.sdk.runs.wait(thread, "nested", checkpoint_id=edited["id"])
    assert server.sdk.runs.wait(thread, "nested", command={"resume": "yes"})["due"] == "2027-04-01"

    # Once the subgraph has ended, LangGraph can only start it over.
    replay = {"assistant_id": "nested", "checkpoint_id": edited["id"]}
    for route, body in ("edit", change), ("runs/wait", replay):
        reply = server.http.post(f"/threads/{thread}/{route}", json=body)
        assert reply.status_code == (422 if engine == "langgraph" else 200)


def test_states_read_the_same_without_the_code(server, viewer):
    thread = server.thread()
    server.sdk.runs.wait(thread, "approval", input={"log": ["asked"]})
    for shown, stored in zip(
        server.sdk.threads.get_history(thread), viewer.sdk.threads.get_history(thread), strict=True
    ):
        assert {"log": []} | stored["values"] == shown[
            "values"
        ]  # Only the code knows a key's starting value.
        for key in ("next", "checkpoint", "parent_checkpoint"):
            assert stored[key] == shown[key]
    [question] = viewer.sdk.threads.get_state(thread)["interrupts"]
    assert question["value"] == "Send it?"
    with pytest.raises(UnprocessableEntityError, match="needs the graph"):
        viewer.sdk.threads.update_state(thread, {"log": ["x"]})
