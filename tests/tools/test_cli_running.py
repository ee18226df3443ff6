"""The verbs that run a graph, on each engine, and how they find it."""

import datetime
import json
import os
import sys
from decimal import Decimal
from importlib.metadata import version
from pathlib import Path

import pytest

from elsewhen.eventstore import Refused, history
from elsewhen.tools import server
from elsewhen.tools.demo import mortgage
from elsewhen.tools.editing import edit
from elsewhen.tools.loading import attach, load_graphs
from tests.tools import sample_graphs as graphs
from tests.tools.command import elsewhen

MORTGAGE = "--graph=elsewhen.tools.demo.mortgage"
AGENT = """
from elsewhen.graph import StateGraph
builder = StateGraph(dict)
builder.add_node("{node}", lambda state: print("chatter") or {{"ran": "{node}"}})
builder.add_edge("__start__", "{node}")
graph = builder.compile()
async def make(config): return graph
"""


@pytest.fixture(autouse=True)
def project(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(
        os, "environ", os.environ | {"ELSEWHEN_STORE": store.location, "ELSEWHEN_ACTOR": "dana"}
    )
    monkeypatch.setattr(graphs, "calls", [])
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture(params=graphs.ENGINES)
def graph(request):
    return lambda name: f"--graph={graphs.__name__}:{name}_on_{request.param}"


def ours(name):
    return f"--graph={graphs.__name__}:{name}_on_elsewhen"


def test_a_fork_says_what_ran_how_it_differs_and_where_the_original_is(graph, store):
    elsewhen("run", "o", '{"customer": "Ann"}', graph("order"))
    said = elsewhen("fork", "o", "before:discount", "--set", "rate=0.8", "-m", "promo", graph("order")).out
    for words in (
        "✓ ship  total: 440.0",
        "Ran discount, ship.",
        "~ total: 490.0 → 440.0",
        "still on branch main",
    ):
        assert words in said
    assert graphs.calls == ["price", "discount", "ship", "discount", "ship"]
    assert history.label(history.resolve(store.thread("o"), "HEAD~2")) == "edited by dana: promo"
    again = elsewhen("replay", "o", "main~3", graph("order"), "--json").json
    assert (again["comparison"]["branch"], again["comparison"]["changes"], again["branch"]) == (
        "main",
        [],
        "fork-2",
    )


def test_a_replayed_turn_matches_although_its_messages_have_new_ids(graph):
    for text in ("one", "two"):
        elsewhen("run", "c", json.dumps({"messages": [text]}), graph("chat"))
    assert "matches the original" in elsewhen("replay", "c", "HEAD~4", graph("chat")).out
    assert elsewhen("show", "c", "messages[-1].content").out == "You said: one\n"


def test_a_dry_run_runs_nothing_and_needs_no_graph(graph, store):
    elsewhen("run", "o", graph("order"))
    length = store.thread("o").summary().length
    assert "discount, ship" in elsewhen("replay", "o", "before:discount", "--dry-run").out
    assert len(elsewhen("replay", "o", "before:price", "--dry-run", "--json").json["steps"]) == 3
    assert store.thread("o").summary().length == length


def test_set_bypasses_the_reducer_and_values_go_through_it(graph):
    elsewhen("run", "o", graph("order"))
    edited = elsewhen(
        "fork", "o", "main", "--set", "notes[0]=redone", "--no-run", "--json", graph("order")
    ).json
    assert edited["values"]["notes"] == ["redone", "discounted"]
    Path("values.json").write_text('{"notes": ["é"]}\r\n', encoding="utf-16")
    edited = elsewhen(
        "fork", "o", "HEAD", "--values", "values.json", "--no-run", "--json", graph("order")
    ).json
    assert edited["values"]["notes"] == ["redone", "discounted", "é"]


def test_a_values_file_keeps_numbers_numbers(store):
    elsewhen("run", "o", ours("order"))
    Path("values.json").write_text('{"subtotal": 12.0, "rate": 1}', encoding="utf-8-sig")
    elsewhen("fork", "o", "HEAD", "--values=values.json", ours("order"))
    assert [repr(store.thread("o").head().values()[key]) for key in ("subtotal", "rate")] == ["12", "1.0"]
    Path("values.json").write_text('{"rate": "0.8"}')
    assert "is text" in elsewhen("fork", "o", "HEAD", "--values=values.json", ours("order"), code=1).err


def test_set_keeps_types(graph, store):
    elsewhen("run", "t", graph("typed"))
    sets = ["loan.closing=2026-04-03", "loan.amount=1.50", "loan.reference=007", 'loan.parties=["Cy"]']
    elsewhen("fork", "t", "before:summarise", *(f"--set={text}" for text in sets), graph("typed"))
    assert store.thread("t").head().values() == {
        "loan": graphs.Loan(datetime.date(2026, 4, 3), Decimal("1.50"), ("Cy",), "007"),
        "summary": "1.50 on 03 April",
    }
    assert (
        "like 2026-04-03"
        in elsewhen("fork", "t", "HEAD", "--set=loan.closing=3/4/26", graph("typed"), code=1).err
    )


def test_questions_are_answered_one_by_one(graph):
    asked = elsewhen("run", "f", '{"topics": ["a", "b"]}', graph("fan_out"), "--json").json["status"][
        "questions"
    ]
    ids = {question["value"]: question["id"] for question in asked}
    assert "--answer" in elsewhen("resume", "f", graph("fan_out"), code=1).err
    assert ids["About b?"][:8] in elsewhen("resume", "f", "--answer=x", graph("fan_out"), code=1).err
    said = elsewhen("resume", "f", "--answer=false", "--question", ids["About b?"][:8], graph("fan_out")).out
    assert "About a?" in said and "About b?" not in said
    assert elsewhen("resume", "f", "--answer=yes", graph("fan_out"), "--json").json["values"]["notes"][
        2:
    ] == ["yes", False]


def test_a_failure_points_at_the_users_line_and_can_be_resumed(graph, monkeypatch):
    monkeypatch.setattr(graphs, "broken", {"ship"})
    failed = elsewhen("run", "o", graph("order"), code=1)
    assert (
        "failed in ship" in failed.out and "sample_graphs.py" in failed.err and "Traceback" not in failed.err
    )
    graphs.broken.clear()
    assert "Ran ship." in elsewhen("resume", "o", graph("order")).out


def test_a_paused_subgraph_is_edited_in_place(graph):
    elsewhen("run", "n", graph("nested"))
    assert (
        "Approve 'Better'?"
        in elsewhen("fork", "n", "before:approve", "--set=text=Better", graph("nested")).out
    )
    assert (
        elsewhen("resume", "n", "--answer=yes", graph("nested"), "--json").json["values"]["text"]
        == "Better, published"
    )


def test_an_edit_that_langgraph_would_drop_is_refused():
    theirs = f"--graph={graphs.__name__}:nested_on_langgraph"
    elsewhen("run", "n", theirs)
    elsewhen("resume", "n", "--answer=yes", theirs)
    assert (
        "start the subgraph over"
        in elsewhen("fork", "n", "before:approve", "--set=text=x", theirs, code=1).err
    )
    assert "run by the langgraph engine" in elsewhen("replay", "n", "HEAD~1", ours("nested"), code=1).err


def test_edit_itself_refuses_what_langgraph_would_drop(store):
    theirs = f"--graph={graphs.__name__}:nested_on_langgraph"
    elsewhen("run", "n", theirs)
    elsewhen("resume", "n", "--answer=yes", theirs)
    thread, app = store.thread("n"), attach(graphs.nested_on_langgraph, store)
    length = thread.summary().length
    with pytest.raises(Refused, match="start the subgraph over"):
        edit(app, thread, history.resolve(thread, "before:approve"), [("text", "x")])
    assert thread.summary().length == length


def test_a_resumed_fork_is_compared_with_its_original(graph):
    def resume(answer):
        return elsewhen("resume", "n", f"--answer={answer}", graph("nested"), "--json").json["comparison"]

    elsewhen("run", "n", graph("nested"))
    assert resume("yes") is None
    elsewhen("fork", "n", "before:write", "--set=text=x", graph("nested"))
    compared = resume("no")
    assert compared["branch"] == "main"
    assert [(change["old"], change["new"]) for change in compared["changes"]] == [("yes", "no")]
    elsewhen("run", "n", graph("nested"))
    assert resume("yes") is None


def test_a_run_from_a_checkout_is_compared_with_its_original(graph):
    elsewhen("run", "o", graph("order"))
    elsewhen("checkout", "o", "before:ship")
    assert "matches the original" in elsewhen("resume", "o", graph("order")).out


def test_an_edit_that_bypassed_the_reducer_shows_its_value(graph):
    elsewhen("run", "o", graph("order"))
    elsewhen("fork", "o", "HEAD", '--set=notes=["x"]', graph("order"))
    assert elsewhen("show", "o").out.count('notes: ["x"]') == 2


def test_the_version_is_printed():
    assert elsewhen("--version").out == f"elsewhen {version('elsewhen')}\n"


def test_a_misspelt_input_key_is_named():
    assert "'custmer'" in elsewhen("run", "o", '{"custmer": "Ann"}', ours("order")).err
    assert elsewhen("run", "o", '{"customer": "Ann"}', ours("order")).err == ""


def test_reuse_calls_only_what_the_change_reaches():
    elsewhen("run", "o", ours("order"))
    said = elsewhen("fork", "o", "before:discount", "--set=customer=Bo", "--reuse", ours("order")).out
    assert "Ran ship. Reused the recorded result of discount." in said and graphs.calls.count("discount") == 1


def test_an_effect_repeats_only_when_allowed(monkeypatch):
    monkeypatch.setattr(mortgage, "outbox", {})
    elsewhen("run", "m", MORTGAGE)
    elsewhen("resume", "m", "--answer=approve", MORTGAGE)
    assert "e-mails the broker" in elsewhen("replay", "m", "before:summarise", "--dry-run").out
    said = elsewhen("replay", "m", "before:summarise", MORTGAGE).out
    assert "e-mails the broker" in said and len(mortgage.outbox) == 1
    suggested = said.partition("again: elsewhen ")[2].splitlines()[0].split()
    assert "still on branch main" in elsewhen(*suggested).out
    fired = elsewhen("effects", "m", "--json").json
    assert [(one["branches"], one["outcome"]) for one in fired] == [
        (["main"], "finished"),
        (["fork-1"], "finished"),
    ]
    assert [one["key"] for one in fired] == list(mortgage.outbox)
    assert elsewhen("effects", "m").out.count("e-mails the broker") == 2


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("fork o HEAD --set rte=1", 1, "Did you mean 'rate'"),
        ("fork o HEAD --set rate=0,8", 1, "is text"),
        ('fork o HEAD --set rate="0.8"', 1, "is text"),
        ('run o {"rate":NaN}', 1, "not a number"),
        ("fork o HEAD --set notes[7]=x", 1, "no item 7"),
        ("fork o HEAD --set rate=1 --as-node prise", 1, "Did you mean 'price'"),
        ("fork o HEAD --values absent.json", 1, "No such file"),
        ("fork o HEAD --set rate", 2, "not PATH=VALUE"),
        ("fork o HEAD", 2, "say what to change"),
        ("replay o HEAD", 1, "no node runs after"),
        ("resume o", 1, "is finished"),
        ("resume o --answer yes", 1, "no question is open"),
        ("run o {'a':1}", 1, "double quotes"),
        ('run o {"rate":1,"rate":2}', 1, "twice"),
    ],
)
def test_a_mistake_changes_nothing(store, words, code, message):
    elsewhen("run", "o", ours("order"))
    length = store.thread("o").summary().length
    assert message in elsewhen(*words.split(), ours("order"), code=code).err
    assert store.thread("o").summary().length == length


