"""What every part of one server shares: the store, the graphs, and threads to wait for the disk on."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar
from uuid import NAMESPACE_URL, uuid5

from elsewhen.eventstore import Cache, NotFound, Refused, Store, StoreError, Thread, now

from ..loading import attach, engine_of
from .jobs import Job
from .limits import Limits
from .records import Run, RunLog

T = TypeVar("T")

METADATA = "metadata"
"""The note that holds a thread's metadata."""

_STORE_WORKERS = 16
_RECENT_COMMITS = 50


def assistant_id(graph: str) -> str:
    return str(uuid5(NAMESPACE_URL, f"elsewhen:graph:{graph}"))


def nodes_of(graph: Any) -> Collection[str]:
    nodes: Collection[str] = graph.nodes if engine_of(graph) == "langgraph" else graph.blueprint.nodes
    return nodes


class Service:
    def __init__(self, store: Store, graphs: Mapping[str, Any], limits: Limits, actor: str | None) -> None:
        self.store, self.limits, self.actor = store, limits, actor
        self.started = now()
        self.graphs = {name: attach(graph, store) for name, graph in graphs.items()}
        self.assistants = {assistant_id(name): name for name in graphs}
        self.jobs: dict[str, Job] = {}
        """This server's unfinished runs, by id."""
        self._hints: Cache[bytes, int] = Cache(100_000)
        # Nodes run on other threads, so that slow ones cannot keep requests from the store.
        self._workers = ThreadPoolExecutor(_STORE_WORKERS, "elsewhen-store")

    def blocking(self, work: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._workers, work, *arguments)

    def thread(self, name: str) -> Thread:
        """Unlike `Store.thread`, this neither searches for near names nor tells where the store is."""
        if (thread := self.store.find(name)) is None:
            raise NotFound(f"there is no thread {name!r}")
        return thread

    def each(self, threads: Iterable[Thread | None], read: Callable[[Thread], T]) -> Iterator[T]:
        """What `read` gives for each thread, leaving out those that are erased meanwhile."""
        for thread in filter(None, threads):
            try:
                yield read(thread)
            except StoreError:
                if self.store.find(thread.name) is not None:
                    raise

    def log(self, thread: Thread) -> RunLog:
        return RunLog(thread, self._hints, self.jobs)

    def graph_name(self, assistant: str) -> str:
        if (name := self.assistants.get(assistant, assistant)) not in self.graphs:
            raise NotFound(f"there is no assistant or graph {assistant!r}", self._loaded())
        return name

    def _loaded(self) -> str:
        return f"This server has {', '.join(self.graphs) or 'no graphs; --graph loads one'}."

    def metadata(self, thread: Thread, last: Run | None) -> dict[str, Any]:
        note = thread.note(METADATA)
        ran = {} if last is None else {"graph_id": last.graph, "assistant_id": assistant_id(last.graph)}
        return {**(note.value if note else {}), **ran}

    def graph_of(self, thread: Thread) -> str | None:
        """The loaded graph that a thread belongs to: the one that it names, or the only one that fits."""
        named = self.metadata(thread, self.log(thread).last()).get("graph_id")
        engine = thread.as_found.engine
        fitting = [name for name, graph in self.graphs.items() if engine in (None, engine_of(graph))]
        if named is not None:
            return named if named in fitting else None
        nodes = {node for found in islice(thread.history(), _RECENT_COMMITS) for node in found.commit.next}
        fitting = [name for name in fitting if nodes <= {"__start__", *nodes_of(self.graphs[name])}]
        return fitting[0] if len(fitting) == 1 else None

    def required_graph(self, thread: Thread) -> str:
        if (name := self.graph_of(thread)) is None:
            raise Refused(
                f"this needs the graph of thread {thread.name!r}, which is not loaded or not known",
                f"{self._loaded()} A thread's metadata can name its graph as graph_id.",
            )
        return name
