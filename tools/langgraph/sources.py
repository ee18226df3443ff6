"""Where an import reads from: a SqliteSaver's file, a PostgresSaver's database, or any saver."""

from __future__ import annotations

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, writes_sort_key
from langgraph.checkpoint.serde.types import TASKS

from elsewhen.eventstore import NotAStore, NotFound, StorageFailure, postgres_address

from .commits import config_of
from .serialized import Deserializer

Location = str | os.PathLike[str] | BaseCheckpointSaver[Any]
Query = Callable[[str, Sequence[Any]], list[Any]]

_WHAT_IS_READ = "Name a SqliteSaver's file or a PostgresSaver's postgresql:// URL."
_AT_CHECKPOINT = "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"


class Row(NamedTuple):
    thread: str
    namespace: str
    id: str
    parent_id: str | None


class Write(NamedTuple):
    task: str
    path: str
    channel: str
    value: Any


class Source(Protocol):
    name: str
    """For messages: it never holds a password."""
    size: int | None

    def counts(self) -> Mapping[str, int]:
        """How many checkpoints each thread has."""

    def rows(self, thread: str) -> list[Row]: ...

    def checkpoint(self, row: Row) -> tuple[Any, Any]:
        """The checkpoint and its metadata."""

    def writes(self, row: Row) -> list[Write]:
        """In the order in which LangGraph applies them."""


@contextmanager
def open_source(location: Location, threads: Sequence[str] | None) -> Iterator[Source]:
    if isinstance(location, BaseCheckpointSaver):
        yield _Saver(location, threads)
        return
    scheme, is_url, rest = os.fspath(location).strip().partition("://")
    if not is_url or scheme == "sqlite":
        opened = _open_sqlite(Path(rest.removeprefix("/") if is_url else location).expanduser())
    elif scheme.partition("+")[0] in ("postgresql", "postgres"):
        opened = _open_postgres(f"postgresql://{rest}")
    else:
        hint = f"{_WHAT_IS_READ} In Python, import_checkpoints() takes any saver."
        raise NotAStore(f"cannot import from {scheme}://", hint)
    with opened as source:
        yield source


def check_source(location: str | os.PathLike[str]) -> None:
    """Raise unless there is a checkpoint database at `location`."""
    with open_source(location, None):
        pass


class _Saver:
    """Only the saver's public methods, so its own serializer does the reading."""

    size: int | None = None

    def __init__(self, saver: BaseCheckpointSaver[Any], threads: Sequence[str] | None) -> None:
        self.name, self._saver = type(saver).__name__, saver
        self._rows: dict[str, list[Row]] = defaultdict(list)
        configs: list[Any] = [{"configurable": {"thread_id": thread}} for thread in threads or ()]
        for config in configs or [None]:
            for found in saver.list(config):
                at = found.config["configurable"]
                parent_id = (
                    found.parent_config["configurable"]["checkpoint_id"] if found.parent_config else None
                )
                row = Row(str(at["thread_id"]), at.get("checkpoint_ns", ""), at["checkpoint_id"], parent_id)
                self._rows[row.thread].append(row)

    def counts(self) -> Mapping[str, int]:
        return {thread: len(rows) for thread, rows in self._rows.items()}

    def rows(self, thread: str) -> list[Row]:
        return self._rows[thread]

    def _get(self, row: Row) -> CheckpointTuple:
        if (found := self._saver.get_tuple(config_of(*row[:3]))) is None:
            raise LookupError("it was listed, but is not there")
        return found

    def checkpoint(self, row: Row) -> tuple[Any, Any]:
        return self._get(row)[1:3]

    def writes(self, row: Row) -> list[Write]:
        places: dict[str, str] = {}  # The tasks' paths are not handed out, so their order stands in.
        return [
            Write(task, places.setdefault(task, f"{len(places):010d}"), channel, value)
            for task, channel, value in self._get(row).pending_writes or ()
        ]


class _Tables:
    """What the two databases have in common. `writes` is the table of writes, and `value` its column."""

    def __init__(self, name: str, size: int, query: Query, writes: str, value: str, has_paths: bool) -> None:
        self.name, self._query = name, query
        self.size: int | None = size
        self._load = Deserializer().load
        path = "task_path" if has_paths else "''"
        self._select_writes = (
            f"SELECT {path}, task_id, idx, channel, type, {value} FROM {writes} {_AT_CHECKPOINT}"
        )

    def counts(self) -> Mapping[str, int]:
        return dict(self._query("SELECT thread_id, count(*) FROM checkpoints GROUP BY thread_id", ()))

    def rows(self, thread: str) -> list[Row]:
        columns = "checkpoint_ns, checkpoint_id, parent_checkpoint_id"
        found = self._query(f"SELECT {columns} FROM checkpoints WHERE thread_id = ?", [thread])
        return [Row(thread, *row) for row in found]

    def writes(self, row: Row) -> list[Write]:
        found = sorted(
            self._query(self._select_writes, row[:3]), key=lambda write: writes_sort_key(*write[:3])
        )
        return [Write(task, path, channel, self._load(*value)) for path, task, _, channel, *value in found]


