"""Server-sent events: a run's stream, shared by its readers within a bounded memory."""

from __future__ import annotations

import asyncio
import json
import time
from collections import deque
from collections.abc import AsyncGenerator, Collection
from contextlib import suppress
from typing import Any, NamedTuple

from elsewhen.eventstore import to_json

from .limits import Limits

KEEP_ALIVE = b": waiting\n\n"
QUIET_SECONDS = 5

# A node does not wait for what it streams, so holding these back would only pile them up in the engine.
_MID_STEP = ("custom", "messages", "tools")
_BURST = 8


def json_bytes(value: Any) -> bytes:
    """Half of a surrogate pair becomes "?": the Python client would refuse the whole answer for it."""
    return json.dumps(to_json(value), ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def event_bytes(name: str, data: Any, id: int | None = None) -> bytes:
    name = " ".join(name.splitlines())  # It may hold a node's name.
    return b"event: %b\ndata: %b\n%b\n" % (name.encode(), json_bytes(data), b"id: %d\n" % id if id else b"")


def _lost(why: str) -> bytes:
    return event_bytes("error", {"error": "EventsLost", "message": f"{why}; the run is not affected"})


class Frame(NamedTuple):
    id: int
    mode: str | None
    """The stream mode that it belongs to; None if it is for every reader."""
    text: bytes


class Reader:
    def __init__(self, modes: Collection[str], patience: float) -> None:
        self.modes, self.patience = modes, patience
        self.backlog = bytearray()
        self.ended = False
        self.filled, self.drained = asyncio.Event(), asyncio.Event()

    def offer(self, frame: Frame) -> None:
        if frame.mode is None or not self.modes or frame.mode in self.modes:
            self.backlog += frame.text
            self.filled.set()

    def end(self) -> None:
        self.ended = True
        self.filled.set()
        self.drained.set()

    async def chunks(self) -> AsyncGenerator[bytes]:
        while self.backlog or not self.ended:
            if not self.backlog:
                self.filled.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(QUIET_SECONDS):
                        await self.filled.wait()
            if self.backlog or not self.ended:
                chunk, self.backlog = bytes(self.backlog), bytearray()
                self.drained.set()
                yield chunk or KEEP_ALIVE


class Feed:
    """A resumable feed numbers its events, and keeps the latest for readers who come back."""

    def __init__(self, limits: Limits, *, resumable: bool) -> None:
        self._limits, self.resumable = limits, resumable
        self._readers: set[Reader] = set()
        self._kept: deque[Frame] = deque()
        self.kept_bytes = self._count = 0
        self._closed = False

    def join(self, modes: Collection[str] = (), after: int | None = None) -> Reader:
        """A reader of what comes next, and of what was kept since event `after`."""
        reader = Reader(modes, self._limits.patience)
        if after is not None and self._kept and max(after, 0) + 1 < self._kept[0].id:
            reader.backlog += _lost(f"the events before number {self._kept[0].id} are no longer kept")
            reader.end()
            return reader
        for frame in self._kept:
            if after is not None and frame.id > after:
                reader.offer(frame)
        if self._closed:
            reader.end()
        else:
            self._readers.add(reader)
        return reader

    def leave(self, reader: Reader) -> None:
        self._readers.discard(reader)
        reader.backlog.clear()
        reader.end()

    def publish(self, mode: str | None, name: str, data: Any) -> None:
        if not self._readers and not self.resumable:
            return
        self._count += 1
        frame = Frame(self._count, mode, event_bytes(name, data, self._count if self.resumable else None))
        for reader in self._readers:
            reader.offer(frame)
        if self.resumable:
            self._kept.append(frame)
            self.kept_bytes += len(frame.text)
            while self.kept_bytes > self._limits.backlog_bytes and len(self._kept) > 1:
                self.kept_bytes -= len(self._kept.popleft().text)

    async def drain(self, mode: str) -> None:
        """After a chunk of `mode`, wait for readers who lag, or drop them."""
        limit = self._limits.backlog_bytes
        for reader in list(self._readers):
            if len(reader.backlog) <= limit:
                continue
            if mode not in _MID_STEP:
                await self._wait_for(reader)
                continue
            await asyncio.sleep(0)
            if len(reader.backlog) > limit * _BURST:
                self._drop(reader)

    async def _wait_for(self, reader: Reader) -> None:
        reader.drained.clear()
        started = time.monotonic()
        try:
            async with asyncio.timeout(reader.patience):
                await reader.drained.wait()
        except TimeoutError:
            self._drop(reader)
        reader.patience -= time.monotonic() - started

    def _drop(self, reader: Reader) -> None:
        self.leave(reader)
        reader.backlog += _lost("this client read the stream too slowly")

    def close(self) -> None:
        self._closed = True
        while self._readers:
            self._readers.pop().end()
