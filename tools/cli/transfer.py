"""push and pull: the same threads, with the same hashes, in another store."""

from __future__ import annotations

import os
from typing import Annotated

import attrs
import typer

from elsewhen.eventstore import Erased, Refused, Store, Thread, Transfer, send_thread

from .options import ActorOption, JsonOption, StoreOption, open_store, who
from .output import complain, counted, say, say_json

Threads = Annotated[list[str] | None, typer.Argument(metavar="THREAD...", help="The threads' ids.")]
Everything = Annotated[bool, typer.Option("--all", help="Every thread.")]
_REMOTE = "The other store. If its key is not ELSEWHEN_KEY, set ELSEWHEN_REMOTE_KEY (empty for none)."


def push(
    remote: Annotated[
        str, typer.Option("--to", envvar="ELSEWHEN_REMOTE", metavar="FOLDER|URL", help=_REMOTE)
    ],
    threads: Threads = None,
    everything: Everything = False,
    actor: ActorOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Send another store what it lacks of some threads.

    Example: `elsewhen push order-7 --to postgresql://dana@db/agents`
    """
    _check_choice(threads, everything)
    with open_store(store) as source:
        chosen = _chosen(source, threads)
        with _open_remote(remote, create=True) as target:
            _send(source, chosen, target, who(actor), as_json)


def pull(
    remote: Annotated[
        str, typer.Option("--from", envvar="ELSEWHEN_REMOTE", metavar="FOLDER|URL", help=_REMOTE)
    ],
    threads: Threads = None,
    everything: Everything = False,
    actor: ActorOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fetch from another store what this one lacks of some threads.

    Example: `elsewhen pull order-7 --from postgresql://dana@db/agents`
    """
    _check_choice(threads, everything)
    with _open_remote(remote, create=False) as source:
        chosen = _chosen(source, threads)
        with open_store(store, create=True) as target:
            _send(source, chosen, target, who(actor), as_json)


def _check_choice(threads: list[str] | None, everything: bool) -> None:
    if bool(threads) == everything:
        raise typer.BadParameter("name one or more threads, or give --all")


def _open_remote(location: str, *, create: bool) -> Store:
    key = os.environ.get("ELSEWHEN_REMOTE_KEY")
    return Store.open(location, create=create, key=False if key == "" else key)


def _chosen(source: Store, names: list[str] | None) -> list[Thread] | None:
    """Looked up first, so that a mistyped name makes no empty store."""
    return [source.thread(name) for name in names] if names else None


def _send(source: Store, chosen: list[Thread] | None, target: Store, actor: str, as_json: bool) -> None:
    if source.identity.key_check and not target.identity.key_check:
        complain(f"{source.location} is encrypted and {target.location} is not", kind="warning")
    report, failed = [], False
    for thread in chosen or source.threads():
        try:
            transfer = send_thread(thread, target, actor=actor)
        except (Erased, Refused) as error:  # The other threads still go.
            is_failure = bool(chosen) or isinstance(error, Refused)
            complain(error.message, error.hint, kind="error" if is_failure else "warning")
            failed |= is_failure
        else:
            if as_json:
                report.append(attrs.asdict(transfer))
            else:
                describe(transfer)
    if as_json:
        say_json(report)
    if failed:
        raise typer.Exit(1)


def describe(transfer: Transfer) -> None:
    counts = {"commit": transfer.commits, "event": transfer.events, "note": transfer.notes}
    gained = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    say((transfer.name, "bold"), ": ", gained or ("no new commits" if transfer.changed else "up to date"))
    for name, hash in transfer.refs.items():
        say("  ", (name, "green"), " is at ", (hash[:12], "yellow"))
    for name, kept_as in transfer.diverged.items():
        say(f"  the two stores differ on {name}; both are kept, the sender's as ", (kept_as, "green"))
