"""Keeps a recorder for each thread in use, and for a bounded number of those used last."""

from __future__ import annotations

import threading
from weakref import WeakValueDictionary

from elsewhen.eventstore import Store, Thread

from .recorder import MAX_BYTES, Caller, Recorder, check_engine

_MAX_THREADS = 256


class Recorders:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._alive: WeakValueDictionary[str, Recorder] = WeakValueDictionary()
        self._recent: dict[str, tuple[Recorder, int]] = {}
        self._weight = 0

    def named(self, name: str, caller: Caller) -> Recorder:
        """A run began by reading, which checked the recorder; if that has failed since, so must the run."""
        known = self._alive.get(name) if caller.in_run else None
        return known or self.of(self._store.thread(name, create=True))

    def of(self, thread: Thread) -> Recorder:
        with self._lock:
            recorder = old = self._alive.get(check_engine(thread).name)
            if recorder is None or not recorder.is_current(thread):
                recorder = self._alive[thread.name] = Recorder(thread)
                if old is not None and old.thread.pack is thread.pack:
                    recorder.early = old.early
        self.used(recorder)
        return recorder

    def used(self, recorder: Recorder) -> None:
        name = recorder.thread.name
        with self._lock:
            if self._alive.get(name) is recorder:
                self._drop(name)
                self._recent[name] = recorder, (weight := recorder.weight)
                self._weight += weight
            while len(self._recent) > _MAX_THREADS or self._weight > MAX_BYTES:
                idle = (key for key, (one, _) in self._recent.items() if key != name and not one.is_waiting)
                if (oldest := next(idle, None)) is None:
                    break
                self._drop(oldest)

    def start_anew(self, name: str) -> None:
        """Let a new run have the name of an erased thread. Until then, its recorder fails the old runs."""
        with self._lock:
            if name in self._alive and self._store.find(name) is None:
                self._drop(name)
                self._alive.pop(name, None)

    def _drop(self, name: str) -> None:
        self._weight -= self._recent.pop(name, (None, 0))[1]
