"""Starts, queues, cancels and waits for runs, whichever server on the store has them."""

from __future__ import annotations

import asyncio
import logging
import os
import threading
from collections.abc import Coroutine
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

import attrs
from starlette.exceptions import HTTPException

from elsewhen.eventstore import (
    Cache,
    ConflictError,
    Erased,
    Lease,
    NotFound,
    StorageFailure,
    StoreError,
    Thread,
    erase_thread,
    now,
)

from ..loading import engine_of
from . import bodies, execution
from .feeds import Feed
from .jobs import Job, already_answered, failure, head_hash, open_questions, refuse_late_answer, start_of
from .records import CancelAction, Run, RunLog
from .service import Service

POLL_SECONDS = 0.1
"""How often the store is read for what another process does. Nothing within one server waits on this."""

_WATCH_SECONDS = 0.25
_KEPT_STREAMS_BYTES = 64 << 20
_STOPPED = {
    "error": "ServerStopped",
    "message": "the server was stopped; a run with no input continues this one",
}

logger = logging.getLogger("elsewhen.server")


class Runner:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._lease = Lease(service.store, os.urandom(16))
        self._lease_time = int(service.limits.lease * 1e6)
        self._jobs = service.jobs
        self._tasks: set[asyncio.Task[object]] = set()
        self._ended_feeds: Cache[str, Feed] = Cache(_KEPT_STREAMS_BYTES)
        self._watcher: threading.Thread | None = None
        self.closing = threading.Event()

    def job(self, run_id: str) -> Job | None:
        return self._jobs.get(run_id)

    def feed(self, run_id: str) -> Feed | None:
        return job.feed if (job := self.job(run_id)) else self._ended_feeds.get(run_id)

    def spawn(self, work: Coroutine[Any, Any, object]) -> None:
        """Do `work` in the background, and before the server stops."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def start(self, thread: str, request: bodies.NewRun, *, detached: bool, temporary: bool) -> Job:
        """Admit a run. It does nothing before the caller next awaits, so the caller can join its feed."""
        if self.closing.is_set():
            raise HTTPException(503, "the server is stopping")
        if len(self._jobs) >= self._service.limits.runs:
            raise HTTPException(429, f"the server has {len(self._jobs)} unfinished runs; try again later")
        job = await self._service.blocking(self._admit, thread, request, detached, temporary)
        self._jobs[job.run.id] = job
        job.work = asyncio.create_task(self._execute(job))
        self.spawn(self._conclude(job, job.work))
        if self.closing.is_set():
            self.stop(job)
        elif self._watcher is None:
            self._watcher = threading.Thread(target=self._watch, args=(job.work.get_loop(),), daemon=True)
            self._watcher.start()
        return job

    def _admit(self, name: str, request: bodies.NewRun, detached: bool, temporary: bool) -> Job:
        service = self._service
        graph = service.graph_name(request.assistant_id)
        execution.check_request(service.graphs[graph], request)
        create = request.if_not_exists == "create" and request.checkpoint_id is None
        thread = service.store.thread(name, create=True) if create else service.thread(name)
        if thread.as_found.engine not in (None, engine := engine_of(service.graphs[graph])):
            raise ConflictError(
                f"thread {name!r} belongs to the {thread.as_found.engine} engine, and {graph!r} to {engine}",
                "Use a new thread.",
            )
        at = start_of(thread, request)
        asked = None

        def prepare(ahead: list[Run]) -> Run:
            nonlocal asked
            asked = self._may_wait(thread, request, ahead) if ahead else None
            if at is None and (asked or not ahead):
                refuse_late_answer(thread, request.answer)
            waits = detached or bool(ahead)
            return Run(
                graph=graph,
                status="pending" if waits else "running",
                strategy=request.multitask_strategy,
                metadata=request.metadata,
                request=request.model_dump(include={"input", "command"}, exclude_none=True) if waits else {},
                server=self._lease.holder,
                lease=self._lease_time,
                start=head_hash(thread),
            )

        log = service.log(thread)
        run = log.add(prepare)
        return Job(
            log, run, request, at, Feed(service.limits, resumable=request.stream_resumable), temporary, asked
        )

    def _may_wait(self, thread: Thread, request: bodies.NewRun, ahead: list[Run]) -> object:
        """Refuse to queue, or return what must still be true when the run's turn comes."""
        if request.multitask_strategy == "reject":
            raise busy(thread, ahead)
        if len(ahead) >= self._service.limits.queue:
            raise HTTPException(
                429, f"thread {thread.name!r} has {len(ahead)} unfinished runs; try again later"
            )
        if request.answer is None or request.multitask_strategy != "enqueue":
            return None
        # A queued answer must neither repeat another, nor fall on a question that its author never saw.
        if not (asked := open_questions(thread, request.answer))[1]:
            raise already_answered()
        return asked

    async def _execute(self, job: Job) -> None:
        job.feed.publish(None, "metadata", {"run_id": job.run.id, "attempt": 1})
        if job.run.status == "pending":
            await self._take_turn(job)
        request, translator = job.request, execution.Translator(job.request.stream_mode)
        graph = self._service.graphs[job.run.graph]
        try:
            async with aclosing(
                execution.stream(graph, job.log.thread.name, job.at, job.run, request)
            ) as chunks:
                async for chunk in chunks:
                    for event in translator.events(chunk):
                        job.feed.publish(*event)
                    await job.feed.drain(chunk[-2])
        except SystemExit as error:
            raise RuntimeError(f"a node called sys.exit({error.code!r})") from error
        job.result = translator.result

    async def _take_turn(self, job: Job) -> None:
        blocking, log, strategy = self._service.blocking, job.log, job.request.multitask_strategy
        ahead = await blocking(lambda: [log.at(number) for number in job.run.behind])
        if strategy in ("interrupt", "rollback"):
            for run in reversed(ahead):
                await self.cancel(log, run, strategy)
        for run in ahead:
            await self.finished(log, run)
        await blocking(job.begin)
        if job.run.cancel:
            raise asyncio.CancelledError

    async def _conclude(self, job: Job, work: asyncio.Task[None]) -> None:
        await asyncio.wait([work])
        if work.cancelled():
            job.outcome, job.error = "interrupted", _STOPPED if self.closing.is_set() else None
        elif (error := work.exception()) is None:
            job.outcome = "success"
        else:
            job.outcome, job.error = "error", failure(error)
            logger.error("Run %s failed", job.run.id, exc_info=error)
        stored = job.run
        try:
            recorded = await self._service.blocking(self._record, job)
            if job.run.error is not None:
                job.feed.publish(None, "error", job.run.error)
        finally:
            job.feed.close()
            job.done.set()
        # Otherwise it would look unfinished for as long as this server lives, and hold up its thread.
        while not recorded and not self.closing.is_set():
            await asyncio.sleep(_WATCH_SECONDS)
            recorded = await self._service.blocking(self._record, attrs.evolve(job, run=stored))
        del self._jobs[job.run.id]
        if job.feed.resumable:
            self._ended_feeds.put(job.run.id, job.feed, job.feed.kept_bytes + 1000)

    def _record(self, job: Job) -> bool:
        """Write a run's end. False if that is worth trying again."""
        try:
            job.conclude()
            if job.temporary:
                erase_thread(job.log.thread, message="the thread of a stateless run")
        except StoreError as error:
            job.fail(error)
            return not isinstance(error, StorageFailure)
        return True

    def stop(self, job: Job, action: CancelAction = "interrupt") -> None:
        if job.cancelled is None and job.work is not None:
            job.cancelled = action
            job.work.cancel()

    async def cancel(self, log: RunLog, run: Run, action: CancelAction) -> Run:
        """Returns the run's record, which is finished if this came too late."""

        def marked(run: Run) -> Run:
            return (
                run
                if run.finished or run.cancel in (action, "rollback")
                else attrs.evolve(run, cancel=action)
            )

        run = await self._service.blocking(log.change, run, marked)
        if (job := self.job(run.id)) is not None:
            self.stop(job, action)
        return run

    async def finished(self, log: RunLog, run: Run) -> Run:
        while not run.finished:
            if (job := self.job(run.id)) is not None:
                await job.done.wait()
                if self.job(run.id) is None:  # Otherwise its end is not in the store yet.
                    return job.run
            if self.closing.is_set():
                raise HTTPException(503, "the server is stopping")
            if not (run := await self._service.blocking(log.at, run.number)).finished:
                await asyncio.sleep(POLL_SECONDS)
        return run

    def _watch(self, loop: asyncio.AbstractEventLoop) -> None:
        """Show signs of life and hear of cancellations. A node that hogs the loop cannot hold this up."""
        renewed = 0
        while not self.closing.wait(_WATCH_SECONDS):
            jobs = [job for job in self._jobs.copy().values() if not job.done.is_set()]
            due = now() - self._lease_time // 5
            with suppress(StoreError):  # The runs report it.
                if renewed < due and any(job.run.updated < due for job in jobs):
                    self._lease.renew(now() + self._lease_time)
                    renewed = now()
                for job in jobs:
                    if job.cancelled is None and (action := _cancellation(job)) is not None:
                        loop.call_soon_threadsafe(partial(self.stop, job, action))

    async def close(self) -> None:
        """Interrupt this server's runs, and record that."""
        self.closing.set()
        for job in list(self._jobs.values()):
            self.stop(job)
        if self._tasks:
            await asyncio.wait(self._tasks)
        if self._watcher is not None:
            await self._service.blocking(self._watcher.join)


def _cancellation(job: Job) -> CancelAction | None:
    try:
        return job.log.at(job.run.number).cancel
    except (NotFound, Erased):
        return "interrupt"


def busy(thread: Thread, unfinished: list[Run]) -> ConflictError:
    return ConflictError(
        f"thread {thread.name!r} is busy with run {unfinished[0].id}", "Wait for that run, or cancel it."
    )
