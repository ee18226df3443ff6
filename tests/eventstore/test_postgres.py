"""What only the PostgreSQL backend has to get right. test_backends.py holds the rest of its contract."""

import os
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from elsewhen.eventstore import (
    ConflictError,
    Erased,
    NotAStore,
    Refused,
    StorageFailure,
    Store,
    erase_thread,
    remove_commits,
)
from elsewhen.eventstore.backends import PAGE_BYTES
from tests.postgres import execute, free_port, require_program, running_pooler

from .support import line, put, queue, tips
from .unreliable import Relay


@pytest.fixture
def store(postgres_url):
    with Store.open(postgres_url) as opened:
        yield opened


@pytest.fixture
def other(postgres_url):
    """The same store, as another machine has it."""
    with Store.open(postgres_url) as opened:
        yield opened


@pytest.fixture
def relay(postgres, postgres_url):
    relay = Relay(postgres_url, postgres.port)
    yield relay
    relay.close()


def numbers(thread):
    return [checkpoint.values()["n"] for checkpoint in thread.history(oldest_first=True)]


def test_workers_that_start_together_make_one_store(postgres_url):
    together = threading.Barrier(6)

    def start(_):
        together.wait()
        with Store.open(postgres_url) as store:
            return store.identity.id

    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(start, range(6)))) == 1
    schemas = execute(postgres_url, "SELECT DISTINCT schemaname FROM pg_stat_user_tables")
    assert schemas == [("elsewhen",)]


def test_each_schema_is_a_store_of_its_own(store, postgres_url):
    store.thread("t", create=True)
    url = f"{postgres_url}?schema=Team-B&application_name=b&pool_size=2"
    with pytest.raises(NotAStore, match="Team-B"):
        Store.open(url, create=False)
    with Store.open(url) as second:
        assert second.find("t") is None
        second.backend.purge(lambda size: None)


def test_no_cache_hides_what_another_machine_did(store, other):
    ours = store.thread("t", create=True)
    first = put(ours, None, {"n": 1})
    late = ours.writer(ours.head())
    theirs = other.thread("t")
    second = put(theirs, theirs.head(), {"n": 2})
    assert ours.head().hash == second.hash
    lost = queue(late, first, {"n": 3})
    with pytest.raises(ConflictError):
        late.flush()
    assert tips(theirs) == {"main": second.hash, "fork-1": lost.hash}


def test_a_refusal_is_never_based_on_old_rows(store, other):
    ours = store.thread("t", create=True)
    version = other.thread("t").set_note("lease", "theirs", version=ours.set_note("lease", "ours", version=0))
    ours.set_note("lease", "ours again", version=version)
    erase_thread(other.thread("t"))
    with pytest.raises(Erased):
        ours.set_note("lease", "too late")
    assert store.start_thread("t").pack.number != ours.pack.number


def test_a_write_that_only_reads_or_raises_sees_the_latest_rows(store, other):
    def read(txn):
        return txn.get("meta", b"k")

    assert store.backend.write(0, read) is None
    other.backend.write(0, lambda txn: txn.put("meta", b"k", b"\0"))
    assert store.backend.write(0, read) == b"\0"
    other.backend.write(0, lambda txn: txn.put("meta", b"k", b"\2"))
    assert store.backend.write(0, lambda txn: 4 / read(txn)[0]) == 2


def test_a_locked_chain_holds_up_no_other(store, other):
    threads = [store.thread(f"t{n}", create=True) for n in range(8)]
    stuck, free = threads[0], next(thread for thread in threads if thread.chain != threads[0].chain)
    locked, done = threading.Event(), threading.Event()

    def dawdle(txn):
        txn.lock()
        locked.set()
        assert done.wait(60)

    with ThreadPoolExecutor(2) as pool:
        holding = pool.submit(other.backend.write, stuck.chain, dawdle)
        locked.wait()
        waiting = pool.submit(line, stuck, [{"n": 1}])
        for n in range(20):
            line(free, [{"n": n}])
        assert not waiting.done()
        done.set()
        holding.result()
    assert (numbers(stuck), len(numbers(free))) == ([1], 20)


def test_a_worker_that_freezes_with_a_lock_would_be_cut_off(store):
    def timeout(txn):
        txn.lock()
        return txn.locked.execute("SHOW idle_in_transaction_session_timeout").fetchone()

    assert store.backend.write(0, timeout) == ("1min",)


def test_a_step_is_one_round_trip(relay):
    with Store.open(relay.url) as store:
        thread = store.thread("t", create=True)
        writer, tip, before = thread.writer(), None, relay.round_trips
        for n in range(10):
            tip = queue(writer, tip, {"n": n})
            writer.flush()
        assert relay.round_trips - before == 10


@pytest.mark.parametrize("overtaken", [False, True])
@pytest.mark.parametrize("lose", ["request", "answer", "delay"])
def test_a_commit_whose_connection_broke_is_stored_once(relay, other, lose, overtaken):
    with Store.open(relay.url) as store:
        thread = store.thread("t", create=True)
        line(thread, [{"n": 1}])
        relay.break_at(b".apply(", lose, lambda: overtaken and other.thread("t").set_note("busy", True))
        line(thread, [{"n": 2}])
        assert relay.broken.is_set()
        if lose == "delay":
            relay.deliver_delayed()
        line(thread, [{"n": 3}])
    assert numbers(other.thread("t")) == [1, 2, 3]
    assert list(tips(other.thread("t"))) == ["main"]


