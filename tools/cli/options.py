"""The arguments and options that many verbs share, and opening the store that they name."""

from __future__ import annotations

import getpass
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime, timedelta
from itertools import islice
from typing import Annotated

import typer

from elsewhen.eventstore import Store, StoreError, Thread, now

DEFAULT_STORE = ".elsewhen"
_COMPLETIONS = 200
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_SECONDS = {form: n for unit, n in _UNITS.items() for form in (unit[0], unit[:3], unit, f"{unit}s")}


def store_location(given: str | None) -> str:
    return given or os.environ.get("ELSEWHEN_STORE") or DEFAULT_STORE


def open_store(location: str | None, *, create: bool = False) -> Store:
    """The store that --store names. Only a verb that adds threads may `create` it."""
    return Store.open(store_location(location), create=create)


@contextmanager
def open_thread(location: str | None, name: str) -> Iterator[Thread]:
    with open_store(location) as store:
        yield store.thread(name)


def who(actor: str | None) -> str:
    """The name to record: the one given, else the user's login name."""
    try:
        return actor or getpass.getuser()
    except (KeyError, OSError):  # A container's user may have none.
        return f"uid {os.getuid()}"


def parse_time(text: str) -> int:
    """An age such as "2d" or "3 hours ago", or an ISO time, local unless it has a zone; in microseconds."""
    text = text.strip()
    age = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([a-z]+)(?: ago)?", text.lower())
    if age and age[2] in _SECONDS:
        return now() - round(float(age[1]) * _SECONDS[age[2]] * 1e6)
    days_ago = {"today": 0, "yesterday": 1}.get(text.lower())
    try:
        spelled = text if days_ago is None else str(date.today() - timedelta(days_ago))
        return round(datetime.fromisoformat(spelled).timestamp() * 1e6)
    except (OverflowError, ValueError):
        raise typer.BadParameter(
            f"{text!r} is neither an age, such as 90m, 12h, 2d or 1w, nor a time such as 2027-03-01 14:00"
        ) from None


def _thread_names(context: typer.Context, incomplete: str) -> list[str]:
    with suppress(StoreError), open_store(context.params.get("store")) as store:
        names = (thread.name for thread in store.threads() if thread.name.isprintable())
        return sorted(islice((name for name in names if name.startswith(incomplete)), _COMPLETIONS))
    return []


def _revisions(context: typer.Context, incomplete: str) -> list[str]:
    with (
        suppress(StoreError),
        open_thread(context.params.get("store"), context.params.get("thread") or "") as thread,
    ):
        nodes = {node for found in islice(thread.history(), _COMPLETIONS) for node in found.commit.next}
        places = [f"{side}:{node}" for side in ("before", "after") for node in sorted(nodes - {"__start__"})]
        names = ["HEAD", *(ref.name for ref in thread.refs()), *places]
        return [name for name in names if name.startswith(incomplete) and name.isprintable()]
    return []


REV_HELP = "HEAD, a branch, a tag, a hash, a checkpoint id, before:NODE or after:NODE; add ~N to go back."

ThreadArgument = Annotated[
    str, typer.Argument(metavar="THREAD", help="The run's thread_id.", autocompletion=_thread_names)
]
OptionalThread = Annotated[
    str | None, typer.Argument(metavar="THREAD", help="Only this thread.", autocompletion=_thread_names)
]
RevArgument = Annotated[str, typer.Argument(metavar="REV", help=REV_HELP, autocompletion=_revisions)]
OptionalRev = Annotated[str | None, typer.Argument(metavar="REV", help=REV_HELP, autocompletion=_revisions)]
StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store", metavar="FOLDER|URL", help="The store. Default: ELSEWHEN_STORE, else ./.elsewhen."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ActorOption = Annotated[
    str | None,
    typer.Option(
        "--actor", envvar="ELSEWHEN_ACTOR", metavar="NAME", help="Who does this. Default: your login name."
    ),
]
MessageOption = Annotated[
    str | None, typer.Option("--message", "-m", metavar="TEXT", help="Why, for the record.")
]
LimitOption = Annotated[int | None, typer.Option("--limit", "-n", min=1, metavar="N", help="At most N.")]
SinceOption = Annotated[
    int | None,
    typer.Option(
        "--since",
        parser=parse_time,
        metavar="WHEN",
        help="Not older than this: 90m, 2d, or 2027-03-01 14:00.",
    ),
]
