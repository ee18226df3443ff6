"""How a run waits. The step logic is written once, as coroutines that await nothing but a driver.

`SyncDriver` never really suspends them, except to hand a chunk to a stream's reader, so it needs no loop.
"""

from __future__ import annotations

import os
import time
import types
from collections.abc import Callable, Coroutine, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from .blueprint import Action
from .jobs import Job

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")
POOL_WIDTH = min(32, (os.cpu_count() or 1) + 4)
"""The default size of Python's thread pools."""


class Abandoned(BaseException):
    """Whoever wanted this run's results has gone."""


class Driver(Protocol):
    store_waits: bool
    """Whether calls to the store can wait for a disk or a server."""

    async def blocking(self, function: Callable[..., T], /, *arguments: Any) -> T:
        """Call a function that may wait for the store. Cancelling waits for it to return."""

    async def call(self, action: Action, input: Any, arguments: Mapping[str, Any]) -> Any:
        """Call a user's node or router."""

    async def sleep(self, seconds: float) -> None: ...

    def start(self, jobs: Sequence[Job], limit: int | None, chatty: bool) -> None:
        """Start jobs, at most `limit` at a time. If `chatty`, they may `put` chunks while they run."""

    async def finished(self) -> list[Job]:
        """Wait until some of the started jobs have ended, and return them."""

    async def stop(self, patient: bool) -> list[Job]:
        """Cancel what can be, and return the jobs that ended. If `patient`, wait for those on threads."""

    def put(self, chunk: Any) -> None:
        """Queue a chunk for the stream's reader, from any thread."""

    async def deliver(self) -> None:
        """Return when the reader has taken every queued chunk, and wants another."""

    def close(self) -> None: ...


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise RuntimeError("a synchronous run tried to wait for an event loop")


@types.coroutine
def _hand_over(chunk: Any) -> Generator[Any, None, None]:
    yield chunk


class SyncDriver:
    """Runs a lone job on the caller's thread, and several on a pool."""

    def __init__(self) -> None:
        self.store_waits = True
        self._inbox: SimpleQueue[Job | tuple[Any]] = SimpleQueue()
        self._done: list[Job] = []
        self._pool: ThreadPoolExecutor | None = None
        self._futures: list[Future[None]] = []
        self._width = 0

    async def blocking(self, function: Callable[..., T], /, *arguments: Any) -> T:
        return function(*arguments)

    async def call(self, action: Action, input: Any, arguments: Mapping[str, Any]) -> Any:
        if action.call is None:
            name = getattr(action.source, "__name__", action.source)
            raise TypeError(
                f"No synchronous function provided to {name!r}: it is async, so run the graph with "
                "ainvoke or astream, and edit it with aupdate_state"
            )
        return action.call(input, **arguments) if arguments else action.call(input)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def start(self, jobs: Sequence[Job], limit: int | None, chatty: bool) -> None:
        if len(jobs) == 1 and not chatty:
            copy_context().run(finish, jobs[0].perform(self))
            self._done.append(jobs[0])
            return
        if self._pool is None:
            from concurrent.futures import ThreadPoolExecutor

            self._width = limit or POOL_WIDTH
            self._pool = ThreadPoolExecutor(self._width, "elsewhen-task")
        self._futures = [self._pool.submit(copy_context().run, self._work, job) for job in jobs]

    def _work(self, job: Job) -> None:
        finish(job.perform(self))
        self._inbox.put(job)

    async def finished(self) -> list[Job]:
        while not self._done:
            await self._take()
            await self.deliver()
        done, self._done = self._done, []
        return done

    async def _take(self) -> None:
        if isinstance(item := self._inbox.get(), Job):
            self._done.append(item)
        else:
            await _hand_over(item[0])

    async def stop(self, patient: bool) -> list[Job]:
        # The first jobs had a thread each from the start. Whether they run should not hang on a race.
        for future in self._futures[self._width :]:
            future.cancel()
        for future in self._futures:
            if not future.cancelled():
                future.result()
        self._futures = []
        for item in [self._inbox.get() for _ in range(self._inbox.qsize())]:
            (self._done.append if isinstance(item, Job) else self._inbox.put)(item)  # type: ignore[arg-type]
        done, self._done = self._done, []
        return done

    def put(self, chunk: Any) -> None:
        self._inbox.put((chunk,))

    async def deliver(self) -> None:
        while not self._inbox.empty():
            await self._take()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(wait=False, cancel_futures=True)

    def stream(self, run: Coroutine[Any, Any, Any]) -> Iterator[Any]:
        """Drive `run` and yield its chunks. If the reader leaves, the run winds up first."""
        while True:
            try:
                chunk = run.send(None)
            except StopIteration:
                yield from self._leftovers()
                return
            except Exception:
                yield from self._leftovers()
                raise
            try:
                yield chunk
            except BaseException:
                with suppress(Abandoned):
                    run.throw(Abandoned())
                raise

    def _leftovers(self) -> Iterator[Any]:
        while not self._inbox.empty():
            if not isinstance(item := self._inbox.get(), Job):
                yield item[0]
