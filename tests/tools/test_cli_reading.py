"""The verbs that need no application code, on threads made by each engine."""

import os
import pty
import re
import subprocess
import sys

import pytest

from elsewhen.eventstore import Commit, encode
from elsewhen.tools.cli import VERBS
from elsewhen.tools.running import Runner
from tests.tools import sample_graphs as graphs
from tests.tools.command import elsewhen

COMMAND = [sys.executable, "-c", "from elsewhen.tools.cli import main; main()"]


@pytest.fixture(autouse=True)
def default_store(store, monkeypatch):
    monkeypatch.setenv("ELSEWHEN_STORE", store.location)
    monkeypatch.setenv("ELSEWHEN_ACTOR", "dana")


@pytest.fixture(params=graphs.ENGINES)
def runner(request, store):
    return lambda build, **more: Runner(
        graph=build(graphs.engine(request.param)), store=store, actor="dana", **more
    )


def fork_an_order(runner):
    runner(graphs.order).run("o", {"customer": "Ann"})
    runner(graphs.order, message="promo").fork("o", "before:discount", [("rate", 0.8)])


@pytest.fixture
def on_each_engine(runner):
    fork_an_order(runner)


@pytest.fixture
def order(store):
    fork_an_order(
        lambda build, **more: Runner(
            graph=build(graphs.engine("elsewhen")), store=store, actor="dana", **more
        )
    )


def bare(text):
    """Without hashes and times."""
    return re.sub(r"\b[0-9a-f]{8} +\d{4}-\d\d-\d\d [\d:]{8} +", "", text)


def test_log_draws_the_tree(on_each_engine):
    assert (
        bare(elsewhen("log", "o", "--all").out)
        == """\
● finished (HEAD → fork-1)  ship changed total
● before ship  discount changed notes, total
◆ edited by dana: promo
│ ● finished (main)  ship changed total
│ ● before ship  discount changed notes, total
├─╯
● before discount  price changed notes, rate, subtotal
● before price
● input from dana
"""
    )


def test_log_draws_many_branches_from_one_commit(order, store):
    for _ in range(2):
        Runner(graph=graphs.order_on_elsewhen, store=store).fork("o", "main~2", [("rate", 1)], run=False)
    lanes = [re.match("[^0-9a-f]*", line)[0].rstrip() for line in elsewhen("log", "o", "-a").out.splitlines()]
    assert lanes == ["◆", "│ ◆", *["│ │ ●"] * 2, "│ │ ◆", *["│ │ │ ●"] * 2, "├─┴─┴─╯", "●", "●", "●"]


def test_log_nests_subgraph_steps_under_the_step_that_ran_them(runner):
    runner(graphs.nested).run("n", {})
    assert bare(elsewhen("log", "n").out).splitlines()[::3] == [
        "    ○ write: before approve  draft changed text",
        "● before write (HEAD → main)  waiting on a question in write",
    ]
    runner(graphs.nested).resume("n", "yes")
    assert [entry["depth"] for entry in elsewhen("log", "n", "--json").json] == [0, 0, 1, 1, 1, 1, 0, 0]
    assert len(elsewhen("log", "n", "--no-subgraphs", "--json").json) == 4
    assert elsewhen("show", "n", "after:draft", "text").out == "A draft\n"
    assert "inside a subgraph" in elsewhen("checkout", "n", "after:draft", code=1).err


def test_log_filters_and_patches(order):
    assert (
        bare(elsewhen("log", "o", "-p", "--key", "rate", "-n", 1).out)
        == "edited by dana: promo\n    ~ rate: 0.9 → 0.8\n"
    )
    assert "total │ 1 changed" in elsewhen("log", "o", "--stat", "-n", 1).out
    assert len(elsewhen("log", "o", "--all", "--node", "ship", "--json").json) == 2
    assert len(elsewhen("log", "o", "--actor", "dana", "--since", "2 hours ago", "--json").json) == 6
    assert (
        elsewhen("log", "o", "--actor", "lee", "--json").json
        == elsewhen("log", "o", "--since", "2999-01-01", "--json").json
        == []
    )


