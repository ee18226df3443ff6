"""What LangGraph's API lacks: branches, diff, blame, plan, checkout and verify. The page stands on these."""

from __future__ import annotations

import asyncio
import time
from itertools import takewhile
from typing import Any, NamedTuple

import attrs
from starlette.responses import Response

from elsewhen.eventstore import Checkpoint, Thread, audit, history, to_json
from elsewhen.graph import plan

from ...editing import edit
from .. import bodies, shapes
from ..routing import Call, Routes, callers_values, reply
from ..runner import POLL_SECONDS
from ..service import Service
from ..shapes import Json

route = Routes()


def _commit(checkpoint: Checkpoint) -> Json:
    """Small, since a tree has thousands."""
    commit = checkpoint.commit
    rare = {
        "actor": commit.actor,
        "message": commit.message,
        "ns": commit.namespace,
        "within": commit.enclosing.get(""),
    }
    return {
        "hash": checkpoint.hash,
        "id": commit.checkpoint_id,
        "parent": checkpoint.parent_hash,
        "label": history.label(checkpoint),
        "source": commit.source,
        "step": commit.step,
        "next": list(commit.next),
        "time": shapes.moment(commit.time),
        **{key: value for key, value in rare.items() if value},
    }


def _status(service: Service, thread: Thread) -> str:
    kind, log = history.status(thread).kind, service.log(thread)
    return "running" if log.was_busy(log.last()) else kind


@route("GET /threads")
def list_threads(call: Call, body: bodies.Listing) -> Json:
    """Threads by name and status, most recently changed first."""
    service, wanted = call.service, body.q.casefold()

    def rank(thread: Thread) -> tuple[int, str] | None:
        fits = wanted in thread.name.casefold() and (
            not body.status or body.status == _status(service, thread)
        )
        return (thread.as_found.updated, thread.name) if fits else None

    def row(thread: Thread) -> Json:
        summary = thread.as_found
        return {
            "thread_id": thread.name,
            "status": _status(service, thread),
            "next": head.commit.next if (head := thread.head(summary)) else [],
            "created_at": shapes.moment(summary.created),
            "updated_at": shapes.moment(summary.updated),
            "size": summary.size,
        }

    found = sorted(filter(None, service.each(service.store.threads(), rank)), reverse=True)
    page = (service.store.find(name) for _, name in found[body.offset : body.offset + body.limit])
    return {"total": len(found), "threads": list(service.each(page, row))}


def _refs(thread: Thread) -> Json:
    summary = thread.summary()
    # A run may move HEAD's branch between the two reads.
    refs = [summary.tip if summary.tip and ref.name == summary.branch else ref for ref in thread.refs()]
    return {
        "head": summary.head_id and summary.head_id.hex(),
        "branch": summary.branch,
        "branches": {ref.name: ref.hash for ref in refs if ref.kind == "branch"},
        "tags": {ref.name: ref.hash for ref in refs if ref.kind == "tag"},
    }


@route("GET /threads/{thread_id}/branches")
def get_branches(call: Call) -> Json:
    """HEAD, the branches and the tags."""
    return _refs(call.thread())


class _Cursor(NamedTuple):
    era: str = ""
    """Changes when commits are taken away."""
    version: str = ""
    """Changes with anything at all, a server's death included."""
    newest: str = "0"
    """The position of the newest commit sent."""

    @classmethod
    def of(cls, service: Service, thread: Thread) -> _Cursor:
        summary, log = thread.as_found, service.log(thread)
        return cls(
            f"{summary.number.hex()}-{summary.prunes}", f"{summary.length}-{len(log.unfinished(log.last()))}"
        )


@route("GET /threads/{thread_id}/tree")
async def get_tree(call: Call, body: bodies.TreeQuery) -> Response:
    """Every commit, oldest first, or those since a cursor. With `wait`, it answers when something changes."""
    service, deadline = call.service, time.monotonic() + body.wait
    parts = body.after.split(".")
    given = _Cursor(*parts) if len(parts) == 3 and parts[2].isdecimal() and len(parts[2]) < 20 else _Cursor()

    def look() -> Response | None:
        current = _Cursor.of(service, thread := call.thread())
        if current[:2] == given[:2] and time.monotonic() < deadline and not call.runner.closing.is_set():
            return None
        return reply(_tree(service, thread, current, given))

    while (answer := await service.blocking(look)) is None:
        if await call.request.is_disconnected():
            return Response(status_code=204)
        await asyncio.sleep(POLL_SECONDS)
    return answer


