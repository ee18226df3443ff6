"""`elsewhen serve`."""

from __future__ import annotations

import json
import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from elsewhen.eventstore import Refused

from .options import ActorOption, StoreOption, open_store, who
from .output import complain, say


class _Complaints(logging.Handler):
    """A failed run's error may quote what a client sent, so it is escaped like all users' text."""

    def emit(self, record: logging.LogRecord) -> None:
        complain(self.format(record))


def serve(
    graph: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py:NAME", help="A graph to serve. Default: those in ./langgraph.json."),
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Another langgraph.json.")] = None,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs tokens.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port; 0 takes a free one.")] = 2024,
    tokens: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Lines of `NAME SECRET [read-only]`. Default: those in ELSEWHEN_TOKENS."
        ),
    ] = None,
    allow_origin: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="Another site whose pages may call the API.")
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A name that a proxy on this machine sends as Host."),
    ] = None,
    store: StoreOption = None,
    actor: ActorOption = None,
) -> None:
    """Serve the store to the browser and to LangGraph's clients. Without graphs, it is for viewing.

    Example: `elsewhen serve --graph agent.py:graph`
    """
    from .. import server
    from ..loading import load_graphs

    graphs = load_graphs(graph or (), config)
    given = os.environ.get("ELSEWHEN_TOKENS")
    if tokens is not None:
        saved = tokens.read_bytes()
        given = saved.decode(json.detect_encoding(saved), errors="replace")  # Windows tools write UTF-16.
    keys = server.parse_tokens(given or "")
    if given is not None and not keys:
        raise Refused(f"{tokens or 'ELSEWHEN_TOKENS'} holds no token", "Write one a line, as `NAME SECRET`.")

    def announce(url: str) -> None:
        say("Serving ", (opened.location, "bold"), " at ", (url, "bold cyan"), err=True)
        say(f"Graphs: {', '.join(graphs) or 'none, so threads can be viewed but not run'}", err=True)

    log = logging.getLogger("elsewhen.server")
    log.handlers, log.propagate = [_Complaints()], False
    with open_store(store, create=bool(graphs)) as opened:
        app = server.create_app(
            opened,
            graphs,
            tokens=keys,
            allow_origins=allow_origin or (),
            allow_hosts=allow_host or (),
            actor=who(actor),
        )
        server.serve(app, host, port, ready=announce)
