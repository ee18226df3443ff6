"""Encrypts the records and index values of another backend. The journal's headers hold no user text."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Generic, TypeVar

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

from ..errors import Damaged
from . import Backend, Row, T, Table, Transaction, View

_ENCRYPTED = b"\2"
_NONCE = 12

V = TypeVar("V", bound=View)


def _is_public(table: Table, value: bytes) -> bool:
    return table in ("meta", "journal") or (table == "index" and not value)


class _Decrypting(Generic[V]):
    def __init__(self, inner: V, cipher: AESGCMSIV) -> None:
        self._inner, self._cipher = inner, cipher

    def _decrypt(self, table: Table, key: bytes, value: bytes) -> bytes:
        if _is_public(table, value):
            return value
        if value[:1] != _ENCRYPTED or len(value) <= _NONCE:
            raise Damaged(f"row {key.hex()} of an encrypted store is not encrypted")
        try:
            return self._cipher.decrypt(value[1 : 1 + _NONCE], value[1 + _NONCE :], table.encode() + key)
        except InvalidTag:
            raise Damaged(f"row {key.hex()} was altered or moved: it cannot be decrypted") from None

    def get(self, table: Table, key: bytes) -> bytes | None:
        value = self._inner.get(table, key)
        return None if value is None else self._decrypt(table, key, value)

    def scan(self, table: Table, low: bytes, high: bytes, limit: int, reverse: bool = False) -> list[Row]:
        page = self._inner.scan(table, low, high, limit, reverse)
        return [(key, self._decrypt(table, key, value)) for key, value in page]


class _EncryptedTransaction(_Decrypting[Transaction]):
    def last_entry(self) -> Row | None:
        return self._inner.last_entry()

    def put(self, table: Table, key: bytes, value: bytes) -> None:
        if not _is_public(table, value):
            nonce = os.urandom(_NONCE)
            value = _ENCRYPTED + nonce + self._cipher.encrypt(nonce, value, table.encode() + key)
        self._inner.put(table, key, value)

    def delete(self, table: Table, key: bytes) -> None:
        self._inner.delete(table, key)


class EncryptedBackend(_Decrypting[Backend]):
    def __init__(self, inner: Backend, key: bytes) -> None:
        super().__init__(inner, AESGCMSIV(key))
        self.chains = inner.chains

    def write(self, chain: int, change: Callable[[Transaction], T]) -> T:
        return self._inner.write(chain, lambda txn: change(_EncryptedTransaction(txn, self._cipher)))

    def purge(self, progress: Callable[[int], None]) -> None:
        self._inner.purge(progress)

    def close(self) -> None:
        self._inner.close()
