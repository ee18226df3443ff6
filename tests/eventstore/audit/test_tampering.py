"""Every row is altered, dropped and moved in turn."""

import itertools
import time

import pytest

from elsewhen.eventstore import Commit, Store, WrongKey, encode, erase_thread
from elsewhen.eventstore.audit import repair, verify
from elsewhen.eventstore.audit.records import ThreadCheck
from elsewhen.eventstore.backends.memory import MemoryBackend
from elsewhen.eventstore.framing import frame, pack, unframe, unpack
from elsewhen.eventstore.index import Summary
from elsewhen.eventstore.ledger import new_thread_number
from elsewhen.eventstore.packs import Pack

from .histories import KEY, dump, everything, forgeries, line, load, put, variations, varied


def filled(store):
    varied(store)
    line(store, "bystander", 1)
    line(store, "gone", 1)
    erase_thread(store.thread("gone"), actor="dana", message="request 7")
    return store


@pytest.fixture
def store():
    return filled(Store.memory())


def rows_of(store, table):
    return [(key, row) for (where, key), row in dump(store).items() if where == table]


def with_row(store, table, key, row):
    copy = load(dump(store))
    put(copy, table, key, row)
    return copy


def test_a_sound_store_passes_and_tells_what_was_removed(store):
    result = verify(store)
    assert result.ok and result
    assert (result.threads, result.commits, result.events) == (2, 7, 8)
    pruned, erased = sorted(result.removals, key=lambda finding: finding.kind, reverse=True)
    assert (pruned.kind, pruned.thread, erased.kind, erased.thread) == ("pruned", "order", "erased", None)
    assert pruned.message.endswith("by dana: tidy") and erased.message.endswith("by dana: request 7")


def test_every_change_to_a_record_is_found_even_with_a_correct_checksum(store):
    order, tried = store.thread("order").pack.number, 0
    for key, row in rows_of(store, "records"):
        for forged in forgeries(key, row):
            put(store, "records", key, forged)
            result = verify(store)
            assert result.problems, (key.hex(), unframe(key, row), unframe(key, forged))
            assert {finding.number for finding in result.problems} == {key[:12].hex()}
            assert not key.startswith(order) or result.problems[0].thread == "order"
            tried += 1
        put(store, "records", key, row)
    assert tried > 150 and verify(store).ok


def test_an_altered_value_names_its_commit(store):
    head = store.thread("order").head()
    key = store.thread("order").pack.record_key(head.position)
    entry, addresses, pieces = unframe(key, store.backend.get("records", key))
    pieces[pieces.index(encode(99).data)] = encode(98).data
    put(store, "records", key, frame(key, (entry, addresses, pieces)))
    for result in verify(store), verify(store, "order"):
        assert [(one.kind, one.thread, one.commit) for one in result.problems] == [
            ("altered", "order", head.hash)
        ]
    assert verify(store, "bystander").ok


@pytest.mark.parametrize("table", ["records", "journal"])
def test_every_dropped_row_is_missing(store, table):
    for key, _ in rows_of(store, table):
        result = verify(with_row(store, table, key, None))
        assert "missing" in {finding.kind for finding in result.problems}, (key.hex(), result)


@pytest.mark.parametrize("table", ["records", "journal"])
def test_every_swap_of_neighbours_is_found(store, table):
    for (key, row), (other, other_row) in itertools.pairwise(rows_of(store, table)):
        if table == "records":
            row, other_row = frame(other, unframe(key, row)), frame(key, unframe(other, other_row))
        swapped = load(dump(store) | {(table, key): other_row, (table, other): row})
        assert "altered" in {finding.kind for finding in verify(swapped).problems}


def test_every_change_to_a_header_is_found_from_the_chain_alone(store):
    for sequence, (key, row) in enumerate(rows_of(store, "journal"), 1):
        for header in variations(unpack(row[:-32])):
            put(store, "journal", key, pack(header) + row[-32:])
            assert f"journal entry {sequence} " in verify(store, chain_only=True).problems[0].message
        put(store, "journal", key, row)


def test_every_wrong_index_row_is_found_and_repaired(store):
    sound = dump(store)
    for key, row in rows_of(store, "index"):
        moved = key[:-1] + bytes([key[-1] ^ 0x80])
        changes = [(key, None), (moved, row), *([(key, b"junk")] if row or key[13:14] == b"s" else [])]
        changes += [(key, forged) for forged in (forgeries(key, row) if row else ())]
        for at, forged in changes:
            put(store, "index", at, forged)
            assert repair(store), (at, forged)
            assert dump(store) == sound


def test_repair_rebuilds_a_lost_index_whole(store):
    bare = load({at: row for at, row in dump(store).items() if at[0] != "index"})
    assert {finding.kind for finding in verify(bare).problems} == {"index"}
    assert {finding.thread for finding in repair(bare)} == {"order", "bystander", None}
    assert dump(bare) == dump(store) and everything(bare) == everything(store)
    assert repair(bare) == []


def test_repair_does_not_paper_over_lost_history(store):
    line(store, "order", 1)
    cut = with_row(store, "journal", rows_of(store, "journal")[-1][0], None)
    before = dump(cut)
    assert repair(cut) == [] and dump(cut) == before
    assert [finding.kind for finding in verify(cut).problems] == ["missing"]