def _tree(service: Service, thread: Thread, current: _Cursor, given: _Cursor) -> Json:
    reset = current.era != given.era
    sent = newest = 0 if reset else int(given.newest)
    log = service.log(thread)
    run = next(iter(log.unfinished(last := log.last())), last)  # The one at work, not one queued behind it.
    tree = {
        "reset": reset,
        "status": _status(service, thread),
        "graph": service.graph_of(thread),
        "run": run and {"run_id": run.id, "status": run.status, "error": shapes.recent_error(thread, run)},
        **_refs(thread),  # Before the commits, so that none names a commit that is not sent.
    }
    commits = []
    for checkpoint in takewhile(lambda found: found.position > sent, thread.history(None)):
        commits.append(_commit(checkpoint))
        newest = max(newest, checkpoint.position)
    return tree | {"commits": commits[::-1], "cursor": ".".join(current._replace(newest=str(newest)))}


@route("GET /threads/{thread_id}/steps/{rev}")
def get_step(call: Call) -> Json:
    """One commit: its state, what made it, what changed, and what it waits for."""
    thread = call.thread()
    at = history.resolve(thread, call.param("rev"))
    status = history.status(thread, at)
    activity = thread.activity(at.commit.checkpoint_id, at.commit.namespace)
    committed = {id for child in activity.children for id in child.event_ids}
    return {
        "commit": _commit(at),
        "values": history.values(at),
        "events": history.view(at.events()),
        "pending": history.view(event for event in activity.events if event.id not in committed),
        "diff": history.view(history.diff(at.parent(), at)),
        "questions": history.view(status.questions),
        "errors": history.view(status.failures),
        "status": status.kind,
    }


@route("GET /threads/{thread_id}/diff")
def get_diff(call: Call, body: bodies.Comparison) -> Json:
    """What changed from revision `a` to revision `b`."""
    thread = call.thread()
    old, new = history.resolve(thread, body.a), history.resolve(thread, body.b)
    return {"a": _commit(old), "b": _commit(new), "diff": history.view(history.diff(old, new))}


@route("GET /threads/{thread_id}/blame")
def get_blame(call: Call, body: bodies.BlameQuery) -> Any:
    """Who wrote each key and list item."""
    at = history.resolve(call.thread(), body.rev)
    return history.view(history.blame(at, body.path))


@route("GET /threads/{thread_id}/graph")
def get_shape(call: Call) -> Any:
    """The thread's graph, or without its code the nodes and edges that its history shows."""
    thread = call.thread()
    if (name := call.service.graph_of(thread)) is not None:
        return call.service.graphs[name].get_graph().to_json()
    following: dict[str | None, Any] = {}
    edges: dict[tuple[str, str], None] = {}
    for checkpoint in thread.history(oldest_first=True):
        commit = checkpoint.commit
        following[commit.checkpoint_id] = nodes = list(dict.fromkeys(commit.next))
        if commit.source == "loop":
            sources = following.get(checkpoint.parent_id, ())
            edges.update({(source, target): None for source in sources for target in nodes or ["__end__"]})
    names = [*(node for nodes in following.values() for node in nodes), *(target for _, target in edges)]
    return {
        "nodes": [{"id": name} for name in dict.fromkeys(names)],
        "edges": [{"source": source, "target": target} for source, target in edges],
        "observed": True,
    }


@route("GET /threads/{thread_id}/plan")
def get_plan(call: Call, body: bodies.Revision) -> Json:
    """What running again from a revision would do, going by last time."""
    thread = call.thread()
    found = plan(thread, history.resolve(thread, body.rev))
    totals = {name: getattr(found, name) for name in ("seconds", "input_tokens", "output_tokens")}
    return {"text": str(found), **totals, **to_json(found)}


@route("POST /threads/{thread_id}/edit", "write")
def edit_fields(call: Call, body: bodies.Edit) -> Json:
    """Set fields exactly, in a new commit, and run nothing. The original stays."""
    thread = call.idle_thread()
    at = history.resolve(thread, body.rev)
    graph = call.service.graphs[call.service.required_graph(thread)]
    sets = [(tuple(one.path), one.value) for one in body.set]
    with callers_values():
        made = edit(
            graph, thread, at, sets=sets, as_node=body.as_node, actor=call.actor, message=body.message
        )
    return {
        "commit": _commit(thread.get(made["configurable"]["checkpoint_id"])),
        "branch": thread.summary().branch,
        "original": {"hash": at.hash, "branch": history.branch_of(thread, at)},
    }


@route("POST /threads/{thread_id}/checkout", "write")
def checkout(call: Call, body: bodies.Checkout) -> Json:
    """Move HEAD, so that the next run continues from a revision."""
    thread = call.idle_thread()
    history.checkout(thread, body.rev, actor=call.actor, message=body.message)
    return _refs(thread)


@route("GET /verify")
@route("GET /threads/{thread_id}/verify")
def verify(call: Call) -> Json:
    """Check every hash of a thread, or of the whole store."""
    name = call.thread().name if "thread_id" in call.request.path_params else None
    report = audit.verify(call.service.store, name, check_file=False)
    return {"ok": report.ok, **attrs.asdict(report)}
