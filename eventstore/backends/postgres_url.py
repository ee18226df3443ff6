"""Reading a `postgresql://` URL. No message quotes it, since any part of a mistyped one may be a password."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import unquote

import attrs
import psycopg
from psycopg.conninfo import conninfo_to_dict

from ..errors import NotAStore

_OWN_OPTION = re.compile(r"(?<=[?&])(schema|pool_size|retry_seconds)=([^&@]*)(?:&|$)")
_SCHEMA = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,62}")

# Without these, a host that has vanished holds a call for a quarter of an hour.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
    "fallback_application_name": "elsewhen",
}


@attrs.frozen
class Address:
    parameters: dict[str, Any] = attrs.field(repr=False)
    """For libpq."""
    schema: str = attrs.field(default="elsewhen", validator=attrs.validators.matches_re(_SCHEMA))
    pool_size: int = attrs.field(default=8, converter=int, validator=attrs.validators.ge(2))
    retry_seconds: float = attrs.field(default=30.0, converter=float, validator=attrs.validators.ge(0))

    def __str__(self) -> str:
        user, host, port, database = (self.parameters.get(k, "") for k in ("user", "host", "port", "dbname"))
        schema = "" if self.schema == "elsewhen" else f"?schema={self.schema}"
        host = f"[{host}]" if ":" in host else host
        return f"postgresql://{user and user + '@'}{host}{port and ':' + port}/{database}{schema}"


def read_url(url: str) -> Address:
    url = url.strip()
    options = {name: unquote(value) for name, value in _OWN_OPTION.findall(url)}
    try:
        given = conninfo_to_dict(_OWN_OPTION.sub("", url).rstrip("?&") if options else url)
    except (psycopg.Error, UnicodeError):
        given = None
    if given is None or _holds_stray_password(given):
        raise NotAStore(
            "the PostgreSQL URL is malformed, or has an unknown option",
            "Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE. "
            "In the password, write @ as %40, / as %2F, % as %25 and a space as %20.",
        )
    try:
        return Address({**_DEFAULTS, **given}, **options)
    except ValueError:
        raise NotAStore(
            "an option of the PostgreSQL URL has a value that cannot be used",
            "schema takes letters, digits, - and _; pool_size a number from 2; retry_seconds one from 0.",
        ) from None


def _holds_stray_password(given: dict[str, Any]) -> bool:
    """An unescaped @ or / in a password makes libpq take the rest of it for a host, port or database."""
    place = given.get("host", "") + given.get("dbname", "")
    return "@" in place or not re.fullmatch(r"[\d,]*", given.get("port", ""))
