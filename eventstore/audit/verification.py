"""Verifying a store, without letting a damaged file take the process down.

LMDB trusts its own pages, and dies of a signal on bad ones. So a file's structure is first walked in
pure Python, and one that is in doubt is read only by a child process, which runs this module's `child`.
"""

from __future__ import annotations

import json
import os
import struct
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import attrs

from .. import errors
from ..errors import Damaged, StoreError
from ..framing import MALFORMED
from ..store import Store
from .anchors import Anchor, parse_anchors
from .chains import Journal
from .findings import Finding, Progress, Verification, no_progress
from .inspection import Inspection
from .opening import Key, Location, Tolerant, data_file, opened, unlocked_rows
from .signing import PublicKey

_ROOT_BYTES, _PAGE_SIZE_AT, _TRANSACTION_AT = 1 << 16, 40, 144


def verify(
    store: Store | Location,
    thread: str | None = None,
    *,
    anchors: Sequence[Anchor] = (),
    signer: PublicKey | None = None,
    key: Key = None,
    chain_only: bool = False,
    check_file: bool = True,
    progress: Progress = no_progress,
) -> Verification:
    """Check every object, link, ref and index row of a store or of one thread, and the journal.

    Damage is returned, never raised. `store` may be a location, to be opened with `key`; `chain_only`
    checks just the journal, which needs none. With a `signer`, each anchor must bear its signature.
    `check_file=False` saves walking the whole LMDB file, for a process that reads it anyway.
    """
    path = data_file(store) if check_file else None
    faults = [] if path is None else file_faults(path)
    if path is None or faults == [] or (faults is None and isinstance(store, Store)):
        result = _check(store, thread, anchors, key, chain_only, progress)
    else:
        if isinstance(store, Store) and store.identity.key_check is None:
            key = False
        elif isinstance(store, Store) and not key:
            chain_only = True  # An open store does not keep its key.
        try:
            result = _check_in_child(path.parent, thread, anchors, key, chain_only, progress)
        except StoreError as error:
            if not faults:
                raise
            result = Verification([Finding("altered", error.message)])
    result.unsafe_to_read, result.pages_unchecked = bool(faults), faults is None
    for fault in faults or ():
        result.add(Finding("altered", f"the file is damaged: {fault}"))
    check_signatures(anchors, signer, result)
    return result


def check_signatures(anchors: Sequence[Anchor], signer: PublicKey | None, result: Verification) -> None:
    if signer is None:
        return
    forged = [one for one in anchors if not (one.signature and signer.signed(one.signed_text, one.signature))]
    for one in forged:
        result.add(Finding("anchor", f"the anchor of {one.time} is not signed by {signer.fingerprint}"))
    if not anchors:
        result.add(Finding("anchor", "there is no anchor whose signature could be checked"))
    elif not forged:
        result.signed_by = signer.fingerprint


def file_faults(path: Path) -> list[str] | None:
    """What is wrong with the structure of an LMDB file; None if writers kept that from being seen."""
    from lmdb.verify import VerifyError, verify

    def roots() -> bytes:
        with path.open("rb") as file:
            return file.read(_ROOT_BYTES)

    before = roots()
    try:
        faults: list[str] = verify(str(path), subdir=False)  # type: ignore[no-untyped-call]
        faults += _transaction_faults(before)
    except (VerifyError, RecursionError, MemoryError, struct.error, *MALFORMED) as error:
        faults = [str(error)]
    return None if faults and roots() != before else faults[:5]


def _transaction_faults(roots: bytes) -> list[str]:
    """LMDB reads from whichever of its two roots has the greater number, so a wrong one loses a write."""
    (page_size,) = struct.unpack_from("I", roots, _PAGE_SIZE_AT)
    one, other = (struct.unpack_from("Q", roots, page + _TRANSACTION_AT)[0] for page in (0, page_size))
    return [f"its last transactions are numbered {one} and {other}"] if abs(one - other) > 1 else []


def refuse_damaged_file(store: Store | Location) -> None:
    """For work that reads a whole file in this process."""
    if (path := data_file(store)) and (faults := file_faults(path)):
        raise Damaged(f"{path} is damaged: {faults[0]}")


def _check(
    store: Store | Location,
    thread: str | None,
    anchors: Sequence[Anchor],
    key: Key,
    chain_only: bool,
    progress: Progress,
) -> Verification:
    result = Verification(chain_only=chain_only)
    try:
        if chain_only:
            _check_chains(store, anchors, result, progress)
        else:
            with opened(store, key) as it, closing(Inspection(it, result, anchors, progress)) as inspection:
                inspection.run(thread)
    except Damaged as error:
        result.add(Finding("altered", error.message, thread))
    return result


def _check_chains(
    store: Store | Location, anchors: Sequence[Anchor], result: Verification, progress: Progress
) -> None:
    with (
        unlocked_rows(store) as (view, identity),
        closing(Journal(Tolerant(view, view), identity, result, anchors)) as journal,
    ):
        total = journal.mark_ends()
        for done, _ in enumerate(journal.read(keep_headers=False)):
            if done % 2000 == 0:
                progress(done, total)
        journal.check_anchors()


def _check_in_child(
    folder: Path,
    thread: str | None,
    anchors: Sequence[Anchor],
    key: Key,
    chain_only: bool,
    progress: Progress,
) -> Verification:
    request = [str(folder), thread, [*map(str, anchors)], key and os.fsdecode(key), chain_only]
    command = [sys.executable, "-P", "-c", f"from {__name__} import child; child()"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        assert process.stdin is not None and process.stdout is not None
        with process.stdin:
            process.stdin.write(json.dumps(request).encode())
        for line in process.stdout:
            match json.loads(line):
                case ["progress", done, total]:
                    progress(done, total)
                case ["refusal", name, message, hint]:
                    raise getattr(errors, name)(message, hint)
                case ["result", fields]:
                    listed = {
                        name: [Finding(**one) for one in fields[name]] for name in ("problems", "removals")
                    }
                    return Verification(**fields | listed)
    return Verification(
        [Finding("altered", f"reading the file crashed a process (status {process.returncode})")]
    )


def child() -> None:
    def say(*message: object) -> None:
        print(json.dumps(message), flush=True)

    folder, thread, texts, key, chain_only = json.load(sys.stdin)
    anchors = [one for text in texts for one in parse_anchors(text)]
    try:
        result = _check(folder, thread, anchors, key, chain_only, lambda *counts: say("progress", *counts))
        say("result", attrs.asdict(result))
    except StoreError as error:
        say("refusal", type(error).__name__, error.message, error.hint)
