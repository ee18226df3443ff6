"""The page, in a real browser."""

import re
import threading
from datetime import date
from pathlib import Path
from typing import Any, TypedDict

import langgraph.graph
import pytest
from langchain_core.messages import AIMessage
from playwright.sync_api import expect

import elsewhen.graph
from elsewhen.eventstore import history
from elsewhen.graph import END, START, Command, StateGraph, interrupt
from elsewhen.tools.demo import mortgage
from elsewhen.tools.langgraph import ElsewhenSaver
from elsewhen.tools.server import Token
from tests.eventstore.support import line


class Box(TypedDict, total=False):
    value: Any
    other: Any


def on(thread):
    return {"configurable": {"thread_id": thread}}


def chain(*nodes):
    return StateGraph(Box).add_sequence(nodes).add_edge(START, nodes[0][0]).add_edge(nodes[-1][0], END)


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def view(page, label):
    page.get_by_role("option", name=label).first.click()
    expect(page.locator("main h2")).to_have_text(label)


def answer(page, text):
    page.get_by_label("Answer", exact=True).fill(text)
    press(page, "Answer")


def field(page, key):
    return page.locator(".state > .entry").filter(has=page.locator(".key", has_text=re.compile(f"^{key}$")))


@pytest.fixture
def offer(store):
    """The mortgage example, after it has sent the wrong date."""
    mortgage.outbox.clear()
    app = mortgage.builder.compile(checkpointer=store)
    app.invoke({"document": mortgage.DOCUMENT}, on("offer"))
    app.invoke(Command(resume="approve"), on("offer"))
    return app


def test_a_broker_corrects_a_date_and_the_original_is_kept(visit, store, offer):
    page = visit({"mortgage": offer})
    view(page, "before review")
    press(page, "Change this and continue")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("The original is kept")
    dialog.get_by_label("closing_date").fill("2026-04-03")
    dialog.get_by_label("Why are you changing it?").fill("wrong date")
    press(dialog, "Change and continue")
    expect(page.locator(".question")).to_contain_text("closing on 2026-04-03")
    answer(page, "approve")
    expect(page.locator(".callout.warn")).to_contain_text("e-mails the broker")
    assert len(mortgage.outbox) == 1
    press(page, "Continue and repeat this")
    expect(field(page, "sent")).to_contain_text("true")
    expect(field(page, "closing_date")).to_contain_text("dana")
    assert [text[-11:] for text in mortgage.outbox.values()] == ["2026-03-04.", "2026-04-03."]
    assert "edited by dana: wrong date" in map(history.label, store.thread("offer").history())

    page.get_by_role("link", name="Compare with it").click()
    expect(page.locator(".pair", has_text="closing_date").locator(".side")).to_have_text(
        ["2026-03-04", "2026-04-03"]
    )
    page.get_by_role("link", name="View the original").click()
    expect(field(page, "closing_date")).to_contain_text("2026-03-04")
    expect(page.get_by_role("button", name="Verified")).to_be_visible()


def test_running_again_first_says_what_it_costs(visit, store, offer):
    page = visit({"mortgage": offer})
    length = store.thread("offer").summary().length
    view(page, "before extract")
    press(page, "Run again from here")
    dialog = page.get_by_role("dialog")
    expect(dialog.locator("tbody td:first-child")).to_have_text(["extract", "review", "summarise", "send"])
    for words in "the answer may differ", "Approve 320,000", "e-mails the broker":
        expect(dialog).to_contain_text(words)
    assert store.thread("offer").summary().length == length
    press(dialog, "Run again")
    expect(page.locator(".question")).to_be_visible()
    expect(page.locator("#tree .chip")).to_have_text(["main", "fork-1"])


def test_the_keyboard_walks_the_steps_and_each_has_its_own_address(visit, offer):
    page = visit()
    expect(page.locator("main h2")).to_have_text("finished")
    page.locator("#tree").focus()
    for key in "Home", "ArrowDown", "ArrowDown":
        page.keyboard.press(key)
    expect(page.locator("main h2")).to_have_text("before review")
    page.reload()
    expect(page.locator(".diagram .next text")).to_have_text("review")
    expect(page.get_by_role("button", name="Run again from here")).to_be_disabled()  # No graph is loaded.
    page.get_by_role("button", name="View earlier step").press("Enter")
    expect(page.locator("main h2")).to_have_text("before extract")


