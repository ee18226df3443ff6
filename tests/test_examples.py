"""The programs in docs/examples print what the manual promises."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from elsewhen.tools.demo import mortgage

EXAMPLES = Path(__file__).parent.parent / "docs" / "examples"

EXPECTED = {
    "order": [
        "total: 490",
        "checkpoints: 5",
        "ran on the fork: ['apply_discount', 'add_shipping']",
        "total on the fork: 440",
        "original total: 490",
    ],
    "rewind": [
        *("running outline", "running write", "running polish"),
        *("replaying", "running write", "running polish"),
        "idea > outline > write > polish",
    ],
    "agent": [
        "run: The answer is 6. (5 checkpoints)",
        "replay: The answer is 6. (9 checkpoints)",
        "fork: The answer is 15. (13 checkpoints)",
        "failed in: tools",
        "repaired: The answer is undefined. (5 checkpoints)",
    ],
    "chat": [
        "remembered: You are Alcie.",
        "corrected at the head: You are Alice.",
        "corrected at an old checkpoint: You are Alicia.",
        "asked before the introduction: We have not met.",
        "first recorded as: Alcie",
    ],
    "mortgage": [
        "asked: Approve 320,000, closing on 2026-03-04? (approve or reject)",
        "asked again: Approve 320,000, closing on 2026-04-03? (approve or reject)",
        "waiting before: send (1 e-mail so far)",
        "sent: The loan of 320,000 closes on 2026-03-04.",
        "sent: The loan of 320,000 closes on 2026-04-03.",
        "first extraction: 2026-03-04",
    ],
}


@pytest.mark.parametrize("name", EXPECTED)
def test_example_prints_what_it_should(name, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name])
    monkeypatch.setattr(mortgage, "outbox", {})
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == EXPECTED[name]


def test_chat_remembers_across_processes(tmp_path):
    def say(text):
        command = [sys.executable, EXAMPLES / "chat.py", text]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    assert say("My name is Alice") == "Hello, Alice."
    assert say("What is my name?") == "You are Alice."
