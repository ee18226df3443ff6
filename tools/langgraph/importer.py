"""Brings another saver's threads into a store, and checks them against their source."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import attrs
from langgraph.checkpoint.base import WRITES_IDX_MAP
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME

from elsewhen.eventstore import (
    Erased,
    NotFound,
    Refused,
    StorageFailure,
    Store,
    StoreClosed,
    StoreError,
    Thread,
    did_you_mean,
    history,
)

from .commits import DELTA_COUNTERS, Parts, is_same, text
from .recorder import Caller, Key, Recorder
from .sources import Location, Row, Source, Write, open_source
from .values import LiveState
from .writes import CALLER, Batch

_ORIGIN = "imported"
_IMPORT = Caller(origin=_ORIGIN)
_MOST_PROBLEMS = 20


@attrs.define
class Imported:
    """What an import did."""

    source: str
    source_bytes: int | None
    """None for a saver, which cannot tell."""
    stored_bytes: int = 0
    """What the same threads take in the store, without its indexes."""
    threads: int = 0
    added: int = 0
    """The checkpoints that were new to the store."""
    checked: int = 0
    """The checkpoints that were read back and found equal to their source, with their writes."""
    failed: int = 0
    problems: list[str] = attrs.Factory(list)
    """What went wrong with the first of those that failed."""


class IncompleteImport(StoreError):
    """Some of the source could not be imported. The rest was, as `report` says."""

    def __init__(self, message: str, hint: str | None = None, report: Imported | None = None) -> None:
        super().__init__(message, hint)
        self.report = report


def import_checkpoints(
    store: Store,
    source: Location,
    threads: Sequence[str] | None = None,
    *,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Imported:
    """Add what `store` lacks of a SqliteSaver's file, a PostgresSaver's URL or any saver: all, or `threads`.

    It can be interrupted and repeated. If anything cannot be imported, everything else is, and then
    `IncompleteImport` is raised.
    """
    threads = [threads] if isinstance(threads, str) else threads and list(dict.fromkeys(threads))
    with open_source(source, threads) as opened:
        counts = opened.counts()
        for name in threads or ():
            if name not in counts:
                raise NotFound(f"there is no thread {name!r} in {opened.name}", did_you_mean(name, counts))
        names = counts if threads is None else threads
        report = Imported(opened.name, opened.size)
        done, total = 0, 2 * sum(counts[name] for name in names)
        for name in names:
            with _noting(report, f"thread {name!r}"):
                for _ in _ThreadImport(store, opened, name, report).run():
                    progress(done := done + 1, total)
    if report.failed:
        more = report.failed - len(report.problems)
        lines = [*report.problems, *([f"and {more:,} more"] if more else [])]
        message = "\n  ".join([f"part of {report.source} was not imported:", *lines])
        raise IncompleteImport(
            message, "Everything else was. Importing again adds only what is missing.", report
        )
    return report


@contextmanager
def _noting(report: Imported, what: str) -> Iterator[None]:
    """Go on after whatever a damaged row may cause, but not after the store or the connection fails."""
    try:
        yield
    except (Erased, MemoryError, StorageFailure, StoreClosed):
        raise
    except Exception as error:
        report.failed += 1
        if len(report.problems) < _MOST_PROBLEMS:
            why = (
                error if isinstance(error, StoreError) else f"it is damaged ({type(error).__name__}: {error})"
            )
            report.problems.append(f"{what}: {str(why)[:400]}".replace("\n", ". "))


class _ThreadImport:
    def __init__(self, store: Store, source: Source, name: str, report: Imported) -> None:
        self._source, self._report = source, report
        self._rows = _parents_first(source.rows(name))
        self._thread = store.thread(name, create=True)
        self._recorder = Recorder(self._thread)
        self._origins = {
            (found.commit.namespace, found.commit.checkpoint_id): found.commit.origin
            for found in self._thread.history(None)
        }
        self._broken: set[Key] = set()

    def run(self) -> Iterator[None]:
        """Yields after each checkpoint that it writes, and again after each that it checks."""
        self._leave_out_pruned()
        is_behind = any(_key(row) not in self._origins for row in self._rows)
        if is_behind and set(self._origins.values()) - {_ORIGIN}:
            raise Refused(
                "the store has a thread of that name with steps of its own",
                "Import into another store, or erase that thread first.",
            )
        yield from self._write()
        self._recorder.writer.flush()
        if is_behind:
            _go_to_newest(self._thread)
        lives = LiveState(), LiveState()
        for row in self._rows:
            if _key(row) not in self._broken:
                with self._noting(row):
                    self._check(row, lives[bool(row.namespace)])
            yield
        self._report.threads += 1
        self._report.stored_bytes += self._thread.summary().size

    def _leave_out_pruned(self) -> None:
        if self._thread.as_found.prunes:
            newest = max((id for _, id in self._origins), default="")
            self._rows = [row for row in self._rows if _key(row) in self._origins or row.id > newest]

    def _write(self) -> Iterator[None]:
        """A checkpoint's writes go in just before its first child, after the subgraphs that they name."""
        continued = {(row.namespace, row.parent_id) for row in self._rows}
        waiting: dict[Key, Row] = {}
        for row in self._rows:
            parts, parent = None, (row.namespace, row.parent_id or "")
            if _key(row) not in self._origins:
                with self._noting(row):
                    parts = self._parts(row)
            if parent in waiting:
                self._add_writes(waiting.pop(parent), parts)
            if parts is not None:
                with self._noting(row):
                    if parent in self._broken and parts.bookkeeping["metadata"].get(DELTA_COUNTERS):
                        raise Refused("its DeltaChannel needs the checkpoint before it")
                    self._recorder.put(row.namespace, row.parent_id, parts, _IMPORT)
                    self._report.added += 1
            if _key(row) in continued:
                waiting[_key(row)] = row
            else:
                self._add_writes(row, parts)
            yield

    def _add_writes(self, row: Row, then: Parts | None) -> None:
        """They have no time or actor of their own, so they take those of the checkpoint `then`."""
        if _key(row) in self._broken:
            return
        with self._noting(row, "the writes of "):
            batches = _batches(self._source.writes(row))
            for batch in self._lacking(row, batches) if _key(row) in self._origins else batches:
                if then is not None:
                    batch.time, batch.actor = then.time, text(then.metadata.get("actor"))
                self._recorder.put_writes(_key(row), batch, _IMPORT)

    def _parts(self, row: Row) -> Parts:
        parts = Parts.of(*self._source.checkpoint(row))
        if parts.id != row.id:
            raise ValueError(f"it holds checkpoint {parts.id}")
        return parts

    def _lacking(self, row: Row, batches: list[Batch]) -> list[Batch]:
        by_task = defaultdict(list)
        for recorded in self._thread.activity(row.id, row.namespace).events:
            by_task[recorded.event.task].append(recorded.event)
        return [batch for batch in batches if not any(map(batch.is_carried_by, by_task[batch.task]))]

    def _check(self, row: Row, live: LiveState) -> None:
        stored, parts = self._thread.get(row.id, row.namespace), self._parts(row)
        if stored.parent_id != row.parent_id or not is_same(stored, parts, live.encode(parts.values)):
            raise Refused("the store holds something else under this id")
        if self._lacking(row, _batches(self._source.writes(row))):
            raise Refused("its writes changed during the import")
        self._report.checked += 1

    @contextmanager
    def _noting(self, row: Row, part: str = "") -> Iterator[None]:
        within = f", namespace {row.namespace!r}" if row.namespace else ""
        with _noting(self._report, f"thread {row.thread!r}{within}, {part}checkpoint {row.id}"):
            self._broken.add(_key(row))
            yield
            self._broken.remove(_key(row))


