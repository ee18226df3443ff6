"""The msgpack layer: tags, limits, packing, and cutting encoded bytes into values."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any

import attrs
from msgpack import ExtType, Packer, Unpacker

VALUE, LIST, TEXT = b"v", b"l", b"s"
"""The first byte of a blob."""

MAX_DEPTH = 256
MAX_PARTS = 100_000_000

SCALARS = frozenset({type(None), bool, int, float, str, bytes})
"""What msgpack keeps exactly, and nobody can mutate."""

BIG_INT = 0


@attrs.frozen(eq=False)
class Key:
    """Lets a lowered value, which is a list, be the key of a dict."""

    lowered: Any


def _unusual(value: Key | int) -> Any:
    if isinstance(value, Key):
        return value.lowered
    size = (value if value >= 0 else ~value).bit_length() // 8 + 1
    return [ExtType(BIG_INT, b""), value.to_bytes(size, "big", signed=True)]


def packer() -> Any:
    """A packer for lowered values, of which only keys and integers beyond 64 bits reach `default`."""
    return Packer(default=_unusual, strict_types=True, unicode_errors="surrogatepass", buf_size=1024)


def pack(lowered: Any) -> bytes:
    packed: bytes = packer().pack(lowered)
    return packed


# These two run no Python code and allocate nothing that the collector tracks, so threads can share them.
array_header: Callable[[int], bytes] = packer().pack_array_header
map_header: Callable[[int], bytes] = packer().pack_map_header


def _scanner(data: bytes) -> Any:
    scanner = Unpacker(max_buffer_size=len(data) + 1, read_size=len(data) + 1)
    scanner.feed(data)
    return scanner


def count_values(data: bytes) -> int:
    """How many values `data` holds. Builds none of them, and raises unless each is complete."""
    scanner, count, size = _scanner(data), 0, len(data)
    skip, tell = scanner.skip, scanner.tell
    while tell() < size:
        skip()
        count += 1
    return count


def split(data: bytes) -> list[bytes]:
    """Each of the values in `data`, still encoded."""
    scanner, pieces, start, size = _scanner(data), [], 0, len(data)
    while start < size:
        scanner.skip()
        pieces.append(data[start : (start := scanner.tell())])
    return pieces


def split_groups(data: bytes, count: int, each: int) -> list[bytes]:
    """The `count` values in `data`, in groups of `each`."""
    if count <= each:
        return [data]
    scanner, groups, start = _scanner(data), [], 0
    skipping = iter(scanner.skip, True)
    for _ in range((count - 1) // each):
        deque(islice(skipping, each), maxlen=0)
        groups.append(data[start : (start := scanner.tell())])
    return [*groups, data[start:]]
