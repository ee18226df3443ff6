"""A thread in the forms that other tools read. Unlike a bundle, neither can be verified."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from ..checkpoints import Checkpoint, Recorded
from ..errors import require_extra
from ..history import author, label, view
from ..index import Ref
from ..threads import Thread, contents
from .findings import Progress, moment, no_progress
from .opening import Location
from .private import private_file


def _records(
    thread: Thread, length: int, progress: Progress
) -> Iterator[tuple[Checkpoint | None, list[Recorded]]]:
    for position, record in thread.pack.records(stop=length + 1):
        yield contents(thread.pack, record)
        if position % 200 == 0:
            progress(position, length)


def export_jsonl(thread: Thread, path: Location, *, progress: Progress = no_progress) -> int:
    """Write each event as a line of JSON, oldest first, and return how many there were.

    An event that was stored with its commit, as an edit always is, has that commit's hash and message.
    """
    count = 0
    with private_file(path) as file, thread.intact() as summary:
        for checkpoint, events in _records(thread, summary.length, progress):
            made = {
                "commit": checkpoint and checkpoint.hash,
                "message": checkpoint and checkpoint.commit.message,
            }
            for recorded in events:
                file.write(json.dumps({"thread": thread.name} | view(recorded) | made).encode() + b"\n")
            count += len(events)
    return count


def export_prov(thread: Thread, path: Location, *, progress: Progress = no_progress) -> None:
    """Write W3C PROV-JSON: commits and written values as entities, events as activities, and their agents."""
    require_extra("audit", "prov")
    graph = _Provenance(thread)
    with thread.intact():
        refs = thread.refs()  # Before the commits, so that none names a commit that is left out.
        for checkpoint, events in _records(thread, thread.summary().length, progress):
            for recorded in events:
                graph.add_event(recorded, checkpoint.commit.actor if checkpoint else None)
            if checkpoint is not None:
                graph.add_commit(checkpoint)
    graph.add_refs(refs)
    with private_file(path) as file:
        graph.document.serialize(file, format="json")


class _Provenance:
    def __init__(self, thread: Thread) -> None:
        from prov.model import ProvDocument

        self.document: Any = ProvDocument()
        self.document.add_namespace("elsewhen", "urn:elsewhen:terms:")
        self.document.add_namespace("run", f"urn:elsewhen:thread:{thread.pack.number.hex()}:")
        self._thread = thread.name
        self._commits: dict[tuple[str, str], str] = {}
        self._agents: set[str] = set()

    def _terms(self, **values: object) -> dict[str, object]:
        return {f"elsewhen:{name}": value for name, value in values.items() if value not in (None, "")}

    def _agent(self, kind: str, name: str) -> str:
        id = f"run:{kind}-{quote(name, safe='', errors='backslashreplace')}"
        if id not in self._agents:
            self._agents.add(id)
            role = self.document.valid_qualified_name(
                "prov:SoftwareAgent" if kind == "node" else "prov:Person"
            )
            self.document.agent(id, {"prov:type": role, "prov:label": name})
        return id

    def add_event(self, recorded: Recorded, actor: str | None) -> None:
        document, event, id, shown = (
            self.document,
            recorded.event,
            f"run:event-{recorded.hash}",
            view(recorded),
        )
        details = json.dumps(shown["details"]) if event.details else None
        terms = self._terms(kind=event.kind, node=event.node, code=event.code, details=details)
        terms["prov:label"] = author(event, actor)
        document.activity(id, moment(event.time), moment(event.time + event.duration), terms)
        if start := self._commits.get((event.namespace, event.checkpoint_id)):
            document.used(id, start)
        if event.kind in ("input", "edit", "answer"):
            if person := event.actor or actor:
                document.wasAssociatedWith(id, self._agent("actor", person))
        elif event.node:
            document.wasAssociatedWith(id, self._agent("node", event.node))
        if event.follows:
            document.wasInformedBy(id, f"run:event-{event.follows}")
        values = [("key", write["key"], write["value"]) for write in shown["writes"]]
        values += [("attachment", name, value) for name, value in shown["attachments"].items()]
        for n, (role, name, value) in enumerate(values):
            entity = f"run:value-{recorded.hash}-{n}"
            document.entity(entity, {f"elsewhen:{role}": name, "prov:value": json.dumps(value)})
            if (role, name) == ("attachment", "given"):
                document.used(id, entity)
            else:
                document.wasGeneratedBy(entity, id)

    def add_commit(self, checkpoint: Checkpoint) -> None:
        document, commit, id = self.document, checkpoint.commit, f"run:commit-{checkpoint.hash}"
        self._commits[commit.namespace, commit.checkpoint_id] = id
        terms = self._terms(
            thread=self._thread,
            checkpoint_id=commit.checkpoint_id,
            namespace=commit.namespace,
            source=commit.source,
            step=commit.step,
            time=moment(commit.time),
            message=commit.message,
        )
        document.entity(id, terms | {"prov:label": label(checkpoint)})
        if checkpoint.parent_hash:
            document.wasDerivedFrom(id, f"run:commit-{checkpoint.parent_hash}")
        if commit.actor:
            document.wasAttributedTo(id, self._agent("actor", commit.actor))
        # PROV lets only one activity generate an entity, and a step may have several events.
        relate = document.wasGeneratedBy if len(checkpoint.event_ids) == 1 else document.wasInfluencedBy
        for event_id in checkpoint.event_ids:
            relate(id, f"run:event-{event_id.hex()}")

    def add_refs(self, refs: list[Ref]) -> None:
        for ref in refs:
            id = f"run:{ref.kind}-{quote(ref.name, safe='')}"
            self.document.entity(id, {"prov:label": ref.name, "elsewhen:kind": ref.kind})
            self.document.specializationOf(f"run:commit-{ref.hash}", id)
