"""Reaching into nested dicts without decoding them, so that looking at every version of one stays cheap."""

from __future__ import annotations

from collections.abc import Callable

from msgpack import Unpacker

from ..blobs import Blob
from ..codec.wire import LIST, VALUE, pack, split
from .paths import KeyPath

_MARKER_STARTS = b"\xc7\xc8\xc9\xd4\xd5\xd6\xd7\xd8"
"""An array that starts with an extension value is a tuple, a model or the like, and not a list."""


def encoded_fields(blob: Blob | None, keys: KeyPath) -> Callable[[str | int], bytes]:
    """Looks up fields of the plain dict under `keys`. What is not reached through plain dicts is empty."""
    data = blob.data if blob else b""
    fields = _fields(data[1:] if data.startswith(VALUE) else b"")
    for key in keys:
        fields = _fields(fields.get(pack(key), b""))
    return lambda field: fields.get(pack(field), b"")


def list_under(blob: Blob, keys: KeyPath) -> Blob | None:
    """The list that `keys` lead to, as a blob of its own; without keys, `blob` itself."""
    if not keys:
        return blob
    items = _after_header(encoded_fields(blob, keys[:-1])(keys[-1]), Unpacker.read_array_header)
    return Blob(LIST + items) if items and items[0] not in _MARKER_STARTS else None


def _fields(data: bytes) -> dict[bytes, bytes]:
    parts = split(_after_header(data, Unpacker.read_map_header))
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _after_header(data: bytes, read_header: Callable[[Unpacker], int]) -> bytes:
    """Nothing if `data` starts with another header."""
    reader = Unpacker(max_buffer_size=16)
    reader.feed(data[:5])
    try:
        has_items = data and read_header(reader)
    except ValueError:
        return b""
    return data[reader.tell() :] if has_items else b""
