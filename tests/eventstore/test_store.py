import gc
import random
import threading

import pytest

from elsewhen.eventstore import (
    Commit,
    ConflictError,
    Damaged,
    Erased,
    Event,
    NotFound,
    Refused,
    StorageFailure,
    Store,
    StoreClosed,
    copy_thread,
    encode,
    erase_thread,
    new_checkpoint_id,
    remove_commits,
)
from elsewhen.eventstore.framing import frame, unframe
from elsewhen.eventstore.transcription import Transcriber

from .support import line, put, queue, tips


@pytest.fixture
def thread(store):
    return store.thread("t", create=True)


def text(seed, size=500):
    return random.Random(seed).randbytes(size // 2).hex()


def test_commits_read_back_after_reopening(tmp_path):
    with Store.open(tmp_path / "s") as store:
        written = line(store.thread("t", create=True), [{"n": 1, "doc": "x"}, {"n": 2}], actor="dana")
    with Store.open(tmp_path / "s", create=False) as store:
        newest, oldest = store.thread("t").history()
        assert (oldest.values(), newest.values()) == ({"doc": "x", "n": 1}, {"doc": "x", "n": 2})
        assert [oldest.hash, newest.hash] == [checkpoint.hash for checkpoint in written]
        assert (newest.parent().hash, newest.parent_id) == (oldest.hash, oldest.commit.checkpoint_id)
        assert newest.commit.actor == "dana"
        assert [key for key, _ in newest.events()[0].event.writes] == ["n"]


def test_a_commit_has_two_names(thread):
    first, _ = line(thread, [{"n": 1}, {"n": 2}])
    odd = put(thread, thread.head(), {"n": 3}, checkpoint_id="any text")
    assert thread.get(first.commit.checkpoint_id).hash == thread.get(first.hash).hash == first.hash
    assert thread.get("any text").hash == odd.hash
    assert [found.hash for found in thread.with_prefix(first.hash[:9])] == [first.hash]
    with pytest.raises(NotFound, match="no checkpoint 'nope'"):
        thread.get("nope")


def test_every_commit_of_a_long_thread_is_found_by_its_hash(thread):
    commits = line(thread, [{"n": n} for n in range(200)])
    assert [thread.get(commit.hash).position for commit in commits] == [c.position for c in commits]
    assert {c.hash for c in thread.with_prefix("a")} == {c.hash for c in commits if c.hash[0] == "a"}


def test_checkpoint_ids_sort_after_one_from_the_future():
    future = "2f000000-0000-6fff-8000-000000000000"
    assert new_checkpoint_id() < future < new_checkpoint_id(after=future)


def test_an_unknown_thread_suggests_a_near_one(store):
    store.thread("order-17", create=True)
    with pytest.raises(NotFound, match="order-17"):
        store.thread("order17")


@pytest.mark.parametrize("name", ["", "x" * 5000, "\ud800"])
def test_unusable_thread_names_are_refused(store, name):
    with pytest.raises(Refused):
        store.thread(name, create=True)
    assert list(store.threads()) == []


def test_threads_hash_under_their_own_keys(store):
    one, two = (put(store.thread(name, create=True), None, {"n": 1}) for name in "ab")
    assert one.tree_id != two.tree_id


def test_a_commit_off_a_tip_opens_a_branch_and_takes_head(thread):
    first, second = line(thread, [{"n": 1}, {"n": 2}])
    fork = put(thread, first, {"n": 3})
    assert tips(thread) == {"main": second.hash, "fork-1": fork.hash}
    assert thread.head().hash == fork.hash
    third = put(thread, second, {"n": 4})
    assert tips(thread) == {"main": third.hash, "fork-1": fork.hash}
    assert thread.summary().branch == "main"
    assert [c.hash for c in thread.activity(first.commit.checkpoint_id).children] == [second.hash, fork.hash]


@pytest.mark.parametrize("earlier", [0, 1])
def test_the_later_of_two_overlapping_writers_is_kept_on_a_branch(thread, earlier):
    line(thread, [{"n": 0}] * earlier)
    start = thread.head()
    winner = put(thread, start, {"n": 1})
    late = thread.writer(start)
    loser = queue(late, queue(late, start, {"n": 2}), {"n": 3})
    with pytest.raises(ConflictError) as caught:
        late.flush()
    assert tips(thread) == {"main": winner.hash, caught.value.branch: loser.hash}
    assert thread.head().hash == winner.hash


def test_a_writer_that_is_not_exclusive_never_conflicts(thread):
    writer = thread.writer(exclusive=False)
    first = queue(writer, None, {"n": 1})
    commits = [queue(writer, parent, {"n": 2}) for parent in (first, first, None)]
    writer.flush()
    assert tips(thread) == dict(zip(["main", "fork-1", "fork-2"], (c.hash for c in commits), strict=True))
    assert thread.head().hash == commits[-1].hash


def test_only_one_of_two_simultaneous_answers_is_recorded(thread):
    [paused] = line(thread, [{"n": 1}])
    at = paused.commit.checkpoint_id
    seen = thread.activity(at).last
    first, second = thread.writer(paused), thread.writer(paused)
    for writer, actor in (first, "dana"), (second, "lee"):
        writer.record([Event("answer", at, actor=actor)], paused, seen=seen)
    first.flush()
    with pytest.raises(ConflictError):
        second.flush()
    assert [recorded.event.actor for recorded in thread.activity(at).events] == ["dana"]


def test_events_may_come_before_their_checkpoint_and_are_stored_once(thread):
    writer, at = thread.writer(), new_checkpoint_id()
    early = writer.record([Event("write", at, node="a", writes=[("n", encode(1))])])
    first = writer.commit(None, Commit(at), {})
    second = writer.commit(first, Commit(), {"n": encode(1)}, early)
    writer.flush()
    assert (
        [r.hash for r in thread.activity(at).events] == [r.hash for r in thread.events()] == [early[0].hash]
    )
    assert [r.hash for r in thread.get(second.hash).events()] == [early[0].hash]


def test_subgraph_commits_have_their_own_history_and_no_branch(thread):
    [root] = line(thread, [{"n": 1}])
    writer = thread.writer(root)
    inner = queue(writer, queue(writer, None, {"m": 1}, namespace="sub"), {"m": 2}, namespace="sub")
    writer.flush()
    assert [c.values() for c in thread.history("sub")] == [{"m": 2}, {"m": 1}]
    assert [c.values() for c in thread.history("sub", before=inner)] == [{"m": 1}]
    assert (thread.latest("sub").hash, tips(thread)) == (inner.hash, {"main": root.hash})
    assert len(list(thread.history(None))) == 3


def test_the_other_engine_is_refused(thread):
    [first] = line(thread, [{"n": 1}], engine="elsewhen")
    with pytest.raises(Refused, match="elsewhen engine"):
        put(thread, first, {"n": 2}, engine="langgraph")


def test_a_refused_commit_does_not_poison_the_next(thread):
    writer, value = thread.writer(), encode(text(1))
    with pytest.raises(Refused, match="valid text"):
        writer.commit(None, Commit(actor="\ud800"), {"doc": value})
    writer.commit(None, Commit(), {"doc": value})
    writer.flush()
    assert thread.head().values() == {"doc": text(1)}


SHAPES = {
    "append": lambda items: items,
    "window": lambda items: items[-60:],
    "nested": lambda items: {"count": len(items), "log": {"items": items}, "done": False},
    "string": "".join,
    "middle": lambda items: [*map(text, range(1000, 1100)), items[-1], *map(text, range(2000, 2100))],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_step_costs_what_it_changed(store, thread, shape):
    items = [text(n) for n in range(300)]
    values = [SHAPES[shape](items[:n]) for n in range(1, 301)]
    line(thread, [{"big": text(-1, 100_000)}] + [{"value": value} for value in values])
    assert thread.summary().size < 150_000 + 300 * 2000
    store.caches.clear()
    assert [c.values()["value"] for c in thread.history() if "value" in c.state()] == values[::-1]


def test_a_wide_state_costs_its_changed_keys(thread):
    line(thread, [{f"key{n}": n for n in range(500)}])
    before = thread.summary().size
    line(thread, [{f"key{n}": -n} for n in range(500)])
    assert thread.summary().size - before < 500 * 900
    assert thread.head().values() == {f"key{n}": -n for n in range(500)}


def test_a_write_that_joins_the_state_is_stored_once(thread):
    old, new = [text(n) for n in range(40)], text(99, 20_000)
    [first] = line(thread, [{"items": old}])
    before, writer = thread.summary().size, thread.writer(first)
    events = writer.record([Event("write", first.commit.checkpoint_id, writes=[("items", encode([new]))])])
    writer.commit(first, Commit(), {"items": encode([*old, new])}, events)
    writer.flush()
    assert thread.summary().size - before < 13_000  # Hexadecimal text compresses to half.
    assert thread.head().values() == {"items": [*old, new]}


def test_an_altered_value_raises_even_with_a_correct_checksum(store, thread):
    [commit] = line(thread, [{"amount": "100"}])
    key = thread.pack.record_key(commit.position)
    entry, addresses, pieces = unframe(key, store.backend.get("records", key))
    pieces[0] = pieces[0].replace(b"100", b"900")
    store.backend.write(0, lambda txn: txn.put("records", key, frame(key, (entry, addresses, pieces))))
    with pytest.raises(Damaged, match="does not match its hash"):
        thread.head().values()


def test_kept_checkpoints_outlive_the_store(store):
    for name in "ab":
        line(store.thread(name, create=True), [{"doc": text(1)}, {"n": 1}])
    kept, other = store.thread("a").head(), store.thread("b").head()
    kept.keep()
    store.close()
    assert kept.values() == {"doc": text(1), "n": 1}
    with pytest.raises(StoreClosed):
        other.values()


def test_closing_writes_what_was_left_to_the_background(tmp_path):
    with Store.open(tmp_path) as store:
        writer = store.thread("t", create=True).writer()
        queue(writer, None, {"n": 1})
        writer.flush_soon()
        del writer
        gc.collect()
    with Store.open(tmp_path) as store:
        assert store.thread("t").head().values() == {"n": 1}


def test_waiting_writers_share_a_transaction(store, monkeypatch):
    threads = [store.thread(str(n), create=True) for n in range(8)]
    write, batches, first_is_writing = store.backend.write, [], threading.Event()

    def slow_write(chain, change):
        batches.append(chain)
        first_is_writing.set()
        while len(batches) == 1 and len(threads[0].committer._waiting) < 7:
            pass
        return write(chain, change)

    monkeypatch.setattr(store.backend, "write", slow_write)
    workers = [threading.Thread(target=put, args=(thread, None, {"n": 1})) for thread in threads]
    for worker in workers:
        worker.start()
        first_is_writing.wait()
    for worker in workers:
        worker.join()
    assert len(batches) == 2
    assert [thread.head().values() for thread in threads] == [{"n": 1}] * 8


def test_notes_swap_only_from_the_expected_version(thread):
    version = thread.set_note("run/1", {"status": "running"}, version=0)
    with pytest.raises(ConflictError):
        thread.set_note("run/1", {"status": "stolen"}, version=0)
    thread.set_note("run/1", {"status": "done"}, version=version)
    thread.set_note("other", 1)
    assert [note.value for note in thread.notes("run/")] == [{"status": "done"}]
    thread.set_note("run/1", None)
    assert thread.note("run/1") is None


def test_erasing_fails_runs_in_flight_and_frees_the_name(store, thread):
    [first] = line(thread, [{"n": 1}], run_id="r")
    assert [found.name for found in store.threads_of_run("r")] == ["t"]
    erase_thread(thread)
    assert (store.find("t"), store.thread("t", create=True).head(), store.threads_of_run("r")) == (
        None,
        None,
        [],
    )
    with pytest.raises(Erased):
        put(thread, first, {"n": 2})


def test_a_run_survives_a_prune_unless_its_parent_goes(thread):
    items = [text(n) for n in range(12)]
    commits = line(thread, [{"items": items[:n]} for n in range(1, 11)])
    at_tip, in_the_past = thread.writer(commits[-1]), thread.writer(commits[2])
    assert remove_commits(thread, [commit.id for commit in commits[:-1]]) == 9
    queue(at_tip, commits[-1], {"items": items})
    at_tip.flush()
    queue(in_the_past, commits[2], {"n": 1})
    with pytest.raises(ConflictError, match="pruned"):
        in_the_past.flush()
    assert [c.values()["items"] for c in thread.history()] == [items, items[:10]]


def test_a_copy_keeps_ids_and_branches_and_names_its_source(thread):
    first, second = line(thread, [{"n": 1}, {"n": 2}])
    put(thread, first, {"n": 3})

    def described(thread):
        return [(c.commit.checkpoint_id, c.parent_id, c.values()) for c in thread.history()]

    whole, part = copy_thread(thread, "whole"), copy_thread(thread, "part", second)
    assert (described(whole), described(part)) == (described(thread), described(thread)[1:])
    assert [c.commit.origin for c in whole.history()] == [c.hash for c in thread.history()]
    assert (tips(whole).keys(), whole.summary().branch) == ({"main", "fork-1"}, "fork-1")
    with pytest.raises(Refused):
        copy_thread(thread, "whole")


def test_a_checkpoint_read_before_a_prune_cannot_be_built_on_after_it(thread):
    old, tip = line(thread, [{"doc": text(1)}, {"doc": text(2)}])
    remove_commits(thread, [old.id])
    with pytest.raises(ConflictError, match="pruned"):
        put(thread, old, {"n": 1})
    assert thread.head().hash == tip.hash


def test_ctrl_c_in_a_flush_stops_that_writer_and_no_other(store, thread, monkeypatch):
    def interrupt(chain, change):
        raise KeyboardInterrupt

    writer = thread.writer()
    lost = queue(writer, None, {"n": 1})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store.backend, "write", interrupt)
        writer.flush()
    queue(writer, lost, {"n": 2})
    with pytest.raises(StorageFailure):
        writer.flush()
    put(thread, None, {"n": 3})
    assert [checkpoint.values() for checkpoint in thread.history()] == [{"n": 3}]


@pytest.mark.parametrize(("state", "details"), [({7: encode(1)}, {}), ({}, {"codes": {404: 2}})])
def test_keys_that_could_not_be_read_back_are_refused(thread, state, details):
    with pytest.raises(Refused, match="strings"):
        thread.writer().commit(None, Commit(), state, [Event("edit", "", details=details)])


def test_an_interrupted_copy_leaves_no_thread(store, thread, monkeypatch):
    line(thread, [{"n": n} for n in range(300)])
    monkeypatch.setattr(Transcriber, "_relieve", lambda self: self._writer.flush() or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        copy_thread(thread, "copy")
    assert store.find("copy") is None
