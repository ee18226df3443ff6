"""Connections to PostgreSQL: pooling them, riding out an outage, and explaining a failure."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool

from ..errors import NotAStore, StorageFailure, StoreClosed, StoreError
from ..forks import guard
from . import T
from . import postgres_sql as sql
from .postgres_url import Address
from .postgres_wire import exchange

Connection = psycopg.Connection[tuple[Any, ...]]

_SETTINGS: dict[str, Any] = {"autocommit": True, "prepare_threshold": None}
# Connection failures, shutdowns, a transaction that lost to another, and one that was cut off as idle.
_PASSING = ("08", "57P", "40", "25P03")

_inherited: list[object] = []
"""Pools that came through `fork()`. Their connections are the parent's, so they must never be closed here."""


def is_passing(error: BaseException) -> bool:
    """Whether trying again on another connection may succeed."""
    if not isinstance(error, psycopg.Error):
        return False
    return (
        error.sqlstate.startswith(_PASSING) if error.sqlstate else isinstance(error, psycopg.OperationalError)
    )


@lru_cache(256)
def _in_schema(statement: str, schema: str) -> bytes:
    return statement.format(f'"{schema}"').encode()


class Database:
    def __init__(self, address: Address, *, create: bool) -> None:
        self.address = address
        self._pool: ConnectionPool[Connection] | None = None
        self._opening, self._probing = threading.Lock(), threading.Lock()
        self._closed = False
        try:
            with self._connect() as connection:
                self._find_tables(connection, create)
        except psycopg.Error as error:
            raise self._explained(error) from None
        guard(self)

    def _connect(self) -> Connection:
        return psycopg.connect(**self.address.parameters, **_SETTINGS)

    def _find_tables(self, connection: Connection, create: bool) -> None:
        schema = self.address.schema
        if self.ask(connection, sql.INSPECT, schema) == [(True,)]:
            return
        if not create:
            raise NotAStore(
                f"there is no store at {self.address}", "Check the location, or run a graph on it first."
            )
        self.ask(connection, sql.BEGIN)
        self.ask(connection, sql.ONE_CREATOR, schema)
        found = self.ask(connection, sql.INSPECT, schema)
        if not found:  # IF NOT EXISTS would demand the right to create it even where it exists.
            self.ask(connection, sql.CREATE_SCHEMA)
        if found != [(True,)]:
            connection.execute(_in_schema(sql.CREATE, schema))
        connection.commit()

    def before_fork(self) -> None:
        pass

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            _inherited.append(self._pool)
            self._pool, self._opening, self._probing = None, threading.Lock(), threading.Lock()

    def _open_pool(self) -> ConnectionPool[Connection]:
        with self._opening:
            if self._closed:
                raise StoreClosed("the store is closed")
            self._pool = self._pool or ConnectionPool(
                kwargs={**self.address.parameters, **_SETTINGS},
                min_size=1,
                max_size=self.address.pool_size,
                timeout=1,  # Short, because `patiently` does the waiting, and learns what is wrong.
                reconnect_timeout=0,
                num_workers=1,
                open=True,
            )
            return self._pool

    def close(self) -> None:
        with self._opening:
            pool, self._pool, self._closed = self._pool, None, True
        if pool is not None:
            pool.close()

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        pool = self._pool or self._open_pool()
        connection = pool.getconn()
        try:
            yield connection
        finally:
            pool.putconn(connection)

    def ask(self, connection: Connection | None, statement: str, *values: object) -> list[tuple[Any, ...]]:
        """The rows of one statement, tried once; on any free connection if none is given."""
        if connection is None:
            with self.connection() as connection:
                return self.ask(connection, statement, *values)
        return exchange(connection.pgconn, _in_schema(statement, self.address.schema), values)

    def query(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        """The rows of a statement that is safe to repeat."""
        return self.patiently(lambda: self.ask(None, statement, *values))

    def patiently(self, attempt: Callable[[], T]) -> T:
        """Call `attempt` until the database has been failing for `retry_seconds`."""
        deadline, pause = None, 0.0
        while True:
            try:
                if deadline is not None:
                    self._reconnect()
                return attempt()
            except psycopg.Error as error:
                deadline = deadline or time.monotonic() + self.address.retry_seconds
                if not is_passing(error) or time.monotonic() >= deadline:
                    raise self._explained(error) from None
            time.sleep(pause)
            pause = min(pause * 2 + 0.02, 1)

    def _reconnect(self) -> None:
        pool = self._pool or self._open_pool()
        if self._probing.acquire(blocking=False):  # One thread at a time, to spare a struggling server.
            try:
                self._connect().close()  # The pool does not tell why it cannot connect.
                pool.check()
            finally:
                self._probing.release()

    def _explained(self, error: psycopg.Error) -> StoreError:
        reason = error.diag.message_primary or " ".join(str(error).split())
        if isinstance(error, psycopg.errors.InsufficientPrivilege):
            hint = (
                f"The role needs USAGE on schema {self.address.schema} and SELECT, INSERT, UPDATE and DELETE "
                "on its tables; to make a new store, CREATE on the database or on that schema."
            )
        elif isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
            hint = "Connect to the primary server, as a role that may write."
        elif is_passing(error):
            hint = "Check that the server is running, and the URL's host, port, database, user and password."
        else:
            hint = "The server's log may say more."
        return StorageFailure(f"cannot use {self.address}: {reason}", hint)
