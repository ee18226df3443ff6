import contextlib
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from elsewhen.tools.server import create_app, running

expect.set_options(timeout=20_000)


@contextlib.contextmanager
def chromium():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("chromium is not on the PATH; install it, or name a browser in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser, store):
    """Serves the store and opens the page. A script error or content policy breach fails the test."""
    faults = []

    def note(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    with contextlib.ExitStack() as exits:

        def open_page(graphs=None, place="", tokens=(), **window):
            url = exits.enter_context(running(create_app(store, graphs, actor="dana", tokens=tokens)))
            context = browser.new_context(**{"viewport": {"width": 1360, "height": 860}, **window})
            page = exits.enter_context(context).new_page()
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", note)
            page.goto(f"{url}/#{place}")
            return page

        yield open_page
    assert faults == []
