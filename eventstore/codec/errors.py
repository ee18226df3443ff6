"""What the codec raises."""

from __future__ import annotations

from ..errors import Refused, StoreError


class UnstorableValue(Refused, TypeError):
    """A value would not come back as it is. `path` leads from the state's `key` to the part at fault."""

    def __init__(
        self, message: str, hint: str | None = None, key: str = "", path: str = "", type_name: str = ""
    ) -> None:
        super().__init__(message, hint)
        self.key, self.path, self.type_name = key, path, type_name


class UnknownClass(StoreError):
    """A stored value cannot be rebuilt in this process. `name` is that of its class."""

    hint = "Import the class, name it in the graph's schema, or pass it to elsewhen.eventstore.register()."

    def __init__(self, message: str, hint: str | None = None, name: str = "") -> None:
        super().__init__(message, hint)
        self.name = name


class Unfit(Exception):
    """Within the codec: a value does not fit the encoding, or stored data its class. Says why."""
