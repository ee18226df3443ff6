"""Runs on an event loop, which neither the store nor a synchronous node may block."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from .blueprint import Action
from .drivers import POOL_WIDTH, SyncDriver, T, finish
from .jobs import Job

_ON_A_THREAD = SyncDriver()
_END = object()
_store_pools: WeakKeyDictionary[asyncio.AbstractEventLoop, ThreadPoolExecutor] = WeakKeyDictionary()


def _store_pool(loop: asyncio.AbstractEventLoop) -> ThreadPoolExecutor:
    """Not the loop's own, in which a few slow nodes would hold up every other run's commits."""
    if (pool := _store_pools.get(loop)) is None:
        pool = _store_pools[loop] = ThreadPoolExecutor(POOL_WIDTH, "elsewhen-store")
    return pool


class AsyncDriver:
    def __init__(self) -> None:
        self.store_waits = True
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._chunks: asyncio.Queue[Any] = asyncio.Queue()
        self._running: dict[asyncio.Future[None], Job] = {}
        self._queued: list[Job] = []
        self._done: list[Job] = []
        self._unwanted: set[Job] = set()
        """Jobs that must not start when a thread comes free for them."""
        self._wake: asyncio.Future[None] | None = None

    async def blocking(self, function: Callable[..., T], /, *arguments: Any) -> T:
        if not self.store_waits:
            return function(*arguments)
        future = self._loop.run_in_executor(_store_pool(self._loop), function, *arguments)
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            await asyncio.wait([future])
            future.exception()  # Looked at, so that asyncio does not log it: the cancellation matters more.
            raise

    async def call(self, action: Action, input: Any, arguments: Mapping[str, Any]) -> Any:
        if action.acall is not None:
            return await action.acall(input, **arguments)
        return await asyncio.to_thread(finish, _ON_A_THREAD.call(action, input, arguments))

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def start(self, jobs: Sequence[Job], limit: int | None, chatty: bool) -> None:
        self._queued = list(reversed(jobs))
        for _ in jobs[:limit]:
            self._start_next()

    def _start_next(self) -> None:
        job = self._queued.pop()
        future: asyncio.Future[None]
        if job.only_blocks:
            future = self._loop.run_in_executor(None, copy_context().run, self._perform, job)
        else:
            future = self._loop.create_task(job.perform(self))
        self._running[future] = job
        future.add_done_callback(self._on_done)

    def _perform(self, job: Job) -> None:
        if job in self._unwanted:
            job.error = asyncio.CancelledError()
        else:
            finish(job.perform(_ON_A_THREAD))

    def _on_done(self, future: asyncio.Future[None]) -> None:
        job = self._running.pop(future)
        if future.cancelled() and job.error is None:
            job.error = asyncio.CancelledError()
        self._done.append(job)
        if self._queued:
            self._start_next()
        if self._wake is not None and not self._wake.done():
            self._wake.set_result(None)

    async def finished(self) -> list[Job]:
        if not self._done:
            self._wake = self._loop.create_future()
            await self._wake
        done, self._done = self._done, []
        return done

    async def stop(self, patient: bool) -> list[Job]:
        self._queued = []
        self._unwanted = set(list(self._running.values())[POOL_WIDTH if patient else 0 :])
        awaited = []
        for future, job in self._running.items():
            is_task = isinstance(future, asyncio.Task)
            if is_task and not job.must_be_heard:
                future.cancel()
            if is_task or patient or job.must_be_heard:
                awaited.append(future)
        if awaited:
            await asyncio.wait(awaited)
        done, self._done = self._done, []
        return done

    def put(self, chunk: Any) -> None:
        if threading.get_ident() == self._thread:
            self._chunks.put_nowait(chunk)
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._chunks.put_nowait, chunk)

    async def deliver(self) -> None:
        await self._chunks.join()

    def close(self) -> None:
        pass

    async def stream(self, run: Coroutine[Any, Any, Any]) -> AsyncGenerator[Any, None]:
        """Run `run` as a task and yield its chunks. If the reader leaves, the run winds up first."""
        task = self._loop.create_task(run)
        task.add_done_callback(partial(_mark_end, self._chunks))
        try:
            while (chunk := await self._chunks.get()) is not _END:
                yield chunk
                self._chunks.task_done()
        except BaseException:
            await _cancel(task)
            raise
        task.result()

    async def complete(self, run: Coroutine[Any, Any, T]) -> T:
        """Run `run` as a task, which winds up even if its caller is cancelled again and again."""
        task = self._loop.create_task(run)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            await _cancel(task)
            raise
        return task.result()


async def _cancel(task: asyncio.Task[Any]) -> None:
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


def _mark_end(chunks: asyncio.Queue[Any], task: object) -> None:
    chunks.put_nowait(_END)
