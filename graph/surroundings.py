"""The config and the `Runtime` that a task's node and routers are given."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from elsewhen.eventstore import NOTHING

from .configs import JOB
from .timeouts import stir
from .types import Config, ExecutionInfo, Runtime

if TYPE_CHECKING:
    from .jobs import Job


def task_config(job: Job) -> Config:
    base, cursor = job.run.config, job.run.cursor
    config = {key: value for key, value in base.items() if key not in ("run_id", "run_name")}
    config["configurable"] = base["configurable"] | {
        "checkpoint_map": {**cursor.enclosing, cursor.namespace: cursor.checkpoint_id},
        "checkpoint_id": None,
        "checkpoint_ns": job.namespace,
        JOB: job,
    }
    config["metadata"] = base["metadata"] | {
        **({"thread_id": thread} if (thread := base["configurable"].get("thread_id")) else NOTHING),
        "langgraph_step": job.step,
        "langgraph_node": job.name,
        "langgraph_triggers": job.triggers,
        "langgraph_path": (*job.task.path, "node_error_handler", False) if job.fault else job.task.path,
        "langgraph_checkpoint_ns": job.namespace,
        **(job.node.metadata if job.node else NOTHING),
    }
    return config


def task_runtime(job: Job) -> Runtime[Any]:
    run, thread = job.run, job.run.config["configurable"].get("thread_id")
    info = ExecutionInfo(
        run.cursor.checkpoint_id,
        job.namespace,
        job.task.id,
        None if thread is None else str(thread),
        run.run_id,
        job.attempt,
        job.started / 1e6,
    )
    key = job.task.key if job.node and job.node.effects else None
    return Runtime(
        context=run.context,
        stream_writer=job.writer,
        heartbeat=partial(stir, job, True),
        execution_info=info,
        idempotency_key=key,
    )
