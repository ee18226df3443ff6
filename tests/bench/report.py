"""The benchmark's tables and chart."""

import math
import re
from html import escape

from .harness import Limit

HEADING = "| work | LangGraph | elsewhen | times as fast | times as small | peak memory, MB |\n|" + "---|" * 6
START, END = "<!-- results -->\n", "<!-- end of results -->\n"


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 10 else f"{value:.2g}"


def cost(side):
    time = f"{side['seconds']:.3g} s" if side["seconds"] >= 1 else f"{number(side['seconds'] * 1e3)} ms"
    return f"{time}, {number(side['bytes'] / 1e6)} MB" if side["bytes"] else time


def against(ratio, target):
    if target is None:
        return number(ratio)
    return f"{number(ratio)} ({target:g})" if ratio >= target else f"**{ratio:.3g} ({target:g}, missed)**"


def cells(row, ours, peer=None):
    if isinstance(row, Limit):
        figure = f"{number(ours['figure'])} {row.unit} (at most {row.most:g})"
        return [row.name, "", figure if ours["figure"] <= row.most else f"**{figure}, missed**", "", "", ""]
    memory = f"{peer['memory'] / 1e6:.0f} → {ours['memory'] / 1e6:.0f}"
    if row.lighter:
        memory += f": {against(peer['memory'] / ours['memory'], row.lighter)}"
    smaller = against(peer["bytes"] / ours["bytes"], row.smaller) if ours["bytes"] and peer["bytes"] else ""
    return [
        row.name,
        cost(peer),
        cost(ours),
        against(peer["seconds"] / ours["seconds"], row.faster),
        smaller,
        memory,
    ]


def table_line(cells):
    return f"| {' | '.join(cells)} |"


def write(results, sections, docs):
    """Replace the rows that were measured, keep the others, and draw the first section."""
    page = docs / "benchmarks.md"
    before, rest = page.read_text().split(START)
    old, after = rest.split(END)
    known = {cells[0]: cells for line in old.splitlines() if (cells := line[2:-2].split(" | "))}
    known |= {cells[0]: cells for measured in results.values() for cells in measured}
    tables = {
        title: [known[row.name] for row in rows if row.name in known] for title, rows in sections.items()
    }
    text = "".join(
        f"\n### {title}\n\n{HEADING}\n" + "".join(table_line(cells) + "\n" for cells in table)
        for title, table in tables.items()
        if table
    )
    page.write_text(f"{before}{START}{text}\n{END}{after}")
    (docs / "benchmarks.svg").write_text(chart(next(iter(tables.values()))))


def chart(table):
    """One bar a row on a logarithmic scale, with a tick at its target."""
    left, width, height = 400, 400, 24 * len(table) + 64

    def x(ratio):
        return round(left + width * math.log(min(max(ratio, 0.5), 100) * 2, 200), 1)

    parts = ['<rect width="100%" height="100%" fill="#fff"/>']
    for ratio in 1, 2, 5, 10, 20, 50, 100:
        parts.append(
            f'<path d="M{x(ratio)} 46V{height - 10}" stroke="{"#555" if ratio == 1 else "#e3e3e3"}"/>'
        )
        parts.append(f'<text x="{x(ratio)}" y="40" text-anchor="middle" fill="#555">{ratio}&#215;</text>')
    parts.append(
        f'<text x="{x(1)}" y="18" font-weight="bold">Times as fast as LangGraph; ticks are targets</text>'
    )
    for n, (name, _, _, speed, *_) in enumerate(table):
        ratio, target = map(float, re.findall(r"\d[\d.]*", speed.replace(",", "")))
        y, colour = 54 + 24 * n, "#2f6fde" if ratio >= target else "#e08a1e"
        low, high = sorted([x(1), x(ratio)])
        parts += [
            f'<text x="{left + 40}" y="{y + 12}" text-anchor="end">{escape(name.replace("`", ""))}</text>',
            f'<rect x="{low}" y="{y}" width="{high - low:.1f}" height="16" fill="{colour}"/>',
            f'<path d="M{x(target)} {y - 2}v20" stroke="#111" stroke-width="2"/>',
            f'<text x="{max(high, x(target)) + 6}" y="{y + 12}">{ratio:g}</text>',
        ]
    body = "\n".join(parts)
    size = f'width="{left + width + 50}" height="{height}" font-family="sans-serif" font-size="12"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size}>\n{body}\n</svg>\n'
