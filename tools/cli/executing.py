"""The verbs that run the application's code: run, resume, replay and fork."""

from __future__ import annotations

import json
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from elsewhen.eventstore import Checkpoint, NotFound, Refused, history, to_json

from .options import (
    ActorOption,
    JsonOption,
    MessageOption,
    RevArgument,
    StoreOption,
    ThreadArgument,
    open_store,
    open_thread,
    who,
)
from .output import say, say_json, say_lines
from .rendering import FAINT, brief
from .reporting import report

if TYPE_CHECKING:
    from ..running import Runner

_PANEL = "Running the graph"


def _option(name: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=help, metavar=metavar, rich_help_panel=_PANEL)


GraphOption = Annotated[
    str | None,
    _option("--graph", "Or its name in langgraph.json. Default: the only one there.", "FILE.py:NAME"),
]
ConfigOption = Annotated[Path | None, _option("--config", "Another langgraph.json.", "FILE")]
ContextOption = Annotated[str | None, _option("--context", "The run's context.", "JSON")]
ConfigurableOption = Annotated[str | None, _option("--configurable", "More keys for the config.", "JSON")]
StepsOption = Annotated[int | None, _option("--recursion-limit", "Stop after N steps.", "N")]
ReuseOption = Annotated[bool, _option("--reuse", "Do not call a node whose input and code are unchanged.")]
RepeatOption = Annotated[bool, _option("--repeat-effects", "Let declared side effects fire again.")]


@contextmanager
def _runner(command: typer.Context, *, create: bool = False) -> Iterator[Runner]:
    """Made from the options that these verbs share. With --json, what nodes print goes to standard error."""
    from ..loading import load_graph, parse_json
    from ..running import Runner

    given = command.params
    context, configurable = (
        parse_json(given[name] or "null", f"--{name}") for name in ("context", "configurable")
    )
    if not isinstance(configurable, dict | None):
        raise typer.BadParameter("it must be a JSON object", param_hint="--configurable")
    with redirect_stdout(sys.stderr) if given["as_json"] else nullcontext():
        graph = load_graph(given["graph"], given["config"] and Path(given["config"]))
    with open_store(given["store"], create=create) as store:
        yield Runner(
            graph=graph,
            store=store,
            actor=who(given["actor"]),
            message=given["message"],
            context=context,
            configurable=configurable or {},
            recursion_limit=given["recursion_limit"],
            reuse=given.get("reuse", False),
            repeat_effects=given.get("repeat_effects", False),
            on_update=show_update,
        )


def show_update(node: str, update: Any) -> None:
    """One line of progress."""
    plain = to_json(update)
    parts = plain.items() if isinstance(plain, dict) else [] if plain is None else [("returned", plain)]
    say(
        ("✓ ", "green"),
        (node, "bold"),
        "  ",
        (", ".join(f"{key}: {brief(value, 60)}" for key, value in parts), FAINT),
    )
    sys.stdout.flush()


def _interrupt(*_: object) -> None:
    """A node's thread cannot be stopped, so say what the wait is for, and let a second Ctrl-C end it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    say("Stopping when the running nodes return; Ctrl-C again stops at once. `resume` continues.", err=True)
    raise KeyboardInterrupt


def _finish(command: typer.Context, drive: Callable[[], Any]) -> None:
    given = command.params
    as_json = given["as_json"]
    usual = signal.signal(signal.SIGINT, _interrupt)
    try:
        with redirect_stdout(sys.stderr) if as_json else nullcontext():
            outcome = drive()
    finally:
        if signal.getsignal(signal.SIGINT) is _interrupt:
            signal.signal(signal.SIGINT, usual)
    # The store and the context are left out, since they may hold passwords.
    options = [
        word for name in ("graph", "config") if given[name] for word in (f"--{name}", str(given[name]))
    ]
    report(given["thread"], outcome, as_json, options)


def _json_or_text(text: str) -> Any:
    """What does not even start like JSON is text."""
    from ..loading import parse_json

    with suppress(ValueError, RecursionError):
        return json.loads(text, parse_constant=str)
    return parse_json(text, repr(text[:60])) if text.lstrip().startswith(("{", "[")) else text


def run(
    command: typer.Context,
    thread: ThreadArgument,
    input: Annotated[
        str | None, typer.Argument(metavar="INPUT", help="The input, as JSON. Default: {}.")
    ] = None,
    values: Annotated[
        Path | None,
        typer.Option("--values", metavar="FILE", help="Read the input from a JSON file, or - for stdin."),
    ] = None,
    graph: GraphOption = None,
    config: ConfigOption = None,
    context: ContextOption = None,
    configurable: ConfigurableOption = None,
    recursion_limit: StepsOption = None,
    reuse: ReuseOption = False,
    repeat_effects: RepeatOption = False,
    message: MessageOption = None,
    actor: ActorOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a graph on new input, in a new thread or at the HEAD of one.

    Example: `elsewhen run chat '{"messages": ["Multiply 2 and 3"]}' --graph agent.py:graph`
    """
    from ..loading import parse_json, read_json

    if input is not None and values is not None:
        raise typer.BadParameter("give either INPUT or --values")
    given = read_json(values) if values else parse_json(input or "{}", "INPUT")
    if given is None:
        raise Refused("the input is null", "`resume` continues without input.")
    with _runner(command, create=True) as runner:
        _finish(command, lambda: runner.run(thread, given))


