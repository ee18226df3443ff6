"""Runs the Python blocks of every page: in order, in one namespace, in an empty folder."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)[^)]*\)")
FENCED = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md")])
}


def program_of(text):
    """The blocks as one script, each on the lines that it has in the page."""
    program = ""
    for block in BLOCK.finditer(text):
        program += "\n" * (text.count("\n", 0, block.start(2)) - program.count("\n"))
        program += textwrap.dedent(block[2])
    return program


def run(text, folder):
    script = folder / "page.py"
    script.write_text(program_of(text), encoding="utf-8")
    (folder / "work").mkdir()
    environment = {key: value for key, value in os.environ.items() if not key.startswith("ELSEWHEN_")}
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    options = {"cwd": folder / "work", "env": environment, "capture_output": True, "text": True}
    return subprocess.run([sys.executable, script], timeout=120, **options)


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if BLOCK.search(text)])
def test_python_blocks_run(page, tmp_path):
    result = run(PAGES[page], tmp_path)
    assert result.returncode == 0, result.stderr.replace(str(tmp_path / "page.py"), page)


def test_a_wrong_block_fails_at_its_line(tmp_path):
    result = run("# Title\n```python\nx = 1\n```\n- Item\n  ```python\n  assert x == 2\n  ```\n", tmp_path)
    assert "line 7" in result.stderr
    assert "AssertionError" in result.stderr


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files(page):
    targets = LINK.findall(FENCED.sub("", PAGES[page]))
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []
