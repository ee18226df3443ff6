"""The record of a thread's runs, kept in its notes so that every server on the store shares it.

Run N is the note `run/N`, and its id ends in N. Creating that note is a compare-and-swap, which gives
all servers one order of runs. A run that finds the thread free is written twice: at its start and its end.
"""

from __future__ import annotations

import re
import uuid
from collections.abc import Callable, Container, Iterator
from typing import Any, Literal

import attrs

from elsewhen.eventstore import Cache, ConflictError, Lease, NotFound, Thread, now

RunStatus = Literal["pending", "running", "success", "error", "interrupted"]
CancelAction = Literal["interrupt", "rollback"]

_RUN_ID = re.compile("[0-9a-f-]{28}([0-9a-f]{8})")
_DIED = {
    "error": "ServerDied",
    "message": "the server that had this run stopped; a run with no input continues from its last step",
}


@attrs.frozen(kw_only=True)
class Run:
    number: int = 0
    id: str = ""
    graph: str
    status: RunStatus = "pending"
    strategy: str
    metadata: dict[str, Any]
    request: dict[str, Any]
    """Its input or command, until the thread's own history takes over."""
    server: bytes
    lease: int
    """For how long each write of this record shows that its server is alive."""
    created: int = attrs.Factory(now)
    updated: int = attrs.Factory(now)
    behind: list[int] = attrs.Factory(list)
    """The runs that were unfinished when this one arrived."""
    start: str | None = None
    end: str | None = None
    """Where HEAD was before and after."""
    cancel: CancelAction | None = None
    error: dict[str, str] | None = None
    deleted: bool = False
    version: int = 0

    @property
    def finished(self) -> bool:
        return self.status not in ("pending", "running")


class RunLog:
    """`hints` has, by thread, a run number known to exist. `local` has the ids of this server's runs."""

    def __init__(self, thread: Thread, hints: Cache[bytes, int], local: Container[str]) -> None:
        self.thread, self._hints, self._local = thread, hints, local

    def _stored(self, number: int) -> Run | None:
        note = self.thread.note(f"run/{number}")
        return None if note is None else Run(**note.value, version=note.version)

    def _judged(self, run: Run) -> Run:
        if run.finished or run.id in self._local or now() < run.updated + run.lease:
            return run
        if Lease(self.thread.store, run.server).held():
            return run
        return attrs.evolve(run, status="error", error=_DIED)

    def at(self, number: int) -> Run:
        if (run := self._stored(number)) is None:
            raise NotFound(f"thread {self.thread.name!r} was deleted")
        return self._judged(run)

    def get(self, run_id: str) -> Run:
        parts = _RUN_ID.fullmatch(run_id)
        run = self._stored(int(parts[1], 16)) if parts else None
        if run is None or run.id != run_id or run.deleted:
            raise NotFound(f"thread {self.thread.name!r} has no run {run_id!r}")
        return self._judged(run)

    def last(self) -> Run | None:
        """Found by doubling and halving, in two reads if the hint is right."""
        number = self._hints.get(self.thread.pack.number) or 0
        last, stride = self._stored(number) if number else None, 1
        while stride:
            if (later := self._stored(number + stride)) is None:
                stride //= 2
            else:
                last, number, stride = later, later.number, stride * 2
        self._hints.put(self.thread.pack.number, number, 1)
        return last and self._judged(last)

    def newest_first(self) -> Iterator[Run]:
        last = self.last()
        runs = map(self.at, range(last.number if last else 0, 0, -1))
        return (run for run in runs if not run.deleted)

    def unfinished(self, last: Run | None) -> list[Run]:
        """Oldest first, given the `last` run."""
        return [run for run in self._queue(last) if not run.finished]

    def _queue(self, last: Run | None) -> list[Run]:
        """The runs that were unfinished when `last` was added, and then itself."""
        return [] if last is None else [*map(self.at, last.behind), last]

    def was_busy(self, last: Run | None) -> bool:
        """Whether a run was unfinished at any time since the thread was found, given the `last` run.

        Ask after reading the thread. If none was, what has been read is not of a run's middle.
        """
        return any(not run.finished or run.version > self.thread.as_found.length for run in self._queue(last))

    def add(self, prepare: Callable[[list[Run]], Run]) -> Run:
        """Append the run that `prepare` makes, having seen the unfinished ones."""
        while True:
            last = self.last()
            ahead, number = self.unfinished(last), last.number + 1 if last else 1
            run = attrs.evolve(
                prepare(ahead),
                number=number,
                id=f"{str(uuid.uuid4())[:28]}{number:08x}",
                behind=[other.number for other in ahead],
            )
            if (saved := self._save(run)) is not None:
                self._hints.put(self.thread.pack.number, number, 1)
                return saved

    def change(self, run: Run, change: Callable[[Run], Run]) -> Run:
        """Apply `change` to the record, reading it again if another server got there first."""
        while (changed := change(run)) is not run:
            if (saved := self._save(changed)) is not None:
                return saved
            run = self.at(run.number)
        return run

    def _save(self, run: Run) -> Run | None:
        fields = attrs.asdict(run, recurse=False)
        version = fields.pop("version")
        try:
            return attrs.evolve(
                run, version=self.thread.set_note(f"run/{run.number}", fields, version=version)
            )
        except ConflictError:
            return None