class _Sqlite(_Tables):
    def checkpoint(self, row: Row) -> tuple[Any, Any]:
        select = f"SELECT type, checkpoint, metadata FROM checkpoints {_AT_CHECKPOINT}"
        ((format, checkpoint, metadata),) = self._query(select, row[:3])
        return self._load(format, checkpoint), {} if metadata is None else json.loads(metadata)


@contextmanager
def _open_sqlite(path: Path) -> Iterator[Source]:
    if not path.is_file():
        raise NotFound(f"{path} is a folder" if path.is_dir() else f"there is no file {path}", _WHAT_IS_READ)
    real = path.resolve()
    logs = [log for suffix in ("-wal", "-journal") if (log := Path(f"{real}{suffix}")).exists()]
    # Even to read, SQLite would leave log files beside a database that nobody has open.
    uri = f"{real.as_uri()}?mode=ro{'' if logs else '&immutable=1'}"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            connection.execute("BEGIN")

            def query(statement: str, values: Sequence[Any]) -> list[Any]:
                return connection.execute(statement, values).fetchall()

            columns = {column for (column,) in query("SELECT name FROM pragma_table_info('writes')", ())}
            if not {"checkpoint_ns", "task_id", "value"} <= columns:
                raise NotAStore(f"{path} has none of a SqliteSaver's tables", _WHAT_IS_READ)
            size = sum(file.stat().st_size for file in (real, *logs))
            yield _Sqlite(str(path), size, query, "writes", "value", "task_path" in columns)
    except sqlite3.Error as error:
        raise NotAStore(f"cannot read {path} as a checkpoint database: {error}", _WHAT_IS_READ) from None


class _Postgres(_Tables):
    _values: Mapping[tuple[str, str, str, str], Any] = {}
    """Those of the checkpoint read last, by thread, namespace, channel and version."""

    def checkpoint(self, row: Row) -> tuple[Any, Any]:
        select = f"SELECT checkpoint, metadata FROM checkpoints {_AT_CHECKPOINT}"
        ((checkpoint, metadata),) = self._query(select, row[:3])
        versions = checkpoint["channel_versions"]
        wanted = {(row.thread, row.namespace, channel, str(version)) for channel, version in versions.items()}
        self._values = values = {key: self._values[key] for key in wanted if key in self._values}
        missing = wanted - values.keys()
        for channel, version, format, data in self._query(
            "SELECT channel, version, type, blob FROM checkpoint_blobs"
            " JOIN unnest(?::text[], ?::text[]) AS wanted (channel, version) USING (channel, version)"
            " WHERE thread_id = ? AND checkpoint_ns = ? AND type <> 'empty'",
            [[key[2] for key in missing], [key[3] for key in missing], *row[:2]],
        ):
            values[row.thread, row.namespace, channel, version] = self._load(format, data)
        channels = (checkpoint.get("channel_values") or {}) | {key[2]: values[key] for key in sorted(values)}
        if (
            checkpoint["v"] < 4 and row.parent_id
        ):  # Until then, `Send`s were kept only as the parent's writes.
            writes = self.writes(row._replace(id=row.parent_id))
            checkpoint["pending_sends"] = [write.value for write in writes if write.channel == TASKS]
        return checkpoint | {"channel_values": channels}, metadata


@contextmanager
def _open_postgres(url: str) -> Iterator[Source]:
    address = postgres_address(url)
    import psycopg

    def query(connection: psycopg.Connection[Any], statement: str, values: Sequence[Any]) -> list[Any]:
        try:
            return connection.execute(statement.replace("?", "%s"), values, binary=True).fetchall()
        except psycopg.Error as error:
            raise StorageFailure(f"cannot read {address}: {error}") from None

    try:
        connection = psycopg.connect(**address.parameters)
    except psycopg.Error as error:
        raise StorageFailure(f"cannot connect to {address}: {error}") from None
    with closing(connection):
        connection.read_only, connection.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
        ask = partial(query, connection)
        tables = ["checkpoints", "checkpoint_blobs", "checkpoint_writes"]
        sizes = ask(
            "SELECT pg_total_relation_size(to_regclass(name)) FROM unnest(?::text[]) AS name", [tables]
        )
        if (None,) in sizes:
            hint = "If they are in another schema, add ?options=-csearch_path%3DSCHEMA to the URL."
            raise NotAStore(f"{address} has none of a PostgresSaver's tables", hint)
        paths = ask(
            "SELECT 1 FROM pg_attribute WHERE attrelid = ?::regclass AND attname = 'task_path'", tables[2:]
        )
        yield _Postgres(str(address), sum(size for (size,) in sizes), ask, tables[2], "blob", bool(paths))
