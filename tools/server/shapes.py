"""Threads, states and runs as the LangGraph API shows them. These read the store."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from elsewhen.eventstore import Checkpoint, Thread, UnknownClass, decode, history, to_json

from ..editing import config_at
from .execution import INTERRUPT
from .records import Run
from .service import Service, assistant_id

Json = dict[str, Any]

_THREAD_STATUS = {"waiting": "interrupted", "paused": "interrupted", "failed": "error"}


def moment(microseconds: int) -> str:
    return datetime.fromtimestamp(microseconds / 1e6, UTC).isoformat(timespec="microseconds")


def contains(whole: Any, part: Any) -> bool:
    """Whether JSON data has all that a filter asks for."""
    if isinstance(whole, dict) and isinstance(part, dict):
        return all(key in whole and contains(whole[key], wanted) for key, wanted in part.items())
    return bool(to_json(whole) == part)


def selected(items: Iterable[Json], fields: list[str]) -> list[Json]:
    return [{key: item[key] for key in fields if key in item} if fields else item for item in items]


def run_json(thread: Thread, run: Run) -> Json:
    return {
        "run_id": run.id,
        "thread_id": thread.name,
        "assistant_id": assistant_id(run.graph),
        "created_at": moment(run.created),
        "updated_at": moment(run.updated),
        "status": run.status,
        "metadata": run.metadata,
        "multitask_strategy": run.strategy,
        "kwargs": run.request,
        "error": run.error,
    }


def recent_error(thread: Thread, last: Run | None) -> dict[str, str] | None:
    """The last run's error, unless the thread was taken further without a server."""
    if last is None or last.error is None:
        return None
    head = thread.head(thread.as_found)
    is_recent = head is None or head.hash in (last.start, last.end) or head.commit.run_id == last.id
    return last.error if is_recent else None


def thread_status(service: Service, thread: Thread) -> str:
    return _status_and_last_run(service, thread)[0]


def _status_and_last_run(service: Service, thread: Thread) -> tuple[str, Run | None]:
    kind, log = history.status(thread).kind, service.log(thread)
    if log.was_busy(last := log.last()):
        return "busy", last
    return "error" if recent_error(thread, last) else _THREAD_STATUS.get(kind, "idle"), last


def changed(thread: Thread) -> int:
    """When anything of a thread last changed, its metadata and its runs' records included."""
    return next((entry.time for _, entry in thread.entries()), thread.as_found.updated)


def thread_json(service: Service, thread: Thread) -> Json:
    head = thread.head(summary := thread.as_found)
    state = state_json(service, thread, head)
    status, last = _status_and_last_run(service, thread)
    return {
        "thread_id": thread.name,
        "created_at": moment(summary.created),
        "updated_at": moment(changed(thread)),
        "state_updated_at": moment(summary.updated),
        "metadata": service.metadata(thread, last),
        "config": {},
        "status": status,
        "values": head and state["values"],
        "interrupts": {task["id"]: task["interrupts"] for task in state["tasks"] if task["interrupts"]},
        "error": recent_error(thread, last),
    }


def result_json(service: Service, thread: Thread, run: Run) -> Any:
    """What a finished run gives those who waited for it."""
    if run.error is not None:
        return {"__error__": run.error}
    state = state_json(service, thread, thread.get(run.end) if run.end else None)
    return {**state["values"], INTERRUPT: state["interrupts"]} if state["interrupts"] else state["values"]


def state_json(service: Service, thread: Thread, at: Checkpoint | None, *, subgraphs: bool = False) -> Json:
    return states_json(service, thread, [at], subgraphs=subgraphs)[0]


def states_json(
    service: Service, thread: Thread, checkpoints: Iterable[Checkpoint | None], *, subgraphs: bool = False
) -> list[Json]:
    """From the thread's graph, which knows its tasks. Without it, from the store alone."""
    graph = service.graphs.get(service.graph_of(thread) or "")

    def state(at: Checkpoint | None) -> Json:
        if at is None:
            return _state({}, [], [], None, None, None, None)
        if graph is None:
            return _stored_state(thread, at)
        # LangGraph counts a finished task of an unfinished step only if it is asked for the latest state.
        config = config_at(thread.name, None if at.head_of else at)
        try:
            snapshot = graph.get_state(config, subgraphs=subgraphs)
        except UnknownClass:
            return _stored_state(thread, at)
        return _snapshot(snapshot)

    return [state(at) for at in checkpoints]


def metadata_of(at: Checkpoint) -> Json:
    commit = at.commit
    own = {"source": commit.source, "step": commit.step, "parents": dict(commit.enclosing)}
    who = {"run_id": commit.run_id, "actor": commit.actor, "message": commit.message}
    given = decode(commit.metadata) if commit.metadata else {}
    return {**given, **own, **{key: value for key, value in who.items() if value is not None}}


def checkpoint_json(config: Json | None) -> Json | None:
    if not config:
        return None
    return {key: config["configurable"].get(key) for key in ("thread_id", "checkpoint_ns", "checkpoint_id")}


def _state(
    values: Any,
    next: Iterable[str],
    tasks: list[Json],
    metadata: Json | None,
    created_at: str | None,
    config: Json | None,
    parent_config: Json | None,
) -> Json:
    checkpoint, parent = checkpoint_json(config), checkpoint_json(parent_config)
    return {
        "values": values,
        "next": list(next),
        "tasks": tasks,
        "interrupts": [question for task in tasks for question in task["interrupts"]],
        "metadata": metadata,
        "created_at": created_at,
        "checkpoint": checkpoint,
        "parent_checkpoint": parent,
        "checkpoint_id": checkpoint and checkpoint["checkpoint_id"],
        "parent_checkpoint_id": parent and parent["checkpoint_id"],
    }


def _snapshot(snapshot: Any) -> Json:
    return _state(
        snapshot.values,
        snapshot.next,
        [_task(task) for task in snapshot.tasks],
        snapshot.metadata,
        snapshot.created_at,
        snapshot.config,
        snapshot.parent_config,
    )


def _task(task: Any) -> Json:
    opened = task.state is not None and not isinstance(task.state, dict)
    return {
        "id": task.id,
        "name": task.name,
        "path": task.path,
        "error": task.error if task.error is None or isinstance(task.error, str) else repr(task.error),
        "interrupts": list(task.interrupts),
        "checkpoint": None if opened else checkpoint_json(task.state),
        "state": _snapshot(task.state) if opened else None,
        "result": task.result,
    }


def _stored_state(thread: Thread, at: Checkpoint) -> Json:
    commit, status = at.commit, history.status(thread, at)

    def concerns(item: Any, node: str) -> bool:
        """Whether a question or failure is that node's, or comes from a subgraph within it."""
        within = item.namespace.removeprefix(commit.namespace).lstrip("|").partition(":")[0]
        return bool((within or item.node) == node)

    tasks = [
        {
            "id": node,
            "name": node,
            "path": [],
            "error": next((found.error for found in status.failures if concerns(found, node)), None),
            "interrupts": [{"id": q.id, "value": q.value} for q in status.questions if concerns(q, node)],
            "checkpoint": None,
            "state": None,
            "result": None,
        }
        for node in dict.fromkeys(commit.next)
    ]
    return _state(
        history.values(at),
        commit.next,
        tasks,
        metadata_of(at),
        moment(commit.time),
        config := config_at(thread.name, at),
        {"configurable": config["configurable"] | {"checkpoint_id": at.parent_id}} if at.parent_id else None,
    )
