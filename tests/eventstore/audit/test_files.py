"""Damage to the LMDB file itself. A signal would end the test run, so these need no assertion about one."""

import random

import pytest
from hypothesis import settings

from elsewhen.eventstore import Damaged, NotAStore, Store
from elsewhen.eventstore.audit import backup, gc, repair, verify

from .histories import everything, line, varied

PAGE = 4096


@pytest.fixture
def folder(tmp_path):
    with Store.open(tmp_path / "store") as store:
        varied(store)
        gc(store)  # So that most bytes are in use.
        line(store, "order", 1)
    return tmp_path / "store"


def flip_bytes(folder, offsets):
    """Flip each byte in turn, and return how many flips were reported."""
    path = folder / "store.mdb"
    sound, reported = path.read_bytes(), 0
    with Store.open(folder) as store:
        expected = everything(store)
    for offset in offsets:
        path.write_bytes(sound[:offset] + bytes([sound[offset] ^ 0xFF]) + sound[offset + 1 :])
        if verify(folder).ok:
            with Store.open(folder) as store:
                assert everything(store) == expected, offset
        else:
            reported += 1
    return reported


def used_offsets(folder):
    return [offset for offset, byte in enumerate((folder / "store.mdb").read_bytes()) if byte]


def test_a_flipped_byte_is_reported_or_changes_no_read(folder):
    offsets = used_offsets(folder)
    assert flip_bytes(folder, random.Random(0).sample(offsets, settings().max_examples)) > 0


def test_a_flip_that_would_bring_back_the_previous_transaction_is_reported(folder):
    assert flip_bytes(folder, [145, PAGE + 145]) == 2


@pytest.mark.parametrize("keep", [0, 3 * PAGE])
def test_a_truncated_file_is_reported(folder, keep):
    path = folder / "store.mdb"
    path.write_bytes(path.read_bytes()[:keep])
    assert not verify(folder).ok


def test_pages_that_point_outside_the_file_are_reported_and_never_copied(folder, tmp_path):
    with Store.open(folder) as store, (folder / "store.mdb").open("r+b") as file:
        for page in range(2, file.seek(0, 2) // PAGE):
            file.seek(page * PAGE + 16)
            file.write(b"\xfe\xff" * 8)
        file.flush()
        for result in verify(folder), verify(store):
            assert any("the file is damaged" in finding.message for finding in result.problems)
        for work in gc, repair, lambda store: backup(store, tmp_path / "copy"):
            with pytest.raises(Damaged):
                work(store)


def test_it_says_so_when_a_writer_kept_the_pages_from_being_checked(folder, monkeypatch):
    with Store.open(folder) as store:
        assert not verify(store).pages_unchecked

        def torn_by_a_writer(*arguments, **options):
            line(store, "order", 1)
            return ["page 7 is reachable more than once"]

        monkeypatch.setattr("lmdb.verify.verify", torn_by_a_writer)
        result = verify(store)
    assert result.ok and result.pages_unchecked


def test_verifying_creates_no_store(tmp_path):
    with pytest.raises(NotAStore):
        verify(tmp_path / "nothing")
    assert not (tmp_path / "nothing").exists()
