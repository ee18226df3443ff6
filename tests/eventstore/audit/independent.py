"""A verifier of bundles written from docs/format.md. It uses nothing of elsewhen.

    python independent.py BUNDLE [ANCHOR]

It checks the chain, the anchor and every hash, and prints the commits. It does not replay refs, and it
is not hardened against input that is made to exhaust it.
"""

import sys
import zlib
from pathlib import Path

import msgpack
import zstandard
from blake3 import blake3


def require(condition, complaint):
    if not condition:
        raise ValueError(complaint)


def frames(data):
    require(data.startswith(b"elsewhen bundle 1\n"), "not a bundle")
    require(data[-37:] == b"Z\0\0\0\x20" + blake3(data[:-37]).digest(), "wrong checksum")
    at = 18
    while at < len(data) - 37:
        end = at + 5 + int.from_bytes(data[at + 1 : at + 5], "big")
        yield data[at : at + 1], data[at + 5 : end]
        at = end


def unframe(key, row):
    require(zlib.crc32(key + row[5:]) == int.from_bytes(row[1:5], "big"), "wrong CRC")
    return msgpack.unpackb(zstandard.decompress(row[5:]) if row[0] else row[5:])


def read_chain(data):
    """The store's id, each link by chain and length, and the thread's headers and records."""
    parts = frames(data)
    store, chain, thread, length, link = msgpack.unpackb(next(parts)[1])
    links, entries, previous = {}, [], 0
    for kind, body in parts:
        if kind == b"H":
            header, digest = msgpack.unpackb(body), blake3(body).digest()
            position = len(entries) + 1
            require(
                header[:2] + header[4:7] == [chain, length + 1, thread, position, previous], "out of place"
            )
            entries.append((header, unframe(thread + position.to_bytes(5, "big"), next(parts)[1])))
            digests, previous = [digest + blake3(thread + digest).digest(8)], length + 1
        else:
            digests = [body[at : at + 40] for at in range(0, len(body), 40)]
            require(all(blake3(thread + one[:32]).digest(8) != one[32:] for one in digests), "entry left out")
        for digest in digests:
            length, link = length + 1, blake3(link + digest).digest()
            links[chain, length] = link
    return store, links, entries


class Thread:
    def __init__(self, entries):
        self.records = [None, *(record for _, record in entries)]
        self.key = msgpack.unpackb(self.records[1][0])[3]["key"]
        payloads = [msgpack.unpackb(record[0]) for _, record in entries]
        self.pruned = {id for kind, _, ids, _ in payloads if kind == "prune" for id in ids}

    def check(self, kind, flat, id):
        require(blake3(kind + b"\0" + flat, key=self.key).digest() == id, f"{kind} {id.hex()} was altered")

    def piece(self, address):
        return self.records[address >> 22][2][address % (1 << 22)]

    def value(self, address):
        deltas = []
        while not isinstance(value := self.piece(address), bytes):
            _, address, splices = value
            deltas.append(splices)
        for splices in reversed(deltas):
            for start, end, insert in reversed(splices):
                added = insert if isinstance(insert, bytes) else self.piece(insert[0])[insert[1] : insert[2]]
                value = value[:start] + added + value[end:]
        return value

    def blobs(self, ids, addresses):
        for id, address in zip(ids, addresses, strict=True):
            if id is not None:
                self.check(b"blob", self.value(address), id)

    def tree(self, address):
        _, base, changes = self.piece(address)
        return ({} if base is None else self.tree(base)) | changes

    def object(self, kind, id, address):
        """Its fields and addresses, or None if it was pruned on the record."""
        if (piece := self.piece(address)) is None:
            require(id in self.pruned, f"{kind} {id.hex()} is missing")
            return None
        self.check(kind, piece[1], id)
        return msgpack.unpackb(piece[1]), piece[2]

    def event(self, id, address):
        if found := self.object(b"event", id, address):
            fields, addresses = found
            self.blobs([blob for _, blob in (*fields[5], *(fields[6] or {}).items())], addresses)

    def commit(self, id, address):
        if not (found := self.object(b"commit", id, address)):
            return False
        (parents, tree, events, bookkeeping, metadata, *_), links = found
        if links[0] is not None:
            self.object(b"commit", parents[0], links[0])
        rows = {key: row for key, row in sorted(self.tree(links[1]).items()) if row}
        self.check(b"tree", msgpack.packb({key: row[0] for key, row in rows.items()}), tree)
        self.blobs([row[0] for row in rows.values()], [row[1] for row in rows.values()])
        self.blobs([bookkeeping, metadata], links[2:4])
        for event, at in zip(events, links[4:], strict=True):
            self.event(event, at)
        return True


def verify(data, anchor=None):
    """The hashes of the bundle's commits. Raises if anything is wrong."""
    store, links, entries = read_chain(data)
    if anchor is not None:
        lines = [line.split() for line in anchor.splitlines()]
        pins = {(int(line[1]), int(line[2]), line[3]) for line in lines if line[0] == "chain"}
        require(["store", store.hex()] in lines, "the anchor is another store's")
        require(pins & {(*at, link.hex()) for at, link in links.items()}, "the anchor does not match")
    thread, commits = Thread(entries), []
    for header, (flat, addresses, _) in entries:
        thread.check(b"entry", flat, header[7])
        kind, _, ids, _ = msgpack.unpackb(flat)
        for id, address in zip(ids, addresses, strict=kind != "prune"):
            if kind == "events":
                thread.event(id, address)
            elif kind == "note":
                thread.blobs([id], [address])
            elif thread.commit(id, address) and kind == "commit":
                commits.append(id.hex())
    return commits


if __name__ == "__main__":
    print(
        *verify(Path(sys.argv[1]).read_bytes(), *(Path(name).read_text() for name in sys.argv[2:])), sep="\n"
    )
