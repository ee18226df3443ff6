"""One engine running one design, and what can be observed of it, without ids and times."""

import asyncio
import importlib
from types import SimpleNamespace

from .designs import World, build

_MODULES = ("types", "graph", "errors", "config", "runtime", "prebuilt", "checkpoint.memory")
LANGGRAPH = SimpleNamespace()
"""LangGraph's names in one namespace, as `elsewhen.graph` has them."""
for _module in _MODULES:
    vars(LANGGRAPH).update(vars(importlib.import_module(f"langgraph.{_module}")))

HEAD = {"configurable": {"thread_id": "t"}}


class Side:
    def __init__(self, api, design, asynchronous=False):
        self.api, self.asynchronous, self.world = api, asynchronous, World()
        self.app = build(design, api, self.world, api.InMemorySaver(), asynchronous)
        self.durability, self._snapshots = design.durability, None

    def call(self, method, *args, **kwargs):
        """The result of a method or of its async twin; a list for those that yield."""
        yields = method in ("stream", "get_state_history")
        if not method.startswith("get_"):
            self._snapshots = None
        if not self.asynchronous:
            result = getattr(self.app, method)(*args, **kwargs)
            return list(result) if yields else result

        async def twin():
            result = getattr(self.app, f"a{method}")(*args, **kwargs)
            return [item async for item in result] if yields else await result

        return asyncio.run(twin())

    def snapshots(self):
        """Oldest first, so that a checkpoint keeps its index."""
        if self._snapshots is None:
            self._snapshots = self.call("get_state_history", HEAD)[::-1]
        return self._snapshots

    def config(self, at):
        """`at` is None for the head, an index into the history, or a config."""
        return self.snapshots()[at].config if isinstance(at, int) else at or HEAD

    def inside(self):
        """The history of the innermost subgraph that the head's only task waits for, oldest first."""
        snapshot, namespace = self.call("get_state", HEAD, subgraphs=True), ""
        while len(snapshot.tasks) == 1 and (snapshot := snapshot.tasks[0].state):
            namespace = snapshot.config["configurable"]["checkpoint_ns"]
        config = {"configurable": {**HEAD["configurable"], "checkpoint_ns": namespace}}
        return self.call("get_state_history", config)[::-1] if namespace else []

    def run(self, input, at=None, streamed=False):
        """What the caller saw and which nodes were called. Parallel tasks may finish in any order."""
        self.world.calls.clear()
        config = {**self.config(at), "recursion_limit": 40}
        options = {"durability": self.durability}
        try:
            if streamed:
                modes = {
                    "stream_mode": ["values", "updates", "custom", "tasks", "checkpoints"],
                    "subgraphs": True,
                }
                seen = _by_source(self.call("stream", input, config, **modes, **options))
            else:
                seen = plain(self.call("invoke", input, config, **options))
        except Exception as error:
            return {"error": type(error).__name__}
        return {"seen": seen, "calls": sorted(self.world.calls)}

    def edit(self, values, at, as_node):
        self.call("update_state", self.config(at), values, as_node)

    def questions(self):
        """The open ones, in an order that both engines share."""
        tasks = self.call("get_state", HEAD).tasks
        waiting = [question for task in tasks if task.result is None for question in task.interrupts]
        return sorted(waiting, key=lambda question: question.value)

    def history(self):
        snapshots = self.snapshots()
        index = {_id(snapshot.config): number for number, snapshot in enumerate(snapshots)}
        return [{"parent": index.get(_id(each.parent_config)), **describe(each)} for each in snapshots]

    def head(self):
        return describe(self.call("get_state", HEAD, subgraphs=True))


def describe(snapshot):
    return {
        "values": snapshot.values,
        "source": (snapshot.metadata or {}).get("source"),
        "step": (snapshot.metadata or {}).get("step"),
        "next": snapshot.next,
        "tasks": [
            {
                "name": task.name,
                "path": task.path,
                "result": task.result,
                "questions": _questions(task),
                "inner": describe(task.state) if hasattr(task.state, "next") else bool(task.state),
            }
            for task in snapshot.tasks
        ],
    }


def _questions(task):
    """Which one a subgraph's finished task still lists differs (docs/from-langgraph.md)."""
    asked = sorted(question.value for question in task.interrupts)
    return bool(asked) if task.state and task.result is not None else asked


def plain(chunk):
    if isinstance(chunk, dict) and "__interrupt__" in chunk:
        return {**chunk, "__interrupt__": sorted(question.value for question in chunk["__interrupt__"])}
    return chunk


def _id(config):
    return config and config["configurable"]["checkpoint_id"]


def _by_source(chunks):
    """The root's values and checkpoints in order; everything else as a sorted list."""
    ordered, others = [], []
    for namespace, mode, chunk in chunks:
        if mode == "tasks" and chunk.get("result") == {} and not chunk["interrupts"]:
            continue  # A task whose subgraph stopped at a breakpoint; LangGraph reports no end for it.
        shown = _SHOWN.get(mode, plain)(chunk)
        if "__interrupt__" in chunk:  # The values beside it depend on which siblings had finished.
            shown = {"__interrupt__": shown["__interrupt__"]}
        if mode in ("values", "checkpoints") and not namespace and "__interrupt__" not in chunk:
            ordered.append(shown)
        else:
            path = [part.partition(":")[0] for part in namespace]
            others.append(repr((path, mode, sorted(shown.items()))))
    return {"ordered": ordered, "others": sorted(others)}


_SHOWN = {
    "tasks": lambda task: {
        **{key: task[key] for key in ("name", "input", "result") if key in task},
        "questions": sorted(question["value"] for question in task.get("interrupts", ())),
    },
    "checkpoints": lambda checkpoint: {
        **{key: checkpoint[key] for key in ("values", "next")},
        **{key: checkpoint["metadata"][key] for key in ("source", "step")},
    },
}
