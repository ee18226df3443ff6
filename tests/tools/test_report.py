import re
from html.parser import HTMLParser

import pytest

from elsewhen.eventstore import history
from elsewhen.eventstore.audit import anchor, prune
from elsewhen.graph import Command
from elsewhen.tools.demo.mortgage import DOCUMENT, builder
from elsewhen.tools.report import write_report
from tests.eventstore.audit.histories import put
from tests.eventstore.audit.test_engines import CONFIG, chat
from tests.eventstore.overtaking import each_moment

from .command import elsewhen


class Page(HTMLParser):
    """The text under each heading, and the tags and attributes in use."""

    def __init__(self, path):
        super().__init__()
        self.sections, self.tags, self.attributes = {"": ""}, set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        if self.lasttag == "h2":
            self.sections[data] = ""
        else:
            self.sections[next(reversed(self.sections))] += f" {data.strip()}"


def correct(store, name="case", actor="dana", message="wrong date", date="2026-04-03"):
    app, thread = builder.compile(checkpointer=store), {"configurable": {"thread_id": name}}
    app.invoke({"document": DOCUMENT}, thread | {"metadata": {"actor": "intake"}})
    waiting = app.get_state(thread).config
    app.invoke(Command(resume="approve"), thread | {"metadata": {"actor": "sam"}})
    why = {"metadata": {"actor": actor, "message": message}}
    app.invoke(None, app.update_state(waiting | why, {"closing_date": date}, as_node="extract"))
    return store.thread(name)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


def test_it_tells_who_did_what(store, path):
    assert write_report(correct(store), path, anchors=[anchor(store)]).ok
    told = Page(path).sections
    assert "matches the anchor" in told["✓ The record passed its check"]
    assert "waiting for an answer" in told["Outcome"]
    assert f"intake document {DOCUMENT}" in told["Inputs"]
    assert "dana wrong date closing_date was 2026-03-04 now 2026-04-03" in told["Changes by hand"]
    assert re.search(
        r"2026-03-04\?.* approve sam .*2026-04-03\?.* not answered", told["Questions and answers"]
    )
    assert "e-mails the broker send The step finished" in told["Actions in the outside world"]
    assert "main branch" in told["Branches"] and "fork-1 current branch" in told["Branches"]
    assert "Step 3: extract ran" in told["Every step"]


@pytest.mark.parametrize("engine", ["elsewhen", "langgraph"])
def test_it_tells_the_input_a_subgraphs_question_and_a_change_made_with_its_answer(engine, store, path):
    app, command = chat(engine, store)
    app.invoke({"said": ["hello"]}, CONFIG)
    app.invoke(command(resume="goodbye", update={"turns": 77}), CONFIG)
    write_report(store.thread("chat"), path)
    told = Page(path).sections
    assert "said hello" in told["Inputs"]
    assert re.findall(r"And\? (\w+)", told["Questions and answers"]) == ["goodbye"]
    assert told["Changes by hand"].count("turns 77") == 1


def test_it_stands_alone_and_users_text_stays_text(store, path):
    markup = '"></td><script>alert(1)</script><img src=x>\u202e'
    thread = correct(store, markup, markup, markup, markup)
    history.set_tag(thread, "seen", actor=markup, message=markup)
    write_report(thread, path)
    page = Page(path)
    assert not page.tags & {"script", "img", "link"} and "\u202e" not in path.read_text()
    assert page.sections["Changes by hand"].count("<script>alert(1)</script>") == 3
    targets = {f"#{value}" for name, value in page.attributes if name == "id"}
    assert {value for name, value in page.attributes if name in ("href", "src")} <= targets


def test_it_says_what_was_pruned(store, path):
    thread = correct(store)
    prune(store, keep_last=1, actor="kim", message="retention")
    write_report(thread, path)
    told = Page(path).sections
    assert "by kim: retention" in told["✓ The record passed its check"]
    assert "The step before was pruned" in told["Changes by hand"]


def test_a_damaged_thread_is_reported_as_such(store, path):
    put(store, "records", correct(store).pack.record_key(3), b"junk")
    elsewhen("report", "case", "-o", path, "--store", store.location, code=1)
    assert "record 3" in Page(path).sections["✗ The record failed its check"]


def test_a_step_made_while_it_is_written_is_not_called_pruned(path):
    def asked(store):
        builder.compile(checkpointer=store).invoke({"document": DOCUMENT}, CONFIG)

    def answer(store):
        builder.compile(checkpointer=store).invoke(Command(resume="approve"), CONFIG)

    for _, result in each_moment(asked, answer, lambda store: write_report(next(store.threads()), path)):
        assert result.ok and "pruned" not in path.read_text()
