"""LMDB's traps: files, growth, processes and forks."""

import multiprocessing
import os
import resource
import shutil
import signal
import stat

import pytest

from elsewhen.eventstore import Damaged, NotAStore, Refused, StorageFailure, Store
from elsewhen.eventstore.backends import lmdb_folder
from elsewhen.eventstore.framing import frame

from .support import line, put

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
forking = multiprocessing.get_context("fork")


def in_children(work, count=1):
    children = [forking.Process(target=work, args=(n,)) for n in range(count)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * count


def test_files_are_private_and_parent_folders_are_made(tmp_path):
    with Store.open(tmp_path / "a" / "b") as store:
        store.backend.purge(lambda copied: None)
    paths = [tmp_path / "a" / "b", *(tmp_path / "a" / "b").iterdir()]
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths} == {0}


def test_reading_never_creates_a_store(tmp_path):
    with pytest.raises(NotAStore, match="no store"):
        Store.open(tmp_path / "missing", create=False)
    assert list(tmp_path.iterdir()) == []


def test_a_folder_of_other_things_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for location in tmp_path, tmp_path / "notes.txt", tmp_path / "notes.txt" / "store":
        with pytest.raises(NotAStore):
            Store.open(location)
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_a_newer_format_is_refused(tmp_path):
    with Store.open(tmp_path) as store:
        store.backend.write(0, lambda txn: txn.put("meta", b"identity", frame(b"identity", [2, "anything"])))
    with pytest.raises(NotAStore, match="format 2"):
        Store.open(tmp_path)


@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.99])
def test_a_truncated_file_is_reported_and_left_as_it_is(tmp_path, kept):
    with Store.open(tmp_path) as store:
        line(store.thread("t", create=True), [{"n": n} for n in range(200)])
    path = tmp_path / lmdb_folder.DATA
    os.truncate(path, size := int(path.stat().st_size * kept))
    with pytest.raises(Damaged, match="truncated"):
        Store.open(tmp_path)
    assert path.stat().st_size == size


def test_it_can_be_opened_twice_and_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "s")
    with Store.open(tmp_path / "s") as first:
        with Store.open(tmp_path / "link") as second:
            line(second.thread("t", create=True), [{"n": 1}])
        assert first.thread("t").head().values() == {"n": 1}


def test_a_store_deleted_while_open_is_not_mistaken_for_its_successor(tmp_path):
    with Store.open(tmp_path / "s") as old:
        old.thread("t", create=True)
        for path in (tmp_path / "s").iterdir():
            path.unlink()
        with Store.open(tmp_path / "s") as new:
            assert new.find("t") is None


def test_the_map_grows_here_and_in_other_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(lmdb_folder, "SMALLEST_MAP", 1 << 16)
    value = os.urandom(3 << 20)
    with Store.open(tmp_path) as store:
        thread = store.thread("t", create=True)
        go = forking.Event()
        child = forking.Process(target=lambda: (go.wait(), put(thread, None, {"big": value})))
        child.start()
        assert thread.head() is None
        go.set()
        child.join()
        assert thread.head().values() == {"big": value}
        line(thread, [{"bigger": os.urandom(9 << 20)}])


def test_forked_children_and_their_parent_all_write(store):
    line(store.thread("parent", create=True), [{"n": 0}])
    reading = store.thread("parent").history()

    def work(n):
        for step in range(20):
            line(store.thread(f"child {n}", create=True), [{"n": step}])

    in_children(work, 4)
    line(store.thread("parent"), [{"n": 1}])
    assert [c.values() for c in reading] == [{"n": 1}, {"n": 0}]
    assert [len(list(store.thread(f"child {n}").history())) for n in range(4)] == [20] * 4


def test_processes_that_create_a_store_together_share_it(tmp_path):
    in_children(lambda n: Store.open(tmp_path / "s").thread(str(n), create=True), 6)
    with Store.open(tmp_path / "s") as store:
        assert sorted(thread.name for thread in store.threads()) == list("012345")


def test_a_full_disk_is_a_clear_error_and_loses_nothing(tmp_path):
    def work(_):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        thread = Store.open(tmp_path).thread("t", create=True)
        line(thread, [{"n": 1}])
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
        with pytest.raises(StorageFailure, match="disk may be full"):
            line(thread, [{"n": os.urandom(2 << 20)}])
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        line(thread, [{"n": 2}])

    in_children(work)
    with Store.open(tmp_path) as store:
        assert [c.values() for c in store.thread("t").history()] == [{"n": 2}, {"n": 1}]


def test_the_file_is_not_rewritten_under_another_process(store):
    opened, done = forking.Event(), forking.Event()
    child = forking.Process(target=lambda: (store.find("t"), opened.set(), done.wait()))
    child.start()
    opened.wait()
    with pytest.raises(Refused, match="another process"):
        store.backend.purge(lambda copied: None)
    done.set()
    child.join()
    store.backend.purge(lambda copied: None)


def test_a_copy_of_the_data_file_alone_is_a_store(tmp_path):
    with Store.open(tmp_path / "s") as store:
        line(store.thread("t", create=True), [{"n": 1}])
    (tmp_path / "copy").mkdir()
    shutil.copy(tmp_path / "s" / lmdb_folder.DATA, tmp_path / "copy")
    with Store.open(tmp_path / "copy", create=False) as store:
        assert store.thread("t").head().values() == {"n": 1}


def test_space_that_was_reserved_is_given_back_on_closing(tmp_path):
    data = tmp_path / lmdb_folder.DATA
    with Store.open(tmp_path) as store:
        for n in range(100):
            store.backend.write(0, lambda txn, n=n: txn.put("meta", b"key%d" % n, b"value"))
        reserved = data.stat().st_size
    assert data.stat().st_size < reserved / 2
    with Store.open(tmp_path) as store:
        assert store.backend.get("meta", b"key99") == b"value"


def test_an_unusable_key_leaves_no_folder(tmp_path):
    with pytest.raises(Refused, match="at least"):
        Store.open(tmp_path / "store", key="short")
    assert not (tmp_path / "store").exists()
