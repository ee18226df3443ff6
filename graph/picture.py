"""Lays a directed graph out in rows, top to bottom, and draws it as SVG."""

from __future__ import annotations

import graphlib
import html
import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence

import attrs

from .types import END, START

Link = tuple[str, str, str | None, bool]
"""Source, target, label, and whether the edge is conditional."""

_CHARACTER, _LINE, _GAP, _ROW_GAP = 7.8, 17, 26, 26
_MAX_LABEL = 40
_FONT = "Menlo, Consolas, 'DejaVu Sans Mono', 'Liberation Mono', monospace"


@attrs.define(eq=False)
class _Box:
    """A node, or a point that an edge passes through."""

    lines: list[str]
    row: int
    name: str | None = None
    neighbours: list[_Box] = attrs.Factory(list)
    x: float = 0
    y: float = 0

    @property
    def width(self) -> float:
        return max(map(len, self.lines), default=0) * _CHARACTER + (0 if self.name is None else 24)

    @property
    def height(self) -> float:
        return len(self.lines) * _LINE + (0 if self.name is None else 16)


def picture(labels: Mapping[str, Sequence[str]], links: Sequence[Link]) -> str:
    """An SVG document with a box for each of `labels`, which gives its lines of text."""
    depths = _depths(list(labels), links)
    # Nodes take the even rows, which leaves a row for the label of every edge.
    nodes = {name: _Box([*map(_shorten, labels[name])], 2 * depths[name], name) for name in labels}
    routes = [_route(nodes[source], nodes[target], label) for source, target, label, _ in links]
    boxes = [*nodes.values(), *(box for route in routes for box in route[1:-1])]
    width, height = _place(boxes)
    shapes = [_edge(route, link[3]) for route, link in zip(routes, links, strict=True)]
    shapes += [shape for box in boxes if box.lines for shape in _box(box)]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" font-family="{_FONT}" font-size="13" text-anchor="middle">'
        '<marker id="arrow" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="7" markerHeight="7" '
        'orient="auto"><path d="M0 0L8 4L0 8z" fill="#475569"/></marker>'
        f'<rect width="100%" height="100%" rx="8" fill="white"/>{"".join(shapes)}</svg>'
    )


def _shorten(text: str) -> str:
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= _MAX_LABEL else text[: _MAX_LABEL - 1] + "…"


def _depths(names: list[str], links: Sequence[Link]) -> dict[str, int]:
    """Each node's longest path from the top, leaving out the edges that close a cycle."""
    after: dict[str, list[str]] = {name: [] for name in names}
    for source, target, _, _ in links:
        after[source].append(target)
    before: dict[str, list[str]] = {}
    for root in names:
        path = {} if root in before else {root: iter(after[root])}
        before.setdefault(root, [])
        while path:
            name = next(reversed(path))
            successor = next(path[name], None)
            if successor is None:
                del path[name]
            elif successor not in path:
                if successor not in before:
                    path[successor] = iter(after[successor])
                before.setdefault(successor, []).append(name)
    depths: dict[str, int] = {}
    for name in graphlib.TopologicalSorter(before).static_order():
        depths[name] = max((depths[other] + 1 for other in before[name]), default=int(name != START))
    if END in depths:
        depths[END] = 1 + max(depth for name, depth in depths.items() if name != END)
    return depths


def _route(source: _Box, target: _Box, label: str | None) -> list[_Box]:
    direction = 1 if target.row > source.row else -1
    rows = [source.row + 1] if source is target else range(source.row + direction, target.row, direction)
    points = [_Box([], row) for row in rows]
    if label:
        points[0].lines.append(_shorten(label))
    route = [source, *points, target]
    for one, other in itertools.pairwise(route):
        one.neighbours.append(other)
        other.neighbours.append(one)
    return route


def _place(boxes: list[_Box]) -> tuple[float, float]:
    """Give each box its centre, near those of its neighbours, and return the picture's size."""
    rows: list[list[_Box]] = [[] for _ in range(1 + max(box.row for box in boxes))]
    for box in boxes:
        rows[box.row].append(box)
    for side in (-1, 1, -1, 1, -1):
        for row in rows[::-side]:
            _spread(row, side)
    left = min(box.x - box.width / 2 for box in boxes) - _GAP
    top: float = _ROW_GAP / 2
    for row in rows:
        height = max((box.height for box in row), default=0)
        for box in row:
            box.x, box.y = box.x - left, top + height / 2
        top += height + _ROW_GAP
    return max(box.x + box.width / 2 for box in boxes) + _GAP, top - _ROW_GAP / 2


def _spread(row: list[_Box], side: int) -> None:
    """Put each box under (or over) its neighbours on one side, then move the boxes apart."""
    wanted = {
        box: statistics.fmean([other.x for other in box.neighbours if other.row == box.row + side] or [box.x])
        for box in row
    }
    row.sort(key=wanted.__getitem__)
    edge = float("-inf")
    for box in row:
        box.x = max(wanted[box], edge + box.width / 2)
        edge = box.x + box.width / 2 + _GAP
    drift = statistics.fmean([box.x - wanted[box] for box in row] or [0])
    for box in row:
        box.x -= drift


def _edge(route: list[_Box], conditional: bool) -> str:
    source, target = route[0], route[-1]
    points = [_port(source, route[1]), *((box.x, box.y) for box in route[1:-1]), _port(target, route[-2])]
    if source is target:
        (x, y), (turn, low) = points[:2]
        path = f"M{x - 6:.0f} {y:.0f}Q{turn - 20:.0f} {low:.0f} {turn:.0f} {low:.0f}"
        path += f"Q{turn + 20:.0f} {low:.0f} {x + 6:.0f} {y:.0f}"
    else:
        path = f"M{points[0][0]:.0f} {points[0][1]:.0f}"
        for (x, y), (next_x, next_y) in itertools.pairwise(points[1:]):
            share = 1 if (next_x, next_y) == points[-1] else 0.5
            path += f"Q{x:.0f} {y:.0f} {x + (next_x - x) * share:.0f} {y + (next_y - y) * share:.0f}"
    dashes = ' stroke-dasharray="4 3"' if conditional else ""
    return f'<path d="{path}" fill="none" stroke="#475569"{dashes} marker-end="url(#arrow)"/>'


def _port(box: _Box, toward: _Box) -> tuple[float, float]:
    """Where an edge meets a node."""
    reach = box.width / 2 - 10
    x = box.x + max(-reach, min(reach, (toward.x - box.x) / 2))
    return x, box.y + box.height / 2 * (1 if toward.row > box.row else -1)


def _box(box: _Box) -> Iterator[str]:
    if box.name is None:
        look = 'fill="white"'
    elif box.name.endswith((START, END)):
        look = 'rx="16" fill="#c7d2fe" stroke="#6366f1"'
    else:
        look = 'rx="6" fill="#eef2ff" stroke="#6366f1"'
    left, top = box.x - box.width / 2, box.y - box.height / 2
    yield f'<rect x="{left:.0f}" y="{top:.0f}" width="{box.width:.0f}" height="{box.height:.0f}" {look}/>'
    for index, line in enumerate(box.lines):
        y = box.y + (index - (len(box.lines) - 1) / 2) * _LINE + 4
        colour = "#1e293b" if box.name and not index else "#64748b"
        yield f'<text x="{box.x:.0f}" y="{y:.0f}" fill="{colour}">{html.escape(line)}</text>'
