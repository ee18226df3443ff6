"""Takes the README's picture again: `uv run python -m tests.tools.page.screenshot`."""

import contextlib
import tempfile
from pathlib import Path

from elsewhen.eventstore import Store
from elsewhen.graph import Command
from elsewhen.tools.demo import mortgage
from elsewhen.tools.server import create_app, running

from .conftest import chromium


def tell_the_story(store):
    app = mortgage.builder.compile(checkpointer=store)
    for number, verdict in (1038, "reject"), (1039, None), (1040, "approve"), (1041, None), (1042, "approve"):
        config = {"configurable": {"thread_id": f"mortgage-{number}"}}
        app.invoke({"document": mortgage.DOCUMENT}, config)
        if verdict:
            app.invoke(Command(resume=verdict), config)
    wrong = next(step for step in app.get_state_history(config) if step.next == ("review",))
    why = {"metadata": {"actor": "broker", "message": "wrong date"}}
    app.invoke(None, app.update_state(wrong.config | why, {"closing_date": "2026-04-03"}))
    return app


if __name__ == "__main__":
    picture = Path(__file__).parents[3] / "docs" / "page.png"
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        Store.open(".elsewhen") as store,
        running(create_app(store, {"mortgage": tell_the_story(store)})) as url,
        chromium() as browser,
    ):
        page = browser.new_page(viewport={"width": 1400, "height": 800}, device_scale_factor=1.5)
        page.goto(url)
        page.get_by_role("button", name="Verified").wait_for()
        page.locator(".diagram").wait_for()
        page.screenshot(path=picture)
