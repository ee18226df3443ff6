"""However values are packed, they read back, and their ids depend on nothing but their content."""

import random

from hypothesis import given
from hypothesis import strategies as st

from elsewhen.eventstore import Blob, Commit, Event, Store, copy_thread, remove_commits
from elsewhen.eventstore.deltas import diff, patch

# Hypothesis's own byte strings are too short to reach the long probes, so it draws recipes.
noise = st.builds(
    lambda seed, size: random.Random(seed).randbytes(size), st.integers(0, 9), st.integers(0, 6000)
)
repeats = st.builds(bytes.__mul__, st.binary(max_size=5), st.integers(0, 1500))
chunks = noise | repeats | st.binary(max_size=8)
edits = st.lists(st.tuples(st.floats(0, 1) | st.just(1.0), st.integers(0, 3000), chunks), max_size=6)


def edited(data, changes):
    for where, removed, inserted in changes:
        at = int(len(data) * where)
        data = data[:at] + inserted + data[at + removed :]
    return data


@given(st.lists(chunks, max_size=6).map(b"".join), edits)
def test_deltas_rebuild_their_value(old, changes):
    new, buffer = edited(old, changes), bytearray(old)
    patch(buffer, diff(old, new, 1 << 30))
    assert buffer == new


@given(edits)
def test_a_delta_is_about_as_large_as_the_change(changes):
    old = random.Random(99).randbytes(200_000)
    splices = diff(old, edited(old, changes), 1 << 30)
    assert sum(len(insert) for _, _, insert in splices) <= 3 * sum(len(c[2]) + 200 for c in changes)


@given(st.lists(st.tuples(st.integers(0), chunks), max_size=8))
def test_extending_a_blob_never_changes_another(extensions):
    blobs = [(Blob(b"start"), b"start")]
    for which, tail in extensions:
        blob, data = blobs[which % len(blobs)]
        blobs.append((blob.extended(tail), data + tail))
        assert blobs[-1][0].tail_after(blob) == tail
    assert all(blob.data == data for blob, data in blobs)


steps = st.lists(
    st.tuples(
        st.integers(0, 3),
        st.dictionaries(st.sampled_from("abcdefgh"), st.none() | edits, max_size=4),
        st.booleans(),
    ),
    min_size=1,
    max_size=14,
)


def grow_tree(thread, recipe):
    """Commits that branch and edit, with the bytes that each must hold."""
    writer, made = thread.writer(exclusive=False), []
    for back, changes, apart in recipe:
        parent, before = made[max(0, len(made) - 1 - back)] if made else (None, {})
        at = parent.commit.checkpoint_id if parent else ""
        new = {
            key: edited(before.get(key, b""), change) for key, change in changes.items() if change is not None
        }
        data = {key: value for key, value in before.items() if key not in changes} | new
        writes = [(key, Blob(change[-1][2])) for key, change in changes.items() if change]
        events = [Event("write", at, writes=writes)]
        events = writer.record(events, parent) if apart else events
        made.append((writer.commit(parent, Commit(), {k: Blob(v) for k, v in data.items()}, events), data))
    writer.flush()
    return made


def read_all(thread):
    thread.store.caches.clear()
    return {
        found.commit.checkpoint_id: (
            {key: blob.data for key, blob in found.state().items()},
            [(key, blob.data) for recorded in found.events() for key, blob in recorded.event.writes],
        )
        for found in thread.history()
    }


@given(steps)
def test_states_read_back_and_equal_ones_have_equal_trees(recipe):
    thread = Store.memory().thread("t", create=True)
    made = grow_tree(thread, recipe)
    found = read_all(thread)
    writer = thread.writer(exclusive=False)
    for checkpoint, data in made:
        assert found[checkpoint.commit.checkpoint_id][0] == data
        afresh = writer.commit(None, Commit(), {key: Blob(data[key]) for key in reversed(data)})
        assert all((other.tree_id == afresh.tree_id) == (theirs == data) for other, theirs in made)
    assert read_all(copy_thread(thread, "copy")) == found


@given(steps, st.lists(st.sets(st.integers(0, 13)), min_size=1, max_size=2))
def test_pruning_changes_no_survivor(recipe, rounds):
    thread = Store.memory().thread("t", create=True)
    made = [checkpoint for checkpoint, _ in grow_tree(thread, recipe)]
    expected = read_all(thread)
    for doomed in rounds:
        chosen = [checkpoint for n, checkpoint in enumerate(made) if n in doomed]
        remove_commits(thread, [checkpoint.id for checkpoint in chosen])
        for checkpoint in chosen:
            expected.pop(checkpoint.commit.checkpoint_id, None)
            assert thread.find(checkpoint.hash) is None
        assert read_all(thread) == expected
        assert all(thread.target(ref).commit.checkpoint_id in expected for ref in thread.refs())
        assert (thread.head() is not None) == bool(expected)
