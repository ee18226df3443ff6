"""Servers that share a store, stop and die."""

import contextlib
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from elsewhen.eventstore import StorageFailure, Store, Thread, leases, now
from elsewhen.tools.server import Limits, records

from . import graphs
from .conftest import connected, serving

WHOLE = ["first", "second"]

DOOMED = """
import sys
from elsewhen.eventstore import Store
from elsewhen.tools.server import Limits, create_app, serve
from tests.tools.server import graphs

graphs.GATES["shut"] = graphs.Gate()
app = create_app(Store.open(sys.argv[1]), graphs.build("elsewhen"), limits=Limits(lease=1))
serve(app, port=0, ready=lambda url: print(url, flush=True))
"""


@pytest.fixture(scope="module", params=["lmdb", "postgres"])
def location(request, tmp_path_factory):
    if request.param == "lmdb":
        return str(tmp_path_factory.mktemp("shared"))
    return request.getfixturevalue("postgres").new_database()


@contextlib.contextmanager
def server_on(location, **options):
    with Store.open(location) as store, serving(store, graphs.build("elsewhen"), **options) as server:
        yield server


@pytest.fixture(scope="module")
def pair(location):
    with server_on(location) as one, server_on(location) as other:
        yield one, other


def test_either_reports_follows_and_queues_behind_the_others_run(pair, gate):
    one, other = pair
    thread = one.thread()
    run = one.sdk.runs.create(thread, "steps", input=gate.input)["run_id"]
    assert gate.reached.wait(60)
    assert other.sdk.runs.get(thread, run)["status"] == "running"
    assert other.http.post(f"/threads/{thread}/state", json={"values": {}}).status_code == 409
    queued = other.sdk.runs.create(thread, "steps", input={"log": ["queued"]})["run_id"]
    following = other.sdk.runs.join_stream(thread, run)
    assert next(following).data["log"] == ["first"]
    gate.opened.set()
    assert list(following)[-1].data["log"] == other.sdk.runs.join(thread, run)["log"] == WHOLE
    assert one.sdk.runs.join(thread, queued)["log"] == [*WHOLE, "queued", *WHOLE]


def test_either_cancels_the_others_run(pair, gate):
    one, other = pair
    thread = one.thread()
    one.sdk.runs.wait(thread, "steps", input={})
    run = one.sdk.runs.create(thread, "steps", input=gate.input)["run_id"]
    assert gate.reached.wait(60)
    other.sdk.runs.cancel(thread, run, wait=True, action="rollback")
    assert one.sdk.runs.get(thread, run)["status"] == "interrupted"
    assert other.sdk.threads.get_state(thread)["values"] == {"log": WHOLE}


def test_two_simultaneous_answers_run_the_node_once(pair, gate):
    thread = pair[0].thread()
    pair[0].sdk.runs.wait(thread, "approval", input=gate.input)
    body = {"assistant_id": "approval", "command": {"resume": "yes"}}
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda server: server.http.post(f"/threads/{thread}/runs", json=body), pair))
    gate.opened.set()
    results = [
        pair[0].sdk.runs.join(thread, one.json()["run_id"]) for one in replies if one.status_code != 409
    ]
    assert [result["log"] for result in results if "__error__" not in result] == [["yes"]]
    assert graphs.SENT == ["yes"]


def test_runs_sent_to_both_take_turns(pair):
    thread = pair[0].thread()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: pair[n % 2].sdk.runs.wait(thread, "steps", input={"log": [n]}), range(6)))
    log = pair[1].sdk.threads.get_state(thread)["values"]["log"]
    assert (sorted(log[::3]), log[1::3]) == (list(range(6)), ["first"] * 6)
    assert pair[1].get("/verify")["ok"]


