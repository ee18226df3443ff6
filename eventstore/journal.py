"""The hash chain of everything that happened in a store.

An entry has a permanent header, which holds no user text, and an erasable payload in the thread's record.
The header names the payload by its id, and the payload names objects by theirs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from blake3 import blake3

from .errors import Damaged
from .framing import MALFORMED, pack, unpack

EntryKind = Literal["open", "commit", "events", "ref", "head", "note", "prune", "erase"]

LINK_BYTES = 32
NO_KEY = bytes(32)
"""What an erasure's payload is hashed under, since the thread's own key goes with it."""


class Entry(NamedTuple):
    """A payload. Its details by kind:

    open: `name`, `key`. commit: `branch`, in the root namespace. events: none.
    ref: `name`, `kind`, `was` if renamed; no object means deleted. head: `branch`, or None for none.
    note: `name`; no object means deleted. prune: its objects are the commits and events removed.
    Those that a person causes (ref, head, prune, erase) also have `actor` and `message`.
    """

    kind: EntryKind
    time: int
    objects: Sequence[bytes]
    details: Mapping[str, Any]


class Header(NamedTuple):
    chain: int
    sequence: int
    time: int
    kind: EntryKind
    thread: bytes
    position: int
    """Of the payload's record, in its thread."""
    previous: int
    """The sequence number of the thread's previous entry; 0 for its first."""
    payload: bytes
    """The id of the `Entry`."""


def journal_key(chain: int, sequence: int) -> bytes:
    return (chain << 48 | sequence).to_bytes(8)


def first_link(store_id: bytes, chain: int) -> bytes:
    return blake3(store_id + chain.to_bytes(2)).digest()


def thread_mark(thread: bytes, digest: bytes) -> bytes:
    """Lets whoever knows a thread's number, and nobody else, tell whether an entry is that thread's.

    Without it, a bundle could pass off its own thread's last entries as other threads'.
    """
    return blake3(thread + digest).digest(8)


def header_digest(flat: bytes, thread: bytes) -> bytes:
    digest = blake3(flat).digest()
    return digest + thread_mark(thread, digest)


def next_link(link: bytes, digest: bytes) -> bytes:
    return blake3(link + digest).digest()


def journal_row(header: Sequence[Any], link: bytes) -> bytes:
    """A header's bytes, followed by the link that it makes with the `link` before it."""
    flat = pack(header)
    return flat + next_link(link, header_digest(flat, header[4]))


def read_header(flat: bytes) -> Header:
    try:
        return Header(*unpack(flat))
    except MALFORMED as error:
        raise Damaged("a journal header is malformed") from error


def read_entry(flat: bytes) -> Entry:
    try:
        entry = Entry(*unpack(flat))
        if tuple(map(type, entry)) != (str, int, list, dict):
            raise TypeError("it is not a kind, a time, objects and details")
        return entry
    except MALFORMED as error:
        raise Damaged("a journal entry is malformed") from error
