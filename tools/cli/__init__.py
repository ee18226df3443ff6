"""The `elsewhen` command. Each verb is a function in a module here, imported only when it is asked for."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from elsewhen.eventstore import StoreError

from .output import complain, say

# The heading in --help, a module, and its verbs. A verb's function has its name, or that and an underscore.
VERBS = [
    ("Get started", "demonstrating", "demo"),
    ("Get started", "serve", "serve"),
    ("Look at what happened", "listing", "threads log effects"),
    ("Look at what happened", "showing", "show diff"),
    ("Look at what happened", "tracing", "blame why bisect"),
    ("Name commits and move between them", "naming", "branch tag checkout reflog copy"),
    ("Run a graph", "executing", "run resume replay fork"),
    ("Prove and protect", "audit", "verify anchor export report"),
    ("Maintain the store", "audit_upkeep", "erase prune gc backup stats"),
    ("Move threads", "importing", "import"),
    ("Move threads", "transfer", "push pull"),
]

_HELP = """Git for agent runs: see what happened, try another way, and prove it later.

New here? Run `elsewhen demo`. Every verb has --help, with an example."""


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"elsewhen {version('elsewhen')}")
        raise typer.Exit


def _command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Without a callback, typer would take a single verb for the whole command."""


def application(wanted: str | None = None) -> typer.Typer:
    """The command with every verb, or with only `wanted` if that is one."""
    verbs = {verb: (heading, module) for heading, module, names in VERBS for verb in names.split()}
    app = typer.Typer(
        help=_HELP,
        callback=_command,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for verb in [wanted] if wanted in verbs else verbs:
        heading, module = verbs[verb]
        functions = vars(importlib.import_module(f".{module}", __name__))
        app.command(verb, rich_help_panel=heading)(functions.get(f"{verb}_") or functions[verb])
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one verb and exit: 0 for success, 1 for a failed check or a refusal, 2 for wrong usage."""
    words = _verb_first(list(sys.argv[1:] if arguments is None else arguments))
    try:
        try:
            application(words[0] if words else None)(words, prog_name="elsewhen")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits.
        sys.exit(1)
    except StoreError as error:
        complain(error.message, error.hint)
        sys.exit(1)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(1)


def _verb_first(words: list[str]) -> list[str]:
    """Let --store come before the verb, as in a shell alias."""
    taken = 2 if words[:1] == ["--store"] else 1 if words and words[0].startswith("--store=") else 0
    return [*words[taken : taken + 1], *words[:taken], *words[taken + 1 :]]
