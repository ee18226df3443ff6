"""Where a run has to start, so that LangGraph does not drop an edit made inside a subgraph."""

from __future__ import annotations

from elsewhen.eventstore import Checkpoint, Refused, Thread, history


def starting_point(thread: Thread, wanted: Checkpoint) -> Checkpoint | None:
    """The checkpoint to give the engine for it to go on from `wanted`. None stands for HEAD.

    Given one in a subgraph that does not persist, LangGraph starts that subgraph over. It goes on only from
    the step at which the thread is paused, and only if it is given no checkpoint.
    """
    if wanted.commit.engine != "langgraph" or ":" not in wanted.commit.namespace:
        return wanted
    if _is_paused_at(thread, wanted):
        return None
    raise Refused(
        f"LangGraph would start the subgraph over, and not continue from {wanted.hash[:8]} inside it",
        f"Start from {history.outermost(thread, wanted).hash[:8]}, in the main graph.",
    )


def _is_paused_at(thread: Thread, inner: Checkpoint) -> bool:
    head, latest = history.resolve(thread).commit, thread.latest(inner.commit.namespace)
    is_open = (
        inner.commit.enclosing[""] == head.checkpoint_id and not thread.activity(head.checkpoint_id).children
    )
    return is_open and latest is not None and latest.id == inner.id
