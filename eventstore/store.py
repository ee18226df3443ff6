"""The entry point: opening a store, and finding its threads."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Literal, Self
from weakref import WeakValueDictionary

from .backends import Backend, T, Transaction, rows
from .backends.memory import MemoryBackend
from .committer import Background, Committer
from .errors import Erased, Gone, NotFound, Refused, StoreError, did_you_mean
from .forks import no_fork
from .framing import unframe
from .identity import ensure_identity, open_backend, read_identity, refuse_unusable, unlock
from .index import Names, Summary, read_summary, thread_prefix, tombstone_key
from .ledger import Ledger, new_thread_number
from .packs import Caches, Pack
from .threads import Thread

MAX_NAME = 4096


class _ErasablePack(Pack):
    """Tells a thread that was erased under a reader from one that has lost a record."""

    def _fetch(self, key: bytes, position: int, ahead: int) -> bytes:
        try:
            return super()._fetch(key, position, ahead)
        except Gone:
            if self.view.get("index", tombstone_key(self.number)) is None:
                raise
            raise Erased("the thread was erased while it was read") from None


class Store:
    """Threads of hashed commits. One object can be shared between threads, and used after `fork()`."""

    def __init__(
        self, backend: Backend, location: str, *, create: bool = True, key: str | bytes | None = None
    ) -> None:
        if create:
            ensure_identity(backend, location, key)
        self.location = location
        """For messages: it never holds a password."""
        self.identity = read_identity(backend, location)
        self.raw_backend = backend
        """Gives rows as they are stored, where `backend` decrypts them."""
        self.backend, salt = unlock(backend, self.identity, location, key)
        self.names = Names(salt, self.identity.chains)
        self.caches = Caches()
        self.background = Background()
        self._committers: dict[int, Committer[Ledger]] = {}
        self._packs: WeakValueDictionary[bytes, Pack] = WeakValueDictionary()

    @classmethod
    def open(
        cls,
        location: str | os.PathLike[str],
        *,
        create: bool = True,
        key: str | bytes | Literal[False] | None = None,
    ) -> Self:
        """Open the store in a folder or at a `postgresql://` URL, making it if `create` allows.

        `key`, or else `ELSEWHEN_KEY`, encrypts a new store and unlocks an encrypted one. `key=False` says
        that there is none, whatever the environment has.
        """
        key = os.environ.get("ELSEWHEN_KEY") if key is None else key
        if key and create:
            refuse_unusable(key)  # Before there is a folder to leave behind.
        backend, shown = open_backend(location, create=create)
        try:
            return cls(backend, shown, create=create, key=None if key is False else key)
        except BaseException:
            backend.close()
            raise

    @classmethod
    def memory(cls) -> Self:
        return cls(MemoryBackend(), "memory")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Store {self.location}>"

    def close(self) -> None:
        """Write what is waiting, and let go of the file or connections. Closing again does nothing."""
        self.background.drain()
        for pack in list(self._packs.values()):
            if pack.kept and pack.view is self.backend:
                with suppress(StoreError):  # Whoever reads what is missing gets the error.
                    pack.view = self._in_memory(pack)
        self.caches.clear()
        self.backend.close()

    def _in_memory(self, pack: Pack) -> MemoryBackend:
        def copy(txn: Transaction) -> None:
            for key, value in rows(self.backend, "index", thread_prefix(pack)):
                txn.put("index", key, value)
            for key, value in rows(self.backend, "records", pack.number):
                txn.put("records", key, value)

        memory = MemoryBackend()
        memory.write(0, copy)
        return memory

    def transact(self, chain: int, change: Callable[[Ledger], T]) -> T:
        """Run `change` in a transaction of its own, which any exception cancels."""

        def run(txn: Transaction) -> T:
            ledger = Ledger(txn, self.identity.id, self.names, chain)
            result = change(ledger)
            ledger.save()
            return result

        return self.backend.write(chain, run)

    def committer(self, chain: int) -> Committer[Ledger]:
        found = self._committers.get(chain)
        return found or self._committers.setdefault(chain, Committer(partial(self.transact, chain)))

    def _thread(self, key: bytes, summary: Summary) -> Thread:
        pack = self._packs.get(summary.number)
        if pack is None:
            pack = _ErasablePack(self.backend, summary.number, summary.key, self.caches)
            with no_fork:  # A weak dictionary's `setdefault` is not atomic, and handles are compared by pack.
                pack = self._packs.setdefault(summary.number, pack)
        return Thread(self, key, summary, pack)

    def _at(self, key: bytes) -> Thread | None:
        row = self.backend.get("index", key)
        return None if row is None else self._thread(key, read_summary(key, row))

    def find(self, name: str) -> Thread | None:
        if not isinstance(name, str):
            raise Refused(f"a thread's name is a string, not {name!r}")
        return self._at(self.names.thread(name))

    def thread(self, name: str, *, create: bool = False) -> Thread:
        if (found := self.find(name)) is not None:
            return found
        if create:
            return self.start_thread(name)
        hint = did_you_mean(name, (thread.name for thread in islice(self.threads(), 5000)))
        raise NotFound(
            f"there is no thread {name!r} in {self.location}", hint or "`elsewhen threads` lists them."
        )

    def start_thread(self, name: str, *, like: Summary | None = None) -> Thread:
        """Create a thread, or return the one that has this name by now.

        `like` is the same thread in another store. Sharing its number and key makes their hashes agree.
        """
        if not 0 < len(name) <= MAX_NAME or name != name.encode(errors="replace").decode():
            raise Refused(
                f"a thread's name must be 1 to {MAX_NAME} characters of valid text, not {name[:80]!r}"
            )
        key = self.names.thread(name)
        number, secret = (like.number, like.key) if like else (new_thread_number(), os.urandom(32))

        def create(ledger: Ledger) -> Summary:
            if (summary := ledger.summary(key)) is None:
                if like and ledger.txn.get("index", tombstone_key(number)) is not None:
                    raise Erased(
                        f"thread {name!r} was erased from {self.location}", "It cannot be brought back."
                    )
                if like and ledger.txn.get("records", number + (1).to_bytes(5)) is not None:
                    raise Refused(f"{self.location} already holds thread {name!r} under another name")
                summary = Summary(number, name, secret)
                index = ledger.adopt(key, Pack(ledger.txn, number, secret, self.caches), summary)
                ledger.declare(index, "open", {"name": name, "key": secret})
            return summary

        return self._thread(key, self.committer(self.names.chain(key)).run(create))

    def threads(self) -> Iterator[Thread]:
        """Every thread, in no useful order. Each one's `as_found` has its times and size."""
        return (self._thread(key, read_summary(key, row)) for key, row in rows(self.backend, "index", b"n"))

    def threads_of_run(self, run_id: str) -> list[Thread]:
        """The threads that hold commits with this `run_id`."""
        keys = (unframe(*row) for row in rows(self.backend, "index", self.names.run(run_id)))
        return [thread for key in keys if (thread := self._at(key)) is not None]