def _key(row: Row) -> Key:
    return row.namespace, row.id


def _parents_first(rows: list[Row]) -> list[Row]:
    """In order of id, which is that of time, except where the clocks of two machines disagreed."""
    left = {_key(row): row for row in rows}
    ordered: list[Row] = []
    for row in sorted(rows, key=lambda row: row.id):
        line, key = [], _key(row)
        while key in left:
            line.append(ancestor := left.pop(key))
            key = ancestor.namespace, ancestor.parent_id or ""
        ordered += reversed(line)
    return ordered


def _go_to_newest(thread: Thread) -> None:
    """A checkpoint that an earlier import missed must not become the thread's latest."""
    newest = max(thread.history(), key=lambda found: found.commit.checkpoint_id, default=None)
    if newest is not None and newest.id != thread.summary().head_id:
        history.checkout(thread, newest, message="the latest in the imported source")


def _batches(writes: list[Write]) -> list[Batch]:
    """The calls that left these writes, in the order in which a task asks, is answered, fails and ends."""
    finished = {write.task for write in writes if write.channel not in WRITES_IDX_MAP}
    calls: dict[tuple[int, str], list[Write]] = defaultdict(list)
    for write in writes:
        if write.task == CALLER:
            turn = 1
        elif write.task in finished:
            turn = {INTERRUPT: 0, ERROR: 3}.get(write.channel, 4)
        else:
            turn = 2 if write.channel in (INTERRUPT, RESUME) else 3
        calls[turn, write.task].append(write)
    ordered = (calls[key] for key in sorted(calls, key=lambda key: key[0]))
    return [Batch.of([write[2:] for write in call], call[0].task, call[-1].path) for call in ordered]
