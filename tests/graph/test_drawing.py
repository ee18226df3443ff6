import dataclasses
import itertools
import operator
from typing import Annotated, Literal, NotRequired, TypedDict
from xml.etree import ElementTree

import attrs
from hypothesis import given
from hypothesis import strategies as st

from elsewhen.graph import END, START, Command, MessagesState, StateGraph

SVG = "{http://www.w3.org/2000/svg}"


class State(TypedDict):
    x: int


def idle(state):
    return None


def decide(state) -> Command[Literal["check", "__end__"]] | None:
    return None


inner = StateGraph(State).add_sequence([("read", idle), ("write", idle)]).add_edge(START, "read").compile()


def office():
    builder = StateGraph(State).add_node("check", idle).add_node(decide)
    builder.add_node("file", lambda state: inner.invoke(state), effects="files it")
    builder.add_edge(START, "check").add_conditional_edges("check", idle, {True: "file", "decide": "decide"})
    return builder.compile(interrupt_before=["file"])


def test_json_lists_nodes_and_edges():
    drawn = office().get_graph().to_json()
    assert [node["id"] for node in drawn["nodes"]] == [START, "check", "decide", "file", END]
    assert drawn["nodes"][3] == {
        "id": "file",
        "type": "runnable",
        "data": {"name": "file"},
        "metadata": {"effects": "files it", "__interrupt": "before"},
    }
    assert drawn["edges"] == [
        {"source": START, "target": "check"},
        {"source": "check", "target": "decide", "conditional": True},
        {"source": "check", "target": "file", "data": "True", "conditional": True},
        {"source": "decide", "target": END, "conditional": True},
        {"source": "decide", "target": "check", "conditional": True},
        {"source": "file", "target": END},
    ]


def test_a_terminal_gets_a_line_for_each_edge(capsys):
    office().get_graph().print_ascii()
    assert capsys.readouterr().out.splitlines()[:3] == [
        "__start__ --> check",
        "    check ..> decide",
        "    check ..> file  (True)",
    ]


def test_xray_opens_as_many_levels_as_asked():
    outer = StateGraph(State).add_node("office", office()).add_edge(START, "office").compile()
    assert "office:file" in outer.get_graph(xray=1).nodes
    opened = outer.get_graph(xray=True)
    assert {(edge.source, edge.target) for edge in opened.edges} >= {
        (START, "office:check"),
        ("office:check", "office:file:read"),
        ("office:file:write", "office:__end__"),
        ("office:__end__", END),
    }
    assert opened.draw_mermaid().count("subgraph") == 2


def test_mermaid_keeps_names_as_text():
    builder = StateGraph(State).add_sequence([("end", idle), ('say "<b>"', idle)]).add_edge(START, "end")
    assert builder.compile().get_graph().draw_mermaid(with_styles=False).split("\n\t") == [
        "graph TD;",
        '__start__(["start"]):::terminal',
        'end_("end")',
        'say_20__22__3c_b_3e__22_("say #34;#60;b#62;#34;")',
        '__end__(["end"]):::terminal',
        "__start__ --> end_;",
        "end_ --> say_20__22__3c_b_3e__22_;",
        "say_20__22__3c_b_3e__22_ --> __end__;\n",
    ]


NAMES = ("a", "b & c", "<script>", "a rather long name")


@given(st.lists(st.tuples(st.sampled_from(NAMES), st.sampled_from((*NAMES, END))), max_size=9))
def test_a_notebook_gets_a_picture_of_every_node_with_no_overlap(edges):
    builder = StateGraph(State).add_edge(START, "a")
    for name in NAMES:
        builder.add_node(name, idle)
    for edge in edges:
        builder.add_edge(*edge)
    svg = ElementTree.fromstring(builder.compile()._repr_mimebundle_()["image/svg+xml"])
    assert {text.text for text in svg.iter(f"{SVG}text")} >= set(NAMES)
    boxes = [[int(box.get(key)) for key in ("x", "y", "width")] for box in svg.findall(f"{SVG}rect[@stroke]")]
    for (x, y, width), (other_x, other_y, _) in itertools.combinations(sorted(boxes), 2):
        assert y != other_y or x + width < other_x


def test_png_is_drawn_here(tmp_path):
    png = office().get_graph().draw_mermaid_png(output_file_path=tmp_path / "office.png")
    assert png.startswith(b"\x89PNG")
    assert (tmp_path / "office.png").read_bytes() == png


class Tree(TypedDict):
    children: list["Tree"]


@attrs.define
class Point:
    x: float = 0


class Opaque:
    pass


class Rich(MessagesState):
    forest: Annotated[list[Tree], operator.add]
    point: NotRequired[Point | None]
    opaque: NotRequired[Opaque]


@dataclasses.dataclass
class Context:
    user: str
    retries: int = 3


def test_json_schemas_describe_any_state():
    app = StateGraph(Rich, Context, output_schema=State).add_node(idle).add_edge(START, "idle").compile()
    schema = app.get_input_jsonschema()
    assert schema["required"] == ["messages", "forest"]
    assert schema["properties"]["opaque"] == {"title": "Opaque"}
    assert schema["$defs"]["Point"]["properties"]["x"]["type"] == "number"
    assert app.get_output_jsonschema()["properties"] == {"x": {"title": "X", "type": "integer"}}
    assert app.get_context_jsonschema()["required"] == ["user"]
    assert app.get_context_jsonschema()["properties"]["retries"]["default"] == 3
    assert office().get_context_jsonschema() is None
