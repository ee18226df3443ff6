"""LangGraph's checkpointer interface on a store."""

from __future__ import annotations

import asyncio
import heapq
import random
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterator, Mapping, Sequence
from functools import partial, wraps
from itertools import islice, repeat
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from elsewhen.eventstore import (
    Classes,
    Refused,
    Store,
    Thread,
    copy_thread,
    erase_thread,
    remove_commits,
)

from . import reading
from .commits import ENGINE, Decode, Parts, bookkeeping_of, config_of, text, with_joins_copied
from .deltas import history_in
from .foreign import decode_with
from .recorder import Caller, check_engine
from .recorders import Recorders
from .steps import unclaimed
from .values import LiveState
from .writes import Batch

P = ParamSpec("P")
T = TypeVar("T")

_PAGE = 16


def _in_a_thread(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: Any, /, *args: P.args, **options: P.kwargs) -> T:
        overridden: Callable[P, T] = getattr(self, method.__name__)
        return await asyncio.to_thread(overridden, *args, **options)

    return call


class ElsewhenSaver(BaseCheckpointSaver[Any]):
    """Keeps a real LangGraph graph's threads in `store`, when it is given as the graph's checkpointer.

    One saver serves sync and async graphs, and any number of runs at once. `classes` are preferred to
    imported ones when reading, as in `decode`.
    """

    def __init__(
        self, store: Store, *, classes: Classes | None = None, serde: SerializerProtocol | None = None
    ) -> None:
        if not isinstance(store, Store):
            raise TypeError(
                f"ElsewhenSaver needs a Store, as from Store.open(path), not {type(store).__name__}"
            )
        if serde is not None:
            self.serde = serde
        self.store, self._classes = store, classes
        self._recorders = Recorders(store)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "serde":
            raise Refused(
                "ElsewhenSaver encodes values itself, and cannot use a serde",
                "To encrypt, use Store.open(path, key=...); for more types, elsewhen.eventstore.register().",
            )
        super().__setattr__(name, value)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        """Reading imports nothing and calls no constructor, so there is nothing to allow."""
        return self

    def get_next_version(self, current: Any, channel: None) -> Any:
        """A count, plus a random fraction that tells branches apart. Imported threads have theirs as text."""
        fraction = random.random()
        if isinstance(current, str):
            return f"{int(current.partition('.')[0]) + 1:032}.{fraction:016}"
        return int(current or 0) + 1 + fraction / 2

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        name, namespace, checkpoint_id = _address(config)
        if (thread := self.store.find(name)) is None:
            if not namespace and _caller(config).in_run:
                self._recorders.start_anew(name)
            return None
        recorder = self._recorders.of(thread)
        stored = thread.find(checkpoint_id, namespace) if checkpoint_id else reading.latest(thread, namespace)
        if stored is None:
            return None
        activity = thread.activity(stored.commit.checkpoint_id, namespace)
        rewound = reading.is_checked_out(thread, stored)
        # Results that are not hidden after a checkout would be taken in place of running the nodes.
        events = unclaimed(activity) if rewound else activity.events
        live = LiveState() if _caller(config).in_run else None
        found = reading.as_tuple(thread, stored, events, self._decoder(config), live)
        recorder.resume(stored, activity, live, rewound)
        self._recorders.used(recorder)
        return found

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        given = (config or {}).get("configurable", {})
        if "thread_id" in given:
            threads = [check_engine(found) for found in [self.store.find(str(given["thread_id"]))] if found]
        else:
            threads = [thread for thread in self.store.threads() if thread.as_found.engine == ENGINE]
        where = given.get("checkpoint_ns"), given.get("checkpoint_id"), _checkpoint_id(before or {})
        each = (zip(repeat(thread), reading.listed(thread, *where)) for thread in threads)
        merged = heapq.merge(*each, key=lambda found: found[1].commit.checkpoint_id, reverse=True)
        read = self._decoder(config or {})
        wanted = (found for found in merged if not filter or reading.matches(found[1], filter, read))
        for thread, stored in islice(wanted, None if limit is None or limit < 0 else limit):
            activity = thread.activity(stored.commit.checkpoint_id, stored.commit.namespace)
            yield reading.as_tuple(thread, stored, activity.events, read)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        name, namespace, checkpoint_id = _address(config)
        histories = {}
        if (thread := self.store.find(name)) is not None:
            stored = (
                thread.find(checkpoint_id, namespace) if checkpoint_id else reading.latest(thread, namespace)
            )
            if stored is not None:
                read, logs = self._decoder(config), bookkeeping_of(stored).get("logs", {})
                for key in logs.keys() & channels:
                    histories[key] = history_in(read(stored.state()[key]), logs[key], key)
        others = [channel for channel in channels if channel not in histories]
        return {**histories, **super().get_delta_channel_history(config=config, channels=others)}

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        name, namespace, parent_id = _address(config)
        caller = _caller(config, self._classes)
        recorder = self._recorders.named(name, caller)
        recorder.put(
            namespace, parent_id, Parts.of(checkpoint, get_checkpoint_metadata(config, metadata)), caller
        )
        self._recorders.used(recorder)
        return config_of(name, namespace, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        if writes:
            name, namespace, checkpoint_id = _address(config)
            batch = Batch.of(writes, str(task_id), task_path, text(config.get("metadata", {}).get("actor")))
            caller = _caller(config)
            recorder = self._recorders.named(name, caller)
            recorder.put_writes((namespace, checkpoint_id or ""), batch, caller)
            self._recorders.used(recorder)

    def delete_thread(self, thread_id: str) -> None:
        """Erase the thread. The journal records that it was, and `elsewhen gc` clears its bytes."""
        if (thread := self.store.find(str(thread_id))) is not None:
            erase_thread(thread, message="deleted through LangGraph")

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        runs = set(map(str, run_ids))
        threads = {thread.name: thread for run in runs for thread in self.store.threads_of_run(run)}
        for thread in threads.values():
            ids = [stored.id for stored in thread.history(None) if stored.commit.run_id in runs]
            remove_commits(thread, ids, message="runs deleted through LangGraph")

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        if (source := self.store.find(str(source_thread_id))) is not None:
            copy_thread(source, str(target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """With "keep_latest", tagged commits stay too."""
        if strategy not in ("keep_latest", "delete"):
            raise Refused(f"unknown prune strategy {strategy!r}", "Use 'keep_latest' or 'delete'.")
        if isinstance(thread_ids, str):
            raise Refused("prune takes a list of thread ids", f"Use prune([{thread_ids!r}]).")
        for name in thread_ids:
            if strategy == "delete":
                self.delete_thread(name)
            elif (thread := self.store.find(str(name))) is not None:
                remove_commits(check_engine(thread), _all_but_latest, message="pruned through LangGraph")

    aget_tuple = _in_a_thread(get_tuple)
    aget_delta_channel_history = _in_a_thread(get_delta_channel_history)
    aput_writes = _in_a_thread(put_writes)
    adelete_thread = _in_a_thread(delete_thread)
    adelete_for_runs = _in_a_thread(delete_for_runs)
    acopy_thread = _in_a_thread(copy_thread)
    aprune = _in_a_thread(prune)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        steady = with_joins_copied(checkpoint)  # Now, since the run goes on while a thread is found.
        return await asyncio.to_thread(self.put, config, steady, metadata, new_versions)

    async def alist(self, config: RunnableConfig | None, **options: Any) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, **options)
        while page := await asyncio.to_thread(tuple, islice(found, _PAGE)):
            for one in page:
                yield one

    def _decoder(self, config: RunnableConfig) -> Decode:
        """Anyone may look at a value whose class is missing, but no node runs on it."""
        return partial(decode_with, self._classes, strict=_caller(config).in_run)


def _all_but_latest(thread: Thread) -> set[bytes]:
    namespaces = {stored.id: stored.commit.namespace for stored in thread.history(None)}
    kept = (reading.latest(thread, namespace) for namespace in set(namespaces.values()))
    return namespaces.keys() - {stored.id for stored in kept if stored}


def _checkpoint_id(config: RunnableConfig) -> str | None:
    checkpoint_id = config.get("configurable", {}).get("checkpoint_id")
    return str(checkpoint_id) if checkpoint_id else None


def _address(config: RunnableConfig) -> tuple[str, str, str | None]:
    given = config["configurable"]
    return str(given["thread_id"]), given.get("checkpoint_ns") or "", _checkpoint_id(config)


def _caller(config: RunnableConfig, classes: Classes | None = None) -> Caller:
    given = config.get("configurable", {})
    return Caller(
        in_run="__pregel_runtime" in given,
        durability=given.get("__pregel_durability", "async"),
        has_threads=config.get("max_concurrency") != 1,
        classes=classes,
    )
