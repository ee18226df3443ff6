"""Everything that the store raises. The message says what happened; the hint says what to do."""

from __future__ import annotations

import difflib
import importlib.util
from collections.abc import Iterable


class StoreError(Exception):
    hint: str | None = None

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        if hint is not None:
            self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


class NotAStore(StoreError):
    """The location holds no store, or one in a format that this release does not know."""


class WrongKey(StoreError):
    """The store's key is missing or wrong, or one was given for a store that has none."""


class StoreClosed(StoreError):
    hint = "Open it again with Store.open()."


class StorageFailure(StoreError):
    """The disk or the database refused. Nothing of the failed write was stored."""


class Damaged(StoreError):
    hint = "Run `elsewhen verify` to learn what else is affected, and go back to a backup."


class Gone(Damaged):
    """Something that a stored object names is not there."""

    hint = "It was pruned, erased or lost; `elsewhen verify` tells which."


class NotFound(StoreError, LookupError):
    """An unknown or ambiguous thread, checkpoint, branch, key or path."""


class Refused(StoreError, ValueError):
    """The request is understood but not allowed, and nothing was changed."""


class Erased(StoreError):
    hint = "A new run under that name starts a new thread."


class ConflictError(StoreError):
    """Another writer got there first. `branch` holds this writer's steps, if it had any."""

    hint = "Read the latest state and try again."

    def __init__(self, message: str, hint: str | None = None, branch: str | None = None) -> None:
        super().__init__(message, hint)
        self.branch = branch


class MissingExtra(StoreError, ImportError):
    """A feature needs a package that is not installed."""


def require_extra(extra: str, *modules: str) -> None:
    """Raise `MissingExtra`, naming `extra`, unless all the top-level `modules` are installed."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise MissingExtra(
                f"this needs the {extra!r} extra of elsewhen ({module} is not installed)",
                f'Install elsewhen with it, for example `pip install ".[{extra}]"` in its folder.',
            )


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    """A hint that names the nearest of `known`, if any is near."""
    folded = {one.casefold(): one for one in known}
    near = [folded[one] for one in difflib.get_close_matches(name.casefold(), folded, n=3, cutoff=0.5)]
    return f"Did you mean {' or '.join(map(repr, near))}?" if near else None
