"""The verbs that prove and hand over: verify, anchor, export and report."""

from __future__ import annotations

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import attrs
import typer

from elsewhen.eventstore import WrongKey, audit

from .options import JsonOption, OptionalThread, StoreOption, ThreadArgument, open_thread, store_location
from .output import counted, progress, say, say_json, size

AnchorOption = Annotated[
    list[Path] | None,
    typer.Option("--anchor", metavar="FILE", help="Also check against the anchors in this file. Repeatable."),
]
SignerOption = Annotated[
    Path | None,
    typer.Option("--signer", metavar="FILE", help="The Ed25519 public key that must have signed them."),
]
OutputOption = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")]


class Format(StrEnum):
    BUNDLE = "bundle"
    PROV = "prov"
    JSONL = "jsonl"


def verify(
    thread: OptionalThread = None,
    anchor: AnchorOption = None,
    signer: SignerOption = None,
    bundle: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Check this bundle, not a store.")
    ] = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="First rebuild refs and indexes that are wrong.")
    ] = False,
    chain_only: Annotated[
        bool, typer.Option("--chain-only", help="Check only the journal's chain, which needs no key.")
    ] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check that nothing was altered or lost.

    Example: `elsewhen verify --anchor anchors.txt`
    """
    if (bundle or chain_only) and (thread or repair or (bundle and chain_only)):
        raise typer.BadParameter("--bundle and --chain-only go neither together nor with THREAD or --repair")
    anchors, key = _evidence(anchor, signer)
    repaired = _repair(store, thread) if repair else []
    with progress("Verifying") as shown:
        if bundle:
            result = audit.verify_bundle(bundle, anchors=anchors, signer=key, progress=shown)
        else:
            try:
                result = audit.verify(
                    store_location(store),
                    thread,
                    anchors=anchors,
                    signer=key,
                    chain_only=chain_only,
                    progress=shown,
                )
            except WrongKey as error:
                error.hint = f"{error.hint} `elsewhen verify --chain-only` needs no key."
                raise
    if as_json:
        say_json({"ok": result.ok, **attrs.asdict(result), "repaired": [*map(attrs.asdict, repaired)]})
    else:
        for finding in repaired:
            say(("repaired ", "green"), str(finding))
        _tell(result, any(one.signature for one in anchors))
    raise typer.Exit(0 if result.ok else 1)


def _evidence(
    paths: list[Path] | None, signer: Path | None
) -> tuple[list[audit.Anchor], audit.PublicKey | None]:
    if signer and not paths:
        raise typer.BadParameter("--signer needs an --anchor whose signature it can check")
    anchors = [one for path in paths or () for one in audit.read_anchors(path)]
    return anchors, audit.PublicKey.read(signer) if signer else None


def _repair(store: str | None, thread: str | None) -> list[audit.Finding]:
    with progress("Repairing") as shown:
        return audit.repair(store_location(store), thread, progress=shown)


def _tell(result: audit.Verification, signed: bool) -> None:
    for finding in result.removals:
        say((str(finding), "dim"))
    for finding in result.problems:
        say((str(finding), "red"))
    if result.unlisted:
        say(f"and {counted(result.unlisted, 'more finding')}")
    if not result.ok:
        say(("FAILED: ", "bold red"), counted(len(result.problems), "problem"), ".")
        if any(finding.kind == "index" for finding in result.problems):
            say("`elsewhen verify --repair` rebuilds refs and indexes from the journal.")
        return
    say(("OK: ", "bold green"), _checked(result), ".")
    if result.busy:
        say(f"The refs and indexes of {counted(result.busy, 'thread')} being written to were not compared.")
    if result.pages_unchecked:
        say("The file changed too fast for its page structure to be checked. Its rows were all checked.")
    _tell_anchoring(result, signed)


def _checked(result: audit.Verification) -> str:
    entries = counted(result.entries, "journal entry", "journal entries")
    if result.chain_only:
        return f"the chain of {entries}; no content was checked"
    threads = counted(result.threads, "thread") if result.thread is None else f"thread {result.thread!r}"
    return ", ".join((threads, counted(result.commits, "commit"), counted(result.events, "event"), entries))


def _tell_anchoring(result: audit.Verification, signed: bool) -> None:
    if result.newer_than_anchor is None:
        say(("Without --anchor, a history that was cut short or rewritten whole goes unnoticed.", "dim"))
    elif not result.is_vouched_for:
        say(("The anchor is older than all of this, and so vouches for none of it.", "yellow"))
    else:
        signer = f", signed by {result.signed_by}" if result.signed_by else ""
        newer = counted(result.newer_than_anchor, "entry is", "entries are")
        say(f"It matches the anchor{signer}. {newer} newer.")
        if signed and not signer:
            say(("The anchor's signature was not checked; name the public key with --signer.", "yellow"))


def anchor(
    sign: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Sign with this Ed25519 private key, PEM or OpenSSH.")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a short text that pins the history so far. Keep it where the store's writer cannot change it.

    Example: `elsewhen anchor >> anchors.txt`
    """
    made = audit.anchor(store_location(store), sign=_signing_key(sign) if sign else None)
    if as_json:
        say_json({"store": made.store.hex(), "time": made.time, "entries": made.entries, "text": str(made)})
    else:
        for line in str(made).splitlines():
            say(line)


def _signing_key(path: Path) -> audit.SigningKey:
    try:
        return audit.SigningKey.read(path, os.environ.get("ELSEWHEN_PASSPHRASE"))
    except audit.PassphraseNeeded as error:
        if not sys.stdin.isatty():
            error.hint = "Set ELSEWHEN_PASSPHRASE, or run this in a terminal."
            raise
    return audit.SigningKey.read(path, typer.prompt("Passphrase", hide_input=True, err=True))


def export(
    thread: ThreadArgument,
    output: OutputOption,
    format: Annotated[
        Format,
        typer.Option(help="A bundle can be verified and imported; prov is W3C PROV-JSON; jsonl, the events."),
    ] = Format.BUNDLE,
    store: StoreOption = None,
) -> None:
    """Write a thread, with every branch, to one file. The file is not encrypted.

    Example: `elsewhen export order-17 -o order-17.bundle`
    """
    write = {
        Format.BUNDLE: audit.export_bundle,
        Format.PROV: audit.export_prov,
        Format.JSONL: audit.export_jsonl,
    }
    with open_thread(store, thread) as found, progress("Exporting") as shown:
        write[format](found, output, progress=shown)
    say(f"Wrote {output} ({size(output.expanduser().stat().st_size)}).")


def report(
    thread: ThreadArgument,
    output: OutputOption,
    anchor: AnchorOption = None,
    signer: SignerOption = None,
    store: StoreOption = None,
) -> None:
    """Write a thread's story and its verification as one web page, for someone who does not program.

    Example: `elsewhen report order-17 -o order-17.html`
    """
    from ..report import write_report

    anchors, key = _evidence(anchor, signer)
    with open_thread(store, thread) as found:
        result = write_report(found, output, anchors=anchors, signer=key)
    say(f"Wrote {output}.")
    if not result.ok:
        _tell(result, signed=False)
        raise typer.Exit(1)