def test_one_thread_is_checked_from_its_first_entry_on(store):
    line(store, "late", 2)
    line(store, "order", 1)
    assert verify(store, "late").entries == 3
    for key, _ in rows_of(store, "journal")[-4:-1]:
        assert not verify(with_row(store, "journal", key, None), "late").ok


def test_threads_that_keep_starting_do_not_keep_it_from_ending(store, monkeypatch):
    names, run = iter(range(10)), ThreadCheck.run

    def while_another_starts(*arguments):
        time.sleep(0.002)  # Threads are numbered by the millisecond.
        line(store, f"new-{next(names)}", 1)
        run(*arguments)

    monkeypatch.setattr(ThreadCheck, "run", while_another_starts)
    result = verify(store)
    assert result.ok and (result.threads, result.busy) == (2, 3)


def test_a_record_under_a_longer_key_is_found(store):
    key = store.thread("order").pack.record_key(2) + b"\0"
    put(store, "records", key, frame(key, unframe(key[:-1], store.backend.get("records", key[:-1]))))
    assert [(one.kind, one.thread) for one in verify(store).problems] == [("missing", "order")]


def test_a_live_thread_is_not_passed_off_as_erased(store):
    (erased,) = (one.number for one in verify(store).removals if one.kind == "erased")
    key = store.thread("order").key
    put(store, "index", key, Summary(bytes.fromhex(erased), "order", bytes(32)).row(key))
    assert not verify(store, "order").ok and not verify(store).ok


def test_a_head_set_back_is_found_in_its_thread(store):
    thread = store.thread("order")
    old = store.backend.get("index", thread.key)
    line(store, "order", 1)
    put(store, "index", thread.key, old)
    assert [finding.kind for finding in verify(store, "order").problems] == ["index"]


def test_a_commit_blanked_as_if_pruned_is_missing(store):
    head = store.thread("bystander").head()
    key = store.thread("bystander").pack.record_key(head.position)
    entry, addresses, pieces = unframe(key, store.backend.get("records", key))
    put(store, "records", key, frame(key, (entry, addresses, [None] * len(pieces))))
    assert [(one.kind, one.commit) for one in verify(store).problems] == [("missing", head.hash)]


def test_a_commit_cut_off_from_its_parent_is_found(store):
    head = store.thread("order").head()
    key = store.thread("order").pack.record_key(head.position)
    record = unframe(key, store.backend.get("records", key))
    record[2][-1][2][0] = None
    put(store, "records", key, frame(key, record))
    assert "cut off" in verify(store).problems[0].message


def test_erased_content_that_is_put_back_is_found(store):
    before = dump(store)
    erase_thread(store.thread("order"), message="request 8")
    revived = load(dump(store) | {at: row for at, row in before.items() if at[0] == "records"})
    assert "was erased, but" in verify(revived).problems[0].message


def test_a_thread_hidden_behind_another_of_its_name_is_found(store):
    summary = Summary(new_thread_number(), "order", bytes(32))

    def impostor(ledger):
        index = ledger.adopt(
            store.names.thread("order"), Pack(ledger.txn, summary.number, summary.key), summary
        )
        ledger.declare(index, "open", {"name": "order", "key": summary.key})

    store.transact(0, impostor)
    assert "taken its name" in verify(store).problems[0].message


def test_a_change_that_no_event_explains_is_found(store):
    thread = store.thread("bystander")
    writer = thread.writer(head := thread.head())
    sly = writer.commit(head, Commit(engine="elsewhen"), {**head.state(), "count": encode(-1)})
    writer.flush()
    (finding,) = verify(store).problems
    assert (finding.kind, finding.commit) == ("unexplained", sly.hash) and "count" in finding.message


def test_caches_do_not_hide_damage(store):
    thread = store.thread("bystander")
    thread.head().values()
    store.backend.write(0, lambda txn: txn.put("records", thread.pack.record_key(2), b"junk"))
    assert not verify(store).ok


def test_all_damaged_threads_are_named(store):
    for name in ("order", "bystander"):
        put(store, "records", store.thread(name).pack.record_key(1), None)
    assert {finding.thread for finding in verify(store).problems} == {"order", "bystander"}


class TestEncrypted:
    @pytest.fixture
    def store(self):
        return filled(Store(MemoryBackend(), "memory", key=KEY))

    def test_a_row_that_is_moved_flipped_or_in_plain_text_is_found(self, store):
        for table in ("records", "index"):
            found = [(key, row) for key, row in rows_of(store, table) if row]
            for (key, row), (_, other) in itertools.pairwise(found):
                for forged in other, row[:-1] + bytes([row[-1] ^ 1]), store.backend.get(table, key), b"":
                    store.raw_backend.write(0, lambda txn, at=(table, key, forged): txn.put(*at))
                    result = verify(store)
                    assert result.problems and result.threads >= 1
                store.raw_backend.write(0, lambda txn, at=(table, key, row): txn.put(*at))
        assert verify(store).ok

    def test_the_chain_verifies_without_the_key(self, tmp_path):
        with Store.open(tmp_path, key=KEY) as store:
            varied(store)
        with pytest.raises(WrongKey):
            verify(tmp_path)
        result = verify(tmp_path, chain_only=True)
        assert result.ok and result.entries == verify(tmp_path, key=KEY).entries > 0
        with Store.open(tmp_path, key=KEY) as store:
            put(store, "journal", rows_of(store, "journal")[3][0], None)
        assert not verify(tmp_path, chain_only=True).ok
