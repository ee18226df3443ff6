"""Running, resuming, replaying and forking a graph of either engine, and what came of it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

import attrs

from elsewhen.eventstore import Checkpoint, NotFound, Refused, Store, StoreError, Thread, history

from .editing import Assignment, config_at, edit
from .loading import attach, engine_of, engine_types

NO_ANSWER: Any = object()
_DIFFERS_IN_EVERY_REPLY = ("id", "tool_call_id", "response_metadata", "usage_metadata", "additional_kwargs")


@attrs.frozen
class Comparison:
    """A new outcome beside the one that followed the same commit before."""

    branch: str
    original: Checkpoint
    changes: list[history.Change]
    """Messages are compared by what they say: their ids and the providers' metadata never repeat."""


@attrs.frozen
class Outcome:
    head: Checkpoint
    branch: str | None
    status: history.Status
    ran: list[str]
    reused: list[str]
    comparison: Comparison | None = None
    held: dict[str, str] = attrs.Factory(dict)
    """The nodes that the run paused before, with the effect that each would repeat."""
    error: Exception | None = None
    """What stopped the run, if anything did. The steps before it are stored."""


@attrs.frozen(kw_only=True)
class Runner:
    """Drives `graph`, a builder or a compiled graph, on `store`. Not for use inside an event loop."""

    graph: Any
    store: Store
    actor: str | None = None
    message: str | None = None
    context: Any = None
    configurable: Mapping[str, Any] = attrs.Factory(dict)
    recursion_limit: int | None = None
    reuse: bool = False
    repeat_effects: bool = False
    on_update: Callable[[str, Any], object] = lambda node, update: None
    """Told of each node's result as it comes. A subgraph's nodes are named like "outer/inner"."""

    def run(self, thread: str, input: Any) -> Outcome:
        """Give a new or existing thread new input."""
        return self._drive(self._app(self.store.find(thread)), thread, input)

    def resume(self, thread: str, answer: Any = NO_ANSWER, question: str | None = None) -> Outcome:
        """Continue from HEAD. `question`, the start of an id, says which of several gets the `answer`."""
        found = self.store.thread(thread)
        app, status = self._app(found), history.status(found)
        if answer is not NO_ANSWER:
            answers = {_question_id(status, question): answer}
            return self._drive(app, thread, engine_types(app).Command(resume=answers))
        if not status.next:
            raise Refused(
                f"thread {thread!r} is {status.kind}", "`run` gives it new input; `replay` runs steps again."
            )
        if status.kind == "waiting" and len(status.questions) >= len(status.next):
            raise Refused(f"thread {thread!r} is waiting for an answer", "Give one with --answer.")
        return self._drive(app, thread, None)

    def replay(self, thread: str, rev: str | Checkpoint) -> Outcome:
        """Execute again what follows `rev`, on a new branch."""
        found = self.store.thread(thread)
        start = _with_next(found, rev)
        original = _original(found, start)
        return self._drive(self._app(found), thread, None, start, original)

    def fork(
        self,
        thread: str,
        rev: str | Checkpoint,
        sets: Sequence[Assignment] = (),
        values: Mapping[str, Any] | None = None,
        as_node: str | None = None,
        *,
        run: bool = True,
    ) -> Outcome:
        """Edit the state at `rev`, as `edit` does, and continue from the edit unless `run` is false."""
        found = self.store.thread(thread)
        app, start = self._app(found), history.resolve(found, rev)
        original, length = _original(found, start), found.summary().length
        try:
            config = edit(app, found, start, sets, values, as_node, self.actor, self.message)
        except StoreError:
            raise
        except Exception as error:
            raise _refusal(error) from error
        edited = found.get(config["configurable"]["checkpoint_id"])
        if run and (edited.commit.next or edited.commit.namespace):
            return self._drive(app, thread, None, edited, original)
        return _outcome(found, length, original)

    def plan(self, thread: str, rev: str | Checkpoint) -> Any:
        """What a replay from `rev` would do, going by last time. Nothing runs."""
        found = self.store.thread(thread)
        return self._app(found).plan(config_at(thread, _with_next(found, rev)))

    def _app(self, thread: Thread | None) -> Any:
        engine = engine_of(self.graph)
        if thread is not None and (theirs := thread.as_found.engine) not in (None, engine):
            raise Refused(
                f"thread {thread.name!r} was run by the {theirs} engine, and this graph is {engine}'s",
                "Name the graph that ran it, or start a new thread.",
            )
        if self.reuse and engine == "langgraph":
            raise Refused("LangGraph's engine cannot reuse results", "Run it without --reuse.")
        return attach(self.graph, self.store)

    def _drive(
        self,
        app: Any,
        name: str,
        input: Any,
        start: Checkpoint | None = None,
        original: Checkpoint | None = None,
    ) -> Outcome:
        known = self.store.find(name)
        length, failure = known.as_found.length if known else 1, None
        try:
            asyncio.run(self._stream(app, input, config_at(name, start, self.actor, self.message)))
        except StoreError:
            raise
        except Exception as error:
            failure = error
        thread = self.store.find(name)
        if failure is not None and (thread is None or thread.as_found.length <= length):
            raise _refusal(failure) from failure
        return attrs.evolve(_outcome(self.store.thread(name), length, original), error=failure)

    async def _stream(self, app: Any, input: Any, config: dict[str, Any]) -> None:
        config["configurable"] = {**self.configurable, **config["configurable"]}
        if self.recursion_limit is not None:
            config["recursion_limit"] = self.recursion_limit
        ours = {"reuse": self.reuse, "repeat_effects": self.repeat_effects}
        options = {
            "context": self.context,
            "durability": "sync",
            **(ours if engine_of(app) == "elsewhen" else {}),
        }
        async for namespace, chunk in app.astream(
            input, config, stream_mode="updates", subgraphs=True, **options
        ):
            for node, update in chunk.items():
                if not node.startswith("__"):
                    self.on_update(history.subgraph_name("|".join([*namespace, node])), update)


