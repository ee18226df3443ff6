"""Writers that fail, are killed, run out of room and race."""

import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import sys
from functools import partial

import pytest

from elsewhen.eventstore import ConflictError, NotFound, Refused, StorageFailure, Store, history
from elsewhen.eventstore.audit import anchor, backup, erase, export_bundle, gc, prune, verify
from elsewhen.eventstore.backends import lmdb, lmdb_folder
from tests.eventstore.overtaking import each_moment

from .histories import dump, everything, line, step

FORK = multiprocessing.get_context("fork")
WRITING = {"put", "delete", "write", "_attempt", "_trim", "_resize", "purge", "replace", "_build"}


def run(store, acknowledge, size=10):
    thread = store.thread("order")
    writer = thread.writer(parent := thread.head())
    for n in range(2):
        parent = step(writer, parent, count=100 + n, padding=os.urandom(size))
        writer.flush()
        acknowledge(parent.hash)


WORK = {
    "run": run,
    "map growth": lambda store, acknowledge: run(store, acknowledge, 150_000),
    "erase": lambda store, _: erase(store, "order", message="request 7", purge=False),
    "prune": lambda store, _: prune(store, keep_last=1),
    "gc": lambda store, _: gc(store),
}


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Makes copies of one small store."""
    monkeypatch.setattr(lmdb_folder, "SMALLEST_MAP", 128 << 10)
    with Store.open(tmp_path / "original") as store:
        line(store, "order", 3)
        line(store, "other", 1)
    names = itertools.count()
    return lambda: shutil.copytree(tmp_path / "original", tmp_path / str(next(names)))


def counts(folder):
    """What the store holds, which must verify and take another write."""
    with Store.open(folder) as store:
        found = {
            name: [values["count"] for *_, values in seen[0]] for name, seen in everything(store).items()
        }
        line(store, "afterwards", 1)
        assert verify(store).problems == []
        return found


def allowed(name, fresh):
    """The states before and after the work, and between the steps of a run."""
    with Store.open(folder := fresh()) as store:
        WORK[name](store, lambda hash: None)
    old, new = counts(fresh()), counts(folder)
    return [old, new, *([old | {"order": [100, 2, 1, 0]}] if name in ("run", "map growth") else [])]


def check_outcome(folder, acknowledged, states):
    assert counts(folder) in states
    with Store.open(folder) as store:
        assert all(store.thread("order").find(hash) for hash in acknowledged)


def traced(work, folder, acknowledge, on_line):
    def trace(frame, event, argument):
        code = frame.f_code
        if code.co_filename in (lmdb.__file__, lmdb_folder.__file__) and code.co_name in WRITING:
            on_line((code.co_name, frame.f_lineno))
            return trace
        return None

    with Store.open(folder) as store:
        tracer = sys.gettrace()
        sys.settrace(trace)
        try:
            work(store, acknowledge)
        finally:
            sys.settrace(tracer)


@pytest.mark.parametrize("name", WORK)
def test_a_writer_killed_at_any_line_of_its_writing(name, fresh):
    states, lines, plain = allowed(name, fresh), [], set()
    traced(run, fresh(), lambda hash: None, lambda place: place[0] == "_attempt" or plain.add(place))
    traced(WORK[name], fresh(), lambda hash: None, lines.append)
    assert (name == "map growth") == any(function == "_resize" for function, _ in lines)
    # Each line's last visit. The lines of a plain write are left to the case of a run.
    for point in sorted(
        {place: at for at, place in enumerate(lines) if name == "run" or place not in plain}.values()
    ):
        folder, acknowledged, passed = fresh(), FORK.SimpleQueue(), itertools.count()

        def die(place, passed=passed, point=point):
            if next(passed) == point:
                os.kill(os.getpid(), signal.SIGKILL)

        (process := FORK.Process(target=traced, args=(WORK[name], folder, acknowledged.put, die))).start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        check_outcome(folder, drain(acknowledged), states)


def drain(queue):
    return [queue.get() for _ in itertools.takewhile(lambda _: not queue.empty(), itertools.count())]


@pytest.mark.parametrize("name", ["run", "erase", "prune"])
def test_a_writer_whose_nth_write_fails(name, fresh, monkeypatch):
    states = allowed(name, fresh)
    for point in itertools.count():
        folder, acknowledged, calls = fresh(), [], itertools.count()

        def failing(method, calls=calls, point=point):
            def call(*arguments):
                if next(calls) == point:
                    raise OSError("input/output error")
                return method(*arguments)

            return call

        with monkeypatch.context() as patch, Store.open(folder) as store:
            for method in ("put", "delete"):
                patch.setattr(lmdb._Transaction, method, failing(getattr(lmdb._Transaction, method)))
            try:
                WORK[name](store, acknowledged.append)
                break
            except StorageFailure:
                pass
        check_outcome(folder, acknowledged, states)
    assert point > 8


def test_a_disk_that_is_full_loses_nothing_and_leaves_nothing_behind(tmp_path):
    with Store.open(tmp_path / "store") as store:
        run_size = 300_000
        line(store, "order", 1)
        run(store, lambda hash: None, run_size)
        before, files = everything(store), set(tmp_path.rglob("*"))

    def work():
        resource.setrlimit(resource.RLIMIT_FSIZE, (run_size, run_size))
        with Store.open(tmp_path / "store") as store:
            for attempt in (
                lambda: run(store, None, run_size),
                lambda: gc(store),
                lambda: backup(store, tmp_path / "copy"),
                lambda: export_bundle(store.thread("order"), tmp_path / "bundle"),
            ):
                with pytest.raises((StorageFailure, OSError)):
                    attempt()

    (process := FORK.Process(target=work)).start()
    process.join()
    assert process.exitcode == 0 and set(tmp_path.rglob("*")) == files
    with Store.open(tmp_path / "store") as store:
        assert everything(store) == before and verify(store).ok


def racer(folder, name, start, done):
    with Store.open(folder) as store:
        start.wait()
        for n in range(15):
            thread = store.thread(name, create=True)
            writer = thread.writer(head := thread.head())
            made = step(writer, head, count=n, pid=os.getpid())
            try:
                writer.flush()
            except ConflictError as conflict:
                assert thread.ref(conflict.branch)
            done.put((name, made.hash))


@pytest.mark.parametrize("threads", [1, 8])
def test_eight_processes_race_while_it_is_verified_and_backed_up(store, tmp_path, threads):
    start, done = FORK.Barrier(9, timeout=60), FORK.SimpleQueue()
    racers = [
        FORK.Process(target=racer, args=(tmp_path / "store", f"t{n % threads}", start, done))
        for n in range(8)
    ]
    for process in racers:
        process.start()
    start.wait()
    acknowledged = [done.get()]
    for n in itertools.count():
        acknowledged += drain(done)
        pinned = anchor(store)
        backup(store, tmp_path / f"copy-{n}")
        with Store.open(tmp_path / f"copy-{n}") as copy:
            assert verify(copy, anchors=[pinned]).problems == []
            assert all(copy.thread(name).find(hash) for name, hash in acknowledged)
        assert verify(store if n else store.location).problems == []
        if not any(process.is_alive() for process in racers):
            break
    assert [process.exitcode for process in racers] == [0] * 8
    reached = set()
    for thread in store.threads():
        for ref in thread.refs():
            reached.update((thread.name, one.hash) for one in history.ancestry(thread.target(ref)))
    assert reached == {*acknowledged, *drain(done)} and len(reached) == 8 * 15


MEANWHILE = {
    "append": lambda store: line(store, "order", 1, run_id="late"),
    "new thread": lambda store: line(store, "newcomer", 1),
    "prune": lambda store: prune(store, keep_last=1),
    "erase": lambda store: erase(store, "order", message="request 7"),
    "erase and reuse": lambda store: (erase(store, "order", message="request 7"), line(store, "order", 1)),
}


def two_threads(store):
    line(store, "order", 3, run_id="early")
    line(store, "other", 1)


@pytest.mark.parametrize("name", MEANWHILE)
def test_a_write_at_any_moment_of_a_verification_raises_no_false_alarm(name):
    def problems(thread, store):
        try:
            return verify(store, thread).problems
        except NotFound:
            assert (name, thread) == ("erase", "order")
            return []

    for thread in None, "order":
        for _, result in each_moment(two_threads, MEANWHILE[name], partial(problems, thread)):
            assert result == []


@pytest.mark.parametrize("name", MEANWHILE)
def test_a_write_at_any_moment_of_a_backup_is_in_it_whole(name, tmp_path):
    def work(store):
        backup(store, folder := tmp_path / store.identity.id.hex())
        return folder

    for store, folder in each_moment(two_threads, MEANWHILE[name], work):
        with Store.open(folder) as copy:
            assert dump(copy) == dump(store)


def test_a_backup_is_private_and_overwrites_nothing(store, tmp_path):
    line(store, "order", 1)
    backup(store, tmp_path / "new" / "copy")
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "new").rglob("*")} == {0}
    for taken in tmp_path / "new" / "copy", tmp_path / "store", "postgresql://":
        with pytest.raises(Refused):
            backup(store, taken)
