"""How a row's value is stored: an encoding byte, a checksum that covers its key, and msgpack."""

from __future__ import annotations

import threading
from operator import attrgetter
from typing import Any
from zlib import crc32

import msgpack
import zstandard

from .errors import Damaged

_PLAIN, _ZSTD = b"\0", b"\1"
_WORTH_COMPRESSING = 900
_MAX_RATIO = 1000  # So that a small hostile row cannot claim much memory.

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, msgpack.UnpackException)
"""What taking apart stored data raises when it has the wrong shape."""


class _Tools(threading.local):
    """None of these is safe to share between threads."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1).compress
        self.decompress = zstandard.ZstdDecompressor().decompress
        self.renew_packer()

    def renew_packer(self) -> None:
        # A `Place` is written as its address, which is known only once its record has a position.
        self.pack = msgpack.Packer(default=attrgetter("address"), buf_size=4096).pack


_tools = _Tools()


def pack(data: object) -> bytes:
    packed: bytes = _tools.pack(data)
    if len(packed) > 1 << 20:  # A packer keeps its largest buffer.
        _tools.renew_packer()
    return packed


unpack = msgpack.unpackb


def frame(key: bytes, data: object) -> bytes:
    encoding, body = _PLAIN, pack(data)
    if len(body) >= _WORTH_COMPRESSING:
        smaller = _tools.compress(body)
        if len(smaller) < len(body) <= len(smaller) * _MAX_RATIO:
            encoding, body = _ZSTD, smaller
    return encoding + crc32(body, crc32(key)).to_bytes(4) + body


def expand(key: bytes, row: bytes) -> bytes:
    """The msgpack bytes in a framed row."""
    encoding, body = row[:1], row[5:]
    if crc32(body, crc32(key)).to_bytes(4) != row[1:5] or encoding not in (_PLAIN, _ZSTD):
        raise Damaged(f"row {key.hex()} fails its checksum")
    if encoding == _PLAIN:
        return body
    try:
        if 0 < zstandard.frame_content_size(body) <= len(body) * _MAX_RATIO:
            return _tools.decompress(body)
    except zstandard.ZstdError as error:
        raise Damaged(f"row {key.hex()} cannot be decompressed") from error
    raise Damaged(f"row {key.hex()} claims an impossible size")


def unframe(key: bytes, row: bytes) -> Any:
    try:
        return unpack(expand(key, row))
    except MALFORMED as error:
        raise Damaged(f"row {key.hex()} is malformed") from error
