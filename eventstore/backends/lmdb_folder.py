"""The files of an LMDB store: creating them, checking them, and replacing them safely."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import attrs
import lmdb

from ..errors import Damaged, NotAStore, Refused
from . import PAGE_BYTES, TABLES, Row, Table

DATA, NEW, USERS = "store.mdb", "store.mdb.new", "users.lock"
_EXPECTED = {DATA, NEW, USERS, f"{DATA}-lock", ".DS_Store", ".gitignore", ".gitkeep", "lost+found"}
SMALLEST_MAP = 64 << 20
_RESERVE = 512 << 10


@attrs.frozen
class OpenFile:
    """An environment, and a shared lock that tells `replace` that this process uses it."""

    env: lmdb.Environment
    tables: dict[Table, Any]
    users: int

    def close(self) -> None:
        self.env.close()
        os.close(self.users)


def prepare(folder: Path, *, create: bool) -> None:
    """Make sure that `folder` holds a data file, creating one only where nothing else is."""
    if (folder / DATA).exists():
        return
    if folder.is_file() or (folder.exists() and set(os.listdir(folder)) - _EXPECTED):
        raise NotAStore(f"{folder} is not an elsewhen store", "Name a store's folder, or a new or empty one.")
    if not create:
        raise NotAStore(
            f"there is no store at {folder}",
            "Name one with --store or ELSEWHEN_STORE, or run `elsewhen demo` to make one.",
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _alone_in(folder):
        if not (folder / DATA).exists():
            _build(folder, lambda table: iter(()), SMALLEST_MAP)


def open_file(folder: Path) -> OpenFile:
    with _alone_in(folder):
        (folder / NEW).unlink(missing_ok=True)  # Left by a rewrite that was killed.
        path = folder / DATA
        if (size := path.stat().st_size) == 0:  # LMDB would start a new store in it.
            raise _truncated(path)
        users = os.open(folder / USERS, os.O_RDONLY | os.O_CREAT, 0o600)
        env = None
        try:
            fcntl.flock(users, fcntl.LOCK_SH)
            env = _environment(path, size + SMALLEST_MAP, max_readers=1024)
            if used_bytes(env) > path.stat().st_size:  # Reading past the end would raise SIGBUS.
                raise _truncated(path)
            env.reader_check()
            return OpenFile(
                env, {table: env.open_db(table.encode(), create=False) for table in TABLES}, users
            )
        except BaseException:
            if env is not None:
                env.close()
            os.close(users)
            raise


def replace(folder: Path, file: OpenFile, rows: Callable[[Table], Iterator[Row]]) -> None:
    """Swap in a file that holds only `rows`. Other users' later commits would go to the old file."""
    with _alone_in(folder):
        try:
            fcntl.flock(file.users, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            fcntl.flock(file.users, fcntl.LOCK_SH)  # A failed upgrade drops the shared lock.
            raise Refused(
                f"another process has {folder} open, so its file cannot be rewritten",
                "Stop the other process, then run `elsewhen gc`.",
            ) from None
        try:
            _build(folder, rows, used_bytes(file.env) * 2 + SMALLEST_MAP)
        finally:
            file.env.close()  # Before anyone can open the new file with the same lock table.


def reserve(folder: Path, env: lmdb.Environment) -> None:
    """Write zeros ahead of the last page, as a commit that grows the file takes a fifth longer to sync.

    Call it with the write lock held.
    """
    with suppress(OSError), os.fdopen(os.open(folder / DATA, os.O_WRONLY | os.O_APPEND), "ab") as data:
        if data.tell() - used_bytes(env) < _RESERVE // 4:
            data.write(bytes(_RESERVE))


def used_bytes(env: lmdb.Environment) -> int:
    return int((env.info()["last_pgno"] + 1) * env.stat()["psize"])


def _build(folder: Path, rows: Callable[[Table], Iterator[Row]], map_size: int) -> None:
    """Write a data file aside and rename it, so that a crash leaves the old file or the new one.

    Rows are inserted afresh because LMDB's compacting copy keeps deleted keys.
    """
    new = folder / NEW
    new.unlink(missing_ok=True)
    try:
        with _environment(new, map_size, lock=False, sync=False, lib_version=0) as env:
            for table in TABLES:
                handle, remaining = env.open_db(table.encode()), rows(table)
                while batch := _next_batch(remaining):
                    with env.begin(write=True, db=handle) as txn:
                        txn.cursor().putmulti(batch, append=True)
            env.sync(True)
        new.replace(folder / DATA)
    finally:
        new.unlink(missing_ok=True)
    with _directory(folder) as directory:
        os.fsync(directory)


def _next_batch(rows: Iterator[Row]) -> list[Row]:
    batch, size = [], 0
    for key, value in rows:
        batch.append((key, value))
        if (size := size + len(key) + len(value)) >= PAGE_BYTES:
            break
    return batch


def _environment(path: Path, map_size: int, **options: Any) -> lmdb.Environment:
    return lmdb.open(str(path), map_size=map_size, subdir=False, mode=0o600, max_dbs=len(TABLES), **options)


@contextmanager
def _directory(folder: Path) -> Iterator[int]:
    directory = os.open(folder, os.O_RDONLY)
    try:
        yield directory
    finally:
        os.close(directory)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    with _directory(folder) as directory:
        fcntl.flock(directory, fcntl.LOCK_EX)
        yield


def _truncated(path: Path) -> Damaged:
    return Damaged(f"{path} is truncated", "Copy the file again from where it came, or go back to a backup.")