@pytest.mark.parametrize(
    "spec", ["agent.py", "agent.py:graph", "agent.py:builder", "agent.py:make", "agent:graph"]
)
def test_a_graph_is_a_builder_compiled_or_made(spec):
    Path("agent.py").write_text(AGENT.format(node="work"))
    assert elsewhen("run", "t", "--graph", spec, "--json").json["ran"] == ["work"]
    edited = elsewhen("fork", "t", "HEAD", "--set=__root__.ran=x", "--graph", spec, "--json").json
    assert edited["values"] == {"__root__": {"ran": "x"}}


def test_a_langgraph_json_from_windows_works(store):
    for name in ("one", "two"):
        Path("src", name).mkdir(parents=True)
        Path("src", name, "graph.py").write_text(AGENT.format(node=name))
    Path(".env").write_text("GREETING_FOR_TEST=hello\r\n", encoding="utf-8-sig")
    listed = {"one": ".\\src\\one\\graph.py:graph", "two": {"path": "./src/two/graph.py:graph"}}
    Path("langgraph.json").write_text(json.dumps({"graphs": listed, "env": ".env"}), encoding="utf-8-sig")
    loaded = load_graphs()
    assert {
        name: attach(graph, store).invoke({}, {"configurable": {"thread_id": name}})["ran"]
        for name, graph in loaded.items()
    } == {"one": "one", "two": "two"}
    assert loaded["one"].checkpointer is None and os.environ["GREETING_FOR_TEST"] == "hello"
    assert "one, two" in elsewhen("run", "t", code=1).err
    assert "Ran two." in elsewhen("run", "t", "--graph=two").out


