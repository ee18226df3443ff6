"""The contract that every backend keeps."""

import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elsewhen.eventstore import StoreClosed
from elsewhen.eventstore.backends import PAGE_BYTES, TABLES, rows
from elsewhen.eventstore.backends.encrypted import EncryptedBackend
from elsewhen.eventstore.backends.memory import MemoryBackend
from elsewhen.eventstore.identity import open_backend
from elsewhen.eventstore.journal import journal_key


@pytest.fixture(params=["memory", "lmdb", "encrypted", "postgres"])
def backend(request, tmp_path):
    if request.param == "memory":
        opened = MemoryBackend()
    elif request.param == "encrypted":
        opened = EncryptedBackend(MemoryBackend(), bytes(32))
    else:
        location = tmp_path / "store" if request.param == "lmdb" else request.getfixturevalue("postgres_url")
        opened, _ = open_backend(location, create=True)
    yield opened
    opened.close()


def put_all(backend, table, items):
    backend.write(0, lambda txn: [txn.put(table, key, value) for key, value in items])


def test_tables_are_separate(backend):
    for table in TABLES:
        put_all(backend, table, [(journal_key(0, 1), table.encode())])
    assert [backend.get(table, journal_key(0, 1)) for table in TABLES] == [t.encode() for t in TABLES]
    assert backend.get("index", b"missing") is None


def test_an_empty_value_is_not_a_missing_one(backend):
    put_all(backend, "index", [(b"k", b"")])
    assert backend.get("index", b"k") == b""


def test_a_change_that_raises_leaves_nothing(backend):
    put_all(backend, "index", [(b"kept", b"1"), (b"changed", b"1")])

    def change(txn):
        txn.put("index", b"new", b"2")
        txn.put("index", b"changed", b"2")
        txn.delete("index", b"kept")
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        backend.write(0, change)
    assert list(rows(backend, "index")) == [(b"changed", b"1"), (b"kept", b"1")]


def test_last_entry_is_the_chains_greatest(backend):
    assert backend.write(0, lambda txn: txn.last_entry()) is None
    put_all(backend, "journal", [(journal_key(0, n), bytes([n])) for n in (1, 2, 3)])
    backend.write(1, lambda txn: txn.put("journal", journal_key(1, 1), b"another chain"))
    assert backend.write(0, lambda txn: txn.last_entry()) == (journal_key(0, 3), b"\3")


def test_writers_of_one_chain_take_turns(backend):
    def increment(txn):
        txn.put("index", b"n", (int.from_bytes(txn.get("index", b"n") or b"") + 1).to_bytes(2))

    workers = [
        threading.Thread(target=lambda: [backend.write(0, increment) for _ in range(20)]) for _ in range(6)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert int.from_bytes(backend.get("index", b"n")) == 120


def test_large_rows_come_in_bounded_pages(backend):
    items = [(bytes([n]), bytes([n]) * (PAGE_BYTES // 2)) for n in range(1, 6)]
    put_all(backend, "records", items)
    assert len(backend.scan("records", b"", b"\xff", 100)) < len(items)
    assert list(rows(backend, "records")) == items
    assert list(rows(backend, "records", reverse=True)) == items[::-1]


def test_purging_keeps_every_live_row(backend):
    items = [(n.to_bytes(2), b"%d" % n) for n in range(3000)]
    put_all(backend, "records", items)
    backend.write(0, lambda txn: [txn.delete("records", key) for key, _ in items[::2]])
    backend.purge(lambda copied: None)
    assert list(rows(backend, "records")) == items[1::2]


def test_a_closed_backend_says_so(backend):
    backend.close()
    with pytest.raises(StoreClosed):
        backend.get("index", b"k")
    with pytest.raises(StoreClosed):
        put_all(backend, "index", [(b"k", b"v")])


keys = st.lists(st.sampled_from([0, 1, 255]), min_size=1, max_size=3).map(bytes)
batches = st.lists(st.tuples(keys, st.none() | st.binary(max_size=4)), max_size=8)


@given(st.lists(batches, max_size=3), keys, keys, st.integers(1, 5), st.booleans())
def test_it_agrees_with_a_sorted_dict(backend, changes, low, high, limit, reverse):
    model = dict(rows(backend, "index"))

    def check(view):
        expected = sorted(((k, v) for k, v in model.items() if low <= k < high), reverse=reverse)
        assert view.scan("index", low, high, limit, reverse) == expected[:limit]
        assert view.get("index", low) == model.get(low)

    def apply(txn, batch):
        for key, value in batch:
            txn.delete("index", key) if value is None else txn.put("index", key, value)
        check(txn)

    for batch in changes:
        model = {key: value for key, value in (model | dict(batch)).items() if value is not None}
        backend.write(0, lambda txn, batch=batch: apply(txn, batch))
        check(backend)
    assert list(rows(backend, "index")) == sorted(model.items())
