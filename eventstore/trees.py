"""A tree maps each state key to a blob. It is stored as the keys that differ from its parent's."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from .blobs import Blob, Place
from .errors import Damaged, Gone
from .framing import MALFORMED, pack
from .packs import Pack


@attrs.define(eq=False, weakref_slot=False)
class Tree:
    id: bytes
    blobs: dict[str, Blob]
    blob_ids: dict[str, bytes]
    """In order of key, so that equal states have equal trees."""
    place: Place


def tree_id(source: Pack, blob_ids: Mapping[str, bytes]) -> bytes:
    return source.hash(b"tree\0", pack(blob_ids))


def tree_rows(source: Pack, address: int) -> tuple[dict[str, tuple[bytes, int]], int]:
    """Each key's blob id and address, in order of key, and what reading them cost."""
    found: dict[str, tuple[bytes, int] | None] = {}
    cost = 0
    for _, (_, base, changes) in source.chain(address):
        cost += 0 if base is None else len(changes) + 1
        for key, row in changes.items():
            found.setdefault(key, row)
    return {key: row for key, row in sorted(found.items()) if row is not None}, cost


def read_tree(source: Pack, id: bytes, address: int) -> Tree:
    try:
        try:
            found, cost = tree_rows(source, address)
        except Gone:
            source.caches.clear()  # Another process may have pruned, and rewritten records that we hold.
            found, cost = tree_rows(source, address)
        blobs = {key: Blob(None, blob_id, Place(source, at)) for key, (blob_id, at) in found.items()}
    except MALFORMED as error:
        raise Damaged(f"tree {id.hex()[:12]} is malformed") from error
    blob_ids = {key: blob.id for key, blob in blobs.items()}
    if tree_id(source, blob_ids) != id:
        raise Damaged(f"tree {id.hex()[:12]} does not match its hash")
    return Tree(id, blobs, blob_ids, Place(source, address, cost))
