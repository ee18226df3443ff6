"""Opening a backend by its location, and the one row that says which store it holds."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
from attrs.validators import in_, instance_of, optional
from blake3 import blake3

from .backends import Backend, Transaction
from .backends.lmdb import LmdbBackend
from .errors import Damaged, NotAStore, Refused, WrongKey, require_extra
from .framing import MALFORMED, frame, unframe

if TYPE_CHECKING:
    from .backends.postgres_url import Address

FORMAT = 1
SHORTEST_KEY = 16
_ROW = b"identity"


@attrs.frozen
class Identity:
    """Readable without the key, so that the journal's chain can be verified without it."""

    format: int = attrs.field(validator=in_([FORMAT]))
    id: bytes = attrs.field(validator=instance_of(bytes))
    chains: int = attrs.field(validator=[instance_of(int), in_(range(1, 1 << 16))])
    key_check: bytes | None = attrs.field(validator=optional(instance_of(bytes)))
    """Tells the right key from a wrong one. None if the store is not encrypted."""


def open_backend(location: str | os.PathLike[str], *, create: bool) -> tuple[Backend, str]:
    """The backend at `location`, and a name for it that is safe to show."""
    scheme, is_url, _ = str(location).partition("://")
    if not is_url:
        return LmdbBackend(Path(location), create=create), str(location)
    if scheme not in ("postgresql", "postgres"):
        raise NotAStore(f"{scheme}:// is not a kind of store", "Name a folder or a postgresql:// URL.")
    require_extra("postgres", "psycopg", "psycopg_pool")
    from .backends.postgres import PostgresBackend

    backend = PostgresBackend(str(location), create=create)
    return backend, backend.location


def postgres_address(url: str) -> Address:
    """A `postgresql://` URL's parameters. As text it has no password, and neither has any error."""
    require_extra("postgres", "psycopg")
    from .backends.postgres_url import read_url

    return read_url(url)


def read_identity(backend: Backend, location: str) -> Identity:
    if (row := backend.get("meta", _ROW)) is None:
        raise NotAStore(f"there is no store at {location}", "Check the location, or run a graph on it first.")
    try:
        fields = unframe(_ROW, row)
        if fields[0] > FORMAT:
            raise NotAStore(
                f"the store at {location} has format {fields[0]}, and this release reads up to {FORMAT}",
                "Upgrade elsewhen.",
            )
        return Identity(*fields)
    except MALFORMED as error:
        raise Damaged(f"the store at {location} has a malformed identity") from error


def ensure_identity(backend: Backend, location: str, key: str | bytes | None) -> None:
    """Make a store of an empty backend."""
    if backend.get("meta", _ROW) is not None:
        return
    id = os.urandom(16)
    identity = Identity(FORMAT, id, backend.chains, None if key is None else _key_check(_stretch(key, id)))

    def initialise(txn: Transaction) -> None:
        if txn.get("meta", _ROW) is None:
            if txn.last_entry() is not None:
                raise Damaged(f"the store at {location} has lost its identity")
            txn.put("meta", _ROW, frame(_ROW, attrs.astuple(identity)))

    backend.write(0, initialise)


def unlock(
    backend: Backend, identity: Identity, location: str, key: str | bytes | None
) -> tuple[Backend, bytes]:
    """A backend that reads and writes plain rows, and the salt that names are hashed with."""
    if identity.key_check is None:
        if key is not None:  # Going on would let anyone swap an encrypted store for a plain one unnoticed.
            raise WrongKey(
                f"a key was given, but the store at {location} is not encrypted",
                "Unset ELSEWHEN_KEY, or push its threads to a new store that is opened with the key.",
            )
        return backend, _derive(identity.id, "names")
    if key is None:
        raise WrongKey(
            f"the store at {location} is encrypted", "Set ELSEWHEN_KEY, or pass key= to Store.open."
        )
    secret = _stretch(key, identity.id)
    if _key_check(secret) != identity.key_check:
        raise WrongKey(f"that is not the key of the store at {location}", "Check ELSEWHEN_KEY or key=.")
    from .backends.encrypted import EncryptedBackend

    return EncryptedBackend(backend, _derive(secret, "rows")), _derive(secret, "names")


def refuse_unusable(key: str | bytes) -> None:
    require_extra("audit", "cryptography")
    if len(key) < SHORTEST_KEY:
        raise Refused(
            f"a key needs at least {SHORTEST_KEY} characters", "Make one with `openssl rand -base64 32`."
        )


def _stretch(key: str | bytes, salt: bytes) -> bytes:
    refuse_unusable(key)
    return hashlib.scrypt(os.fsencode(key), salt=salt, n=1 << 14, r=8, p=1, dklen=32)


def _key_check(secret: bytes) -> bytes:
    return _derive(secret, "key check")


def _derive(secret: bytes, purpose: str) -> bytes:
    return blake3(secret, derive_key_context=f"elsewhen 1 {purpose}").digest()