@pytest.mark.parametrize(
    ("source", "spec", "message"),
    [
        ("", "agnt.py:graph", "Did you mean 'agent.py'?"),
        (AGENT.format(node="n"), "agent.py:grahp", "Did you mean 'graph'?"),
        ("graph = 5", "agent.py:graph", "not a graph"),
        ("\n1 / 0", "agent.py:graph", "agent.py:2"),
        ("", None, "--graph"),
    ],
)
def test_a_graph_that_cannot_be_loaded_says_why(source, spec, message):
    Path("agent.py").write_text(source)
    assert message in elsewhen("run", "t", *(["--graph", spec] if spec else []), "--store=new", code=1).err
    assert not Path("new").exists()


@pytest.mark.parametrize(("module", "extra"), [("langchain_core", "langchain"), ("langgraph", "langgraph")])
def test_a_graph_that_imports_a_missing_extra_names_it(monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    Path("agent.py").write_text(f"import {module}")
    assert f"the '{extra}' extra" in elsewhen("run", "t", "--graph=agent.py", code=1).err


def test_everything_that_the_demo_suggests_works(tmp_path):
    del os.environ["ELSEWHEN_STORE"]
    elsewhen("demo")
    said = elsewhen("demo").out
    assert "490 → 440" in said and "edited by dana: promo" in said and (tmp_path / ".elsewhen").is_dir()
    suggested = [line.partition("#")[0].split()[1:] for line in said.partition("Try next\n")[2].splitlines()]
    assert ["blame", "order-2"] in suggested
    for words in suggested:
        if "--serve" not in words:
            elsewhen(*words)


def test_the_served_demo_opens_the_page_on_a_case_to_correct(store, monkeypatch):
    opened = []
    monkeypatch.setattr("webbrowser.open", opened.append)
    monkeypatch.setattr(server, "serve", lambda app, port, ready: ready(f"http://127.0.0.1:{port}"))
    elsewhen("demo", "--serve", "--port=1234")
    assert (
        opened == ["http://127.0.0.1:1234/#thread=mortgage-1"]
        and store.thread("mortgage-1").head().values()["sent"]
    )
