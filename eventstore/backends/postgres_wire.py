"""One statement and its rows, through psycopg's libpq interface.

A cursor adapts any type, and for a step that costs more than all the rest of the store. Here parameters are
bytes, integers, text and lists, and results are bytes and integers.
"""

from __future__ import annotations

import select
import struct
from collections.abc import Sequence
from typing import Any

from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGconn, PGresult

_INFERRED, _BOOL, _BYTEA, _BIGINT, _TEXT, _BYTEA_ARRAY, _BIGINT_ARRAY = 0, 16, 17, 20, 25, 1001, 1016
_ARRAY_HEADER, _SIZED_BIGINT = struct.Struct("!5i"), struct.Struct("!iq")
_NULL = b"\xff" * 4


def exchange(connection: PGconn, statement: bytes, values: Sequence[Any]) -> list[tuple[Any, ...]]:
    parameters = [_parameter(value) for value in values]
    # Lists, since early releases of psycopg 3.2 take no other sequence.
    types, data = [kind for kind, _ in parameters], [raw for _, raw in parameters]
    formats = [Format.TEXT if kind == _INFERRED else Format.BINARY for kind in types]
    connection.send_query_params(statement, data, types, formats, Format.BINARY)
    while connection.flush():
        _wait(connection, select.POLLIN | select.POLLOUT)
    results = []
    while True:
        while connection.is_busy():
            _wait(connection, select.POLLIN)
        if (result := connection.get_result()) is None:
            break
        results.append(result)
    for result in results:  # A commit that fails does so after the statement's rows have come.
        if result.status == ExecStatus.FATAL_ERROR:
            raise error_from_result(result)
    return _rows(results[0])


def _wait(connection: PGconn, events: int) -> None:
    """Here and not in libpq, which would hold back Ctrl-C."""
    poll = select.poll()
    poll.register(connection.socket, events)
    poll.poll()
    connection.consume_input()


def _parameter(value: Any) -> tuple[int, bytes]:
    if isinstance(value, bytes):
        return _BYTEA, value
    if isinstance(value, int):
        return (_BOOL, bytes([value])) if isinstance(value, bool) else (_BIGINT, value.to_bytes(8))
    if isinstance(value, str):
        return _TEXT, value.encode()
    if not value:
        return _INFERRED, b"{}"
    if isinstance(value[0], int):
        items = [_SIZED_BIGINT.pack(8, item) for item in value]
        return _BIGINT_ARRAY, b"".join([_ARRAY_HEADER.pack(1, 0, _BIGINT, len(items), 1), *items])
    items = [_NULL if item is None else len(item).to_bytes(4) + item for item in value]
    return _BYTEA_ARRAY, b"".join([_ARRAY_HEADER.pack(1, 1, _BYTEA, len(items), 1), *items])


def _rows(result: PGresult) -> list[tuple[Any, ...]]:
    columns = []
    for column in range(result.nfields):
        cells: list[Any] = [result.get_value(row, column) for row in range(result.ntuples)]
        columns.append(cells if result.ftype(column) == _BYTEA else [int.from_bytes(cell) for cell in cells])
    return list(zip(*columns, strict=True))
