import io
import json

import pytest

from elsewhen.eventstore import Store
from tests.eventstore.audit.histories import KEY, line, put, varied
from tests.eventstore.audit.test_anchors import key_files
from tests.eventstore.audit.test_erasure import open_elsewhere

from .command import elsewhen


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Store.open(".elsewhen") as store:
        varied(store)
        line(store, "other", 3)


def save_anchor(*options):
    with open("anchors.txt", "a") as file:
        file.write(elsewhen("anchor", *options).out)


def test_verify_passes_and_says_what_it_cannot_know():
    out = elsewhen("verify").out
    assert "OK: 2 threads, 9 commits" in out and "by dana: tidy" in out and "Without --anchor" in out
    assert elsewhen("verify", "other", "--json").json["commits"] == 3
    assert "'other'" in elsewhen("verify", "othr", code=1).err


def test_verify_names_damage_and_repairs_only_indexes():
    with Store.open(".elsewhen") as store:
        put(store, "records", store.thread("other").pack.record_key(4), None)
        put(store, "index", store.thread("order").key, None)
    out = elsewhen("verify", code=1).out
    assert "missing: thread 'other'" in out and "index: thread 'order'" in out and "--repair" in out
    found = elsewhen("verify", "--repair", "--json", code=1).json
    assert [one["thread"] for one in found["repaired"]] == ["order"]
    assert not found["ok"] and {one["thread"] for one in found["problems"]} == {"other"}


def test_a_file_of_junk_is_a_failed_check(tmp_path):
    (tmp_path / ".elsewhen" / "store.mdb").write_bytes(b"junk" * 5000)
    assert "FAILED" in elsewhen("verify", code=1).out


def test_anchors_catch_going_back_to_a_backup():
    elsewhen("backup", "monday")
    save_anchor()
    elsewhen("tag", "other", "later")
    assert "1 entry is newer" in elsewhen("verify", "--anchor", "anchors.txt").out
    save_anchor()
    assert "cut short" in elsewhen("verify", "--anchor", "anchors.txt", "--store", "monday", code=1).out


def test_an_anchor_that_predates_a_thread_is_not_said_to_match_it(tmp_path):
    save_anchor()
    elsewhen("copy", "other", "later")
    assert "vouches for none" in elsewhen("verify", "later", "--anchor", "anchors.txt").out
    elsewhen("report", "later", "-o", "later.html", "--anchor", "anchors.txt")
    assert "All of it is newer than an anchor" in (tmp_path / "later.html").read_text()


def test_signed_anchors(tmp_path, monkeypatch):
    private, public = key_files(tmp_path, passphrase="open sesame")
    assert "ELSEWHEN_PASSPHRASE" in elsewhen("anchor", "--sign", private, code=1).err
    monkeypatch.setenv("ELSEWHEN_PASSPHRASE", "open sesame")
    save_anchor("--sign", private)
    assert "signed by SHA256:" in elsewhen("verify", "--anchor", "anchors.txt", "--signer", public).out
    assert "was not checked" in elsewhen("verify", "--anchor", "anchors.txt").out
    elsewhen("verify", "--anchor", "anchors.txt", "--signer", key_files(tmp_path, "other")[1], code=1)


def test_a_bundle_is_checked_without_a_store_and_imported():
    save_anchor()
    elsewhen("export", "order", "-o", "order.bundle")
    checked = elsewhen("verify", "--bundle", "order.bundle", "--anchor", "anchors.txt", "--store", "none")
    assert "OK: thread 'order', 6 commits" in checked.out
    elsewhen("import", "order.bundle", "--store", "theirs")
    log = ("log", "order", "--all", "--json")
    assert elsewhen(*log, "--store", "theirs").json == elsewhen(*log).json
    assert "not a bundle" in elsewhen("verify", "--bundle", "anchors.txt", code=1).out


def test_other_formats(tmp_path):
    elsewhen("export", "other", "-o", "prov.json", "--format", "prov")
    elsewhen("export", "other", "-o", "events.jsonl", "--format", "jsonl")
    assert len(json.loads((tmp_path / "prov.json").read_text())["activity"]) == 3
    assert len((tmp_path / "events.jsonl").read_text().splitlines()) == 3


@pytest.mark.parametrize("typed", ["", "n\n"])
def test_erase_asks_first(monkeypatch, typed):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    assert "--yes" in elsewhen("erase", "order", "-m", "request 7", code=1).err
    elsewhen("show", "order")


def test_erase_says_whether_the_bytes_are_gone(tmp_path):
    assert "rewritten" in elsewhen("erase", "order", "-m", "request 7", "--yes", "--actor", "dana").out
    with open_elsewhere(tmp_path / ".elsewhen"):
        assert "remain until `elsewhen gc`" in elsewhen("erase", "other", "-m", "request 8", "--yes").err
        assert "another process" in elsewhen("gc", code=1).err
    sizes = elsewhen("gc", "--json").json
    assert sizes["after"] < sizes["before"]
    assert "by dana: request 7" in elsewhen("verify").out


def test_prune_and_stats():
    assert "Would prune 2 commits" in elsewhen("prune", "other", "--keep-last", 1, "--dry-run").out
    assert "Nothing to prune" in elsewhen("prune", "--older-than", "30 days").out
    assert elsewhen("stats", "other", "--json").json["commits"] == 3
    assert elsewhen("prune", "other", "--older-than", "0s", "--json").json["threads"][0]["kept"] == 1
    assert "1 commit and 1 event" in elsewhen("stats", "other").out
    assert "2 threads, 0 erased" in elsewhen("stats").out


def test_an_encrypted_store_without_its_key(monkeypatch):
    with Store.open("secret", key=KEY) as store:
        line(store, "order", 1)
    monkeypatch.setenv("ELSEWHEN_STORE", "secret")
    assert "--chain-only" in elsewhen("verify", code=1).err
    save_anchor()
    assert "no content was checked" in elsewhen("verify", "--chain-only", "--anchor", "anchors.txt").out
    monkeypatch.setenv("ELSEWHEN_KEY", KEY)
    assert "1 commit" in elsewhen("verify").out


@pytest.mark.parametrize(
    "words",
    [
        "prune",
        "prune --older-than 3m",
        "prune --keep-last 0",
        "erase order",
        "verify --signer key.pub",
        "verify order --bundle file",
        "export order",
    ],
)
def test_wrong_usage(words):
    elsewhen(*words.split(), code=2)
