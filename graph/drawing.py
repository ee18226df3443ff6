"""A graph's nodes and edges as data, as Mermaid text and as a picture. Nothing here uses the network."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from elsewhen.eventstore import require_extra

from .blueprint import Blueprint
from .picture import picture
from .types import END, START

_MERMAID_KEYWORDS = frozenset(("end", "graph", "subgraph", "style", "class", "click", "call", "default"))


class DrawnNode(NamedTuple):
    id: str
    """Inside an opened subgraph, the path to the node, such as "outer:inner"."""
    name: str
    data: Any = None
    metadata: dict[str, Any] | None = None


class Edge(NamedTuple):
    source: str
    target: str
    data: str | None = None
    conditional: bool = False


@attrs.frozen
class Drawing:
    """What `get_graph()` returns. A notebook shows it as a picture."""

    nodes: dict[str, DrawnNode]
    edges: list[Edge]

    def to_json(self) -> dict[str, list[dict[str, Any]]]:
        return {
            "nodes": [
                {"id": node.id, "type": "runnable", "data": {"name": node.name}}
                | ({"metadata": node.metadata} if node.metadata else {})
                for node in self.nodes.values()
            ],
            "edges": [{key: value for key, value in edge._asdict().items() if value} for edge in self.edges],
        }

    def draw_mermaid(self, *, with_styles: bool = True) -> str:
        lines = list(self._mermaid_nodes(""))
        for edge in self.edges:
            label = "" if edge.data is None else f'|"{_mermaid_text(edge.data)}"|'
            arrow = "-.->" if edge.conditional else "-->"
            lines.append(f"{_mermaid_id(edge.source)} {arrow}{label} {_mermaid_id(edge.target)};")
        if with_styles:
            lines += ["classDef default fill:#eef2ff,color:#1e293b", "classDef terminal fill:#c7d2fe"]
        return "graph TD;\n" + "".join(f"\t{line}\n" for line in lines)

    def draw_ascii(self) -> str:
        """A line for each edge, dotted if it is conditional."""
        width = max(len(edge.source) for edge in self.edges)
        return "\n".join(
            f"{source:>{width}} {'..>' if conditional else '-->'} {target}{f'  ({label})' if label else ''}"
            for source, target, label, conditional in self.edges
        )

    def print_ascii(self) -> None:
        print(self.draw_ascii())

    def draw_svg(self) -> str:
        return picture({node.id: [node.name, *_notes(node)] for node in self.nodes.values()}, self.edges)

    def draw_mermaid_png(self, *, output_file_path: str | Path | None = None) -> bytes:
        """The picture as a PNG, drawn on this machine."""
        require_extra("png", "resvg_py")
        import resvg_py

        png = bytes(resvg_py.svg_to_bytes(svg_string=self.draw_svg(), zoom=1))
        if output_file_path is not None:
            Path(output_file_path).write_bytes(png)
        return png

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        return {"image/svg+xml": self.draw_svg(), "text/plain": self.draw_ascii()}

    def _mermaid_nodes(self, prefix: str) -> Iterator[str]:
        inside = [node for node in self.nodes.values() if node.id.startswith(prefix)]
        for name in dict.fromkeys(node.id.removeprefix(prefix).partition(":")[0] for node in inside):
            identifier, node = _mermaid_id(prefix + name), self.nodes.get(prefix + name)
            if node is None:
                yield f'subgraph {identifier} ["{_mermaid_text(name)}"]'
                yield from self._mermaid_nodes(f"{prefix}{name}:")
                yield "end"
            elif name in (START, END):
                yield f'{identifier}(["{name.strip("_")}"]):::terminal'
            else:
                yield f'{identifier}("{"<br/>".join(map(_mermaid_text, (name, *_notes(node))))}")'


def draw(app: Any, xray: bool | int = False) -> Drawing:
    """The drawing of a compiled graph. `xray` opens subgraphs: all of them, or that many levels."""
    blueprint: Blueprint = app.blueprint
    nodes = {START: DrawnNode(START, START)}
    for name, node in blueprint.nodes.items():
        pauses = {"before": app.interrupt_before_nodes, "after": app.interrupt_after_nodes}
        stops = ",".join(when for when, names in pauses.items() if names == "*" or name in (names or ()))
        facts = {"defer": node.defer, "effects": node.effects, "__interrupt": stops}
        metadata = {**node.metadata, **{key: value for key, value in facts.items() if value}}
        nodes[name] = DrawnNode(name, name, node.action.source, metadata or None)
    edges = _one_per_pair(_edges(blueprint))
    if any(edge.target == END for edge in edges):
        nodes[END] = DrawnNode(END, END)
    drawing = Drawing(nodes, edges)
    for name, node in blueprint.nodes.items():
        if xray and node.subgraph is not None:
            drawing = _opened(drawing, name, draw(node.subgraph, xray is True or xray - 1))
    return drawing


def _edges(blueprint: Blueprint) -> Iterator[Edge]:
    handlers = {node.handler.name for node in blueprint.nodes.values() if node.handler}
    for source in (START, *blueprint.nodes):
        leaving = [Edge(source, target) for target in blueprint.edges.get(source, ())]
        leaving += [Edge(source, join.target) for join in blueprint.joins if source in join.sources]
        choices = list(blueprint.nodes[source].destinations.items()) if source != START else []
        for branch in blueprint.branches.get(source, ()):
            # A router that does not say where it may go may go anywhere.
            anywhere = {name: name for name in (*blueprint.nodes, END) if name not in (source, *handlers)}
            choices += [(target, str(result)) for result, target in (branch.ends or anywhere).items()]
        leaving += [Edge(source, to, None if label == to else label, True) for to, label in choices]
        yield from leaving or [Edge(source, END)]
        if source != START and (handler := blueprint.nodes[source].handler):
            yield Edge(source, handler.name, "error", True)


def _one_per_pair(edges: Iterable[Edge]) -> list[Edge]:
    pairs: dict[tuple[str, str], Edge] = {}
    for edge in edges:
        first = pairs.setdefault((edge.source, edge.target), edge)
        if first is not edge and first.data and edge.data:
            pairs[edge.source, edge.target] = first._replace(data=f"{first.data}, {edge.data}")
    return [pairs[pair] for pair in sorted(pairs)]


def _opened(outer: Drawing, name: str, inner: Drawing) -> Drawing:
    """`outer` with the node `name` replaced by `inner`, whose start and end are kept only where they fork."""
    edges, entry, exit = inner.edges, START, END
    starting = [edge for edge in edges if edge.source == START]
    if len(starting) == 1 and starting[0].target != END:
        entry, edges = starting[0].target, [edge for edge in edges if edge.source != START]
    ending = [edge for edge in edges if edge.target == END]
    if len(ending) == 1 and not ending[0].conditional:
        exit, edges = ending[0].source, [edge for edge in edges if edge.target != END]
    nodes = {key: node for key, node in outer.nodes.items() if key != name}
    for key, node in {**inner.nodes, END: DrawnNode(END, END)}.items():
        if key not in (START, END) or key in (entry, exit):
            nodes[f"{name}:{key}"] = node._replace(id=f"{name}:{key}", name=f"{name}:{node.name}")
    around = [
        edge._replace(
            source=f"{name}:{exit}" if edge.source == name else edge.source,
            target=f"{name}:{entry}" if edge.target == name else edge.target,
        )
        for edge in outer.edges
    ]
    within = [edge._replace(source=f"{name}:{edge.source}", target=f"{name}:{edge.target}") for edge in edges]
    return Drawing(nodes, around + within)


def _notes(node: DrawnNode) -> list[str]:
    return [f"{str(key).lstrip('_')} = {value}" for key, value in (node.metadata or {}).items()]


def _mermaid_id(name: str) -> str:
    escaped = re.sub(r"[^A-Za-z0-9_]", lambda match: f"_{ord(match[0]):x}_", name)
    return f"{escaped}_" if escaped in _MERMAID_KEYWORDS else escaped


def _mermaid_text(text: str) -> str:
    return re.sub(r"[^\w =,.-]", lambda match: f"#{ord(match[0])};", text)
