"""Prints elsewhen's ratios beside LangGraph: `uv run python -m tests.bench [WORDS]`."""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from .harness import Limit, all_rows, measure

ROOT = Path(__file__).parents[2]


def in_fresh_process(row, ours):
    command = [sys.executable, "-m", __package__, "--measure", "ours" if ours else "peer", row.name]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    output = subprocess.run(command, cwd=ROOT, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def best(row, repeat):
    """The least of each figure, for us and for the peer, measured in turn."""
    sides = [True] if isinstance(row, Limit) else [True, False]
    runs = [[in_fresh_process(row, ours) for ours in sides] for _ in range(1 if row.slow else repeat)]
    return [{key: min(run[key] for run in side) for key in side[0]} for side in zip(*runs, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="?", default="", help="a pattern that a row or its section must match")
    parser.add_argument("--all", action="store_true", help="include the slow rows")
    parser.add_argument("--repeat", type=int, default=3, help="take the best of this many runs")
    parser.add_argument("--write", action="store_true", help="put the results in docs/benchmarks.md")
    parser.add_argument("--measure", choices=["ours", "peer"], help="run one side of one row in this process")
    options = parser.parse_args()
    sections = all_rows()
    if options.measure:
        [row] = [row for rows in sections.values() for row in rows if row.name == options.words]
        print(json.dumps(measure(row, options.measure == "ours")))
        return

    from . import report

    results = {}
    for title, rows in sections.items():
        for row in rows:
            if (options.all or not row.slow) and re.search(options.words, f"{title}: {row.name}", re.I):
                if title not in results:
                    print(f"\n{title}\n\n{report.HEADING}")
                results.setdefault(title, []).append(cells := report.cells(row, *best(row, options.repeat)))
                print(report.table_line(cells), flush=True)
    if options.write:
        report.write(results, sections, ROOT / "docs")


if __name__ == "__main__":
    main()