def test_show_gives_a_commit_a_value_or_any_object(on_each_engine):
    commit = elsewhen("show", "o", "main", "--json").json
    assert commit["values"]["total"] == 490 and commit["events"][0]["node"] == "ship"
    assert elsewhen("show", "o", commit["checkpoint_id"]).out.startswith(f"commit {commit['hash']} (main)")
    assert elsewhen("show", "o", "notes[-1]").out == "discounted\n"
    assert 'node: "ship"' in elsewhen("show", "o", commit["events"][0]["hash"][:12]).out
    blob = elsewhen("show", "o", commit["tree"], "--json").json["keys"]["total"]
    assert elsewhen("show", "o", blob).out == "490.0\n"


def test_show_cuts_a_long_list_short_unless_it_is_named(store):
    Runner(graph=graphs.order_on_elsewhen, store=store).run("o", {"notes": [f"note {n}" for n in range(30)]})
    shown = elsewhen("show", "o").out
    assert "12 earlier items" in shown and '[12] "note 12"' in shown and "note 11" not in shown
    assert len(elsewhen("show", "o", "notes", "--json").json) == 32


def test_diff_shows_long_text_by_line_and_messages_as_said(runner):
    lines = [f"line {number}" for number in range(30)]
    runner(graphs.chat).run("c", {"messages": ["\n".join(lines)]})
    runner(graphs.chat).fork(
        "c", "HEAD", [("messages[0].content", "\n".join(lines).replace("e 15", "e XV"))], run=False
    )
    shown = elsewhen("diff", "c", "HEAD~1").out
    assert "- line 15\n    + line XV\n" in shown and "line 3" not in shown
    assert "[0] human: line 0\n" in elsewhen("show", "c").out


def test_blame_and_why_name_people_and_nodes(on_each_engine):
    assert {row["path_text"]: row["author"] for row in elsewhen("blame", "o", "--json").json} == {
        "customer": "input from dana", "rate": "edit by dana", "subtotal": "price", "total": "ship",
        "notes[0]": "price", "notes[1]": "discount",
    }  # fmt: skip
    assert re.search(r"price +\S+ +rate +0.9", elsewhen("blame", "o", "main", "rate").out)
    causes = [cause["author"] for cause in elsewhen("why", "o", "total", "--json").json]
    assert causes == ["ship", "discount", "edit by dana", "price", "input from dana"]
    assert "edit by dana: promo\n      rate: 0.8" in elsewhen("why", "o", "total").out


def test_why_includes_a_persons_answer(runner):
    runner(graphs.fan_out).run("f", {"topics": ["a"]})
    runner(graphs.fan_out).resume("f", "yes")
    assert 'answer by dana\n      to ask: "yes"' in elsewhen("why", "f", "notes").out


def test_bisect_takes_an_expression_or_a_command(order):
    assert (
        elsewhen("bisect", "o", "--check", "rate > 0.85", "--json").json["label"] == "edited by dana: promo"
    )
    assert "after discount" in elsewhen("bisect", "o", "--run", "! grep -qw total").out
    assert "passes" in elsewhen("bisect", "o", "--check", "total > 420", code=1).err
    assert "after discount" in elsewhen("bisect", "o", "--check", "total > 420", "--every").out
    assert "NameError" in elsewhen("bisect", "o", "--check", "totl > 420", code=1).err
    assert "could not be run" in elsewhen("bisect", "o", "--run", "exit 127", code=1).err


def test_the_next_run_continues_from_a_checkout(on_each_engine, runner):
    elsewhen("branch", "o", "fork-1", "--rename", "promo")
    elsewhen("tag", "o", "priced", "main~2", "-m", "as quoted")
    assert "on no branch" in elsewhen("checkout", "o", "priced").out
    outcome = runner(graphs.order).resume("o")
    assert (outcome.ran, outcome.head.values()["total"]) == (["discount", "ship"], 490)
    branches = {branch["name"]: branch["is_head"] for branch in elsewhen("branch", "o", "--json").json}
    assert branches == {"fork-2": True, "main": False, "promo": False}
    assert "priced: tag set by dana: as quoted" in elsewhen("reflog", "o").out
    assert elsewhen("tag", "o").out.startswith("priced")


def test_a_copy_runs_on_by_itself(on_each_engine, runner, tmp_path):
    elsewhen("copy", "o", "trial", "main~1")
    assert runner(graphs.order).resume("trial").head.values()["total"] == 490
    elsewhen("checkout", "o", "main", "--to", tmp_path / "files")
    assert (tmp_path / "files/customer.txt").read_text() == "Ann"
    assert elsewhen("show", "o", "total").out == "440.0\n"


def test_threads_gives_each_status(runner, monkeypatch):
    runner(graphs.order).run("done", {})
    runner(graphs.fan_out).run("asking", {"topics": ["a", "b"]})
    monkeypatch.setattr(graphs, "broken", {"ship"})
    runner(graphs.order).run("broken", {})
    assert [re.split("  +", line)[:2] for line in elsewhen("threads").out.splitlines()[1:]] == [
        ["broken", "failed in ship"], ["asking", "waiting on 2 questions in ask"], ["done", "finished"],
    ]  # fmt: skip
    [asking] = elsewhen("threads", "--status", "waiting", "--json").json
    assert {question["value"] for question in asking["status"]["questions"]} == {"About a?", "About b?"}


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("log oo", 1, "Did you mean 'o'?"),
        ("log o mian", 1, "Did you mean 'main'?"),
        ("log o --key rat", 1, "Did you mean 'rate'"),
        ("log o --node shp", 1, "Did you mean 'ship'?"),
        ("show o totl", 1, "Did you mean 'total'"),
        ("diff o main --key nots", 1, "Did you mean 'notes'"),
        ("why o notes[0]", 1, "whole keys"),
        ("branch o main", 1, "already"),
        ("copy o o", 1, "already"),
        ("log o --since soon", 2, "neither an age"),
        ("bisect o --check total>", 2, "not a Python expression"),
        ("why o", 2, "name the key"),
        ("lgo o", 2, "log"),
    ],
)
def test_a_mistake_gets_a_message(order, words, code, message):
    result = elsewhen(*words.split(), code=code)
    assert message in result.err and not result.out


def test_reading_never_creates_a_store(tmp_path):
    assert "no store" in elsewhen("--store", tmp_path / "absent", "threads", code=1).err
    assert not (tmp_path / "absent").exists()


def test_stored_text_cannot_steer_the_terminal(store):
    text = "[red]\x1b]0;title\x07\r\x9b\u202e"
    thread = store.thread(text, create=True)
    writer = thread.writer()
    writer.commit(None, Commit(actor=text, message=text, next=[text]), {text: encode([text + "\ud800"])})
    writer.flush()
    for words in (
        ["threads"],
        *([verb, text] for verb in ("show", "blame", "reflog", "branch")),
        ["log", text, "-p"],
    ):
        for more in ([], ["--json"]):
            shown = elsewhen(*words, *more).out
            assert "[red]" in shown and shown.replace("\n", "").isprintable()
    assert elsewhen("show", text, "--json").json["values"] == {text: [text + "\ud800"]}


def test_a_terminal_gets_colour_and_a_closed_pipe_silence(order):
    controller, terminal = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {
        "TERM": "xterm"
    }
    subprocess.run([*COMMAND, "log", "o"], stdout=terminal, env=environment, check=True)
    assert b"\x1b[33m" in os.read(controller, 4096)
    reading, writing = os.pipe()
    os.close(reading)
    assert subprocess.run([*COMMAND, "log", "o"], stdout=writing, stderr=subprocess.PIPE).stderr == b""
    for descriptor in (controller, terminal, writing):
        os.close(descriptor)


def test_reading_imports_no_engine(order):
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); " + COMMAND[2]
    done = subprocess.run(
        [sys.executable, "-c", script, "show", "o"], capture_output=True, text=True, check=True
    )
    assert not {"elsewhen.graph", "langgraph", "langchain_core", "cattrs"} & set(done.stdout.split())


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("bl", ["blame"]), ("log ", ["o"]), ("diff o main f", ["fork-1"]), ("show o before:s", ["before:ship"])],
)
def test_the_shell_completes_verbs_threads_and_revs(order, monkeypatch, typed, offered):
    monkeypatch.setenv("_ELSEWHEN_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"elsewhen {typed}")
    monkeypatch.setenv("COMP_CWORD", str(typed.count(" ") + 1))
    assert elsewhen().out.split() == offered


@pytest.mark.parametrize("verb", [verb for *_, verbs in VERBS for verb in verbs.split()])
def test_every_verb_has_an_example(verb):
    assert re.search(rf"Example.*elsewhen\s+{verb}", elsewhen(verb, "--help").out, re.DOTALL)
