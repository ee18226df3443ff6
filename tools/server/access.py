"""Who may talk to the server: tokens, hosts and origins."""

from __future__ import annotations

import hashlib
import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

import attrs
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Scope

from elsewhen.eventstore import Refused

_SECRET = re.compile(r"[!-~]{16,}")
_TOKEN_LINE = re.compile(r"(?P<name>.+?)\s+(?P<secret>\S+?)(?P<read_only>\s+read-only)?", re.IGNORECASE)
_MAKE_ONE = "`openssl rand -hex 24` makes a good one."


@attrs.frozen
class Token:
    """A key to the server. Whatever is done with it is recorded under `name`."""

    name: str
    secret: str = attrs.field(repr=False)
    read_only: bool = False

    def __attrs_post_init__(self) -> None:
        if not _SECRET.fullmatch(self.secret):
            raise Refused("a token must be at least 16 ASCII characters, without spaces", _MAKE_ONE)


def parse_tokens(text: str) -> list[Token]:
    """Read lines of `NAME SECRET` or `NAME SECRET read-only`. No error repeats a line."""
    tokens = []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        parts = _TOKEN_LINE.fullmatch(line)
        # A mistyped flag would otherwise pass as the secret, and the secret as part of the recorded name.
        if parts is None or not _SECRET.fullmatch(parts["secret"]):
            raise Refused(
                f"line {number} of the tokens is not `NAME SECRET` or `NAME SECRET read-only`",
                f"A secret has at least 16 ASCII characters. {_MAKE_ONE}",
            )
        tokens.append(Token(parts["name"], parts["secret"], parts["read_only"] is not None))
    return tokens


@lru_cache(64)
def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _digest(secret: str) -> bytes:
    """Tokens are looked up by digest, so that the time a lookup takes says nothing about them."""
    return hashlib.sha256(secret.encode()).digest()


def _hostname(host: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname or ""
    return ""


def _origin(url: str) -> str:
    """An origin as browsers send it."""
    found = re.fullmatch(r"([a-z][a-z0-9+.-]*://[^/*\s]+)/?", url.strip().lower())
    if found is None:
        raise Refused(f"{url!r} is not an origin", "Name one site, such as http://localhost:3000.")
    return found[1].removesuffix(":443" if found[1].startswith("https:") else ":80")


class Access:
    def __init__(self, tokens: Iterable[Token], origins: Iterable[str], hosts: Iterable[str]) -> None:
        self._tokens: dict[bytes, Token] = {}
        for token in tokens:
            if (other := self._tokens.setdefault(_digest(token.secret), token)) != token:
                raise Refused(f"the tokens of {other.name!r} and {token.name!r} are the same", _MAKE_ONE)
        self.origins = [_origin(origin) for origin in origins]
        self._hosts = {_hostname(host) for host in hosts}

    @property
    def has_tokens(self) -> bool:
        return bool(self._tokens)

    def check_source(self, scope: Scope) -> None:
        """Refuse what another site's page sends through a visitor's browser, and open public servers."""
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        address, _ = scope.get("server") or ("", None)
        if not is_loopback(address):
            if not self._tokens:
                raise HTTPException(403, "this server has no tokens, so it answers only on loopback")
        elif not is_loopback(name := _hostname(host)) and name not in self._hosts:
            raise HTTPException(403, f"host {host!r} is not allowed; --allow-host would allow it")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}", *self.origins):
            raise HTTPException(403, f"origin {origin!r} is not allowed; --allow-origin would allow it")

    def identify(self, headers: Headers) -> Token | None:
        """The caller's token. None if the server has none: the clients send unrelated keys unasked."""
        if not self._tokens:
            return None
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        for secret in (bearer.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", "")):
            if (token := self._tokens.get(_digest(secret))) is not None:
                return token
        raise HTTPException(
            401,
            "this server needs one of its tokens, as x-api-key or as a bearer token",
            {"WWW-Authenticate": "Bearer"},
        )
