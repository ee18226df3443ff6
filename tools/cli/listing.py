"""The verbs that list: threads and log."""

from __future__ import annotations

from .options import StoreOption, open_store
from .output import say


def threads(store: StoreOption = None) -> None:
    """List the threads.

    Example: `elsewhen threads`
    """
    with open_store(store) as opened:
        for thread in opened.threads():
            say(thread.name)
