"""Reads are no snapshots, so another process may write between any two. This tries each such moment."""

from functools import partial
from itertools import count

from elsewhen.eventstore import Store
from elsewhen.eventstore.backends.memory import MemoryBackend


class Overtaken:
    """One process's view of a backend. `meanwhile` happens after `reads` reads outside a transaction."""

    def __init__(self, backend):
        self._backend, self._writing = backend, False
        self.reads, self.meanwhile = 0, None

    def __getattr__(self, name):
        return getattr(self._backend, name)

    def _read(self, method, *arguments):
        if self.meanwhile and not self._writing:
            self.reads -= 1
            if self.reads < 0:
                meanwhile, self.meanwhile = self.meanwhile, None
                meanwhile()
        return method(*arguments)

    def get(self, *arguments):
        return self._read(self._backend.get, *arguments)

    def scan(self, *arguments):
        return self._read(self._backend.scan, *arguments)

    def write(self, *arguments):
        self._writing = True
        try:
            return self._backend.write(*arguments)
        finally:
            self._writing = False


def two_chains():
    backend = MemoryBackend()
    backend.chains = 2
    return Store(backend, "memory")


def each_moment(prepare, change, work, new_store=two_chains):
    """For each read of `work`, `prepare` a store and let `change` happen just before that read.

    Yields the store and what `work` returned. `work` has caches of its own, as a second process would.
    """
    for reads in count():
        prepare(theirs := new_store())
        ours = Store(view := Overtaken(theirs.raw_backend), "memory")
        view.reads, view.meanwhile = reads, partial(change, theirs)
        result = work(ours)
        if view.meanwhile:
            assert reads > 1
            return
        yield theirs, result
