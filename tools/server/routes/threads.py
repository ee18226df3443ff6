"""Threads: making, finding, copying and deleting them."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from starlette.responses import Response

from elsewhen.eventstore import ConflictError, Thread, copy_thread, erase_thread, history

from ...editing import config_at
from ...loading import engine_types
from .. import bodies, shapes
from ..routing import Call, Routes, callers_values, reply
from ..service import METADATA, Service
from ..shapes import Json

route = Routes()


@route("POST /threads", "write")
def create_thread(call: Call, body: bodies.NewThread) -> Json:
    """Create a thread, under any name."""
    service, name = call.service, body.thread_id or str(uuid.uuid4())
    if body.supersteps:
        graph_id = service.graph_name(str(body.metadata.get("graph_id")))
    existed = service.store.find(name) is not None
    thread = service.store.thread(name, create=True)
    if not existed and (body.metadata or body.thread_id):
        try:
            thread.set_note(METADATA, body.metadata, version=0)
        except ConflictError:  # Two requests created it at once, and the other one won.
            existed = True
    if existed and body.if_exists == "raise":
        raise ConflictError(f"thread {name!r} already exists", 'if_exists="do_nothing" returns it instead.')
    if body.supersteps and not existed:
        graph = service.graphs[graph_id]
        update = engine_types(graph).StateUpdate
        steps = [[update(one.values, one.as_node) for one in step.updates] for step in body.supersteps]
        try:
            with callers_values():
                graph.bulk_update_state(config_at(name, actor=call.actor), steps)
        except Exception:
            erase_thread(thread, actor=call.actor, message="its first steps were refused")
            raise
    return shapes.thread_json(service, service.thread(name))


def _matching(service: Service, body: bodies.ThreadSearch) -> Iterator[Thread]:
    def matches(thread: Thread) -> bool:
        if body.metadata:
            metadata = service.metadata(thread, service.log(thread).last())
            if not shapes.contains(metadata, body.metadata):
                return False
        if body.values and not (
            (head := thread.head()) and shapes.contains(history.values(head), body.values)
        ):
            return False
        return body.status is None or body.status == shapes.thread_status(service, thread)

    orders: dict[str, Callable[[Thread], Any]] = {
        "thread_id": lambda thread: thread.name,
        "created_at": lambda thread: thread.as_found.created,
        "state_updated_at": lambda thread: thread.as_found.updated,
        "updated_at": shapes.changed,
        "status": lambda thread: shapes.thread_status(service, thread),
    }
    find = service.store.find
    threads = service.store.threads() if body.ids is None else map(find, set(body.ids))
    ranked = service.each(threads, lambda thread: (orders[body.sort_by](thread), thread.name))
    in_order = (find(name) for _, name in sorted(ranked, reverse=body.sort_order == "desc"))
    return filter(None, service.each(in_order, lambda thread: thread if matches(thread) else None))


@route("POST /threads/search")
def search_threads(call: Call, body: bodies.ThreadSearch) -> Response:
    """Find threads by metadata, values or status."""
    end = body.offset + body.limit
    found = list(islice(_matching(call.service, body), body.offset, end + 1))
    page = call.service.each(found[: body.limit], partial(shapes.thread_json, call.service))
    more = {"X-Pagination-Next": str(end)} if len(found) > body.limit else None
    return reply(shapes.selected(page, body.select), headers=more)


@route("POST /threads/count")
def count_threads(call: Call, body: bodies.ThreadSearch) -> int:
    """Count the threads that a search would find."""
    return sum(1 for _ in _matching(call.service, body))


@route("GET /threads/{thread_id}")
def get_thread(call: Call) -> Json:
    """A thread, with its status and latest values."""
    return shapes.thread_json(call.service, call.thread())


@route("PATCH /threads/{thread_id}", "write")
def patch_thread(call: Call, body: bodies.ThreadPatch) -> Json | None:
    """Merge keys into a thread's metadata."""
    thread = call.thread()
    while True:
        note = thread.note(METADATA)
        metadata, version = (note.value, note.version) if note else ({}, 0)
        with suppress(ConflictError):
            thread.set_note(METADATA, metadata | body.metadata, version=version)
            break
    return None if call.request.headers.get("prefer") == "return=minimal" else get_thread(call)


@route("POST /threads/{thread_id}/copy", "write")
def copy(call: Call) -> Json:
    """Copy a thread, with all its branches, under a new name."""
    service, source = call.service, call.thread()
    copied = copy_thread(source, str(uuid.uuid4()), actor=call.actor)
    copied.set_note(METADATA, service.metadata(source, service.log(source).last()))
    return shapes.thread_json(service, service.thread(copied.name))


@route("DELETE /threads/{thread_id}", "write")
def delete_thread(call: Call) -> None:
    """Erase a thread, which stops its runs. The journal records who did."""
    erase_thread(call.thread(), actor=call.actor, message="deleted over HTTP")
