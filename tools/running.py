"""Running, resuming, replaying and forking a graph of either engine."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from elsewhen.eventstore import Checkpoint, NotFound, Refused, Store, StoreError, Thread, history

from .editing import Assignment, config_at, edit
from .loading import attach, engine_of, engine_types
from .outcomes import Outcome, original_end, original_of_head, outcome_since
from .starting import starting_point

NO_ANSWER: Any = object()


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
        app, status, original = self._app(found), history.status(found), original_of_head(found)
        if answer is not NO_ANSWER:
            answers = {_question_id(status, question): answer}
            return self._drive(app, thread, engine_types(app).Command(resume=answers), original=original)
        if not status.next:
            raise Refused(
                f"thread {thread!r} is {status.kind}", "`run` gives it new input; `replay` runs steps again."
            )
        if status.kind == "waiting" and len(status.questions) >= len(status.next):
            raise Refused(f"thread {thread!r} is waiting for an answer", "Give one with --answer.")
        return self._drive(app, thread, None, original=original)

    def replay(self, thread: str, rev: str | Checkpoint) -> Outcome:
        """Execute again what follows `rev`, on a new branch."""
        found = self.store.thread(thread)
        if not (start := history.resolve(found, rev)).commit.next:
            hint = "Name an earlier commit, such as before:NODE or HEAD~1."
            raise Refused(f"no node runs after {start.hash[:8]}", hint)
        app, original = self._app(found), original_end(found, rev)
        return self._drive(app, thread, None, starting_point(found, start), original)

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
        original, length = original_end(found, rev), found.summary().length
        try:
            config = edit(app, found, start, sets, values, as_node, self.actor, self.message)
        except StoreError:
            raise
        except Exception as error:
            raise _refusal(error) from error
        edited = found.get(config["configurable"]["checkpoint_id"])
        if run and (edited.commit.next or edited.commit.namespace):
            return self._drive(app, thread, None, starting_point(found, edited), original, length)
        return outcome_since(found, length, original)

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
        length: int | None = None,
    ) -> Outcome:
        """`length` is that of the thread before this operation, if it has already added an edit."""
        known, failure, pauses = self.store.find(name), None, {}
        length = length or (known.as_found.length if known else 1)
        try:
            pauses = asyncio.run(self._stream(app, input, config_at(name, start, self.actor, self.message)))
        except StoreError:
            raise
        except Exception as error:
            failure = error
        thread = self.store.find(name)
        if failure is not None and (thread is None or thread.as_found.length <= length):
            raise _refusal(failure) from failure
        outcome = outcome_since(self.store.thread(name), length, original)
        asked = {question.id for question in outcome.status.questions}
        held = [str(reason) for id, reason in pauses.items() if id not in asked]
        return attrs.evolve(outcome, held=held, error=failure)

    async def _stream(self, app: Any, input: Any, config: dict[str, Any]) -> dict[str, Any]:
        """Returns the value of each interrupt, by id."""
        pauses: dict[str, Any] = {}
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
                if node == "__interrupt__":
                    pauses |= {pause.id: pause.value for pause in update}
                elif not node.startswith("__"):
                    self.on_update(history.subgraph_name("|".join([*namespace, node])), update)
        return pauses


def _refusal(error: Exception) -> Refused:
    return Refused(f"the graph refused, and nothing was stored: {type(error).__name__}: {error}")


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
