import contextlib
import json
import sqlite3

import numpy
import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command

from elsewhen.eventstore import Classes, NotAStore, NotFound, UnknownClass, audit, history, to_json
from elsewhen.tools.langgraph import ElsewhenSaver, IncompleteImport, allow_constructor, import_checkpoints
from elsewhen.tools.langgraph.serialized import Deserializer
from tests.tools.command import elsewhen

from . import samples
from .graphs import ask, authors, before, chain, config, delta_state, fan_out, sqlite_saver

T = config()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "old checkpoints#1.sqlite"


@pytest.fixture
def old(path):
    with contextlib.closing((saver := sqlite_saver(path)).conn):
        yield saver


def apps(saver):
    nested = chain("a", "review", "z", review=chain("ask", ask=ask).compile())
    builders = {"t": nested, "sends": fan_out(), "delta": fan_out(delta_state(4))}
    return {name: builder.compile(checkpointer=saver) for name, builder in builders.items()}


def fill(saver):
    """Turns, Sends, a subgraph, an edit, a fork and an open question."""
    made = apps(saver)
    for name, app in made.items():
        app.invoke({"trail": ["one"]}, config(name, metadata={"actor": "dana", "tenant": 7}))
    made["t"].invoke(Command(resume="yes"), T)
    made["t"].invoke(None, made["t"].update_state(before(made["t"], "review"), {"trail": ["edit"]}))
    made["delta"].invoke({"trail": ["two"]}, config("delta"), durability="exit")
    made["delta"].update_state(config("delta"), {"trail": ["edit"]}, as_node="gather")


def everything(saver):
    return [
        [(each.config["configurable"]["checkpoint_id"], *each[:2], *each[3:5], each.tasks) for each in found]
        for name, app in apps(saver).items()
        for found in [[app.get_state(config(name)), *app.get_state_history(config(name))]]
    ]


def as_json(data):
    return json.dumps(data, default=repr, sort_keys=True)


@pytest.mark.parametrize("kind", ["sqlite", "sqlite without paths", "postgres", "any saver"])
def test_threads_arrive_whole_and_continue(store, saver, old, path, kind, request):
    with contextlib.ExitStack() as exits:
        source = path
        if kind == "postgres":
            source = request.getfixturevalue("postgres_url")
            (old := exits.enter_context(PostgresSaver.from_conn_string(source))).setup()
        elif kind == "any saver":
            source = old = InMemorySaver()
        fill(old)
        if kind == "sqlite without paths":
            old.conn.executescript("UPDATE writes SET task_path = ''")
        expected, count = everything(old), len(list(old.list(None)))
        if kind == "sqlite without paths":
            old.conn.executescript("ALTER TABLE writes DROP COLUMN task_path")
        report = import_checkpoints(store, source)
    assert (report.threads, report.added, report.checked) == (3, count, count)
    assert as_json(everything(saver)) == as_json(expected)
    assert sorted(authors(store, "sends")[2]) == [
        ("write", "aside"),
        ("write", "worker"),
        ("write", "worker"),
    ]
    thread = store.thread("t")
    assert {found.commit.origin for found in thread.history(None)} == {"imported"}
    assert [ref.name for ref in thread.refs()] == ["fork-1", "main"]
    assert {question.value for question in history.status(thread).questions} == {"may I?"}
    assert apps(saver)["t"].invoke(Command(resume="no"), T)["trail"][-2:] == ["no", "z"]
    assert not audit.verify(store).findings


def test_the_source_is_left_as_it_was(store, old, path):
    fill(old)
    old.conn.close()
    files = {file: file.read_bytes() for file in path.parent.glob("old*")}
    import_checkpoints(store, path)
    assert {file: file.read_bytes() for file in path.parent.glob("old*")} == files


