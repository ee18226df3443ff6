"""Lets objects that hold locks, threads or file handles make themselves safe across `fork()`."""

from __future__ import annotations

import os
import threading
from typing import Protocol
from weakref import WeakSet


class ForkAware(Protocol):
    def before_fork(self) -> None: ...

    def after_fork(self, in_child: bool) -> None: ...


_guarded: WeakSet[ForkAware] = WeakSet()
_paused: list[ForkAware] = []

no_fork = threading.RLock()
"""Hold this to keep the process from forking."""


def guard(holder: ForkAware) -> None:
    """Call `holder`'s hooks around every fork, for as long as it lives."""
    with no_fork:
        _guarded.add(holder)


def _pause() -> None:
    no_fork.acquire()
    for holder in list(_guarded):
        holder.before_fork()
        _paused.append(holder)


def _resume(in_child: bool) -> None:
    while _paused:
        _paused.pop().after_fork(in_child)
    no_fork.release()


os.register_at_fork(
    before=_pause, after_in_parent=lambda: _resume(False), after_in_child=lambda: _resume(True)
)
