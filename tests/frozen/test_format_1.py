"""What format 1 wrote stays readable, provable and resumable. If this fails, fix the code, not the files."""

import json
import shutil
from pathlib import Path
from typing import get_args

import msgpack
import pytest

from elsewhen.eventstore import EventKind, Store, audit, decode, encode, history
from elsewhen.eventstore.backends import rows
from elsewhen.eventstore.journal import EntryKind
from elsewhen.tools.editing import config_at
from elsewhen.tools.loading import engine_types
from tests.eventstore.audit import independent
from tests.tools.sample_graphs import ENGINES

from .claims import claim
from .make import BUNDLED, KEY, contents
from .values import OURS, VALUES

FROZEN = Path(__file__).parent / "format-1"
BUNDLE = FROZEN / "claim.bundle"
EXPECTED = json.loads((FROZEN / "expected.json").read_text())
SIGNER = audit.PublicKey.read(FROZEN / "signer.pub")


def anchored(name):
    return {"anchors": audit.read_anchors(FROZEN / f"{name}.anchor"), "signer": SIGNER}


def open_copy(name, folder):
    shutil.copyfile(FROZEN / f"{name}.mdb", folder / "store.mdb")
    return Store.open(folder, create=False, key=name == "encrypted" and KEY)


@pytest.fixture(params=["plain", "encrypted"])
def name(request):
    return request.param


@pytest.fixture
def frozen(name, tmp_path):
    with open_copy(name, tmp_path) as store:
        yield store


def test_a_store_verifies_against_its_anchor(frozen, name):
    result = audit.verify(frozen, **anchored(name))
    assert (result.problems, result.newer_than_anchor) == ([], 0)
    assert {removal.kind for removal in result.removals} == {"pruned", "erased"}


def test_every_hash_and_state_is_as_it_was_written(frozen):
    assert {thread.name: contents(thread) for thread in frozen.threads()} == EXPECTED
    for name, expected in EXPECTED.items():
        for hash, _, checkpoint_id, *_ in expected["commits"]:
            assert frozen.thread(name).get(hash).commit.checkpoint_id == checkpoint_id
            assert frozen.thread(name).get(checkpoint_id).hash == hash
    assert frozen.thread(BUNDLED).note("ticket").value == {"number": 17}


def test_values_come_back_with_their_types(frozen):
    state = frozen.thread("values").head().state()
    found = {key: decode(blob, strict=True) for key, blob in state.items()}
    assert {key: repr(found[key]) for key in found} == {key: repr(VALUES[key]) for key in VALUES}
    for key in ("collections", "model", "pydantic", "messages"):  # Their reprs leave something out.
        assert found[key] == VALUES[key]
    assert [type(item) for item in found["collections"]] == [type(item) for item in VALUES["collections"]]
    assert {key: encode(OURS[key]).data for key in OURS} == {key: state[key].data for key in OURS}


def approve_and_check(store, on):
    name, calls = f"claim on {on}", []
    thread, app = store.thread(name), claim(on, store, calls)
    assert [question.value for question in history.status(thread).questions] == ["Pay 350.0?"]
    result = app.invoke(engine_types(app).Command(resume="yes"), config_at(name))
    if on == "elsewhen":  # It remembers that the original run paid.
        assert calls == ["approve"]
        result = app.invoke(None, config_at(name), repeat_effects=True)
    assert (result["paid"], result["filed"], calls) == (350.0, True, ["approve", "pay"])
    assert history.value_at(history.resolve(thread, "paid"), "paid") == 700.0


@pytest.mark.parametrize("on", ENGINES)
def test_a_paused_thread_continues(frozen, name, on):
    approve_and_check(frozen, on)
    assert audit.verify(frozen, **anchored(name)).problems == []


def test_the_bundle_verifies_imports_and_continues(store):
    assert audit.verify_bundle(BUNDLE, **anchored("plain")).problems == []
    hashes = independent.verify(BUNDLE.read_bytes(), (FROZEN / "plain.anchor").read_text())
    assert hashes[::-1] == [commit[0] for commit in EXPECTED[BUNDLED]["commits"]]
    audit.import_bundle(store, BUNDLE)
    assert contents(store.thread(BUNDLED)) == EXPECTED[BUNDLED]
    approve_and_check(store, "elsewhen")


def shapes_of(piece):
    if not isinstance(piece, list):
        return {"pruned" if piece is None else "blob"}
    if piece[0] == 0:
        return {"borrowing delta" if isinstance(insert, list) else "delta" for _, _, insert in piece[2]}
    if piece[0] == 1:
        return {"tree" if piece[1] is None else "tree delta"}
    return {{2: "event", 3: "commit"}[piece[0]]}


def test_the_store_holds_every_kind_of_record(tmp_path):
    with open_copy("plain", tmp_path) as store:
        threads = list(store.threads())
        journal = [msgpack.unpackb(row[:-32]) for _, row in rows(store.backend, "journal")]
        pieces = [piece for thread in threads for _, found in thread.pack.records() for piece in found.pieces]
        assert {header[3] for header in journal} == set(get_args(EntryKind))
        assert {found.event.kind for thread in threads for found in thread.events()} == set(
            get_args(EventKind)
        )
        assert {row[0] for _, row in rows(store.backend, "records")} == {0, 1}  # Plain and compressed.
        assert set().union(*map(shapes_of, pieces)) == {
            *("blob", "delta", "borrowing delta", "tree", "tree delta", "event", "commit", "pruned")
        }
        codes = set()
        reader = msgpack.Unpacker(
            ext_hook=lambda code, _: codes.add(code), object_pairs_hook=list, strict_map_key=False
        )
        for blob in store.thread("values").head().state().values():
            reader.feed(b"" if blob.data.startswith(b"s") else blob.data[1:])
        list(reader)
        assert codes == {*range(36), *range(64, 71)} - {19}  # A WindowsPath exists only on Windows.
