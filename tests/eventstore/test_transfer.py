"""push and pull."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from elsewhen.eventstore import (
    Erased,
    Event,
    Refused,
    StorageFailure,
    Store,
    encode,
    erase_thread,
    pull,
    push,
    remove_commits,
)
from elsewhen.eventstore.audit import verify
from elsewhen.eventstore.history import ancestry, checkout, delete_tag, rename_branch, set_branch, set_tag

from .support import line, put, tips


@pytest.fixture
def remote():
    with Store.memory() as opened:
        yield opened


def counted(thread, *numbers):
    return line(thread, [{"n": n} for n in numbers])


def hashes(thread):
    return sorted(checkpoint.hash for checkpoint in thread.history(None))


def shared(store, remote, steps=3):
    ours = store.thread("t", create=True)
    commits = counted(ours, *range(steps))
    push(store, remote)
    return ours, remote.thread("t"), commits


@pytest.mark.parametrize("kind", ["folder", "encrypted", "postgres"])
def test_a_thread_arrives_whole_with_its_hashes(store, kind, request, tmp_path):
    ours = store.thread("t", create=True)
    commits = line(ours, [{"log": ["entry " * 50 + str(i) for i in range(n)]} for n in range(20)])
    put(ours, None, {"inner": 1}, namespace="child")
    fork = put(ours, commits[3], {"log": []})
    writer = ours.writer(fork)
    writer.record([Event("question", fork.commit.checkpoint_id, attachments={"value": encode("Sure?")})])
    writer.flush()
    set_tag(ours, "approved", commits[7])
    ours.set_note("owner", {"team": "sales"})
    location = request.getfixturevalue("postgres_url") if kind == "postgres" else tmp_path / "other"
    with (
        Store.open(location, key="k" * 16 if kind == "encrypted" else None) as remote,
        Store.memory() as third,
    ):
        [transfer] = push(store, remote)
        assert (transfer.commits, transfer.events, transfer.notes, transfer.diverged) == (22, 23, 1, {})
        pull(third, remote, "t")
        for theirs in remote.thread("t"), third.thread("t"):
            assert (hashes(theirs), tips(theirs)) == (hashes(ours), tips(ours))
            assert [e.hash for e in theirs.events()] == [e.hash for e in ours.events()]
            assert [c.values() for c in theirs.history()] == [c.values() for c in ours.history()]
            assert (theirs.head().hash, theirs.summary().branch) == (fork.hash, "fork-1")
            assert theirs.note("owner").value == {"team": "sales"}
            assert verify(theirs.store).problems == []


def test_only_what_is_missing_is_sent(store, remote):
    ours, theirs, _ = shared(store, remote)
    length = theirs.summary().length
    assert not push(store, remote)[0].changed and not pull(store, remote)[0].changed
    [tip] = counted(ours, 9)
    [transfer] = push(store, remote)
    assert (transfer.commits, transfer.refs) == (1, {"main": tip.hash, "HEAD": tip.hash})
    assert theirs.summary().length == length + 1


def test_diverged_branches_are_both_kept_and_each_side_keeps_its_head(store, remote):
    ours, theirs, _ = shared(store, remote)
    for n in range(3):
        [mine], [yours] = counted(ours, n), counted(theirs, -n)
        assert push(store, remote)[0].diverged == pull(store, remote)[0].diverged == {"main": "fork-1"}
        assert tips(ours) == {"main": mine.hash, "fork-1": yours.hash}
        assert tips(theirs) == {"main": yours.hash, "fork-1": mine.hash}
        assert (ours.head().hash, theirs.head().hash) == (mine.hash, yours.hash)


def test_a_later_checkout_is_not_overruled(store, remote):
    ours, theirs, commits = shared(store, remote)
    put(ours, commits[1], {"n": "fork"})
    push(store, remote)
    checkout(theirs, commits[0].hash)
    counted(ours, 5)
    push(store, remote)
    assert theirs.head().hash == commits[0].hash


def test_an_experiment_does_not_take_the_head_of_a_thread_that_went_on(store, remote):
    ours, theirs, commits = shared(store, remote)
    put(ours, commits[1], {"n": "experiment"})
    [live] = counted(theirs, 7)
    pull(store, remote)
    push(store, remote)
    assert (theirs.head().hash, hashes(theirs)) == (live.hash, hashes(ours))


def test_renamed_and_new_branches_follow(store, remote):
    ours, theirs, commits = shared(store, remote)
    put(ours, commits[0], {"n": "fork"})
    push(store, remote)
    rename_branch(ours, "fork-1", "promo")
    set_branch(ours, "early", commits[1])
    push(store, remote)
    assert (tips(theirs), theirs.summary().branch) == (tips(ours), "promo")


def test_a_tag_is_neither_moved_nor_brought_back(store, remote):
    ours, theirs, commits = shared(store, remote)
    set_tag(ours, "good", commits[0])
    set_tag(theirs, "good", theirs.head())
    alias = f"good-{commits[0].hash[:8]}"
    assert push(store, remote)[0].diverged == {"good": alias}
    assert (tips(theirs)["good"], tips(theirs)[alias]) == (commits[-1].hash, commits[0].hash)
    delete_tag(theirs, alias)
    assert not push(store, remote)[0].changed


def test_the_later_change_to_a_note_wins(store, remote):
    ours, theirs, _ = shared(store, remote)
    ours.set_note("a", "old")
    ours.set_note("b", "doomed")
    push(store, remote)
    theirs.set_note("a", "new")
    ours.set_note("b", None)
    push(store, remote)
    pull(store, remote)
    for thread in ours, theirs:
        assert {note.name: note.value for note in thread.notes()} == {"a": "new"}


def test_an_erased_thread_does_not_come_back(store, remote):
    _, theirs, _ = shared(store, remote)
    erase_thread(theirs)
    counted(store.thread("other", create=True), 1)
    assert [sent.name for sent in push(store, remote)] == ["other"]
    assert remote.find("t") is None
    for _ in ("while its name is free", "and once it is taken again"):
        with pytest.raises(Erased):
            push(store, remote, ["t"])
        remote.thread("t", create=True)


def test_pruned_commits_do_not_come_back(store, remote):
    ours, theirs, commits = shared(store, remote, 5)
    remove_commits(theirs, [commit.id for commit in commits[:3]])
    [tip] = counted(ours, 9)
    push(store, remote)
    assert hashes(theirs) == sorted(commit.hash for commit in [*commits[3:], tip])
    pull(store, remote)
    assert len(hashes(ours)) == 6
    assert verify(store).problems == verify(remote).problems == []


def test_a_thread_with_a_pruned_middle_keeps_its_branch(store, remote):
    ours = store.thread("t", create=True)
    commits = counted(ours, *range(6))
    set_tag(ours, "first", commits[0])
    remove_commits(ours, [commit.id for commit in commits[1:4]])
    push(store, remote)
    assert (hashes(remote.thread("t")), tips(remote.thread("t"))) == (hashes(ours), tips(ours))
    assert verify(remote).problems == []


def test_another_thread_of_the_same_name_is_refused(store, remote):
    counted(store.thread("t", create=True), 1)
    [own] = counted(remote.thread("t", create=True), 2)
    with pytest.raises(Refused, match="different thread"):
        push(store, remote)
    assert hashes(remote.thread("t")) == [own.hash]


def test_an_interrupted_transfer_continues(store, remote, monkeypatch):
    ours = store.thread("t", create=True)
    counted(ours, *range(600))
    write, allowed = remote.backend.write, iter([True, True, False])

    def failing(chain, change):
        if not next(allowed, True):
            raise StorageFailure("the network is down")
        return write(chain, change)

    monkeypatch.setattr(remote.backend, "write", failing)
    with pytest.raises(StorageFailure):
        push(store, remote)
    arrived = len(hashes(remote.thread("t")))
    assert 0 < arrived == 600 - push(store, remote)[0].commits < 600
    assert (hashes(remote.thread("t")), tips(remote.thread("t"))) == (hashes(ours), tips(ours))


def test_simultaneous_pushes_write_each_commit_once(store, tmp_path):
    ours = store.thread("t", create=True)
    counted(ours, *range(600))
    with Store.open(tmp_path / "other") as remote, ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: push(store, remote), range(3)))
        assert (hashes(remote.thread("t")), tips(remote.thread("t"))) == (hashes(ours), tips(ours))


ACTIONS = ["continue", "fork", "rename", "branch", "tag", "checkout", "send", "send"]


@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from(ACTIONS), st.integers(0, 20)), max_size=30))
@example([(1, "branch", 14), (0, "branch", 15), (0, "fork", 6), (2, "rename", 3), (1, "continue", 2)])
def test_three_stores_converge_and_strand_nothing(actions):
    stores = [Store.memory() for _ in range(3)]
    made = {commit.hash for commit in counted(stores[0].thread("t", create=True), 0, 1)}
    for other in stores[1:]:
        push(stores[0], other)
    for side, action, n in actions:
        thread, name = stores[side].thread("t"), f"name{n % 3}"
        commits = list(thread.history())
        chosen = commits[n % len(commits)]
        if action in ("continue", "fork"):
            made.add(put(thread, chosen if action == "fork" else thread.head(), {"n": n}).hash)
        elif action == "send":
            push(stores[side], stores[(side + 1 + n % 2) % 3])
        elif action == "checkout":
            checkout(thread, chosen.hash)
        elif thread.ref(name) is None and action != "rename":
            (set_tag if action == "tag" else set_branch)(thread, name, chosen)
        elif thread.ref(name) is None and thread.summary().branch:
            rename_branch(thread, thread.summary().branch, name)
    pairs = [(source, target) for source in stores for target in stores if source is not target]
    for source, target in pairs * 3:
        push(source, target)
    assert not any(push(source, target)[0].changed for source, target in pairs)
    for thread in (store.thread("t") for store in stores):
        branches = [thread.target(ref) for ref in thread.refs() if ref.kind == "branch"]
        assert hashes(thread) == sorted(made) == sorted({c.hash for tip in branches for c in ancestry(tip)})
        assert verify(thread.store).problems == []
