"""Reading the config of a call, and writing the config of a checkpoint."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from elsewhen.eventstore import NOTHING, Checkpoint

from .types import Config

JOB = "__elsewhen_job"
"""The key in `configurable` through which a graph that is called inside a node finds its caller."""

_COORDINATES = ("thread_id", "checkpoint_id", "checkpoint_ns", "checkpoint_map")
_OPTIONS = frozenset(
    (
        "configurable",
        "metadata",
        "tags",
        "callbacks",
        "recursion_limit",
        "max_concurrency",
        "run_id",
        "run_name",
    )
)
_CREDENTIAL = re.compile(
    r"(api_?key|(secret|access|private)_?key|secret|password|token|authorization)$", re.I
)


def merged(*configs: Mapping[str, Any] | None) -> Config:
    """A new config in which later ones win. As in LangChain, an unknown key counts as `configurable`."""
    result: Config = {"configurable": {}, "metadata": {}}
    for config in configs:
        for key, value in (config or NOTHING).items():
            if value is None:
                continue
            if key in ("configurable", "metadata"):
                result[key].update(value)
            elif key == "tags":
                result[key] = list(dict.fromkeys([*result.get(key, ()), *value]))
            elif key == "callbacks" and key in result:
                result[key] = _all_callbacks(result[key], value)
            else:
                (result if key in _OPTIONS else result["configurable"])[key] = value
    return result


def _all_callbacks(first: Any, second: Any) -> Any:
    if isinstance(first, list) and isinstance(second, list):
        return [*first, *(handler for handler in second if handler not in first)]
    manager, others = (second, first) if isinstance(first, list) else (first, second)
    if not isinstance(others, list):
        return second  # The inner manager was made from the outer one.
    manager = manager.copy()
    for handler in others:
        manager.add_handler(handler)
    return manager


def thread_name(config: Config) -> str:
    if (name := config["configurable"].get("thread_id")) is None:
        raise ValueError(
            "Checkpointer requires a 'thread_id' among the 'configurable' keys: "
            'pass a config such as {"configurable": {"thread_id": "1"}}'
        )
    return str(name)


def checkpoint_name(config: Config) -> str | None:
    """The checkpoint id or commit hash that the config names."""
    name = config["configurable"].get("checkpoint_id")
    return str(name) if name else None


def config_of(thread: str, namespace: str, checkpoint_id: str, enclosing: Mapping[str, str]) -> Config:
    configurable: Config = {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}
    if enclosing:
        configurable["checkpoint_map"] = {**enclosing, namespace: checkpoint_id}
    return {"configurable": configurable}


def config_at(thread: str, checkpoint: Checkpoint) -> Config:
    commit = checkpoint.commit
    return config_of(thread, commit.namespace, commit.checkpoint_id, commit.enclosing)


def stored_metadata(config: Config) -> dict[str, Any]:
    """The caller's scalars, as LangGraph picks them, but never a credential: history cannot be rewritten."""
    settings = {
        key: value for key, value in config["configurable"].items() if not _CREDENTIAL.search(str(key))
    }
    return {
        key: value
        for key, value in (settings | config["metadata"]).items()
        if isinstance(key, str) and isinstance(value, str | int | float)
        if key not in _COORDINATES and not key.startswith(("__", "langgraph_"))
    }


def run_id_of(config: Config) -> str | None:
    run_id = config.get("run_id") or config["metadata"].get("run_id") or config["configurable"].get("run_id")
    return None if run_id is None else str(run_id)
