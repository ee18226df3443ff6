"""Queues a run's commits and events, and makes them durable when asked."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from .blobs import Blob, Place
from .checkpoints import Checkpoint, Recorded
from .courses import Course
from .drafts import Draft
from .errors import ConflictError, Gone, Refused, StorageFailure, StoreError
from .index import ITSELF, ThreadIndex, checkpoint_prefix, marked
from .ledger import Ledger
from .objects import NOTHING, Commit, Event
from .packs import SLOT_BITS, Pack

if TYPE_CHECKING:
    from .threads import Thread

_BACKLOG_RECORDS = 256
_BACKLOG_BYTES = 32 << 20
_KNOWN_VALUES = 4096
_UNPACKABLE = (AttributeError, OverflowError, TypeError, UnicodeError)


class Writer:
    """`commit` and `record` hash and queue; only `flush` waits for the disk. Safe to share between threads.

    After a failure, nothing more that this writer queues is stored.
    """

    def __init__(self, thread: Thread, course: Course) -> None:
        self.thread = thread
        self._course = course
        self._prunes = self._prunable = 0
        self._present: set[int] = set()
        self._token = object()
        self._queue: list[Draft] = []
        self._queued_bytes = 0
        self._known: dict[bytes, Place] = {}
        self._own_events: set[int] = set()
        self._drafting, self._flushing = threading.Lock(), threading.Lock()
        self._scheduled = False
        self._failure: StoreError | None = None

    def commit(
        self,
        parent: Checkpoint | None,
        commit: Commit,
        state: Mapping[str, Blob],
        events: Sequence[Event | Recorded] = (),
        *,
        lost_parent: bytes | None = None,
    ) -> Checkpoint:
        """Queue a commit of the whole `state`. `lost_parent` is the hash of a parent that is not stored."""
        with self._drafting:
            draft = Draft(self.thread.pack, self._token, self._known)
            try:
                checkpoint = draft.commit(parent, commit, state, events, lost_parent)
                self._enqueue(draft)
            except BaseException as error:
                raise self._abandon(draft, error) from error.__cause__
            return checkpoint

    def record(
        self, events: Sequence[Event], at: Checkpoint | None = None, *, seen: int | None = None
    ) -> list[Recorded]:
        """Queue events of a step that started from `at` and has not committed yet.

        With `seen`, an `Activity.last`, they are refused if anyone else has added to that step since.
        """
        if not events:
            return []
        with self._drafting:
            draft = Draft(self.thread.pack, self._token, self._known)
            draft.seen = seen
            try:
                state = NOTHING if at is None else at.tree().blobs
                for event in events:
                    draft.event(event, state)
                self._enqueue(draft)
            except BaseException as error:
                raise self._abandon(draft, error) from error.__cause__
            return list(draft.events)

    def _enqueue(self, draft: Draft) -> None:
        draft.check_size()
        self._queue.append(draft)
        self._queued_bytes += draft.size
        if len(self._known) > _KNOWN_VALUES:
            self._known.clear()

    def _abandon(self, draft: Draft, error: BaseException) -> BaseException:
        """Make sure that nothing comes to refer to a record that will never be written."""
        self._known.clear()
        for place in draft.places:
            place.writer = draft
        if isinstance(error, _UNPACKABLE):
            return Refused(f"a commit's or event's own fields must be valid text or plain data: {error}")
        return error

    @property
    def congested(self) -> bool:
        """Whether so much is queued that the caller should `flush` before adding more."""
        return len(self._queue) >= _BACKLOG_RECORDS or self._queued_bytes >= _BACKLOG_BYTES

    def flush(self) -> None:
        """Return once everything queued is durable."""
        with self._flushing:
            try:
                with self._drafting:
                    drafts, self._queue = self._queue, []
                    self._queued_bytes, self._scheduled = 0, False
                if drafts and self._failure is None:
                    self._store(drafts)
            except BaseException as error:  # Later records would refer to those just taken from the queue.
                self._failure = self._failure or (
                    error if isinstance(error, StoreError) else StorageFailure(f"a write failed: {error!r}")
                )
                raise
        self._raise_problem()

    def flush_soon(self) -> None:
        """Have a background thread flush. Raises what an earlier flush ran into."""
        if not self._scheduled:
            self._scheduled = True
            self.thread.store.background.add(self.flush)
        self._raise_problem()

    def _raise_problem(self) -> None:
        if self._failure is not None:
            raise self._failure
        if (branch := self._course.diverted_to) is not None:
            raise ConflictError(
                f"another run or edit moved thread {self.thread.name!r} meanwhile; "
                f"this one's steps are saved on branch {branch!r}",
                f"Run again from the latest state, or check out {branch!r} to continue from there.",
                branch,
            )

    def _store(self, drafts: list[Draft]) -> None:
        def change(ledger: Ledger) -> Course:
            index = ledger.thread(self.thread.key, self.thread.pack)
            self._check(index, drafts)
            return self._course.append(ledger, index, drafts)

        self._course = self.thread.committer.run(change)
        for draft in drafts:
            draft.release()
            if draft.checkpoint is None and len(self._own_events) < _KNOWN_VALUES:
                self._own_events.add(draft.places[0].address >> SLOT_BITS)
            elif draft.checkpoint is not None:
                self._own_events.clear()

    def _check(self, index: ThreadIndex, drafts: list[Draft]) -> None:
        summary = index.summary
        for draft in drafts:
            engine = draft.checkpoint and draft.checkpoint.commit.engine
            if engine and summary.engine and engine != summary.engine:
                raise Refused(
                    f"thread {summary.name!r} was run by the {summary.engine} engine, not by {engine}",
                    f"Continue it with {summary.engine}, or use a new thread_id.",
                )
            if draft.seen is not None:
                self._check_unchanged(index, draft, draft.seen)
        if summary.prunes:
            self._check_not_pruned(index, drafts)

    def _check_unchanged(self, index: ThreadIndex, draft: Draft, seen: int) -> None:
        for checkpoint_id in {recorded.event.checkpoint_id for recorded in draft.events}:
            for position, role in marked(index.txn, checkpoint_prefix(index.pack, checkpoint_id)):
                if position > seen and role != ITSELF and position not in self._own_events:
                    raise ConflictError(
                        f"someone else continued thread {index.summary.name!r} from checkpoint "
                        f"{checkpoint_id} at the same moment; nothing of this call was stored"
                    )

    def _check_not_pruned(self, index: ThreadIndex, drafts: list[Draft]) -> None:
        """A checkpoint or blob that was read before a prune may no longer be there."""
        summary = index.summary
        if summary.prunes != self._prunes:
            self._prunes, self._prunable, self._present = summary.prunes, summary.length, set()
            self._known.clear()
        named = {p.address for p in _places([draft.pieces for draft in drafts]) if p.writer is None}
        fresh = Pack(index.txn, index.pack.number, index.pack.key)
        try:
            for address in named - self._present:
                if address >> SLOT_BITS <= self._prunable:
                    fresh.piece(address)
                    self._present.add(address)
        except Gone:
            raise ConflictError(f"thread {summary.name!r} was pruned under this run") from None


def _places(data: object) -> Iterator[Place]:
    if isinstance(data, Place):
        yield data
    elif isinstance(data, (list, tuple, dict)):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _places(item)