@pytest.mark.parametrize(
    ("marker", "lose"), [(b"COMMIT\0", "request"), (b"COMMIT\0", "answer"), (b"FOR UPDATE", "answer")]
)
def test_a_commit_large_enough_to_lock_is_stored_once_too(relay, marker, lose):
    large = os.urandom(PAGE_BYTES)
    with Store.open(relay.url) as store:
        thread = store.thread("t", create=True)
        relay.break_at(marker, lose)
        line(thread, [{"n": 1}, {"n": large}, {"n": 3}])
        assert relay.broken.is_set()
        assert numbers(thread) == [1, large, 3]


def test_a_commit_that_the_server_refuses_is_not_acknowledged(store, postgres_url):
    thread = store.thread("t", create=True)
    execute(
        postgres_url,
        """CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no room'; END $$;
        CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON elsewhen.rows INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION refuse()""",
    )
    with pytest.raises(StorageFailure, match="no room"):
        line(thread, [{"n": 1}])
    execute(postgres_url, "DROP FUNCTION refuse CASCADE")
    line(thread, [{"n": 2}])
    assert numbers(thread) == [2]


def test_an_outage_past_the_bound_is_an_error_and_the_store_recovers(postgres, postgres_url):
    with Store.open(postgres_url + "?retry_seconds=0.2") as store:
        thread = store.thread("t", create=True)
        tip = put(thread, None, {"n": 1})
        writer = thread.writer(tip)
        queue(writer, tip, {"n": "lost"})
        postgres.stop()
        with pytest.raises(StorageFailure, match=r"(?s)refused.*whole or not at all"):
            writer.flush()
        postgres.start()
        line(thread, [{"n": 2}])
        assert numbers(thread) == [1, 2]


def test_it_works_after_fork(store):
    thread = store.thread("t", create=True)
    line(thread, [{"n": 1}])
    if (child := os.fork()) == 0:
        try:
            line(thread, [{"n": 2}])
            store.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    line(thread, [{"n": 3}])
    assert numbers(thread) == [1, 2, 3]


def test_it_works_behind_a_transaction_pooler(postgres, postgres_url):
    require_program("pgbouncer", "pgbouncer")

    def work(name):
        with Store.open(url) as store:
            thread = store.thread(name, create=True)
            commits = [line(thread, [{"n": n}])[0] for n in range(12)]
            remove_commits(thread, [commit.id for commit in commits[:10]])
            return numbers(thread)

    with running_pooler(postgres, postgres_url) as url, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, "abcd")) == [[10, 11]] * 4


def failure(url, kind=StorageFailure):
    """All that a traceback would show."""
    with pytest.raises(kind) as caught, Store.open(url) as store:
        store.thread("t", create=True)
    return "".join(traceback.format_exception(caught.value))


def test_a_failure_to_connect_names_the_cause_and_never_the_password(postgres, postgres_url):
    causes = {
        postgres_url.replace(postgres.password, "hunter2"): "password authentication failed",
        postgres_url.replace(f":{postgres.port}/", f":{free_port()}/"): "Connection refused",
        postgres.url("absent"): '"absent" does not exist',
        f"postgresql://127.0.0.1:{postgres.port}/postgres?user=tester&password=hunter2": "authentication",
    }
    for url, cause in causes.items():
        shown = failure(url)
        assert cause in shown and "hunter2" not in shown and postgres.password not in shown


@pytest.mark.parametrize("password", ["a@hunter2", "hunter2/a", "1/hunter2", "hunter2%zz", "1/a?hunter2"])
def test_an_unescaped_password_is_explained_and_not_shown(postgres, password):
    shown = failure(postgres.url().replace(postgres.password, password), NotAStore)
    assert "%40" in shown and "hunter2" not in shown


def test_a_role_needs_only_the_documented_privileges(postgres, postgres_url):
    role = "worker"
    execute(postgres_url, f"CREATE ROLE {role} LOGIN PASSWORD '{postgres.password}'")
    url = postgres_url.replace("tester", role)
    assert "permission denied for database" in failure(url)
    Store.open(postgres_url).close()
    assert "USAGE on schema elsewhen" in failure(url)
    execute(postgres_url, f"GRANT USAGE ON SCHEMA elsewhen TO {role}")
    execute(postgres_url, f"GRANT SELECT ON ALL TABLES IN SCHEMA elsewhen TO {role}")
    with Store.open(url) as reader:
        assert list(reader.threads()) == []
    assert "permission denied for table" in failure(url)
    execute(postgres_url, f"GRANT INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA elsewhen TO {role}")
    with Store.open(url) as worker:
        erase_thread(worker.thread("t", create=True))
        with pytest.raises(Refused, match="owner"):
            worker.backend.purge(lambda size: None)


def test_purging_leaves_nothing_of_an_erased_thread_in_the_databases_files(postgres, postgres_url):
    def files_hold(secret):
        execute(postgres_url, "CHECKPOINT")
        [(oid,)] = execute(postgres_url, "SELECT oid FROM pg_database WHERE datname = current_database()")
        return any(secret in path.read_bytes() for path in (postgres.folder / f"data/base/{oid}").iterdir())

    with Store.open(postgres_url + "?retry_seconds=0.2") as store, psycopg.connect(postgres_url) as report:
        thread = store.thread("customer-4711", create=True)
        line(thread, [{"n": "the-marker"}])
        execute(postgres_url, "ANALYZE elsewhen.rows")
        report.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        erase_thread(thread)
        with pytest.raises(Refused, match="can still see"):
            store.backend.purge(lambda size: None)
        assert files_hold(b"the-marker")
        report.rollback()
        store.backend.purge(lambda size: None)
    assert not any(map(files_hold, [b"the-marker", b"customer-4711", thread.pack.key]))
