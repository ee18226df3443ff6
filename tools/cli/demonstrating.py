"""`elsewhen demo`."""

from __future__ import annotations

import shlex
from itertools import count
from typing import Annotated

import typer

from elsewhen.eventstore import Store, history

from .executing import show_update
from .listing import draw_log
from .options import ActorOption, StoreOption, open_store, who
from .output import say
from .rendering import FAINT
from .reporting import report


def demo(
    serve: Annotated[bool, typer.Option("--serve", help="Open the page on a mortgage case instead.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="With --serve.")] = 2024,
    actor: ActorOption = None,
    store: StoreOption = None,
) -> None:
    """Run a small graph, fork it, and draw its history. It needs no API key.

    Example: `elsewhen demo`, or `elsewhen demo --serve`
    """
    if serve:
        _mortgage(store, who(actor), port)
        return
    with open_store(store, create=True) as opened:
        thread = _order(opened, who(actor))
    _suggest(thread, f" --store {shlex.quote(opened.location)}" if store else "")


def _unused(store: Store, stem: str) -> str:
    return next(name for number in count(1) if store.find(name := f"{stem}-{number}") is None)


def _order(store: Store, actor: str) -> str:
    from attrs import evolve

    from ..demo.order import builder
    from ..running import Runner

    name = _unused(store, "order")
    runner = Runner(graph=builder, store=store, actor=actor, on_update=show_update)
    say((f"1. Price an order, in thread {name} of {store.location}", "bold"))
    runner.run(name, {})
    say()
    say(("2. Go back to before the discount, change the rate to 0.8, and continue", "bold"))
    promo = [("discount_rate", 0.8)]
    report(
        name,
        evolve(runner, message="promo").fork(
            name, "before:apply_discount", promo, as_node="calculate_subtotal"
        ),
    )
    say()
    say(("3. Both histories are kept", "bold"))
    thread = store.thread(name)
    draw_log(thread, ((entry, []) for entry in history.log(thread, history.all_tips(thread))))
    return name


def _suggest(thread: str, options: str) -> None:
    suggestions = {
        f"diff {thread} main fork-1": "how the two outcomes differ",
        f"blame {thread}": "who wrote each value",
        f"why {thread} total": "everything that fed the total",
        f"checkout {thread} main": "continue from the original",
        f"replay {thread} before:add_shipping --graph elsewhen.tools.demo.order": "run a step again",
        "verify": "prove that nothing was altered",
        "demo --serve": "do all this in the browser",
    }
    say()
    say(("Try next", "bold"))
    for command, purpose in suggestions.items():
        say("  ", (f"elsewhen {command}{options}".ljust(36), "cyan"), (f"  # {purpose}", FAINT))


def _mortgage(location: str | None, actor: str, port: int) -> None:
    import webbrowser

    from .. import server
    from ..demo import mortgage
    from ..running import Runner

    def announce(address: str) -> None:
        url = f"{address}/#thread={name}"
        say(
            "Thread ",
            (name, "bold"),
            " told the broker a wrong closing date. Find where it came from, and correct it:",
        )
        say((url, "bold cyan"), ("  (Ctrl-C stops the server)", FAINT))
        webbrowser.open(url)

    with open_store(location, create=True) as store:
        name, runner = _unused(store, "mortgage"), Runner(graph=mortgage.builder, store=store, actor=actor)
        runner.run(name, {"document": mortgage.DOCUMENT})
        runner.resume(name, "approve")
        server.serve(
            server.create_app(store, {"mortgage": mortgage.builder}, actor=actor), port=port, ready=announce
        )
