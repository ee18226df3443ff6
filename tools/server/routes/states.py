"""A thread's states: reading one, listing them, and editing one into a new one."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

from elsewhen.eventstore import Checkpoint

from ...editing import config_at
from .. import bodies, shapes
from ..routing import Call, Routes, callers_values
from ..shapes import Json

route = Routes()


@route("GET /threads/{thread_id}/state")
@route("POST /threads/{thread_id}/state/checkpoint")
def get_state(call: Call, body: bodies.StateQuery) -> Json:
    """The state at HEAD, or at a checkpoint."""
    thread = call.thread()
    return shapes.state_json(
        call.service, thread, body.find_in(thread) or thread.head(), subgraphs=body.subgraphs
    )


@route("GET /threads/{thread_id}/state/{checkpoint_id}")
def get_state_at(call: Call, body: bodies.StateQuery) -> Json:
    """The state at a checkpoint, named by its id or its hash."""
    return get_state(call, body.model_copy(update={"checkpoint_id": call.param("checkpoint_id")}))


@route("GET /threads/{thread_id}/history")
@route("POST /threads/{thread_id}/history")
def get_history(call: Call, body: bodies.HistoryQuery) -> list[Json]:
    """The states of every branch, newest first."""
    thread = call.thread()
    found: Iterable[Checkpoint]
    if body.checkpoint_id is not None:
        found = [thread.get(body.checkpoint_id, body.namespace or None)]
    else:
        before = body.before.checkpoint_id if isinstance(body.before, bodies.At) else body.before
        found = thread.history(body.namespace or "", before=thread.get(before) if before else None)
    if body.metadata:
        found = (at for at in found if shapes.contains(shapes.metadata_of(at), body.metadata))
    return shapes.states_json(call.service, thread, islice(found, body.limit))


@route("POST /threads/{thread_id}/state", "write")
def update_state(call: Call, body: bodies.StateUpdate) -> Json:
    """Write values through the reducers. At an earlier checkpoint this opens a branch."""
    thread = call.idle_thread()
    config = config_at(thread.name, body.find_in(thread), call.actor, body.message)
    graph = call.service.graphs[call.service.required_graph(thread)]
    with callers_values():
        made = graph.update_state(config, body.values, body.as_node)
    checkpoint = shapes.checkpoint_json(made)
    return {
        "checkpoint": checkpoint,
        "configurable": checkpoint,
        "checkpoint_id": made["configurable"]["checkpoint_id"],
    }
