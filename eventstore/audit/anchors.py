"""A short text that pins the journal as it is now, to be kept where the store's writer cannot change it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import attrs

from ..backends import View, prefix_end
from ..errors import Refused
from ..identity import Identity
from ..journal import LINK_BYTES, first_link
from ..objects import now
from ..store import Store
from .findings import moment
from .opening import Location, unlocked_rows
from .signing import SigningKey

MAX_FILE_BYTES = 16 << 20

_TITLE = "elsewhen anchor 1"
_ANCHOR = re.compile(
    rf"{_TITLE} store (?P<store>[0-9a-f]{{32}}) time (?P<time>[0-9TZ:-]{{20}})"
    r" entries (?P<entries>[0-9]{1,19})(?P<chains>(?: chain [0-9]{1,5} [0-9]{1,14} [0-9a-f]{64})*+)"
    r"(?: signature (?P<signature>[0-9a-f]{128}))?(?: |$)"
)
_HINT = "An anchor is what `elsewhen anchor` prints, whole and unchanged."


class Tip(NamedTuple):
    """The end of one chain of the journal."""

    chain: int
    length: int
    link: bytes


@attrs.frozen
class Anchor:
    """`str()` gives the text to keep."""

    store: bytes
    time: str
    """By the clock of whoever made it."""
    tips: tuple[Tip, ...]
    """Of the chains that have entries."""
    signature: bytes | None = None

    @property
    def entries(self) -> int:
        return sum(one.length for one in self.tips)

    @property
    def signed_text(self) -> bytes:
        lines = [_TITLE, f"store {self.store.hex()}", f"time {self.time}", f"entries {self.entries}"]
        lines += [f"chain {chain} {length} {link.hex()}" for chain, length, link in self.tips]
        return "".join(f"{line}\n" for line in lines).encode()

    def __str__(self) -> str:
        signature = f"signature {self.signature.hex()}\n" if self.signature else ""
        return self.signed_text.decode() + signature


def anchor(store: Store | Location, *, sign: SigningKey | None = None) -> Anchor:
    """Pin the journal. An encrypted store's key is not needed."""
    with unlocked_rows(store) as (view, identity):
        used = tuple(one for one in tips(view, identity) if one.length)
    made = Anchor(identity.id, f"{moment(now()):%Y-%m-%dT%H:%M:%SZ}", used)
    return made if sign is None else attrs.evolve(made, signature=sign.sign(made.signed_text))


def tips(view: View, identity: Identity) -> tuple[Tip, ...]:
    return tuple(tip(view, identity, chain) for chain in range(identity.chains))


def tip(view: View, identity: Identity, chain: int) -> Tip:
    prefix = chain.to_bytes(2)
    for key, row in view.scan("journal", prefix, prefix_end(prefix), 1, True):
        return Tip(chain, int.from_bytes(key[2:8].ljust(6, b"\0")), row[-LINK_BYTES:])
    return Tip(chain, 0, first_link(identity.id, chain))


def parse_anchors(text: str) -> list[Anchor]:
    """The anchors in `text`, one after another. Line ends and spacing may have changed on the way."""
    words = " ".join(text.replace("\ufeff", " ").split())
    found, at = [], 0
    while match := _ANCHOR.match(words, at):
        fields = match["chains"].split()
        listed = tuple(
            map(Tip, map(int, fields[1::4]), map(int, fields[2::4]), map(bytes.fromhex, fields[3::4]))
        )
        signature = bytes.fromhex(match["signature"]) if match["signature"] else None
        found.append(Anchor(bytes.fromhex(match["store"]), match["time"], listed, signature))
        if found[-1].entries != int(match["entries"]):
            raise Refused("an anchor's chain lines do not add up to its entries: it is incomplete", _HINT)
        at = match.end()
    if at < len(words) or not found:
        what = f"cannot be read from {words[at : at + 40]!r} on" if words else "is empty"
        raise Refused(f"the anchor {what}", _HINT)
    return found


def read_anchors(path: str | os.PathLike[str]) -> list[Anchor]:
    """The anchors in a file, to which new ones may have been appended."""
    with Path(path).open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise Refused(f"{path} is too large to be a file of anchors", _HINT)
    wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))  # As PowerShell's `>` writes.
    return parse_anchors(data.decode("utf-16" if wide else "utf-8", errors="replace"))


def objections(
    anchors: Iterable[Anchor], store: bytes, check: Callable[[Anchor], Iterable[str]]
) -> Iterable[str]:
    """What speaks against each anchor: that it is another store's, or whatever `check` says."""
    for one in anchors:
        other = [f"is of store {one.store.hex()}, and this is store {store.hex()}"]
        for objection in check(one) if one.store == store else other:
            yield f"the anchor of {one.time} {objection}"
