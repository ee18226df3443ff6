"""Group commit: whoever finds the disk free writes for everyone who is waiting."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

import attrs

from .backends import T
from .errors import ConflictError, Erased, NotFound, Refused, StorageFailure, StoreError
from .forks import guard

Context = TypeVar("Context")

_REFUSALS = (ConflictError, Erased, NotFound, Refused)
_LINGER = 0.005  # Seconds that the background thread lets steps gather.
_IDLE = 1.0
_PATIENCE = 0.1  # Seconds after which a job stops counting on a leader, who may have been interrupted.


@attrs.define(eq=False)
class _Job:
    change: Callable[[Any], Any]
    turn: threading.Lock
    """Held until the job is done, or it is its owner's turn to write."""
    result: Any = None
    error: BaseException | None = None
    done: bool = False

    def wake(self) -> None:
        with suppress(RuntimeError):  # It was woken already.
            self.turn.release()


class Committer(Generic[Context]):
    """Runs changes to one chain, several to a transaction.

    A change may refuse, by raising one of `_REFUSALS`, only before it has appended anything.
    """

    def __init__(self, transact: Callable[[Callable[[Context], None]], None]) -> None:
        self._transact = transact
        self.after_fork(in_child=True)
        guard(self)

    def before_fork(self) -> None:
        pass

    def after_fork(self, in_child: bool) -> None:
        if in_child:  # The parent writes what was waiting.
            self._leading = threading.Lock()
            self._waiting: deque[_Job] = deque()

    def run(self, change: Callable[[Context], T]) -> T:
        job = _Job(change, threading.Lock())
        job.turn.acquire()
        try:
            self._waiting.append(job)
            if self._leading.locked() or self._first() is not job:
                job.turn.acquire(timeout=_PATIENCE)
            if not job.done:
                self._lead(job)
        except BaseException:  # Ctrl-C. Nobody is to start on this job any more.
            job.done = True
            raise
        if not job.done:
            raise StorageFailure("the write was interrupted", "Read the thread to see how far it got.")
        if job.error is not None:
            raise job.error
        result: T = job.result
        return result

    def _lead(self, own: _Job) -> None:
        with self._leading:  # Only `with` lets go of a lock wherever Ctrl-C strikes.
            if not own.done:
                taken = [self._waiting.popleft() for _ in range(len(self._waiting))]
                jobs = [job for job in taken if not job.done]
                self._write(jobs)
                for job in jobs:
                    job.done = True
                    if job is not own:
                        job.wake()
        if self._waiting and (first := self._first()) is not None:
            first.wake()

    def _first(self) -> _Job | None:
        try:
            return self._waiting[0]
        except IndexError:
            return None

    def _write(self, jobs: list[_Job]) -> None:
        def change_all(context: Context) -> None:
            for job in jobs:
                try:
                    job.result, job.error = job.change(context), None
                except _REFUSALS as refusal:
                    job.error = refusal

        try:
            self._transact(change_all)
        except Exception as error:
            if len(jobs) == 1 or isinstance(error, StorageFailure):
                for job in jobs:
                    job.error = error
            else:  # One job's fault must not fail the others.
                for job in jobs:
                    self._write([job])


class Background:
    """Calls `flush` functions soon, on a thread that lives only while there is work."""

    def __init__(self) -> None:
        self.after_fork(in_child=True)
        guard(self)

    def before_fork(self) -> None:
        pass

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._changed = threading.Condition()
            self._due: list[Callable[[], None]] = []
            self._draining = threading.Lock()
            self._running = False

    def add(self, flush: Callable[[], None]) -> None:
        with self._changed:
            self._due.append(flush)
            self._changed.notify()
            if not self._running:
                self._running = True
                threading.Thread(target=self._serve, name="elsewhen-writer", daemon=True).start()

    def drain(self) -> None:
        with self._draining:
            with self._changed:
                due, self._due = self._due, []
            for flush in due:
                with suppress(StoreError):  # Its writer keeps the failure, and raises it to its owner.
                    flush()

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._due, _IDLE):
                    self._running = False
                    return
            time.sleep(_LINGER)
            self.drain()
