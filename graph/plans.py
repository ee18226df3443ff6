"""What running again from a checkpoint would cost, judged by what followed it last time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import attrs

from elsewhen.eventstore import Checkpoint, Event, Thread, decode

from .effects import Turn
from .namespaces import chain_to, node_path
from .types import START


@attrs.frozen
class PlannedStep:
    node: str
    """Inside a subgraph, the names of the enclosing nodes come first, as in `research|search`."""
    seconds: float
    input_tokens: int = 0
    output_tokens: int = 0


@attrs.frozen
class PlannedQuestion:
    node: str
    value: Any


@attrs.frozen
class PlannedEffect:
    node: str
    effect: str


@attrs.frozen
class Plan:
    next: tuple[str, ...]
    """The nodes that would run first."""
    steps: tuple[PlannedStep, ...] = ()
    questions: tuple[PlannedQuestion, ...] = ()
    effects: tuple[PlannedEffect, ...] = ()
    """Those that would repeat."""

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(step.node for step in self.steps)

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self._outermost)

    @property
    def input_tokens(self) -> int:
        return sum(step.input_tokens for step in self._outermost)

    @property
    def output_tokens(self) -> int:
        return sum(step.output_tokens for step in self._outermost)

    @property
    def _outermost(self) -> Iterable[PlannedStep]:
        """A node's time and tokens include those of its subgraphs."""
        nodes = set(self.nodes)
        return (step for step in self.steps if step.node.rpartition("|")[0] not in nodes)

    def __str__(self) -> str:
        if not self.next:
            return "Nothing would run: the graph had finished at this checkpoint."
        if self.steps:
            tokens = self.input_tokens + self.output_tokens
            time = f"{self.seconds:,.2f} s" if self.seconds >= 0.01 else "under 0.01 s"
            cost = time + (f" and {tokens:,} model tokens" if tokens else "")
            took = f"They took {cost}. " if self.seconds else ""  # LangGraph's engine records no times.
            lines = [
                f"Running from here executes the nodes again. Last time these ran: {_listed(self.nodes)}.",
                f"{took}The outcome may differ this time; the original is kept.",
            ]
        else:
            lines = [
                f"Running from here starts with {_listed(self.next)}. Nothing has finished from here yet."
            ]
        lines += [f"{question.node} will ask again: {question.value!r:.200}" for question in self.questions]
        lines += [
            f"{effect.node} would repeat an effect: {effect.effect}. The run pauses before it unless allowed."
            for effect in dict.fromkeys(self.effects)
        ]
        return "\n".join(lines)


def _listed(nodes: Iterable[str]) -> str:
    return ", ".join(
        node if times == 1 else f"{node} ({times} times)" for node, times in Counter(nodes).items()
    )


def plan(thread: Thread, checkpoint: Checkpoint) -> Plan:
    """Reads the store and runs nothing, so it needs no graph, and works for threads of either engine."""
    root = chain_to(thread, checkpoint)[0]
    if not root.commit.next:
        return Plan(())
    turn = Turn(thread, root)
    line = _last_time(turn, root)
    # A checkpoint that the line left by a fork or an edit did not run on it.
    ran = [at for at, child in pairwise(line) if child.commit.source == "loop"]
    events = [event for at in (*ran, line[-1]) for event in turn.events(at)]
    repeats = [event for firings in turn.repeats(root, afresh=True).values() for event in firings]
    if checkpoint is not root:
        reached = checkpoint  # An edit is younger than all that followed the checkpoint which it changes.
        while reached.commit.source in ("update", "fork") and (parent := reached.parent()):
            reached = parent
        events, repeats = ([e for e in some if e.time >= reached.commit.time] for some in (events, repeats))
    calls = (e for e in events if e.kind == "write" or "handler" in e.details)
    results = {(e.namespace, e.task, e.node): e for e in calls if e.node not in (START, None)}
    questions = {e.details.get("id", e.task): e for e in reversed(events) if e.kind == "question"}
    return Plan(
        tuple(checkpoint.commit.next),
        tuple(_step(event) for event in sorted(results.values(), key=_time)),
        tuple(
            PlannedQuestion(_path(e), decode(e.attachments["value"]))
            for e in sorted(questions.values(), key=_time)
        ),
        tuple(PlannedEffect(e.details["path"], e.details["effect"]) for e in sorted(repeats, key=_time)),
    )


def _last_time(turn: Turn, at: Checkpoint) -> Sequence[Checkpoint]:
    """The checkpoints from `at` on. If it never ran, those of another branch from the same nodes on."""
    line = _best_line(turn, at)
    earlier: Checkpoint | None = at
    while not _has_run(line) and earlier is not None and earlier.id != turn.origin.id:
        if earlier := earlier.parent():
            other = _best_line(turn, earlier)
            same = (index for index, one in enumerate(other) if set(one.commit.next) & set(at.commit.next))
            if _has_run(rest := other[next(same, len(other)) :]):
                return rest
    return line


def _has_run(line: Sequence[Checkpoint]) -> bool:
    return any(at.commit.source == "loop" for at in line[1:])


def _best_line(turn: Turn, start: Checkpoint) -> list[Checkpoint]:
    """From `start` to the newest checkpoint at which the graph finished, or else to the furthest."""
    parents: dict[Checkpoint, Checkpoint] = {}
    best, best_rank = start, (False, 0, 0)
    stack = [(start, 0)]
    while stack:
        at, steps = stack.pop()
        finished = at.commit.source == "loop" and not at.commit.next
        if (rank := (finished, 0 if finished else steps, at.position)) > best_rank and steps:
            best, best_rank = at, rank
        for child in turn.children(at):
            if child.commit.source != "input":
                parents[child] = at
                stack.append((child, steps + (child.commit.source == "loop")))
    line = [best]
    while line[-1] is not start:
        line.append(parents[line[-1]])
    return line[::-1]


def _time(event: Event) -> int:
    return event.time


def _path(event: Event) -> str:
    return f"{node_path(event.namespace)}|{event.node}" if event.namespace else str(event.node)


def _step(event: Event) -> PlannedStep:
    tokens = event.details.get("tokens", {})
    return PlannedStep(_path(event), event.duration / 1e6, tokens.get("input", 0), tokens.get("output", 0))
