"""The value types that are safe to build from the arguments that LangGraph's serializer saves."""

from __future__ import annotations

import ipaddress
from collections import deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import SecretBytes, SecretStr


def name_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__name__}"


def hashable(item: Any) -> Any:
    """A set's item or a dict's key, whose tuples msgpack has turned into lists."""
    return tuple(map(hashable, item)) if type(item) is list else item


_TYPES: list[type] = [
    *(deque, Decimal, UUID, ZoneInfo, date, time, timedelta, timezone, SecretStr, SecretBytes),
    *(ipaddress.IPv4Address, ipaddress.IPv4Interface, ipaddress.IPv4Network),
    *(ipaddress.IPv6Address, ipaddress.IPv6Interface, ipaddress.IPv6Network),
]
STANDARD: dict[str, Callable[..., Any]] = {
    **{name_of(cls): cls for cls in _TYPES},
    **dict.fromkeys(["pathlib:PosixPath", "pathlib._local:PosixPath"], Path),
    **dict.fromkeys(["pathlib:WindowsPath", "pathlib._local:WindowsPath"], PureWindowsPath),
    "builtins:set": lambda items: set(map(hashable, items)),
    "builtins:frozenset": lambda items: frozenset(map(hashable, items)),
    "datetime:datetime": datetime.fromisoformat,
}


def as_base_type(cls: type, data: Any) -> Any | None:
    """For a subclass of one of these types, the plain value that `data` describes."""
    for base in cls.__mro__:
        if (build := STANDARD.get(name_of(base))) is not None:
            if base is time:
                return build(**data)
            return build(*data) if base in (date, timedelta) or issubclass(base, Path) else build(data)
    return None
