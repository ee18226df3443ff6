"""Where a subgraph's commits are.

A task's namespace is its graph's, then `|node:task id`. The first graph that the task calls uses that name,
the next adds `|1`, and so on. A persistent subgraph leaves out ids and numbers, so that all its calls meet.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile

from elsewhen.eventstore import Checkpoint, NotFound, Thread

from .agenda import Agenda, Task


def task_namespace(namespace: str, task: Task) -> str:
    return f"{namespace}|{task.node}:{task.id}" if namespace else f"{task.node}:{task.id}"


def node_path(namespace: str) -> str:
    """Only the names of the nodes."""
    return "|".join(
        part.partition(":")[0] for part in namespace.split("|") if ":" in part or not part.isdigit()
    )


def within(at: Checkpoint) -> dict[str, str]:
    """The `enclosing` of a subgraph that a task of `at` calls."""
    return {**at.commit.enclosing, at.commit.namespace: at.commit.checkpoint_id}


def call_of(checkpoint: Checkpoint) -> str:
    """The name of the call that made a subgraph's commit."""
    return Agenda.of(checkpoint).caller or checkpoint.commit.namespace


def caller_of(parent: Checkpoint, child: Checkpoint) -> str | None:
    """The id of the task that called the graph of `child`, if that task is of the graph of `parent`."""
    if len(child.commit.enclosing) != len(parent.commit.enclosing) + 1:
        return None
    call, namespace = call_of(child), parent.commit.namespace
    if not call.startswith(namespace):
        return None
    return call.removeprefix(namespace).lstrip("|").partition("|")[0].partition(":")[2] or None


def _since(thread: Thread, at: Checkpoint, namespace: str | None = None) -> Iterator[Checkpoint]:
    """The commits made after `at`, newest first."""
    return takewhile(lambda later: later.position > at.position, thread.history(namespace))


def find_call(thread: Thread, parent: Checkpoint, call: str) -> Checkpoint | None:
    """The latest commit that this call has made while `parent` waited for it."""
    for namespace in (call, node_path(call)):
        for child in _since(thread, parent, namespace):
            waited_at = child.commit.enclosing.get(parent.commit.namespace)
            if waited_at == parent.commit.checkpoint_id and call_of(child) == call:
                return child
    return None


def calls_at(thread: Thread, parent: Checkpoint) -> dict[str, list[Checkpoint]]:
    """By task id, the latest commit of each graph that the tasks of `parent` have called."""
    latest: dict[str, Checkpoint] = {}
    enclosing = within(parent)
    for child in _since(thread, parent):
        if child.commit.enclosing == enclosing:
            latest.setdefault(call_of(child), child)
    calls = defaultdict(list)
    for child in latest.values():
        calls[caller_of(parent, child) or ""].append(child)
    return calls


def reached(thread: Thread, at: Checkpoint) -> dict[str, str]:
    """How far the unfinished step of a root checkpoint has taken persistent subgraphs, at any depth."""
    if not at.commit.next or at.position == thread.as_found.length or thread.has_children(at):
        return {}
    latest: dict[str, str] = {}
    for child in _since(thread, at):
        commit = child.commit
        if commit.enclosing.get("") == at.commit.checkpoint_id and ":" not in commit.namespace:
            latest.setdefault(commit.namespace, commit.checkpoint_id)
    return latest


def chain_to(thread: Thread, checkpoint: Checkpoint) -> list[Checkpoint]:
    """The checkpoints that wait for `checkpoint`, from the root inwards, and then itself."""
    own = checkpoint.commit.namespace
    # LangGraph lists a replayed commit's own namespace, and those within it, among its parents.
    outer = {name: id for name, id in checkpoint.commit.enclosing.items() if not name.startswith(own)}
    enclosing = [thread.get(id, name) for name, id in outer.items()]
    return [*sorted(enclosing, key=lambda at: len(at.commit.enclosing)), checkpoint]


def named_checkpoint(thread: Thread | None, thread_name: str, name: str) -> Checkpoint:
    if thread is None:
        raise NotFound(f"there is no thread {thread_name!r}, and so no checkpoint {name!r} in it")
    return thread.get(name)


def current(thread: Thread, namespace: str) -> Checkpoint | None:
    """Where a namespace stands in a thread that was just found. HEAD decides for a persistent subgraph."""
    if ":" in namespace:
        return thread.latest(namespace)
    head = thread.head(thread.as_found)
    return _persistent_at(thread, head, namespace) if head and namespace else head


def _persistent_at(thread: Thread, at: Checkpoint, namespace: str) -> Checkpoint | None:
    children = [child for calls in calls_at(thread, at).values() for child in calls]
    for child in sorted(children, key=lambda child: child.position, reverse=True):
        if child.commit.namespace == namespace and call_of(child) != namespace:
            return child
        if namespace.startswith(node_path(child.commit.namespace) + "|"):
            return _persistent_at(thread, child, namespace)
    id = at.commit.subgraphs.get(namespace)
    return None if id is None else thread.get(id, namespace)