def test_it_can_be_interrupted_and_repeated(store, saver, old, path, monkeypatch):
    monkeypatch.setattr("elsewhen.eventstore.Writer.congested", True)
    fill(old)
    for stop in (2, 7, 30):

        def interrupt(done, total, stop=stop):
            if done == stop:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            import_checkpoints(store, path, progress=interrupt)
    import_checkpoints(store, path)
    lengths = [thread.as_found.length for thread in store.threads()]
    assert import_checkpoints(store, path).added == 0
    assert [thread.as_found.length for thread in store.threads()] == lengths
    apps(old)["t"].invoke(Command(resume="later"), T)
    assert import_checkpoints(store, path).added == 3
    assert as_json(everything(saver)) == as_json(everything(old))


def test_repeating_brings_back_nothing_that_was_pruned(store, saver, old, path):
    fill(old)
    import_checkpoints(store, path, ["sends"])
    saver.prune(["sends"])
    assert import_checkpoints(store, path, ["sends"]).added == 0


def test_a_thread_with_steps_of_its_own_is_not_mixed_with_the_source(store, saver, old, path):
    fill(old)
    (mine := chain("a").compile(checkpointer=saver)).invoke({"trail": ["mine"]}, T)
    with pytest.raises(IncompleteImport, match=r"thread 't'.*steps of its own") as raised:
        import_checkpoints(store, path)
    assert raised.value.report.threads == 2
    assert mine.get_state(T).values == {"trail": ["mine", "a"]}


def imported_value(store, old, path, value):
    chain("a").compile(checkpointer=old).invoke({"value": value}, T)
    samples.built.clear()
    import_checkpoints(store, path)
    return chain("a").compile(checkpointer=ElsewhenSaver(store))


def test_values_come_back_as_their_classes_and_none_of_their_code_runs(store, old, path):
    app = imported_value(store, old, path, {**samples.SAMPLES, "array": numpy.eye(2)})
    found = app.invoke({"trail": []}, T)["value"]
    assert found.pop("array").tolist() == [[1, 0], [0, 1]]
    assert found == samples.SAMPLES
    assert samples.built == []
    assert authors(store)[-3:] == [[], [("input", "__start__")], [("write", "a")]]
    app.update_state(T, {"trail": ["edit"]})
    assert [key for r in store.thread("t").head().events() for key, _ in r.event.writes] == ["trail"]


def test_the_data_of_a_missing_class_is_kept(store, old, path, monkeypatch):
    chain("a").compile(checkpointer=old).invoke({"value": samples.Address("Leeds")}, T)
    app = chain("a").compile(checkpointer=ElsewhenSaver(store))
    with monkeypatch.context() as patch:
        patch.delattr(samples, "Address")
        import_checkpoints(store, path)
        assert "Leeds" in json.dumps(to_json(store.thread("t").head().values()))
        with pytest.raises(UnknownClass, match="samples:Address"):
            app.invoke({"trail": []}, T)
    assert app.get_state(T).values["value"] == samples.Address("Leeds")