def _refusal(error: Exception) -> Refused:
    return Refused(f"the graph refused, and nothing was stored: {type(error).__name__}: {error}")


def _with_next(thread: Thread, rev: str | Checkpoint) -> Checkpoint:
    start = history.resolve(thread, rev)
    if not start.commit.next:
        raise Refused(
            f"no node runs after {start.hash[:8]}", "Name an earlier commit, such as before:NODE or HEAD~1."
        )
    return start


def _question_id(status: history.Status, prefix: str | None) -> str | None:
    fitting = [asked.id for asked in status.questions if (asked.id or "").startswith(prefix or "")]
    if len(fitting) == 1:
        return fitting[0]
    if not status.questions:
        raise Refused(
            f"no question is open: the thread is {status.kind}", "Replay from before the node that asks."
        )
    choices = "".join(
        f"\n  {(asked.id or '')[:8]}  {asked.node}: {asked.value!r:.80}" for asked in status.questions
    )
    problem = "several questions are open" if fitting else f"no open question has the id {prefix!r}"
    raise NotFound(problem, f"Choose one with --question:{choices}")


def _original(thread: Thread, start: Checkpoint) -> Checkpoint | None:
    """Where the run that went on from `start` ended: on HEAD's branch if it passes there, else the oldest."""
    root = thread.get(start.commit.enclosing[""], "") if start.commit.namespace else start
    head, *others = history.all_tips(thread)
    for tip in (head, *sorted(others, key=lambda tip: tip.position)):
        end: Checkpoint | None = tip
        for checkpoint, parent in history.with_parents(tip):
            if parent is None or parent.position < root.position:
                break
            if checkpoint.commit.source == "input" and parent.id != root.id:
                end = parent  # Later turns of a chat are not what a replay repeats.
            if parent.id == root.id:
                return end
    return None


def _outcome(thread: Thread, length: int, original: Checkpoint | None) -> Outcome:
    """What was added after the thread's first `length` records."""
    head = history.resolve(thread)
    entries = takewhile(lambda entry: entry.depth or entry.checkpoint.position > length, history.log(thread))
    events = [recorded for entry in entries for recorded in reversed(entry.checkpoint.events())][::-1]
    events += thread.activity(head.commit.checkpoint_id).events
    ran, reused = list[str](), list[str]()
    for recorded in events:
        event = recorded.event
        if event.kind == "write" and recorded.position > length:
            name = history.subgraph_name("|".join(filter(None, (event.namespace, event.node))))
            (reused if event.follows else ran).append(name)
    comparison = None
    if original is not None:
        comparison = Comparison(_branch_of(thread, original), original, _differences(original, head))
    return Outcome(head, thread.summary().branch, history.status(thread), ran, reused, comparison)


def _branch_of(thread: Thread, checkpoint: Checkpoint) -> str:
    branches = sorted((ref for ref in thread.refs() if ref.kind == "branch"), key=lambda ref: ref.address)
    return next(
        ref.name
        for ref in branches
        for found in takewhile(
            lambda one: one.position >= checkpoint.position, history.ancestry(thread.target(ref))
        )
        if found.id == checkpoint.id
    )


def _differences(original: Checkpoint, new: Checkpoint) -> list[history.Change]:
    keys = history.changed_keys(original, new)
    sides = (
        {key: _as_said(history.value_at(side, [key])) for key in keys if key in side.state()}
        for side in (original, new)
    )
    return history.diff_values(*sides)


def _as_said(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_said(item) for item in value]
    if not isinstance(value, dict):
        return value
    if history.is_message(value) or value.get("type") == "tool_call":
        value = {key: None if key in _DIFFERS_IN_EVERY_REPLY else item for key, item in value.items()}
    return {key: _as_said(item) for key, item in value.items()}
