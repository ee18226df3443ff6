"""Requests, with another server's run starting or ending at any moment of them."""

import asyncio

import attrs
import httpx
import pytest

from elsewhen.eventstore import Cache, erase_thread, now
from elsewhen.tools.server import create_app
from elsewhen.tools.server.records import Run, RunLog
from tests.eventstore.overtaking import each_moment
from tests.eventstore.support import line


def runs(store):
    return RunLog(store.thread("t", create=True), Cache(1), ())


def start(store):
    """What a server writes for a run that gets halfway."""
    run = Run(
        graph="g", status="running", strategy="reject", metadata={}, request={}, server=b"", lease=now()
    )
    runs(store).add(lambda ahead: run)
    line(store.thread("t"), [{"got": "halfway"}], next=("last",))


def finish(store):
    line(store.thread("t"), [{"got": "to the end"}])
    runs(store).change(runs(store).last(), lambda run: attrs.evolve(run, status="success"))


def whole_run(store):
    start(store)
    finish(store)


def asking(method, path):
    async def ask(store):
        transport = httpx.ASGITransport(create_app(store))  # In process: no connection is made.
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await client.request(method, path)

    return lambda store: asyncio.run(ask(store))


starting_or_ending = pytest.mark.parametrize(
    ("prepare", "change"), [(whole_run, start), (start, finish)], ids=["starting", "ending"]
)


@starting_or_ending
def test_a_thread_is_busy_or_has_its_final_values(prepare, change):
    for _, reply in each_moment(prepare, change, asking("GET", "/threads/t")):
        shown = reply.json()
        assert shown["status"] == "busy" or (shown["status"], shown["values"]) == (
            "idle",
            {"got": "to the end"},
        )


@starting_or_ending
def test_a_listed_thread_is_running_or_finished(prepare, change):
    for _, reply in each_moment(prepare, change, asking("GET", "/threads")):
        [row] = reply.json()["threads"]
        assert row["status"] == "running" or (row["status"], row["next"]) == ("finished", [])


def test_head_is_at_the_tip_of_its_branch():
    for _, reply in each_moment(start, finish, asking("GET", "/threads/t/branches")):
        assert reply.json()["branches"] == {"main": reply.json()["head"]}


def test_a_rollback_that_comes_too_late_is_refused(store, monkeypatch):
    def overtaken(log, run_id, get=RunLog.get):
        found = get(log, run_id)
        finish(store)
        return found

    start(store)
    monkeypatch.setattr(RunLog, "get", overtaken)
    reply = asking("POST", f"/threads/t/runs/{runs(store).last().id}/cancel?action=rollback")(store)
    assert (reply.status_code, "already ended" in reply.text) == (409, True)


@pytest.mark.parametrize("path", ["", "/state", "/history", "/tree", "/steps/HEAD", "/blame"])
def test_a_thread_that_is_erased_meanwhile_is_not_found(path):
    def erase(store):
        erase_thread(store.thread("t"))

    for _, reply in each_moment(start, erase, asking("GET", f"/threads/t{path}")):
        assert reply.status_code in (200, 404)
