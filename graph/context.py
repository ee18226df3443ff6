"""What code inside a node can reach without being handed it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .jobs import CURRENT, LANES, Job
from .types import Config, Runtime, StreamWriter


def _current(function: str) -> Job:
    if (job := CURRENT.get()) is None:
        raise RuntimeError(f"Called {function} outside of a runnable context: it works only inside a node")
    return job


def interrupt(value: Any, *, response_schema: Any = None) -> Any:
    """Ask a question and pause the run. Once `Command(resume=answer)` comes, the node starts over from its
    top, and this call returns the answer. A class given as `response_schema` validates it.
    """
    job = _current("interrupt")
    return job.run.root.dialogue.ask(job, value, response_schema)


@contextmanager
def question_scope(index: int) -> Iterator[None]:
    """Surround the `index`th of several things that a node does at once, such as calls of tools.

    Questions and subgraphs are told apart by their order. Within a scope they are counted apart from those
    of other scopes, so that an answer finds its question whichever thread gets there first.
    """
    token = LANES.set((*LANES.get(), index) if index else LANES.get())
    try:
        yield
    finally:
        LANES.reset(token)


def get_config() -> Config:
    return _current("get_config").config


def get_stream_writer() -> StreamWriter:
    """A function that sends its argument to the `custom` stream."""
    return _current("get_stream_writer").writer


def get_runtime(context_schema: type | None = None) -> Runtime[Any]:
    """The running node's `Runtime`. As in LangGraph, the argument is only for the reader."""
    return _current("get_runtime").runtime