def resume(
    command: typer.Context,
    thread: ThreadArgument,
    answer: Annotated[
        str | None,
        typer.Option("--answer", metavar="VALUE", help="For the open question: JSON, or plain text."),
    ] = None,
    question: Annotated[
        str | None, typer.Option("--question", metavar="ID", help="Which question, if several are open.")
    ] = None,
    graph: GraphOption = None,
    config: ConfigOption = None,
    context: ContextOption = None,
    configurable: ConfigurableOption = None,
    recursion_limit: StepsOption = None,
    reuse: ReuseOption = False,
    repeat_effects: RepeatOption = False,
    message: MessageOption = None,
    actor: ActorOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Continue from HEAD: answer a question, pass a breakpoint, or retry what failed.

    Example: `elsewhen resume case-7 --answer approve --graph mortgage.py:builder`
    """
    if question is not None and answer is None:
        raise typer.BadParameter("it needs an --answer", param_hint="--question")
    answered = () if answer is None else (_json_or_text(answer), question)
    with _runner(command) as runner:
        _finish(command, lambda: runner.resume(thread, *answered))


def replay(
    command: typer.Context,
    thread: ThreadArgument,
    rev: RevArgument,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would run and what it cost. Needs no graph.")
    ] = False,
    graph: GraphOption = None,
    config: ConfigOption = None,
    context: ContextOption = None,
    configurable: ConfigurableOption = None,
    recursion_limit: StepsOption = None,
    reuse: ReuseOption = False,
    repeat_effects: RepeatOption = False,
    message: MessageOption = None,
    actor: ActorOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Execute the steps after a commit again, on a new branch. Models are called again.

    Example: `elsewhen replay order-1 before:apply_discount --graph order.py:builder`
    """
    if dry_run:
        _plan(store, thread, rev, as_json)
        return
    with _runner(command) as runner:
        _finish(command, lambda: runner.replay(thread, rev))


def _plan(store: str | None, thread: str, rev: str, as_json: bool) -> None:
    from elsewhen.graph import plan

    with open_thread(store, thread) as found:
        planned = plan(found, history.resolve(found, rev))
    if as_json:
        totals = {name: getattr(planned, name) for name in ("seconds", "input_tokens", "output_tokens")}
        say_json(to_json(planned) | totals)
    else:
        say_lines([line] for line in str(planned).split("\n"))


def fork(
    command: typer.Context,
    thread: ThreadArgument,
    rev: RevArgument,
    sets: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="PATH=VALUE", help="Put a value, JSON or plain text, at a path. Repeatable."
        ),
    ] = None,
    values: Annotated[
        Path | None,
        typer.Option(
            "--values", metavar="FILE", help="A JSON object to apply through the reducers; - is stdin."
        ),
    ] = None,
    as_node: Annotated[
        str | None, typer.Option("--as-node", metavar="NODE", help="Continue as if this node had written it.")
    ] = None,
    go_on: Annotated[bool, typer.Option("--run/--no-run", help="Continue from the edit.")] = True,
    graph: GraphOption = None,
    config: ConfigOption = None,
    context: ContextOption = None,
    configurable: ConfigurableOption = None,
    recursion_limit: StepsOption = None,
    reuse: ReuseOption = False,
    repeat_effects: RepeatOption = False,
    message: MessageOption = None,
    actor: ActorOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change the state at a commit and continue from there. The original is kept.

    Example: `elsewhen fork order-1 before:apply_discount --set discount_rate=0.8 -m promo --graph order.py`
    """
    from ..loading import read_json

    if not (sets or values or as_node):
        raise typer.BadParameter("say what to change, with --set or --values; `replay` runs again unchanged")
    update = read_json(values) if values else {}
    if not isinstance(update, dict):
        raise Refused(f"{values} must hold a JSON object", 'Such as {"discount_rate": 0.8}.')
    with _runner(command) as runner:
        start = history.resolve(runner.store.thread(thread), rev)
        assignments = [_assignment(start, text) for text in sets or ()]
        _finish(command, lambda: runner.fork(thread, rev, assignments, update, as_node, run=go_on))


def _assignment(start: Checkpoint, text: str) -> tuple[str, Any]:
    """What replaces text is text, even if it is 007 or true."""
    path, equals, typed = text.partition("=")
    if not equals or not (path := path.strip()):
        raise typer.BadParameter(f"{text!r} is not PATH=VALUE", param_hint="--set")
    old = None
    with suppress(NotFound):
        old = history.value_at(start, path)
    if isinstance(old, str) and typed != "null" and not (typed.startswith('"') and typed.endswith('"')):
        return path, typed
    return path, _json_or_text(typed)
