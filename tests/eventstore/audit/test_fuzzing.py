"""Whatever the readers are given, only the store's own errors come out, and memory stays bounded."""

import os
import tracemalloc
from contextlib import suppress
from functools import cache
from zlib import crc32

import attrs
import pytest
import zstandard
from hypothesis import given, reject
from hypothesis import strategies as st

from elsewhen.eventstore import Commit, Damaged, Event, Refused, Store, StoreError, history
from elsewhen.eventstore.audit import (
    anchor,
    export_bundle,
    import_bundle,
    parse_anchors,
    verify,
    verify_bundle,
)
from elsewhen.eventstore.deltas import patch
from elsewhen.eventstore.framing import MALFORMED, frame, pack, unframe, unpack
from elsewhen.eventstore.packs import DELTA, SLOT_BITS

from .histories import dump, everything, frames, line, load, put, varied, write_frames

integers = st.integers(-2, 12) | st.integers(-(2**63), 2**64 - 1)
addresses = st.builds(
    lambda position, slot: position << SLOT_BITS | slot, st.integers(0, 14), st.integers(0, 9)
)
junk = st.recursive(
    st.none()
    | st.booleans()
    | integers
    | addresses
    | st.floats()
    | st.text(max_size=5)
    | st.binary(max_size=40),
    lambda items: st.lists(items, max_size=4) | st.dictionaries(st.text(max_size=3), items, max_size=3),
    max_leaves=6,
)


@cache
def sample():
    store = varied(Store.memory()).store
    return store, dump(store)


def spoil(draw, data):
    """`data` with one part of it, at any depth, replaced or removed."""
    if isinstance(data, (list, dict)) and data and draw(st.integers(0, 7)):
        copy = data.copy()
        at = draw(st.sampled_from(list(data) if isinstance(data, dict) else range(len(data))))
        if draw(st.integers(0, 7)):
            copy[at] = spoil(draw, data[at])
        else:
            del copy[at]
        return copy
    return draw(junk)


@given(st.data(), st.sampled_from(["records", "records", "records", "index", "journal", "meta"]))
def test_rows(data, table):
    original, rows = sample()
    key = data.draw(st.sampled_from([key for (where, key), row in rows.items() if where == table and row]))
    row = rows[table, key]
    if table == "journal":
        forged = pack(spoil(data.draw, unpack(row[:-32]))) + row[-32:]
    else:
        forged = frame(key, spoil(data.draw, unframe(key, row)))
    with suppress(StoreError):
        store = load(rows | {(table, key): forged})
        if verify(store).ok:
            try:
                assert everything(store) == everything(original)
            except StoreError as error:
                pytest.fail(f"it verifies, but: {error}")
        elif table == "records":
            everything(store)


@given(
    st.sampled_from(["records", "index", "journal"]),
    st.binary(min_size=1, max_size=30),
    st.binary(),
    st.data(),
)
def test_extra_rows(table, tail, row, data):
    rows = sample()[1]
    near = data.draw(st.sampled_from([key for where, key in rows if where == table]))
    key = near[: data.draw(st.integers(0, len(near)))] + tail
    if rows.get((table, key)) != row:
        assert not verify(load(rows | {(table, key): row})).ok


@given(st.binary(max_size=30), st.lists(st.tuples(integers, integers, st.binary(max_size=5)), max_size=7))
def test_deltas(base, splices):
    buffer = bytearray(base)
    with suppress(ValueError):
        patch(buffer, splices)
        assert len(buffer) == len(base) + sum(len(insert) - (end - start) for start, end, insert in splices)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "bundle"
    export_bundle(sample()[0].thread("order"), path)
    return path, frames(path)


