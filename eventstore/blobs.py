"""The encoded bytes of one value, and where a thread keeps them."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

import attrs

if TYPE_CHECKING:
    from blake3 import blake3

    from .packs import Pack


@attrs.define(eq=False, weakref_slot=False)
class Place:
    """Where an object is stored. The address is 0 until its record has a position in the thread."""

    pack: Pack
    address: int = 0
    chain_cost: int = 0
    """What reading the deltas between the last full copy and this object costs."""
    writer: object = None
    """Who queued the object, until it is durable. Nobody else may refer to it before then."""


@final
class Blob:
    """An immutable byte string that can be extended in time proportional to what is added.

    A blob and its extensions share one buffer, each seeing its own prefix of it. A blob that was
    written to a thread or read from one remembers its `id` and `place` there, so handing the same
    object to the next commit costs nothing. One that was read loads its bytes on first use.
    """

    __slots__ = ("_buffer", "_size", "hasher", "id", "place")

    def __init__(self, data: bytes | bytearray | None, id: bytes = b"", place: Place | None = None) -> None:
        self._buffer = data
        self._size = 0 if data is None else len(data)
        self.id = id
        self.place = place
        self.hasher: blake3 | None = None

    def _loaded(self) -> bytes | bytearray:
        if self._buffer is None:
            assert self.place is not None
            found = self.place.pack.load(self.id, self.place.address)
            assert found.place is not None
            self._size, self.hasher, self.place = found._size, found.hasher, found.place
            self._buffer = found._loaded()
        return self._buffer

    @property
    def size(self) -> int:
        if self._buffer is None:
            self._loaded()
        return self._size

    @property
    def data(self) -> bytes:
        buffer = self._buffer or self._loaded()
        return buffer if isinstance(buffer, bytes) else bytes(buffer[: self._size])

    def twin(self) -> Blob:
        """The same bytes, stored nowhere."""
        twin = Blob(self._loaded())
        twin._size = self._size
        return twin

    def extended(self, tail: bytes) -> Blob:
        """This blob's bytes followed by `tail`."""
        buffer = self._loaded()
        size = self._size + len(tail)
        shared = isinstance(buffer, bytearray) and len(buffer) == self._size
        if shared:
            buffer += tail
        if not shared or len(buffer) != size:  # Another thread may have extended it at the same time.
            buffer = bytearray(buffer[: self._size])
            buffer += tail
        longer = Blob(buffer)
        longer._size = size
        return longer

    def tail_after(self, base: Blob) -> bytes | None:
        """What follows `base` in this blob, or None if it does not start with `base`."""
        buffer, shorter = self._loaded(), base._loaded()
        if self._size < base._size:
            return None
        if buffer is shorter or buffer.startswith(shorter if len(shorter) == base._size else base.data):
            return bytes(buffer[base._size : self._size])
        return None

    def __repr__(self) -> str:
        return f"<Blob {self.id.hex()[:12] or 'not stored'}>"
