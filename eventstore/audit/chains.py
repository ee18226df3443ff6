"""Checks the journal's links, and sorts its headers by thread. It needs no key."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import get_args

from ..backends import View, prefix_end, rows
from ..errors import Damaged
from ..identity import Identity
from ..journal import (
    LINK_BYTES,
    EntryKind,
    Header,
    first_link,
    header_digest,
    journal_key,
    next_link,
    read_header,
)
from ..threads import Thread
from .anchors import Anchor, Tip, objections, tip
from .findings import Finding, FindingKind, Verification
from .scratch import Scratch

NUMBER_BYTES = 12

_FIELD_TYPES = (int, int, int, str, bytes, int, int, bytes)
_KINDS = frozenset(get_args(EntryKind))


def checked_header(flat: bytes) -> Header:
    header = read_header(flat)
    if (
        tuple(map(type, header)) != _FIELD_TYPES
        or header.kind not in _KINDS
        or len(header.thread) != NUMBER_BYTES
        or not 0 < header.position < 1 << 40
    ):
        raise Damaged("a journal header is malformed")
    return header


def before_thread(thread: Thread) -> Tip:
    """Where a thread's chain stood before its first entry; the chain's start if that cannot be found."""
    chain, number, store = thread.chain, thread.pack.number, thread.store
    earlier = rows(store.raw_backend, "journal", chain.to_bytes(2), reverse=True)
    for _, row in earlier:
        with suppress(Damaged):
            if number in row and checked_header(row[:-LINK_BYTES]).kind == "open":
                break
    for key, row in earlier:
        return Tip(chain, int.from_bytes(key[2:8]), row[-LINK_BYTES:])
    return Tip(chain, 0, first_link(store.identity.id, chain))


class Journal:
    """The journal as far as it was read. Writers may be adding to it."""

    def __init__(
        self, view: View, identity: Identity, result: Verification, anchors: Sequence[Anchor]
    ) -> None:
        self._view, self._identity, self._result, self._anchors = view, identity, result, anchors
        self._tips = {n: Tip(n, 0, first_link(identity.id, n)) for n in range(identity.chains)}
        self._pinned = {pin for anchor in anchors for pin in anchor.tips}
        self._confirmed = set(self._tips.values())
        self._ends: list[Tip] = []
        self._headers = Scratch()
        self._only = b""
        self._unvouched = 0
        self.greatest_thread = b""
        self.late: Counter[bytes] = Counter()
        """How many entries each thread has gained since the check began, as far as `catch_up` has seen."""

    def close(self) -> None:
        self._headers.close()

    def narrow(self, thread: Thread) -> None:
        """Attend to one thread, and so to its chain. Only an anchor needs what came before the thread."""
        start = self._tips[thread.chain] if self._anchors else before_thread(thread)
        self._tips, self._only = {start.chain: start}, thread.pack.number

    def mark_ends(self) -> int:
        """Note where the chains end now, and return how many entries `read` will go through."""
        self._ends = [tip(self._view, self._identity, chain) for chain in self._tips]
        return sum(end.length - self._tips[end.chain].length for end in self._ends)

    def read(self, *, keep_headers: bool = True) -> Iterator[None]:
        """Check the links, yielding at each entry."""
        for end in self._ends:
            unvouched = 0
            for key, flat, header in self._follow(end.chain, end.length):
                if header.thread.startswith(self._only):
                    self._result.entries += 1
                    unvouched += 1
                    if keep_headers:
                        self._keep(key, flat, header)
                if (reached := self._tips[end.chain]) in self._pinned:
                    self._confirmed.add(reached)
                    unvouched = 0
                yield
            self._unvouched += unvouched
        beyond = self._identity.chains.to_bytes(2)
        for key, _ in self._view.scan("journal", beyond, prefix_end(b""), 1):
            self._report("altered", f"journal row {key.hex()} belongs to no chain")

    def _keep(self, key: bytes, flat: bytes, header: Header) -> None:
        self.greatest_thread = max(self.greatest_thread, header.thread)
        self._headers.put(header.thread + header.position.to_bytes(5) + key, flat)

    def _follow(self, chain: int, end: int | None = None) -> Iterator[tuple[bytes, bytes, Header]]:
        _, length, link = self._tips[chain]
        low = journal_key(chain, length) + b"\0" if length else chain.to_bytes(2).rstrip(b"\0")
        high = prefix_end(chain.to_bytes(2) if end is None else journal_key(chain, end))
        for key, row in rows(self._view, "journal", low, high):
            sequence, flat = int.from_bytes(key[2:8]), row[:-LINK_BYTES]
            name, header = self._entry_name(chain, sequence), None
            try:
                header = checked_header(flat)
            except Damaged:
                self._report("altered", f"{name} is malformed")
            if sequence > length + 1:
                lost = f" and the {sequence - length - 2} after it are" if sequence > length + 2 else " is"
                self._report("missing", f"{self._entry_name(chain, length + 1)}{lost} not in the store")
            elif header and (len(key), header.chain, header.sequence) != (8, chain, sequence):
                self._report("altered", f"{name} is out of its place", header)
            elif header and next_link(link, header_digest(flat, header.thread)) != row[-LINK_BYTES:]:
                self._report("altered", f"{name} does not match its link in the chain", header)
            length, link = sequence, row[-LINK_BYTES:]
            self._tips[chain] = Tip(chain, length, link)
            if header:
                yield key, flat, header

    def _entry_name(self, chain: int, sequence: int) -> str:
        return f"journal entry {sequence}" + (f" of chain {chain}" if self._identity.chains > 1 else "")

    def _report(self, kind: FindingKind, message: str, header: Header | None = None) -> None:
        self._result.add(Finding(kind, message, number=header.thread.hex() if header else None))

    def check_anchors(self) -> None:
        """Call it after reading every chain."""
        if self._anchors:
            for objection in objections(self._anchors, self._identity.id, self._against):
                self._report("anchor", objection)
            self._result.newer_than_anchor = self._unvouched

    def _against(self, anchor: Anchor) -> Iterator[str]:
        for pin in anchor.tips:
            if self._only and pin.chain not in self._tips:
                continue
            name = self._entry_name(pin.chain, pin.length)
            length = self._tips[pin.chain].length if pin.chain in self._tips else 0
            if pin.length > length:
                yield f"pins {name}, but the journal ends at {length}: it is cut short or an old copy"
            elif pin not in self._confirmed:
                yield f"does not match {name}: the history up to there was rewritten"

    def next_thread(self, low: bytes, high: bytes) -> bytes | None:
        """The least thread number from `low` up to `high`."""
        return next((key[:NUMBER_BYTES] for key, _ in self._headers.rows(low, high)), None)

    def headers(self, number: bytes) -> Iterator[Header]:
        """A thread's headers, by position."""
        return (read_header(flat) for _, flat in self._headers.rows(number))

    def catch_up(self) -> None:
        """Read what was written since the last reading."""
        for chain in self._tips:
            for key, flat, header in self._follow(chain):
                self._keep(key, flat, header)
                self.late[header.thread] += 1
