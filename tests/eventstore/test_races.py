"""Long reads, with another process writing at any moment of them."""

import json
from contextlib import suppress

import pytest

from elsewhen.eventstore import (
    ConflictError,
    Erased,
    NotFound,
    Store,
    audit,
    copy_thread,
    erase_thread,
    history,
    push,
)

from .overtaking import each_moment
from .support import line, put

STEPS = 12  # More than one page of rows.


def forked(store):
    thread = store.thread("t", create=True)
    commits = line(thread, [{"n": n, "log": ["lorem ipsum " * 9] * n} for n in range(STEPS)], next=("a",))
    put(thread, commits[0], {"n": "fork"})
    history.checkout(thread, "main")
    line(store.thread("other", create=True), [{"n": 0}])


def step(store):
    line(store.thread("t"), [{"n": "late"}])


def step_and_leave(store):
    step(store)
    history.checkout(store.thread("t"), "fork-1")


def fork_and_return(store):
    thread = store.thread("t")
    put(thread, thread.head().parent(), {"n": "late"})
    history.checkout(thread, "main")


def erase(store):
    erase_thread(store.thread("t"))


def prune(store):
    audit.prune(store, "t", keep_last=2)


additions = pytest.mark.parametrize("change", [step, step_and_leave, fork_and_return])


def shape(thread):
    """Each commit, and the commit of each name, by the value that tells them apart."""
    named = {ref.name: thread.target(ref) for ref in thread.refs()} | {"HEAD": thread.head()}
    return [one.values()["n"] for one in thread.history()], {k: v.values()["n"] for k, v in named.items()}


def original():
    forked(store := Store.memory())
    return shape(store.thread("t"))


def copied(store):
    return shape(copy_thread(store.thread("t"), "copy"))


def pushed(store):
    push(store, remote := Store.memory(), "t")
    assert audit.verify(remote).problems == []
    return shape(remote.thread("t"))


def unless(errors, work):
    def attempt(store):
        with suppress(errors):
            return work(store)
        return None

    return attempt


def while_it_is_there(work):
    """None if the thread had gone before `work` began, or if `work` says that it went."""
    return unless(Erased, lambda store: work(thread) if (thread := store.find("t")) else None)


@additions
@pytest.mark.parametrize("work", [copied, pushed])
def test_a_copy_and_a_push_give_the_thread_as_it_was_at_one_moment(change, work):
    for store, found in each_moment(forked, change, work):
        assert found in (original(), shape(store.thread("t")))


def test_a_prune_leaves_no_copy_half_pruned():
    for store, found in each_moment(forked, prune, unless(ConflictError, copied)):
        assert found in (original(), shape(store.thread("t")), None)


def test_a_push_that_a_prune_overtakes_explains_what_it_left_out():
    def sent(store):
        push(store, remote := Store.memory(), "t")
        return remote.thread("t")

    for _, arrived in each_moment(forked, prune, sent):
        commits, names = shape(arrived)
        assert names == original()[1] and audit.verify(arrived.store).problems == []
        assert commits == original()[0] or "prune" in [entry.kind for _, entry in arrived.entries()]


@pytest.mark.parametrize(
    "work",
    [
        lambda thread: shape(copy_thread(thread, "copy")),
        lambda thread: shape(copy_thread(thread, "copy", thread.head())),
        lambda thread: pushed(thread.store),
        lambda thread: [one.values() for one in history.ancestry(thread.head())],
    ],
    ids=["copy", "copy of a branch", "push", "reading"],
)
def test_an_erasure_is_taken_neither_for_damage_nor_for_the_end_of_the_thread(work):
    forked(store := Store.memory())
    whole = work(store.thread("t"))
    for _, found in each_moment(forked, erase, unless(NotFound, while_it_is_there(work))):
        assert found in (whole, None)


def test_an_erasure_leaves_no_export_cut_short(tmp_path):
    export = while_it_is_there(lambda thread: audit.export_jsonl(thread, tmp_path / "events"))
    assert {count for _, count in each_moment(forked, erase, export)} <= {STEPS + 1, None}


@additions
def test_an_exports_branches_name_only_commits_that_it_has(change, tmp_path):
    path = tmp_path / "prov"
    for _ in each_moment(forked, change, lambda store: audit.export_prov(store.thread("t"), path)):
        document = json.loads(path.read_text())
        tips = {link["prov:specificEntity"] for link in document["specializationOf"].values()}
        assert tips <= document["entity"].keys()


def test_a_listing_leaves_out_a_thread_that_is_erased_meanwhile():
    for _, listed in each_moment(forked, erase, history.list_threads):
        assert [row.name for row in listed] in (["other"], ["other", "t"])


@additions
def test_a_dry_run_never_offers_to_prune_what_was_just_written(change):
    def dry_run(store):
        return audit.prune(store, "t", keep_last=2, dry_run=True)[0].commits

    for store, doomed in each_moment(forked, change, dry_run):
        assert "late" not in [store.thread("t").get(hash).values()["n"] for hash in doomed]