def test_a_killed_servers_run_is_shown_as_dead_and_continued_by_another(location, monkeypatch):
    def set_clock(moment):
        """The survivor's alone, so that it cannot take a server that is only slow for dead."""
        for module in records, leases:
            monkeypatch.setattr(module, "now", lambda: moment)

    set_clock(now())
    command, root = [sys.executable, "-c", DOOMED, location], Path(__file__).parents[3]
    with (
        server_on(location) as survivor,
        subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as process,
    ):
        try:
            with connected(None, process.stdout.readline().strip()) as doomed:
                thread = doomed.thread()
                run = doomed.sdk.runs.create(thread, "steps", input={"gate": "shut"})["run_id"]
            next(part for part in survivor.sdk.runs.join_stream(thread, run) if part.data["log"])
            entries = survivor.store.thread(thread).summary().length
            set_clock(now() + 1_300_000)  # Past the lease, which the server has to renew.
            deadline = time.monotonic() + 60
            while survivor.sdk.runs.get(thread, run)["status"] != "running":
                assert time.monotonic() < deadline
                time.sleep(0.02)
            assert survivor.store.thread(thread).summary().length == entries
        finally:
            process.kill()
        monkeypatch.undo()
        assert survivor.sdk.runs.join(thread, run)["__error__"]["error"] == "ServerDied"
        assert survivor.sdk.threads.get(thread)["status"] == "error"
        assert survivor.sdk.runs.wait(thread, "steps")["log"] == WHOLE
        assert [run["status"] for run in survivor.sdk.runs.list(thread)] == ["success", "error"]
        assert survivor.get("/verify")["ok"]


def test_threads_and_runs_survive_a_restart(tmp_path, gate):
    with server_on(tmp_path) as server:
        thread = server.thread(metadata={"a": 1})
        server.sdk.runs.create(thread, "steps", input=gate.input)
        server.sdk.runs.create(thread, "steps", input={"log": ["queued"]})
        assert gate.reached.wait(60)
    gate.opened.set()
    with server_on(tmp_path) as server:
        assert server.sdk.threads.get(thread)["metadata"]["a"] == 1
        queued, stopped = server.sdk.runs.list(thread)
        assert queued["status"] == stopped["status"] == "interrupted"
        assert server.sdk.runs.join(thread, stopped["run_id"])["__error__"]["error"] == "ServerStopped"
        assert queued["kwargs"] == {"input": {"log": ["queued"]}}
        assert server.sdk.runs.wait(thread, "steps")["log"] == WHOLE


def test_a_server_never_takes_its_own_run_for_dead(tmp_path, gate):
    with server_on(tmp_path, limits=Limits(lease=0)) as server:
        run = server.sdk.runs.create(thread := server.thread(), "steps", input=gate.input)["run_id"]
        assert gate.reached.wait(60)
        assert server.sdk.runs.get(thread, run)["status"] == "running"


def test_an_end_that_could_not_be_recorded_is_recorded_later(tmp_path, gate, monkeypatch):
    def refuse(*arguments, **options):
        raise StorageFailure("the disk is full")

    with server_on(tmp_path, limits=Limits(lease=1000)) as server:
        thread = server.thread()
        parts = server.sdk.runs.stream(thread, "steps", input=gate.input)
        run = next(parts).data["run_id"]
        with monkeypatch.context() as patch:
            patch.setattr(Thread, "set_note", refuse)
            gate.opened.set()
            assert list(parts)[-1].data["error"] == "StorageFailure"
        assert server.sdk.runs.wait(thread, "steps", input={})["log"] == WHOLE * 2
        assert server.sdk.runs.get(thread, run)["status"] == "success"


def test_the_command_serves_a_project_and_never_prints_a_key(tmp_path):
    secret = "s" * 20
    (tmp_path / "langgraph.json").write_text('{"graphs": {"counter": "./agent.py:graph"}}')
    (tmp_path / "tokens").write_text(f"dana {secret}\r\n", encoding="utf-16")
    (tmp_path / "agent.py").write_text(
        "from elsewhen.graph import START, StateGraph\n"
        "graph = StateGraph(dict).add_node('add', lambda state: {'n': state['n'] + 1})\n"
        "graph.add_edge(START, 'add')\n"
    )
    command = [sys.executable, "-c", "from elsewhen.tools.cli import main; main()", "serve"]
    options = {"cwd": tmp_path, "env": os.environ | {"ELSEWHEN_STORE": "runs"}, "text": True}
    with subprocess.Popen(
        [*command, "--port", "0", "--tokens", "tokens"], stderr=subprocess.PIPE, **options
    ) as process:
        try:
            with connected(None, re.search(r"http://\S+", process.stderr.readline())[0]) as server:
                assert server.http.get("/threads", headers={"x-api-key": "w" * 20}).status_code == 401
                server.http.headers["x-api-key"] = secret
                assert server.sdk.runs.wait("t", "counter", input={"n": 1}, if_not_exists="create") == {
                    "n": 2
                }
        finally:
            process.terminate()
        assert process.stderr.read() == "Graphs: counter\n"
    with Store.open(tmp_path / "runs") as store:
        assert store.thread("t").head().commit.actor == "dana"
