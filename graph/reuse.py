"""`reuse=True`: giving a task the recorded result of the same code on the same input."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from blake3 import blake3

from elsewhen.eventstore import Blob, Recorded, StoreError, Thread, encode

from .fingerprint import code_fingerprint, notice_edits
from .results import stored_result

if TYPE_CHECKING:
    from .blueprint import Node
    from .jobs import Job

_UNKNOWN = "unknown"
_NEVER_REUSED = ("questions", "calls", "reused", "carried", "handles")


def context_digest(context: Any) -> str | None:
    """A context that cannot be encoded, such as one that holds a connection, equals no other."""
    try:
        return None if context is None else blake3(encode(context, "context").data).hexdigest(16)
    except StoreError:
        return _UNKNOWN


class Memory:
    """The results that a thread held when a run began. The run uses each at most once, oldest first:
    a loop that polls with the same input gets the answers that it got before, and then fresh ones.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._checked: set[Node] = set()
        self._by_code: dict[Hashable, list[Recorded]] | None = None
        self._by_input: dict[Hashable, dict[Hashable, list[Recorded]]] = {}

    def recall(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            run, recorder = job.run, job.run.cursor.recorder
            if recorder is None or job.result or job.node is None or run.context_digest == _UNKNOWN:
                continue
            if job.fault is not None:
                continue  # Its node has failed in this very step, so the handler has work to do.
            assert run.cursor.at is not None
            if job.node not in self._checked:
                notice_edits(job.node.action)
                self._checked.add(job.node)
            code = (job.task.node, code_fingerprint(job.node.action), run.context_digest)
            parcel = job.task.parcel
            input = _signature(
                parcel.blob if parcel else None, run.cursor.at.state(), run.program.reads[job.task.node]
            )
            with self._lock:
                candidates = self._candidates(recorder.thread, code).get(input)
                found = candidates.pop() if candidates else None
            if found is not None:
                job.result, job.follows = stored_result(run.program, found.event), found.hash
                job.result.routes = None if job.task.node in run.program.branches else ()

    def _candidates(self, thread: Thread, code: Hashable) -> dict[Hashable, list[Recorded]]:
        if self._by_code is None:
            self._by_code = _reusable(thread)
        if code not in self._by_input:
            by_input = self._by_input[code] = defaultdict(list)
            for recorded in reversed(self._by_code.pop(code, [])):
                event = recorded.event
                if start := thread.find(event.checkpoint_id, event.namespace):
                    by_input[_signature(event.attachments.get("given"), start.state(), event.reads)].append(
                        recorded
                    )
        return self._by_input[code]


def _reusable(thread: Thread) -> dict[Hashable, list[Recorded]]:
    """Results that say all that their tasks did: no question, subgraph, failure or change made in place."""
    results: dict[tuple[str, str | None], Recorded] = {}
    for recorded in thread.events():
        event = recorded.event
        if event.kind == "write" and not any(name in event.details for name in _NEVER_REUSED):
            results[event.checkpoint_id, event.task] = recorded
        elif event.kind == "mutation" or "discards" in event.details:
            for task in event.details.get("tasks", [event.task]):
                results.pop((event.checkpoint_id, task), None)
    by_code: dict[Hashable, list[Recorded]] = defaultdict(list)
    for recorded in results.values():
        by_code[recorded.event.node, recorded.event.code, recorded.event.details.get("context")].append(
            recorded
        )
    return by_code


def _signature(given: Blob | None, state: Mapping[str, Blob], reads: Sequence[str] | None) -> Hashable:
    if given is not None:
        return blake3(given.data).digest()
    return frozenset((key, blob.id) for key, blob in state.items() if reads is None or key in reads)
