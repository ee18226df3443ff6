"""The routes that LangGraph's API lacks."""

import datetime
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from elsewhen.eventstore import history, remove_commits
from elsewhen.graph import START, StateGraph

from . import graphs
from .conftest import serving


@pytest.fixture
def asking(server):
    """The path of a thread that waits before `send`."""
    thread = server.thread()
    server.sdk.runs.wait(thread, "approval", input={"log": ["hello"]})
    return f"/threads/{thread}"


def test_threads_are_listed_by_name_and_status(server, viewer, gate):
    names = ["Listed/done", "listed/asking", "listed/held"]
    server.sdk.runs.wait(names[0], "steps", input={}, if_not_exists="create")
    server.sdk.runs.wait(names[1], "approval", input={}, if_not_exists="create")
    server.sdk.runs.create(names[2], "steps", input=gate.input, if_not_exists="create")
    assert gate.reached.wait(60)
    found = viewer.get("/threads", q="LISTED/", limit=2)
    assert found["total"] == 3
    assert [(row["thread_id"], row["status"]) for row in found["threads"]] == [
        (names[2], "running"),
        (names[1], "waiting"),
    ]
    assert [
        row["thread_id"] for row in viewer.get("/threads", q="listed/", status="finished")["threads"]
    ] == names[:1]


def test_the_tree_sends_each_commit_once_as_it_comes(server, viewer, asking):
    tree = viewer.get(f"{asking}/tree")
    assert [commit["label"] for commit in tree["commits"]] == ["input", "before draft", "before send"]
    assert (tree["status"], tree["graph"], tree["branches"]) == (
        "waiting",
        None,
        {"main": tree["commits"][-1]["hash"]},
    )
    assert server.get(f"{asking}/tree")["graph"] == "approval"
    assert viewer.get(f"{asking}/tree", after=tree["cursor"], wait=0.01)["commits"] == []
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(viewer.get, f"{asking}/tree", after=tree["cursor"], wait=25)
        server.post(f"{asking}/runs/wait", assistant_id="approval", command={"resume": "yes"})
        first = waiting.result(10)
    rest = viewer.get(f"{asking}/tree", after=first["cursor"])
    assert [commit["label"] for commit in first["commits"] + rest["commits"]] == ["before archive"]
    assert (rest["reset"], rest["run"]["status"]) == (False, "success")
    thread = server.store.thread(asking.rpartition("/")[2])
    remove_commits(thread, [thread.head().parent().id])
    assert viewer.get(f"{asking}/tree", after=rest["cursor"])["reset"]


def test_a_step_shows_what_changed_and_who_wrote_it(viewer, asking):
    step = viewer.get(f"{asking}/steps/after:draft")
    assert step["values"] == {"log": ["hello"], "due": "2027-03-01"}
    assert [(change["path"], change["new"]) for change in step["diff"]] == [(["due"], "2027-03-01")]
    blame = viewer.get(f"{asking}/blame", rev=step["commit"]["hash"])
    assert {row["path_text"]: row["author"] for row in blame} == {"due": "draft", "log[0]": "input"}
    assert [(question["node"], question["value"]) for question in step["questions"]] == [("send", "Send it?")]
    assert [event["kind"] for event in step["pending"]] == ["question"]
    assert viewer.get(f"{asking}/diff", a="HEAD~1")["diff"] == step["diff"]
    assert [row["author"] for row in viewer.get(f"{asking}/blame", path="due")] == ["draft"]
    assert viewer.http.get(f"{asking}/steps/before:ghost").status_code == 404


def test_a_graphs_shape_is_known_or_observed(server, viewer, asking):
    def edges(shape):
        return {(edge["source"], edge["target"]) for edge in shape["edges"]}

    observed = edges(viewer.get(f"{asking}/graph"))
    assert observed == {("__start__", "draft"), ("draft", "send")}
    assert observed < edges(server.get(f"{asking}/graph"))


def test_an_edit_sets_fields_exactly_and_keeps_the_original(server, asking):
    server.post(f"{asking}/runs/wait", assistant_id="approval", command={"resume": "yes"})
    original = server.get(f"{asking}/branches")["head"]
    changes = [{"path": ["due"], "value": "2027-04-02"}, {"path": ["log", 0], "value": "hi"}]
    assert server.http.post(f"{asking}/edit", json={"set": changes, "message": " "}).status_code == 422
    made = server.post(f"{asking}/edit", rev="before:send", set=changes, message="wrong month")
    assert (made["branch"], made["original"]["branch"], made["commit"]["message"]) == (
        "fork-1",
        "main",
        "wrong month",
    )
    head = server.store.thread(asking.rpartition("/")[2]).head()
    assert history.values(head) == {"due": datetime.date(2027, 4, 2), "log": ["hi"]}
    assert server.post(f"{asking}/checkout", rev="main")["head"] == original
    assert server.get(f"{asking}/state")["values"]["log"] == ["hello", "yes"]


def test_a_plan_says_what_would_run(server, asking):
    server.post(f"{asking}/runs/wait", assistant_id="approval", command={"resume": "yes"})
    plan = server.get(f"{asking}/plan", rev="before:draft")
    assert all(word in plan["text"] for word in ("draft", "send", "Send it?"))


def test_a_thread_verifies(viewer, asking):
    assert viewer.get(f"{asking}/verify").items() >= {"ok": True, "threads": 1, "commits": 3}.items()


def test_the_description_is_complete_and_refers_only_to_itself(viewer):
    reply = viewer.http.get("/openapi.json")
    description = reply.json()
    for kind, name in re.findall(r'"#/components/(\w+)/(\w+)"', reply.text):
        assert name in description["components"][kind]
    assert all(
        operation["summary"] for methods in description["paths"].values() for operation in methods.values()
    )
    parameters = description["paths"]["/threads/{thread_id}/diff"]["get"]["parameters"]
    assert {one["name"]: one["required"] for one in parameters} == {"thread_id": True, "a": True, "b": False}


def test_a_replay_pauses_before_an_effect_until_it_is_allowed(store):
    sent = []
    builder = StateGraph(graphs.Log).add_node(
        "mail", lambda state: sent.append(1), effects="e-mails the broker"
    )
    with serving(store, {"mail": builder.add_edge(START, "mail")}) as server:
        server.sdk.runs.wait(thread := server.thread(), "mail", input={"log": []})
        before = server.sdk.threads.get_history(thread)[1]["checkpoint_id"]
        effects = server.get(f"/threads/{thread}/plan", rev=before)["effects"]
        assert effects == [{"node": "mail", "effect": "e-mails the broker"}]
        [pause] = server.sdk.runs.wait(thread, "mail", checkpoint_id=before)["__interrupt__"]
        assert ("e-mails the broker" in pause["value"], sent) == (True, [1])
        server.sdk.runs.wait(thread, "mail", params={"repeat_effects": True})
        assert sent == [1, 1]
