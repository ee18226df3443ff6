"""LangGraph's names for a store in memory."""

from __future__ import annotations

from elsewhen.eventstore import MemoryBackend, Store, erase_thread

from .errors import refuse_options


class InMemorySaver(Store):
    def __init__(self, *, serde: object = None) -> None:
        refuse_options("InMemorySaver", serde=serde)
        super().__init__(MemoryBackend(), "memory")

    def delete_thread(self, thread_id: object) -> None:
        if (thread := self.find(str(thread_id))) is not None:
            erase_thread(thread)

    async def adelete_thread(self, thread_id: object) -> None:
        self.delete_thread(thread_id)


MemorySaver = InMemorySaver
