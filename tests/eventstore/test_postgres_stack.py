"""Everything above the backend, on PostgreSQL: both engines, the audit functions, and crashes in mid-run."""

import importlib
import itertools
import operator
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from typing import Annotated, TypedDict

import pytest

from elsewhen.eventstore import ConflictError, Store, WrongKey, audit
from elsewhen.eventstore.history import values
from elsewhen.graph import END, START, StateGraph
from tests.postgres import execute

from .support import line


class State(TypedDict):
    log: Annotated[list, operator.add]


def config(thread):
    return {"configurable": {"thread_id": thread}, "recursion_limit": 10_000}


def approval(engine, store, sent):
    if engine == "langgraph":
        from elsewhen.tools.langgraph import ElsewhenSaver

        store = ElsewhenSaver(store)
    graph = importlib.import_module(f"{engine}.graph")
    types = importlib.import_module("langgraph.types") if engine == "langgraph" else graph

    def send(state):
        sent.append(types.interrupt("Send it?"))
        return {"log": [sent[-1]]}

    builder = graph.StateGraph(State).add_sequence(
        [("draft", lambda _: {"log": ["drafted"]}), ("send", send)]
    )
    return builder.add_edge(graph.START, "draft").compile(checkpointer=store), types.Command


@pytest.mark.parametrize("engine", ["elsewhen", "langgraph"])
def test_one_machine_continues_and_forks_anothers_run(postgres_url, engine):
    with Store.open(postgres_url) as here, Store.open(postgres_url) as there:
        (first, command), (second, _) = approval(engine, here, []), approval(engine, there, [])
        first.invoke({"log": []}, config("t"))
        paused = first.get_state(config("t"))
        assert second.invoke(command(resume="yes"), config("t")) == {"log": ["drafted", "yes"]}
        assert first.get_state(config("t")).next == ()
        first.update_state(paused.config, {"log": ["corrected"]})
        assert second.get_state(config("t")).values == {"log": ["drafted", "corrected"]}
        assert audit.verify(here).problems == []


def test_two_machines_answer_at_once_and_the_node_runs_once(postgres_url):
    def answer(app):
        try:
            app.invoke(command(resume="yes"), config(thread))
        except ConflictError:
            return "refused"

    with Store.open(postgres_url) as here, Store.open(postgres_url) as there, ThreadPoolExecutor(2) as pool:
        sent = []
        (first, command), (second, _) = approval("elsewhen", here, sent), approval("elsewhen", there, sent)
        for thread in "abcdefgh":
            first.invoke({"log": []}, config(thread))
            list(pool.map(answer, [first, second]))
        assert sent == ["yes"] * 8


def filled(store):
    for name in "abcdef":
        line(store.thread(name, create=True), [{"n": f"secret {name}{n}"} for n in range(5)])
    return store


def test_one_thread_is_checked_against_an_anchor_on_its_own_chain(postgres_url):
    with filled(Store.open(postgres_url)) as store:
        made, chain = audit.anchor(store), store.thread("a").chain
        lost = next(thread for thread in store.threads() if thread.chain != chain)
        execute(
            postgres_url,
            "DELETE FROM elsewhen.rows WHERE substr(key, 1, 3) = %s",
            [b"j" + lost.chain.to_bytes(2)],
        )
        result = audit.verify(store, "a", anchors=[made])
        assert result.ok and (result.entries, result.newer_than_anchor) == (6, 0)
        assert "cut short" in audit.verify(store, lost.name, anchors=[made]).problems[0].message


def test_an_encrypted_store_is_pruned_erased_and_still_verifies(postgres_url):
    with filled(Store.open(postgres_url, key="k" * 16)) as store:
        earlier = audit.anchor(postgres_url)
        audit.prune(store, "a", keep_last=2)
        assert not audit.erase(store, "b", message="asked to").purged
        audit.gc(store)
        result = audit.verify(store, anchors=[earlier])
        assert (result.problems, result.commits) == ([], 22)
    assert not any(
        b"secret" in value for (value,) in execute(postgres_url, "SELECT value FROM elsewhen.rows")
    )
    with pytest.raises(WrongKey):
        Store.open(postgres_url)


def test_rows_changed_with_sql_are_found_and_an_index_is_repaired(postgres_url):
    with filled(Store.open(postgres_url)) as store:
        thread = store.thread("c")
        execute(postgres_url, "DELETE FROM elsewhen.rows WHERE key = %s", [b"i" + thread.key])
        assert audit.repair(store) and audit.verify(store).ok
        assert store.thread("c").head().values() == {"n": "secret c4"}
        execute(postgres_url, "DELETE FROM elsewhen.rows WHERE key = %s", [b"r" + thread.pack.record_key(3)])
        assert {finding.thread for finding in audit.verify(store).problems} == {"c"}


def test_a_backup_in_a_folder_can_be_worked_on(postgres_url, tmp_path):
    with filled(Store.open(postgres_url)) as store:
        audit.backup(store, tmp_path / "copy")
        earlier = audit.anchor(store)
    with filled(Store.open(tmp_path / "copy")) as copy:
        result = audit.verify(copy, anchors=[earlier])
        assert (result.problems, result.commits) == ([], 60)


def work(url, own_thread, log):
    """Run for ever, on a thread of its own and a shared one, and log each acknowledged step."""
    store, numbers = Store.open(url), itertools.count()

    def run(thread):
        def step(state):
            if marks:  # A step starts only when the one before it is durable.
                os.write(log, f"{thread} {marks[-1]}\n".encode())
            marks.append(f"{os.getpid()}-{next(numbers)}")
            time.sleep(0.01)
            return {"mark": marks[-1]}

        marks = []
        builder = StateGraph(TypedDict("Marked", {"mark": str})).add_node(step).add_edge(START, "step")
        builder.add_conditional_edges("step", lambda state: END if len(marks) > 4 else "step")
        builder.compile(checkpointer=store).invoke({"mark": ""}, config(thread))

    while True:
        run(own_thread)
        with suppress(ConflictError):
            run("shared")


def test_eight_racing_workers_are_killed_and_the_database_crashes(postgres, postgres_url, tmp_path):
    def start(n):
        log = tmp_path / f"{n}.log"
        with log.open("w") as file:
            worker = get_context("fork").Process(target=work, args=(postgres_url, f"t{n}", file.fileno()))
            worker.start()
        return worker, log

    def let_each_work():
        for worker, log, goal in [(worker, log, log.stat().st_size + 200) for worker, log in workers]:
            while log.stat().st_size < goal:
                assert worker.is_alive()
                time.sleep(0.01)

    workers = [start(n) for n in range(8)]
    try:
        for outage in postgres.kill, postgres.stop:
            let_each_work()
            victim, _ = workers.pop()
            victim.kill()
            victim.join()
            outage()
            postgres.start()
        let_each_work()
    finally:
        for worker, _ in workers:
            worker.kill()
            worker.join()
    acknowledged = {
        tuple(line.split()) for log in tmp_path.glob("*.log") for line in log.read_text().splitlines()
    }
    with Store.open(postgres_url) as store:
        steps = [
            (thread.name, values(checkpoint)["mark"])
            for thread in store.threads()
            for checkpoint in thread.history()
            if checkpoint.commit.source == "loop" and values(checkpoint)["mark"]
        ]
        assert len(steps) == len(set(steps))
        assert acknowledged <= set(steps)
        assert len(store.thread("shared").refs()) > 1
        assert audit.verify(store).problems == []
