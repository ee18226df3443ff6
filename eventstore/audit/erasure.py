"""Erasing a thread, and clearing removed data out of the file."""

from __future__ import annotations

import attrs

from ..errors import Refused, StoreError
from ..removal import erase_thread
from ..store import Store
from .findings import Progress, no_progress
from .opening import data_file
from .verification import refuse_damaged_file


@attrs.frozen
class Erasure:
    thread: str
    number: str
    """What the journal calls the thread. Note it down to show later which erasure was whose."""
    obstacle: str | None
    """Why the bytes remain until `gc`; None if they are gone."""

    @property
    def purged(self) -> bool:
        return self.obstacle is None


@attrs.frozen
class Collected:
    """The file's size in bytes; None for a store that is not a file."""

    before: int | None
    after: int | None


def erase(
    store: Store,
    thread: str,
    *,
    message: str,
    actor: str | None = None,
    purge: bool = True,
    progress: Progress = no_progress,
) -> Erasure:
    """Remove a thread's name, key and content, and purge the file if no other process has it open.

    `actor` and `message` stay in the journal for good, so keep personal data out of them.
    To erase many threads, pass `purge=False` and call `gc` once.
    """
    if not message.strip():
        raise Refused("an erasure needs a reason", "It stays in the journal, so name no person in it.")
    found, obstacle = store.thread(thread), None
    erase_thread(found, actor=actor, message=message)
    if not purge:
        obstacle = "purging was put off"
    elif store.location.startswith("postgresql://"):
        obstacle = "rewriting PostgreSQL's tables makes every worker wait"
    else:
        try:
            gc(store, progress=progress)
        except StoreError as error:
            obstacle = error.message
    return Erasure(thread, found.pack.number.hex(), obstacle)


def gc(store: Store, *, progress: Progress = no_progress) -> Collected:
    """Rewrite the storage so that nothing erased or pruned remains in it.

    A file is not rewritten while another process has it open (`Refused`), or if its structure is damaged.
    """
    refuse_damaged_file(store)
    before = file_size(store)
    done = shown = 0

    def advance(copied: int) -> None:
        nonlocal done, shown
        done += copied
        if done > shown + (1 << 20):
            shown = done
            progress(done, max(done, before or 0))

    store.backend.purge(advance)
    progress(done, done)
    return Collected(before, file_size(store))


def file_size(store: Store) -> int | None:
    """In bytes; None for a store that is not a file."""
    path = data_file(store)
    return None if path is None else path.stat().st_size