@pytest.mark.parametrize("api", [elsewhen.graph, langgraph.graph])
def test_a_conversation_is_shown_and_edited_on_either_engine(visit, store, api):
    builder = api.StateGraph(api.MessagesState)
    builder.add_node("echo", lambda state: {"messages": [AIMessage(state["messages"][-1].content.upper())]})
    saver = store if api is elsewhen.graph else ElsewhenSaver(store)
    app = builder.add_edge(START, "echo").compile(checkpointer=saver)
    app.invoke({"messages": [("user", "hello")]}, on("chat"))
    page = visit({"chat": app})
    expect(page.locator(".state .message.assistant")).to_contain_text("HELLO")
    view(page, "before echo")
    press(page, "Change this and continue")
    page.get_by_role("dialog").get_by_label("User").fill("goodbye")
    page.get_by_label("Why are you changing it?").fill("typo")
    press(page, "Change and continue")
    expect(page.locator(".state .message .prose")).to_have_text(["goodbye", "GOODBYE"])


def test_an_edit_keeps_types_and_digits_and_says_what_is_wrong(visit, store):
    app = chain(("keep", lambda state: {})).compile(checkpointer=store)
    app.invoke({"value": {"day": date(2026, 1, 2), "id": 2**62 + 1, "tags": []}, "other": (1, 2)}, on("t"))
    page = visit({"box": app})
    expect(field(page, "value")).to_contain_text(str(2**62 + 1))
    press(page, "Change this and continue")
    dialog = page.get_by_role("dialog")
    for label, text in {"day": "2026-02-01", "id": str(2**62 + 3), "tags": "[oops", "Why": "test"}.items():
        dialog.get_by_label(label).first.fill(text)
    press(dialog, "Change and continue")
    expect(dialog.get_by_role("alert")).to_contain_text("tags is not valid JSON")
    dialog.get_by_label("tags").fill('["ok"]')
    press(dialog, "Change and continue")
    expect(page.locator("#notice")).to_contain_text("The original is kept")
    changed = {"day": date(2026, 2, 1), "id": 2**62 + 3, "tags": ["ok"]}
    assert app.get_state(on("t")).values == {"value": changed, "other": (1, 2)}


def test_the_tree_grows_while_a_run_goes_on_and_a_failure_can_be_retried(visit, store):
    gates, outage = [threading.Event(), threading.Event()], [OSError("service down")]

    def slow(state):
        gates[0].set()
        gates[1].wait(60)

    def flaky(state):
        if outage:
            raise outage.pop()
        return {"value": "done"}

    app = chain(("slow", slow), ("flaky", flaky)).compile(checkpointer=store)
    run = threading.Thread(target=pytest.raises, args=(OSError, app.invoke, {}, on("t")))
    run.start()
    gates[0].wait()
    page = visit({"box": app})
    expect(page.locator("#tree").get_by_role("option")).to_have_count(2)
    gates[1].set()
    expect(page.locator(".callout.bad")).to_contain_text("service down")
    run.join()
    press(page, "Try again")
    expect(field(page, "value")).to_contain_text("done")


def test_a_subgraph_is_answered_and_every_effect_is_named_before_it_repeats(visit, store):
    inner = chain(("ask", lambda state: {"value": interrupt({"pick": [1, 2]})}))
    inner.add_node("mail", lambda state: {}, effects="sends a letter").add_edge("ask", "mail")
    outer = chain(("inner", inner.compile())).add_node("pay", lambda state: {}, effects="pays the fee")
    app = outer.add_edge("inner", "pay").compile(checkpointer=store)
    app.invoke({}, on("t"))
    asking = app.get_state(on("t")).config
    app.invoke(Command(resume=[1]), on("t"))
    app.invoke(None, asking)
    page = visit({"box": app})
    expect(page.get_by_role("option", name="before ask").last).to_contain_text("in inner")
    page.get_by_label("Send the answer as").select_option("as JSON")
    answer(page, "[2]")
    expect(page.locator(".callout.warn li")).to_have_text(
        ["inner \u203a mail: sends a letter", "pay: pays the fee"]
    )
    press(page, "Continue and repeat this")
    expect(page.locator("main h2")).to_have_text("finished")
    assert app.get_state(on("t")).values == {"value": [2]}