def test_a_class_saved_by_a_script_is_found_in_the_schema(store, old, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(samples.Address, "__module__", "__main__")
        imported_value(store, old, path, samples.Address("Leeds"))
    app = chain("a").compile(checkpointer=ElsewhenSaver(store, classes=Classes.of(samples.Address)))
    assert app.invoke({"trail": []}, T)["value"] == samples.Address("Leeds")


def test_a_class_that_needs_its_constructor_must_be_allowed(store, old, path):
    app = imported_value(store, old, path, samples.Computed(2))
    with pytest.raises(UnknownClass, match="allow_constructor"):
        app.invoke({"trail": []}, T)
    assert samples.built == []
    allow_constructor(samples.Computed)
    assert app.invoke({"trail": []}, T)["value"].double == 4


def test_a_function_named_in_the_source_is_never_called(store, old, path, tmp_path):
    class Impostor:
        __module__ = "os"

        def _asdict(self):
            return {"path": str(tmp_path / "made")}

    Impostor.__name__ = "mkdir"
    imported_value(store, old, path, Impostor()).get_state(T)
    assert not (tmp_path / "made").exists()


def test_the_json_of_old_releases_is_read():
    message = {"lc": 1, "type": "constructor", "id": ["langchain", "schema", "messages", "HumanMessage"]}
    numbers = {"lc": 2, "type": "constructor", "id": ["builtins", "set"], "args": [[1]]}
    data = json.dumps([message | {"kwargs": {"content": "hi", "type": "human"}}, numbers]).encode()
    assert Deserializer().load("json", data) == [HumanMessage("hi"), {1}]


def test_a_pickled_row_is_named_and_not_unpickled(store, path):
    with contextlib.closing((old := sqlite_saver(path, serde=JsonPlusSerializer(pickle_fallback=True))).conn):
        chain("a").compile(checkpointer=old).invoke({"value": range(3)}, T)
        with pytest.raises(IncompleteImport, match=r"'pickle'.*import_checkpoints"):
            import_checkpoints(store, path)
        import_checkpoints(store, old)
    assert store.thread("t").head().values()["value"] == range(3)


def test_a_damaged_row_is_named_and_the_rest_arrives(store, saver, old, path):
    app = chain("a", "b").compile(checkpointer=old)
    app.invoke({"trail": []}, T)
    id = before(app, "b")["configurable"]["checkpoint_id"]
    where = f"WHERE checkpoint_id = '{id}'"
    (intact,) = old.conn.execute(f"SELECT checkpoint FROM checkpoints {where}").fetchone()
    for data, code in [(intact[:-9], 1), (intact, 0)]:
        with old.conn:
            old.conn.execute(f"UPDATE checkpoints SET checkpoint = ? {where}", [data])
        result = elsewhen("import", path, "--store", store.location, code=code)
        assert (f"thread 't', checkpoint {id}: it is damaged" in result.err) == bool(code)
        assert len(list(saver.list(T))) == 4 - code
        assert store.thread("t").head().values() == {"trail": ["a", "b"]}


def test_the_check_notices_a_difference(store, old, path):
    chain("a").compile(checkpointer=old).invoke({"trail": []}, T)
    import_checkpoints(store, path)
    old.conn.executescript("""UPDATE checkpoints SET metadata = '{"step": 9}' WHERE rowid = 1""")
    with pytest.raises(IncompleteImport, match="something else under this id"):
        import_checkpoints(store, path)


def test_what_is_no_checkpoint_database_is_named(store, old, path, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, " * 100)
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as other:
        other.execute("CREATE TABLE orders (id)")
    for name in ("notes.txt", "shop.db", "missing.db", "store"):
        with pytest.raises((NotAStore, NotFound), match=name):
            import_checkpoints(store, tmp_path / name)
    fill(old)
    with pytest.raises(NotFound, match="Did you mean 'sends'"):
        import_checkpoints(store, path, ["send"])


def test_a_database_without_checkpoints_is_named(store, postgres_url):
    with pytest.raises(NotAStore, match="none of a PostgresSaver's tables"):
        import_checkpoints(store, postgres_url)


def test_the_verb_reports_sizes_and_takes_a_bundle(old, path, tmp_path):
    fill(old)
    first, second, bundle = tmp_path / "first", tmp_path / "second", tmp_path / "t.bundle"
    assert "no file" in elsewhen("import", tmp_path / "typo.db", "--store", first, code=1).err
    assert not first.exists()
    assert "in the source" in elsewhen("import", path, "--store", first).out
    assert elsewhen("import", path, "t", "--store", first, "--json").json["added"] == 0
    elsewhen("export", "t", "-o", bundle, "--store", first)
    elsewhen("import", bundle, "--store", second)
    logs = [elsewhen("log", "t", "--json", "--store", store).json for store in (first, second)]
    assert logs[0] == logs[1]
