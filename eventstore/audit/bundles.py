"""Handing a thread over as one file, which can be checked with no store and no application code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path

import attrs

from ..backends import Transaction, rows
from ..errors import Damaged
from ..framing import pack
from ..index import Names
from ..journal import LINK_BYTES, header_digest, journal_key, next_link
from ..store import Store
from ..threads import Thread
from ..transfer import Transfer, send_thread
from .anchors import Anchor, objections, tip
from .bundle_file import DIGEST_BYTES, HEADER, MAGIC, MANIFEST, OTHERS, RECORD, BundleFile, Framer
from .chains import before_thread, checked_header
from .fields import check_fields
from .findings import Finding, Progress, Verification, no_progress
from .indexes import ExpectedIndex
from .opening import Location
from .private import private_file
from .records import ThreadCheck
from .signing import PublicKey
from .verification import check_signatures

_OTHERS_PER_FRAME = 4096
_ASK_AGAIN = "Ask for the bundle to be exported and sent again."


def export_bundle(thread: Thread, path: Location, *, progress: Progress = no_progress) -> Verification:
    """Write every branch of a thread to a file, and check what was written.

    The file is not encrypted and holds the thread's key, so erasing the thread does not reach it.
    """
    with private_file(path) as file, thread.intact():
        _write(thread, Framer(file), lambda done, total: progress(done, 4 * total))
        file.flush()
        result = verify_bundle(file.name, progress=lambda done, total: progress(total + 3 * done, 4 * total))
        if not result.ok:
            raise Damaged(f"thread {thread.name!r} cannot be exported: {result.problems[0]}")
    return result


def _write(thread: Thread, framer: Framer, progress: Progress) -> None:
    store, chain, number = thread.store, thread.chain, thread.pack.number
    end = tip(store.raw_backend, store.identity, chain).length
    summary = thread.summary()  # Read second, so that it knows every entry of the thread up to `end`.
    end = max(end, summary.sequence)
    _, start, link = before_thread(thread)
    framer.add(MANIFEST, pack((store.identity.id, chain, number, start, link)))
    records, others = rows(store.backend, "records", number), bytearray()
    for _, row in rows(
        store.raw_backend, "journal", journal_key(chain, start + 1), journal_key(chain, end + 1)
    ):
        header = checked_header(flat := row[:-LINK_BYTES])
        link = next_link(link, digest := header_digest(flat, header.thread))
        if link != row[-LINK_BYTES:]:
            raise Damaged(f"journal entry {header.sequence} does not match its link in the chain")
        if others and (header.thread == number or len(others) == _OTHERS_PER_FRAME * DIGEST_BYTES):
            framer.add(OTHERS, bytes(others))
            others.clear()
        if header.thread == number:
            framer.add(HEADER, flat)
            framer.add(RECORD, next(records, (b"", b""))[1])
        else:
            others += digest
        if header.sequence % 1000 == 0:
            progress(header.sequence - start, end - start)
    framer.add(OTHERS, bytes(others))
    framer.end()


def is_bundle(path: Location) -> bool:
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return file.read(len(MAGIC)).startswith(MAGIC[:-2])


def verify_bundle(
    path: Location,
    *,
    anchors: Sequence[Anchor] = (),
    signer: PublicKey | None = None,
    progress: Progress = no_progress,
) -> Verification:
    """Check a bundle as `verify` checks a thread. An anchor must have been made before the export."""
    result = Verification()
    with Path(path).open("rb") as file, closing(ExpectedIndex()) as index:
        try:
            bundle = BundleFile(file, {pin for anchor in anchors for pin in anchor.tips})
            result = _replay(bundle, Names(bytes(32), 1), index, progress)
            if anchors:
                _check_anchors(bundle, anchors, result)
        except Damaged as error:
            result.add(Finding("altered", error.message))
    check_signatures(anchors, signer, result)
    return result


def _replay(bundle: BundleFile, names: Names, index: Transaction, progress: Progress) -> Verification:
    done = count(1)

    def tick() -> None:
        if (position := next(done)) % 200 == 0:
            progress(position, bundle.length)

    check = ThreadCheck(bundle, names, bundle.number, index)
    check.run(bundle.headers, tick)
    if check.result.ok and not check.result.threads:
        raise Damaged("the bundle holds no thread")
    check.result.thread, check.result.entries = check.name, bundle.length
    return check.result


def _check_anchors(bundle: BundleFile, anchors: Sequence[Anchor], result: Verification) -> None:
    def against(anchor: Anchor) -> Iterator[str]:
        pin = next((pin for pin in anchor.tips if pin.chain == bundle.tip.chain), None)
        if pin is None or pin.length <= bundle.start.length:
            if not bundle.confirmed:
                yield "is older than the thread, and so vouches for none of it"
        elif pin.length > bundle.tip.length:
            yield "is newer than the bundle, which may be cut short or out of date; ask for a new export"
        elif pin not in bundle.confirmed:
            yield f"does not match journal entry {pin.length}: the history up to there was rewritten"

    for objection in objections(anchors, bundle.store, against):
        result.add(Finding("anchor", objection))
    result.newer_than_anchor = bundle.length - max(bundle.confirmed.values(), default=0)


@contextmanager
def open_bundle(path: Location, *, progress: Progress = no_progress) -> Iterator[Thread]:
    """Check a bundle, and give its thread for reading. Nothing is written to the disk."""
    with Path(path).open("rb") as file, ExitStack() as stack:
        try:
            bundle = BundleFile(file, ())
            store = stack.enter_context(Store(bundle, str(path)))
            store.identity = attrs.evolve(store.identity, id=bundle.store)  # Transfers record their source.
            result = bundle.write(0, lambda txn: _replay(bundle, store.names, txn, progress))
            if not result.ok:
                raise Damaged(str(result.problems[0]))
            check_fields(thread := next(store.threads()))
        except Damaged as error:
            raise Damaged(f"{path} cannot be used: {error.message}", _ASK_AGAIN) from error
        yield thread


def import_bundle(
    store: Store, path: Location, *, actor: str | None = None, progress: Progress = no_progress
) -> Transfer:
    """Check a bundle, and add what `store` lacks of its thread, with the same hashes."""
    with open_bundle(path, progress=progress) as thread:
        return send_thread(thread, store, actor=actor)
