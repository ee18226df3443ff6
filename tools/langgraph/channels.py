"""What LangGraph's channel names, task paths and task ids say about the graph, without its code."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import attrs
from langgraph.checkpoint.base import Checkpoint as TheirCheckpoint
from langgraph.checkpoint.serde.types import TASKS
from langgraph.constants import START
from xxhash import xxh3_128_hexdigest

_PULL, _PUSH = "__pregel_pull", "__pregel_push"
_TRIGGERS = ("branch:", "join:", "start:")
_USERS_OWN = ("__root__", "__end__", "__previous__")  # A bare state, and what an entrypoint gives and saves.
_NODE_IN_PATH = re.compile(rf"~{_PULL}, (.*?)(?:, \d{{10}}|, node_error_handler|$)|~{_PUSH}, (\d+)")


@lru_cache(maxsize=4096)
def is_state(channel: str) -> bool:
    """Whether a channel holds the user's data, and not LangGraph's scheduling."""
    if channel.startswith("__"):
        return channel in _USERS_OWN or not (channel.endswith("__") or channel.startswith("__pregel"))
    return not channel.startswith(_TRIGGERS)


def is_call(path: str) -> bool:
    """Whether a task is a `@task` that a node called, and so not one of the step's own."""
    return path.startswith(f"~{_PUSH}, ~")


@attrs.frozen(slots=False)
class Schedule:
    """The tasks that run next from a checkpoint."""

    sent: list[str]
    """The node of each `Send`."""
    triggered: list[str]
    versions: Mapping[str, Any]
    seen: Mapping[str, Mapping[str, Any]]

    @classmethod
    def of(cls, checkpoint: TheirCheckpoint) -> Schedule:
        values, versions = checkpoint["channel_values"], dict(checkpoint.get("channel_versions", ()))
        seen = checkpoint.get("versions_seen", {})
        triggered = set()
        for channel, value in values.items():
            if channel == START or (channel.startswith(_TRIGGERS) and _is_ready(channel, value)):
                node = channel.rpartition(":")[2]
                if channel in versions and seen.get(node, {}).get(channel) != versions[channel]:
                    triggered.add(node)
        sends: Any = values.get(TASKS) or checkpoint.get("pending_sends") or ()
        return cls([getattr(send, "node", "") for send in sends], sorted(triggered), versions, seen)

    @property
    def nodes(self) -> list[str]:
        return self.sent + self.triggered

    def ran_before(self, later: Schedule) -> list[str]:
        """The node of each task that ran between this checkpoint and a later one."""
        pulled = [
            node
            for node, seen in later.seen.items()
            if seen and seen != self.seen.get(node) and (node == START or is_state(node))
        ]
        return [node for node in self.sent if node in later.seen] + pulled

    def node_at(self, path: str) -> str | None:
        """The node that a task's path leads to. A `@task` counts as the node that called it."""
        if (found := _NODE_IN_PATH.search(path)) is None:
            return None
        if found[1] is not None:
            return found[1]
        return self.sent[int(found[2])] if int(found[2]) < len(self.sent) else None

    def task_nodes(self, namespace: str, checkpoint_id: str, step: int) -> dict[str, str]:
        """Each task's node by the digits of its id, which is a hash of where and why it runs."""
        try:
            seed = bytes.fromhex(checkpoint_id.replace("-", ""))
        except ValueError:
            return {}
        reasons = [(node, f"{_PUSH}{index}") for index, node in enumerate(self.sent)]
        for node in self.triggered:
            joins = sorted(c for c in self.versions if c.startswith("join:") and c.endswith(f":{node}"))
            reasons.append((node, "".join([_PULL, START if node == START else f"branch:to:{node}", *joins])))
        within = f"{namespace}|" if namespace else ""
        return {
            xxh3_128_hexdigest(seed + f"{within}{node}{step + 1}{node}{reason}".encode()): node
            for node, reason in reasons
        }


def _is_ready(trigger: str, value: Any) -> bool:
    if isinstance(value, list | tuple) and len(value) == 2 and isinstance(value[1], bool):  # A deferred node.
        value, released = value
        if not released:
            return False
    if not trigger.startswith("join:"):
        return True
    awaited = trigger.removeprefix("join:").rpartition(":")[0]
    return set("+".join(value).split("+")) == set(awaited.split("+"))