@given(data=st.data())
def test_bundles(bundle, data):
    path, parts = bundle[0], list(bundle[1])
    at = data.draw(st.integers(0, len(parts) - 1))
    kind, body = parts[at]
    if not data.draw(st.integers(0, 3)) or kind == b"O":
        any_frame = st.tuples(st.sampled_from([b"M", b"O", b"H", b"R", b"Z", b"?"]), st.binary(max_size=90))
        parts[at : at + 1] = data.draw(st.lists(any_frame | st.sampled_from(parts), max_size=3))
    elif kind == b"R":
        key = sample()[0].thread("order").pack.record_key(at // 2)
        parts[at] = kind, frame(key, spoil(data.draw, unframe(key, body)))
    else:
        parts[at] = kind, pack(spoil(data.draw, unpack(body)))
    write_frames(path, parts)
    if verify_bundle(path, anchors=[anchor(sample()[0])]).ok:
        import_bundle(other := Store.memory(), path)
        assert everything(other) == everything(sample()[0])
    else:
        with suppress(StoreError):
            import_bundle(Store.memory(), path)


COMMIT_FIELDS = sorted(attrs.fields_dict(Commit).keys() - {"bookkeeping", "metadata"})
EVENT_FIELDS = sorted(attrs.fields_dict(Event).keys() - {"writes", "attachments"})


@given(
    of_commit=st.dictionaries(st.sampled_from(COMMIT_FIELDS), junk, max_size=1),
    of_event=st.dictionaries(st.sampled_from(EVENT_FIELDS), junk, max_size=1),
    details=st.dictionaries(st.sampled_from(["children", "id", "nodes"]), junk, max_size=1),
)
def test_nonsense_with_correct_hashes_is_refused_or_harmless(bundle, of_commit, of_event, details):
    store, other = Store.memory(), Store.memory()
    (first,) = line(store, "order", 1)
    writer = store.thread("order").writer(first)
    event = Event(**{"kind": "write", "checkpoint_id": "", "details": details} | of_event)
    try:
        writer.commit(first, Commit(**of_commit), first.state(), [event])
        writer.flush()
    except (StoreError, *MALFORMED):
        reject()
    with suppress(Damaged):
        export_bundle(store.thread("order"), bundle[0])
        import_bundle(other, bundle[0])
        history.view([*history.log(thread := other.thread("order")), *thread.events()])


@given(st.integers(0, 200), st.integers(0, 20), st.text() | st.text("0123456789abcdef \n"))
def test_anchors(at, removed, inserted):
    store = sample()[0]
    text = str(made := anchor(store))
    with suppress(Refused):
        found = parse_anchors(text[:at] + inserted + text[at + removed :])
        assert verify(store, anchors=found).ok == ((found[0].store, found[0].tips) == (made.store, made.tips))


def bombs(key, record):
    """Small rows that claim gigabytes."""
    here = int.from_bytes(key[-5:]) << SLOT_BITS
    entry, named, pieces = record
    megabyte = here + len(pieces)
    copies = [DELTA, here - (1 << SLOT_BITS), [[0, 0, [megabyte, 0, 1 << 20]]] * 5000]
    yield frame(key, (entry, named, [copies, *pieces[1:], os.urandom(1 << 10) * (1 << 10)]))
    for encoding, body in (b"\1", zstandard.compress(bytes(1 << 28))), (b"\0", b"\xdd\xff\xff\xff\xff"):
        yield encoding + crc32(body, crc32(key)).to_bytes(4) + body


def test_a_small_row_cannot_claim_much_memory():
    store = Store.memory()
    head = line(store, "order", 2)[-1]
    key = store.thread("order").pack.record_key(head.position)
    for bomb in list(bombs(key, unframe(key, store.backend.get("records", key)))):
        put(store, "records", key, bomb)
        tracemalloc.start()
        try:
            assert not verify(store).ok
            with pytest.raises(Damaged):
                store.thread("order").head().values()
            assert tracemalloc.get_traced_memory()[1] < 20 << 20
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("link", [None, "text", []])
def test_a_commits_link_to_an_event_must_be_an_address(link):
    _, rows = sample()
    key, record = next(
        (key, record)
        for (table, key), row in rows.items()
        if table == "records" and unpack((record := unframe(key, row))[0])[0] == "commit"
        if record[2][-1][2][4:]
    )
    record[2][-1][2][4] = link
    with pytest.raises(Damaged, match="malformed"):
        for thread in load(rows | {("records", key): frame(key, record)}).threads():
            list(thread.events())


@pytest.mark.parametrize("link", [None, []])
def test_a_link_to_a_value_must_be_an_address(link):
    thread = next(iter(sample()[0].threads()))
    with pytest.raises(Damaged, match="malformed"):
        thread.pack.load(bytes(32), link)
