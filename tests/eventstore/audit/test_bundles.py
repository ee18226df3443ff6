import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from prov.model import ProvActivity, ProvAgent, ProvDerivation, ProvDocument

from elsewhen.eventstore import Damaged, Erased, Refused, Store
from elsewhen.eventstore.audit import (
    anchor,
    erase,
    export_bundle,
    export_jsonl,
    export_prov,
    import_bundle,
    is_bundle,
    open_bundle,
    verify,
    verify_bundle,
)
from elsewhen.eventstore.framing import expand, frame, unframe
from elsewhen.eventstore.journal import header_digest

from . import independent
from .histories import KEY, contents_of, dump, forgeries, frames, line, load, put, varied, write_frames


@pytest.fixture
def store():
    store = Store.memory()
    line(store, "stranger", 1)
    line(store, "order", 1)
    line(store, "stranger", 2)
    varied(store).set_note("reviewed", True)
    line(store, "stranger", 1)
    return store


@pytest.fixture
def bundle(store, tmp_path):
    export_bundle(store.thread("order"), tmp_path / "order.bundle")
    return tmp_path / "order.bundle"


def test_a_bundle_verifies_alone_and_reads_as_its_thread(store, bundle):
    result = verify_bundle(bundle, anchors=[anchor(store)])
    assert result.ok and result.newer_than_anchor == 0
    assert (result.commits, result.removals) == (7, verify(store, "order").removals)
    with open_bundle(bundle) as thread:
        assert contents_of(thread) == contents_of(store.thread("order"))
    assert is_bundle(bundle) and not is_bundle(__file__) and not is_bundle(bundle.parent)
    assert bundle.stat().st_mode & 0o777 == 0o600


def test_it_holds_nothing_of_other_threads(store, bundle):
    number, stranger = store.thread("order").pack.number, store.thread("stranger").pack
    records = [body for kind, body in frames(bundle) if kind == b"R"]
    plain = (
        b"".join(expand(number + n.to_bytes(5), row) for n, row in enumerate(records, 1))
        + bundle.read_bytes()
    )
    assert b"order says" in plain
    assert not any(trace in plain for trace in (b"stranger", stranger.number, stranger.key))


def test_import_keeps_the_hashes_and_can_be_repeated(store, bundle, tmp_path):
    with Store.open(tmp_path / "other", key=KEY) as other:
        assert import_bundle(other, bundle).commits == 7
        assert contents_of(other.thread("order")) == contents_of(store.thread("order"))
        assert not import_bundle(other, bundle).changed
        assert verify(other).ok
        export_bundle(other.thread("order"), tmp_path / "again")
        assert verify_bundle(tmp_path / "again").commits == 7


def test_import_does_not_bring_an_erased_thread_back(store, bundle):
    erase(store, "order", message="request 7")
    with pytest.raises(Erased):
        import_bundle(store, bundle)


def test_any_flip_or_cut_is_found_and_nothing_is_imported(bundle):
    sound, other = bundle.read_bytes(), Store.memory()
    for at in range(0, len(sound), 97):
        for spoilt in sound[:at], sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :]:
            bundle.write_bytes(spoilt)
            assert not verify_bundle(bundle).ok
            with pytest.raises(Damaged):
                import_bundle(other, bundle)
    assert not list(other.threads())


def test_a_forged_record_is_found_despite_correct_checksums(store, bundle):
    parts = frames(bundle)
    at = [n for n, (kind, _) in enumerate(parts) if kind == b"R"][1]
    for forged in forgeries(store.thread("order").pack.record_key(2), parts[at][1]):
        write_frames(bundle, [*parts[:at], (b"R", forged), *parts[at + 1 :]])
        assert verify_bundle(bundle).problems[0].thread == "order"


def test_the_last_entry_cannot_be_passed_off_as_another_threads(store, bundle):
    *parts, (_, header), _, others = frames(bundle)
    for number in store.thread("order").pack.number, bytes(12):
        write_frames(bundle, [*parts, (b"O", header_digest(header, number)), others])
        assert not verify_bundle(bundle, anchors=[anchor(store)]).ok
    write_frames(bundle, parts)
    assert verify_bundle(bundle).ok
    assert "newer than the bundle" in verify_bundle(bundle, anchors=[anchor(store)]).problems[0].message


