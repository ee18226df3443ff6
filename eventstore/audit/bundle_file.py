"""The bundle's file: one thread's entries and records, and digests of the entries in between."""

from __future__ import annotations

import os
from array import array
from bisect import bisect_left
from collections.abc import Collection, Iterator
from itertools import islice
from typing import IO

from blake3 import blake3

from ..backends import PAGE_BYTES, Row, Table
from ..backends.memory import MemoryBackend
from ..errors import Damaged
from ..framing import MALFORMED, unpack
from ..journal import Header, header_digest, next_link, thread_mark
from .anchors import Tip
from .chains import NUMBER_BYTES, checked_header

MAGIC = b"elsewhen bundle 1\n"
MANIFEST, OTHERS, HEADER, RECORD, END = b"M", b"O", b"H", b"R", b"Z"
DIGEST_BYTES = 40


class Framer:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._checksum = file, blake3(MAGIC)
        file.write(MAGIC)

    def add(self, kind: bytes, body: bytes) -> None:
        data = kind + len(body).to_bytes(4) + body
        self._checksum.update(data)
        self._file.write(data)

    def end(self) -> None:
        self.add(END, self._checksum.digest())


class BundleFile(MemoryBackend):
    """A backend whose records stay in the bundle. Raises `Damaged` for a file of the wrong shape."""

    def __init__(self, file: IO[bytes], pinned: Collection[Tip]) -> None:
        super().__init__()
        self._file = file.fileno()
        self._size = os.fstat(self._file).st_size
        self._offsets = array("Q")
        """Where each of the thread's headers is. Its record comes next."""
        self.confirmed: dict[Tip, int] = {}
        """Each of `pinned` that the chain passes through, and how many of the headers it covers."""
        try:
            frames = self._frames()
            self.store, chain, self.number, length, link = unpack(_body(next(frames), MANIFEST))
            self.start = self.tip = Tip(chain, length, link)
            if [*map(type, (self.store, self.number, *self.tip))] != [bytes, bytes, int, int, bytes]:
                raise ValueError
            self._follow(frames, pinned)
        except (*MALFORMED, StopIteration) as error:
            raise Damaged("the bundle is malformed") from error

    def _frame_at(self, offset: int) -> tuple[bytes, bytes, int]:
        """A frame's kind and body, and where the next one starts."""
        head = os.pread(self._file, 5, offset)
        if (end := offset + 5 + int.from_bytes(head[1:])) > self._size:
            raise Damaged("the bundle is cut short")
        return head[:1], os.pread(self._file, end - offset - 5, offset + 5), end

    def _frames(self) -> Iterator[tuple[bytes, bytes, int]]:
        """Each frame's kind, body and offset."""
        if os.pread(self._file, len(MAGIC), 0) != MAGIC:
            raise Damaged("the file is not a bundle that this release can read")
        offset, checksum = len(MAGIC), blake3(MAGIC)
        while (frame := self._frame_at(offset))[0] != END:
            kind, body, end = frame
            checksum.update(kind + len(body).to_bytes(4)).update(body)
            yield kind, body, offset
            offset = end
        if frame[1:] != (checksum.digest(), self._size):
            raise Damaged("the bundle fails its checksum")

    def _follow(self, frames: Iterator[tuple[bytes, bytes, int]], pinned: Collection[Tip]) -> None:
        for digest in self._digests(frames):
            self.tip = Tip(self.tip.chain, self.tip.length + 1, next_link(self.tip.link, digest))
            if self.tip in pinned:
                self.confirmed[self.tip] = len(self._offsets)
        if not self._offsets or len(self.number) != NUMBER_BYTES:
            raise Damaged("the bundle holds no thread")

    def _digests(self, frames: Iterator[tuple[bytes, bytes, int]]) -> Iterator[bytes]:
        for frame in frames:
            kind, body, offset = frame
            if kind == OTHERS and self._offsets and len(body) % DIGEST_BYTES == 0:
                for at in range(0, len(body), DIGEST_BYTES):
                    digest = body[at : at + DIGEST_BYTES]
                    if digest.endswith(thread_mark(self.number, digest[:32])):
                        raise Damaged(
                            f"the bundle leaves out the thread's journal entry {self.tip.length + 1}"
                        )
                    yield digest
                continue
            header = checked_header(_body(frame, HEADER))
            _body(next(frames, (END, b"", self._size)), RECORD)
            self._offsets.append(offset)
            expected = (self.tip.chain, self.tip.length + 1, self.number, len(self._offsets))
            if (header.chain, header.sequence, header.thread, header.position) != expected:
                raise Damaged(f"journal entry {header.sequence} is out of its place in the bundle")
            yield header_digest(body, self.number)

    @property
    def length(self) -> int:
        return len(self._offsets)

    def headers(self) -> Iterator[Header]:
        return (checked_header(self._frame_at(offset)[1]) for offset in self._offsets)

    def _record(self, position: int) -> Row:
        row = self._frame_at(self._frame_at(self._offsets[position - 1])[2])[1]
        return self._key(position), row

    def _key(self, position: int) -> bytes:
        key: bytes = self.number + position.to_bytes(5)
        return key

    def get(self, table: Table, key: bytes) -> bytes | None:
        if table != "records":
            return super().get(table, key)
        return next((row for _, row in self.scan(table, key, key + b"\0", 1)), None)

    def scan(self, table: Table, low: bytes, high: bytes, limit: int, reverse: bool = False) -> list[Row]:
        if table != "records":
            return super().scan(table, low, high, limit, reverse)
        positions = range(1, self.length + 1)
        start, stop = (bisect_left(positions, bound, key=self._key) for bound in (low, high))
        page, size = [], 0
        for position in islice(reversed(positions[start:stop]) if reverse else positions[start:stop], limit):
            page.append(self._record(position))
            if (size := size + len(page[-1][1])) >= PAGE_BYTES:
                break
        return page


def _body(frame: tuple[bytes, bytes, int], kind: bytes) -> bytes:
    if frame[0] != kind:
        raise Damaged(f"the bundle has an unexpected frame at byte {frame[2]}")
    return frame[1]