def test_markup_stays_text_and_odd_names_can_be_found(visit, store):
    markup = '<img src=x onerror="document.title=1"> & #/?'
    for name in "..", markup, "plain":
        line(store.thread(name, create=True), [{markup: markup, "name": name}], actor=markup, message=markup)
    page = visit()
    page.keyboard.press("/")
    page.get_by_label("Search threads").fill("<IMG")
    expect(page.locator("a.thread")).to_have_count(1)
    page.locator("a.thread").click()
    expect(field(page, "name")).to_contain_text(markup)
    expect(page.locator("img")).to_have_count(1)  # The logo.
    page.get_by_label("Search threads").fill("..")
    page.get_by_role("link", name=re.compile(r"^\.\.")).click()
    expect(field(page, "name").locator(".prose")).to_have_text("..")


def test_a_read_only_token_is_entered_in_the_page(visit, offer):
    page = visit({"mortgage": offer}, tokens=[Token("auditor", "a" * 20, read_only=True)])
    for token in "wrong", "a" * 20:
        page.get_by_label("Token", exact=True).fill(token)
        press(page, "Sign in")
        if token == "wrong":
            expect(page.get_by_role("dialog")).to_contain_text("not accepted")
    expect(page.get_by_role("button", name="Change this and continue")).to_be_disabled()
    expect(page.locator("#session")).to_contain_text("auditor")


def test_a_damaged_thread_is_not_called_verified(visit, store, offer):
    key, row = store.backend.scan("journal", b"", b"\xff", 3)[-1]
    store.backend.write(0, lambda txn: txn.put("journal", key, row[:-40] + bytes(40)))
    page = visit()
    page.get_by_role("button", name=re.compile("problem")).click()
    expect(page.get_by_role("dialog")).to_contain_text("altered or damaged")


def test_a_narrow_dark_window_shows_one_pane_at_a_time(visit, offer):
    page = visit(viewport={"width": 380, "height": 700}, color_scheme="dark")
    page.get_by_role("link", name="offer").click()
    view(page, "before send")
    expect(page.locator("#tree")).to_be_hidden()
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 22, 28)")
    assert page.locator("main").evaluate("main => main.scrollWidth <= innerWidth")
    page.get_by_role("link", name="History").click()
    expect(page.locator("#tree")).to_be_visible()


def test_five_thousand_commits_are_drawn_a_screen_at_a_time(visit, store):
    line(store.thread("long", create=True), [{"n": n} for n in range(5000)])
    page = visit()
    expect(field(page, "n")).to_contain_text("4999")
    page.locator("#tree").press("Home")
    expect(field(page, "n").locator(".number")).to_have_text("0")
    assert page.locator("#tree").get_by_role("option").count() < 60


def test_many_forks_of_one_step_are_not_drawn_as_one_line(visit, store):
    app = chain(("keep", lambda state: {})).compile(checkpointer=store)
    app.invoke({}, on("t"))
    before = app.get_state(on("t")).parent_config
    for n in range(12):
        app.update_state(before, {"value": n})
    page = visit(viewport={"width": 1000, "height": 900})
    expect(page.locator("#tree .chip")).to_have_count(13)
    # Found and measured in one call, since the tree may be drawn again between two.
    boxes = page.evaluate("[...document.querySelectorAll('#tree path[d*=C]')].map((p) => p.getBBox().height)")
    assert sorted(boxes)[:-1] == [48] * 11  # One row each, beside the newest fork's line.


def test_nothing_is_called_undo_revert_or_restore():
    root = Path(__file__).parents[3]
    files = [path for folder in ("tools", "graph") for path in (root / folder).rglob("*.*")]
    texts = {path: path.read_text() for path in files if path.suffix in (".py", ".js", ".html", ".css")}
    assert root / "tools/page/step.js" in texts
    assert [path for path, text in texts.items() if re.search(r"\b(undo|revert|restor)", text, re.I)] == []