def test_anchors_of_different_ages(tmp_path):
    store, path = Store.memory(), tmp_path / "bundle"
    line(store, "stranger", 1)
    too_old = anchor(store)
    line(store, "order", 2)
    midway, forged = anchor(store), load({at: row for at, row in dump(store).items() if at[0] == "meta"})
    line(store, "order", 3)
    export_bundle(store.thread("order"), path)
    result = verify_bundle(path, anchors=[too_old, midway])
    assert result.ok and result.newer_than_anchor == 3
    assert "older than the thread" in verify_bundle(path, anchors=[too_old]).problems[0].message
    line(forged, "order", 9)
    export_bundle(forged.thread("order"), path)
    assert "rewritten" in verify_bundle(path, anchors=[midway]).problems[0].message


def test_a_damaged_thread_is_not_exported_and_the_old_file_stays(store, bundle):
    sound = bundle.read_bytes()
    put(store, "records", store.thread("order").pack.record_key(3), b"junk")
    with pytest.raises(Damaged, match="cannot be exported"):
        export_bundle(store.thread("order"), bundle)
    assert list(bundle.parent.iterdir()) == [bundle] and bundle.read_bytes() == sound


def test_an_export_never_overwrites_a_store(tmp_path):
    with Store.open(tmp_path) as store, pytest.raises(Refused, match="store's folder"):
        export_bundle(varied(store), tmp_path / "store.mdb")


def test_jsonl_has_every_event(store, tmp_path):
    thread = store.thread("order")
    count = export_jsonl(thread, tmp_path / "events")
    events = [json.loads(text) for text in (tmp_path / "events").read_text().splitlines()]
    assert [event["hash"] for event in events] == [found.hash for found in thread.events()]
    (edit,) = [event for event in events if event["message"] == "promo"]
    assert edit["writes"] == [{"key": "count", "value": 99}] and edit["commit"] == thread.head().hash
    assert count == len(events)


def test_prov_is_read_back_by_its_library(store, tmp_path):
    thread = store.thread("order")
    export_prov(thread, tmp_path / "prov.json")
    document = ProvDocument.deserialize(str(tmp_path / "prov.json"))
    assert {str(agent.label) for agent in document.get_records(ProvAgent)} == {"dana", "work", "review"}
    assert len(list(document.get_records(ProvActivity))) == len(list(thread.events()))
    derived = {tuple(str(end)[-64:] for end in one.args[:2]) for one in document.get_records(ProvDerivation)}
    assert derived == {(one.hash, one.parent_hash) for one in thread.history(None) if one.parent_hash}


def test_an_independent_verifier_agrees(store, bundle, tmp_path):
    (tmp_path / "anchor").write_text(str(anchor(store)))
    assert not re.search(r"^\s*(from|import) (elsewhen|\.)", Path(independent.__file__).read_text(), re.M)
    command = [sys.executable, independent.__file__, bundle, tmp_path / "anchor"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert printed == [one.hash for one in store.thread("order").history(None, oldest_first=True)]


def test_the_independent_verifier_rejects_forgeries(store, bundle):
    line(store, "order", 1)
    with pytest.raises(ValueError, match="anchor"):
        independent.verify(bundle.read_bytes(), str(anchor(store)))
    parts, key = frames(bundle), store.thread("order").pack.record_key(2)
    at = [n for n, (kind, _) in enumerate(parts) if kind == b"R"][1]
    entry, addresses, pieces = unframe(key, parts[at][1])
    for slot in [slot for slot, piece in enumerate(pieces) if isinstance(piece, bytes)]:
        forged = frame(key, (entry, addresses, [*pieces[:slot], b"forged", *pieces[slot + 1 :]]))
        write_frames(bundle, [*parts[:at], (b"R", forged), *parts[at + 1 :]])
        with pytest.raises(ValueError, match="altered"):
            independent.verify(bundle.read_bytes())
