from datetime import timedelta

import pytest

from elsewhen.eventstore import Refused, Store, history, now, remove_commits
from elsewhen.eventstore.audit import prune, stats, thread_stats, verify

from .histories import dump, line, step, tag

DAY = 86_400 * 10**6


@pytest.fixture
def store():
    store = Store.memory()
    yield store
    assert verify(store).problems == []


def counts(store, name="order", namespace=""):
    return sorted(one.values()["count"] for one in store.thread(name).history(namespace))


def fork(store, parent, *numbers, **commit):
    writer = store.thread("order").writer(parent)
    for number in numbers:
        parent = step(writer, parent, commit=commit, count=number)
    writer.flush()
    return parent


def test_keep_last_counts_along_each_branch_and_spares_tags(store):
    commits = line(store, "order", 6)
    fork(store, commits[1], 10, 11, 12)
    tag(store.thread("order"), "approved", commits[0])
    values = {one.hash: one.values() for one in store.thread("order").history()}
    (done,) = prune(store, keep_last=2, actor="dana", message="tidy")
    assert counts(store) == [0, 4, 5, 11, 12] and (len(done.commits), done.kept) == (4, 5)
    assert all(one.values() == values[one.hash] for one in store.thread("order").history())
    assert verify(store).removals[0].message.endswith("by dana: tidy")


def test_a_dry_run_changes_nothing_and_tells_the_same(store):
    line(store, "order", 4)
    line(store, "short", 1)
    before, told = dump(store), prune(store, keep_last=1, dry_run=True)
    assert dump(store) == before and [one.thread for one in told] == ["order"]
    assert prune(store, keep_last=1) == told and prune(store, keep_last=1) == []


def test_by_age_head_stays_however_old(store):
    line(store, "order", 3, time=now() - 40 * DAY)
    line(store, "order", 2)
    line(store, "idle", 3, time=now() - 40 * DAY)
    prune(store, "order", older_than=timedelta(days=30))
    assert (counts(store), counts(store, "idle")) == ([0, 1], [0, 1, 2])
    prune(store, older_than=timedelta(days=30))
    assert counts(store, "idle") == [2]


def test_abandoned_spares_the_original_and_what_leads_to_head_a_tag_or_a_named_branch(store):
    commits, thread = line(store, "order", 4), store.thread("order")
    tag(thread, "keep", fork(store, commits[0], 10, 11))
    tag(thread, "fork-idea", fork(store, commits[0], 20, 21), "branch")
    fork(store, commits[0], 30)
    fork(store, commits[1], 40)
    prune(store, abandoned=True)
    assert counts(store) == [0, 1, 2, 3, 10, 11, 20, 21, 40]
    assert thread.head().values()["count"] == 40


def test_looking_at_an_earlier_step_does_not_abandon_its_future(store):
    line(store, "order", 4)
    history.checkout(store.thread("order"), "HEAD~2")
    assert prune(store, abandoned=True) == []


def test_conditions_must_all_hold(store):
    commits = line(store, "order", 2, time=now() - 40 * DAY)
    fork(store, commits[0], 10, time=now() - 40 * DAY)
    fork(store, commits[0], 20)
    fork(store, commits[0], 30)
    prune(store, abandoned=True, older_than=timedelta(days=30))
    assert counts(store) == [0, 1, 20, 30]


def test_subgraph_commits_follow_their_step_unless_still_current(store):
    writer, parent, current = store.thread("order", create=True).writer(), None, {}
    for n in range(3):
        parent = step(writer, parent, commit={"subgraphs": current}, count=n)
        inside = {"enclosing": {"": parent.commit.checkpoint_id}}
        step(writer, None, commit={"namespace": "once:1", **inside}, count=n)
        memory = step(writer, None, commit={"namespace": "memory", **inside}, count=n)
        current = {"memory": memory.commit.checkpoint_id}
    writer.flush()
    prune(store, keep_last=1)
    assert (counts(store, namespace="once:1"), counts(store, namespace="memory")) == ([2], [1, 2])


@pytest.mark.parametrize("policy", [{}, {"keep_last": 0}, {"older_than": timedelta(days=-1)}])
def test_a_senseless_policy_is_refused(store, policy):
    with pytest.raises(Refused):
        prune(store, **policy)


def test_stats_say_where_the_bytes_are(store):
    line(store, "order", 20)
    line(store, "short", 1)
    whole, one = stats(store), thread_stats(store.thread("order"))
    assert (whole.threads, whole.entries, list(whole.largest)) == (2, 23, ["order", "short"])
    assert whole.tables["records"] == sum(whole.largest.values()) + 23 * 17
    assert (one.commits, one.events, next(iter(one.keys))) == (20, 20, "log")
    prune(store, keep_last=1)
    assert thread_stats(store.thread("order")).stored < one.stored


def test_a_commit_checked_out_during_a_prune_is_spared(store, monkeypatch):
    line(store, "order", 4)

    def after_a_checkout(thread, *arguments, **options):
        history.checkout(thread, "HEAD~2")
        return remove_commits(thread, *arguments, **options)

    monkeypatch.setattr("elsewhen.eventstore.audit.pruning.remove_commits", after_a_checkout)
    (done,) = prune(store, keep_last=1)
    assert counts(store) == [1, 3] and len(done.commits) == 2
