"""LangGraph's names for a store in memory."""

from __future__ import annotations

from elsewhen.eventstore import MemoryBackend, Store

from .errors import refuse_options


class InMemorySaver(Store):
    def __init__(self, *, serde: object = None) -> None:
        refuse_options("InMemorySaver", serde=serde)
        super().__init__(MemoryBackend(), "memory")


MemorySaver = InMemorySaver
