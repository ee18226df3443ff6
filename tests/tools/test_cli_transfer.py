"""`elsewhen push` and `elsewhen pull`."""

import pytest

from elsewhen.eventstore import Store, erase_thread
from tests.eventstore.support import line

from .command import elsewhen

KEY = "sixteen letters or more"


@pytest.fixture(autouse=True)
def threads(store, monkeypatch):
    monkeypatch.setenv("ELSEWHEN_STORE", store.location)
    for name in "ab":
        line(store.thread(name, create=True), [{"n": 1}, {"n": 2}])


def test_a_thread_goes_to_the_database_and_on_to_a_laptop(store, postgres_url, tmp_path, monkeypatch):
    assert "a: 2 commits, 2 events" in elsewhen("push", "a", "--to", postgres_url).out
    assert elsewhen("push", "a", "--to", postgres_url).out == "a: up to date\n"
    monkeypatch.setenv("ELSEWHEN_REMOTE", postgres_url)
    [pulled] = elsewhen("pull", "--all", "--store", tmp_path / "laptop", "--json").json
    assert (pulled["name"], pulled["refs"]["HEAD"]) == ("a", store.thread("a").head().hash)


def test_it_says_where_a_diverged_branch_went(store, tmp_path):
    elsewhen("push", "a", "--to", tmp_path / "other")
    with Store.open(tmp_path / "other") as other:
        line(other.thread("a"), [{"n": "theirs"}])
    line(store.thread("a"), [{"n": "ours"}])
    assert "the sender's as fork-1" in elsewhen("pull", "a", "--from", tmp_path / "other").out


def test_an_erased_thread_stops_no_other(tmp_path):
    elsewhen("push", "a", "--to", tmp_path / "other")
    with Store.open(tmp_path / "other") as other:
        erase_thread(other.thread("a"))
    result = elsewhen("push", "a", "b", "--to", tmp_path / "other", code=1)
    assert "was erased" in result.err and "b: 2 commits" in result.out
    assert "warning" in elsewhen("push", "--all", "--to", tmp_path / "other").err


def test_a_mistake_makes_no_store(tmp_path):
    elsewhen("push", "--to", tmp_path / "other", code=2)
    assert "no thread 'c'" in elsewhen("push", "c", "--to", tmp_path / "other", code=1).err
    assert "no store" in elsewhen("pull", "a", "--from", tmp_path / "other", code=1).err
    assert not (tmp_path / "other").exists()


def test_each_store_has_its_own_key(tmp_path, monkeypatch):
    monkeypatch.setenv("ELSEWHEN_REMOTE_KEY", KEY)
    elsewhen("push", "a", "--to", tmp_path / "locked")
    monkeypatch.setenv("ELSEWHEN_KEY", KEY)
    monkeypatch.setenv("ELSEWHEN_REMOTE_KEY", "")
    result = elsewhen("push", "a", "--store", tmp_path / "locked", "--to", tmp_path / "plain")
    assert "plain is not" in result.err and "2 commits" in result.out
