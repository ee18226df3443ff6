"""What the store asks of a database: four ordered tables of bytes, and atomic writes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Literal, Protocol, TypeVar

T = TypeVar("T")

Table = Literal["meta", "journal", "records", "index"]
TABLES: tuple[Table, ...] = ("meta", "journal", "records", "index")

Row = tuple[bytes, bytes]

MAX_KEY = 64
PAGE_BYTES = 4 << 20


class View(Protocol):
    """Reads that see every write acknowledged before them, by any process."""

    def get(self, table: Table, key: bytes) -> bytes | None: ...

    def scan(self, table: Table, low: bytes, high: bytes, limit: int, reverse: bool = False) -> list[Row]:
        """The first `limit` rows with `low <= key < high`; fewer once they hold `PAGE_BYTES`."""


class Transaction(View, Protocol):
    """A write in progress. Its reads see its own changes."""

    def last_entry(self) -> Row | None:
        """The last journal row of the chain being written. Journal keys start with the chain, as 2 bytes."""

    def put(self, table: Table, key: bytes, value: bytes) -> None: ...

    def delete(self, table: Table, key: bytes) -> None: ...


class Backend(View, Protocol):
    """Safe to share between threads and across `fork()`. Failures are `StoreError`s."""

    chains: int
    """How many journal chains a new store should have: how many writers can work at once."""

    def write(self, chain: int, change: Callable[[Transaction], T]) -> T:
        """Run `change` as the only writer of `chain`, and store all that it did durably, or nothing.

        `change` may be called again, after a collision or when the file had to grow. A row is only ever
        written under one chain, and a change that adds no journal entry must be harmless to repeat.
        """

    def purge(self, progress: Callable[[int], None]) -> None:
        """Rewrite the storage so that deleted rows leave no bytes behind, reporting the bytes copied."""

    def close(self) -> None: ...


def prefix_end(prefix: bytes) -> bytes:
    """A bound above every key that starts with `prefix`."""
    return prefix + b"\xff" * (MAX_KEY + 1 - len(prefix))


def last_of_chain(view: View, chain: int) -> Row | None:
    prefix = chain.to_bytes(2)
    return next(iter(view.scan("journal", prefix, prefix_end(prefix), 1, True)), None)


def rows(
    view: View, table: Table, low: bytes = b"", high: bytes | None = None, *, reverse: bool = False
) -> Iterator[Row]:
    """The rows from `low` up to `high`, or those that start with `low`.

    They are fetched in growing pages, so that no read stays open and a caller who stops early pays little.
    """
    high = prefix_end(low) if high is None else high
    limit = 8
    while page := view.scan(table, low, high, limit, reverse):
        yield from page
        if len(page) < limit and sum(len(value) for _, value in page) < PAGE_BYTES // 2:
            return
        if reverse:
            high = page[-1][0]
        else:
            low = page[-1][0] + b"\0"
        limit = min(limit * 4, 2048)
