"""The server itself, and its graphs: each is one assistant."""

from __future__ import annotations

from contextlib import suppress
from importlib.metadata import version
from typing import Any

from starlette.responses import Response

from .. import bodies, shapes
from ..routing import Call, Routes, reply
from ..service import assistant_id
from ..shapes import Json

route = Routes()

VERSION = version("elsewhen")


@route("GET /ok", "nothing")
async def ok(call: Call) -> Json:
    """Whether the server is up. This needs no token."""
    return {"ok": True}


@route("GET /info")
@route("GET /session")
async def session(call: Call) -> Json:
    """Who the caller is, whether they may write, and what the server has."""
    return {
        "actor": call.actor,
        "can_write": call.token is None or not call.token.read_only,
        "graphs": list(call.service.graphs),
        "store": call.service.store.location,
        "version": VERSION,
        "flags": {"assistants": True, "crons": False, "langsmith": False},
    }


def _assistant(call: Call, name: str) -> Json:
    started = shapes.moment(call.service.started)
    return {
        "assistant_id": assistant_id(name),
        "graph_id": name,
        "name": name,
        "description": None,
        "config": {},
        "context": {},
        "metadata": {"created_by": "system"},
        "version": 1,
        "created_at": started,
        "updated_at": started,
    }


def _matching(call: Call, body: bodies.AssistantSearch) -> list[Json]:
    names = sorted(call.service.graphs, reverse=body.sort_order == "desc")
    named = (name for name in names if body.graph_id in (None, name) and body.name.lower() in name.lower())
    found = (_assistant(call, name) for name in named)
    return [assistant for assistant in found if shapes.contains(assistant["metadata"], body.metadata)]


@route("POST /assistants/search")
async def search_assistants(call: Call, body: bodies.AssistantSearch) -> Response:
    """The assistants, by name."""
    found, end = _matching(call, body), body.offset + body.limit
    more = {"X-Pagination-Next": str(end)} if len(found) > end else None
    return reply(shapes.selected(found[body.offset : end], body.select), headers=more)


@route("POST /assistants/count")
async def count_assistants(call: Call, body: bodies.AssistantSearch) -> int:
    """Count the assistants that a search would find."""
    return len(_matching(call, body))


def _name(call: Call) -> str:
    return call.service.graph_name(call.param("assistant_id"))


@route("GET /assistants/{assistant_id}")
async def get_assistant(call: Call) -> Json:
    """An assistant, by its id or its graph's name."""
    return _assistant(call, _name(call))


@route("GET /assistants/{assistant_id}/graph")
def get_graph(call: Call, body: bodies.Drawing) -> Any:
    """A graph's nodes and edges."""
    return call.service.graphs[_name(call)].get_graph(xray=body.xray).to_json()


@route("GET /assistants/{assistant_id}/schemas")
def get_schemas(call: Call) -> Json:
    """The JSON Schemas of a graph. One that cannot be made is null."""
    from elsewhen.graph import json_schema

    graph = call.service.graphs[name := _name(call)]
    makers = {
        "input_schema": graph.get_input_jsonschema,
        "output_schema": graph.get_output_jsonschema,
        "state_schema": lambda: json_schema(graph.builder.state_schema),
        "context_schema": graph.get_context_jsonschema,
    }
    schemas: Json = dict.fromkeys([*makers, "config_schema"])
    for key, make in makers.items():
        with suppress(Exception):  # Users' types fail in every way, and the API allows a null.
            schemas[key] = make()
    return {"graph_id": name, **schemas}
