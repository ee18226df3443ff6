"""Taking a step to another checkpoint: afresh, in a fork, or with all its progress, after an edit."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import pairwise

import attrs

from elsewhen.eventstore import NOTHING, Checkpoint, Event, Recorded, Thread

from .agenda import Agenda, Task
from .cursor import Recorder
from .namespaces import call_of, caller_of, calls_at, find_call, node_path, within
from .progress import FRESH, Progress, TaskRecord
from .types import START


def is_live(thread: Thread, chain: Sequence[Checkpoint], root: Progress | None = None) -> bool:
    """Whether a run could simply go on from the innermost of `chain`: nothing has passed it by.

    `root` is the progress of the outermost, if the caller has read it.
    """
    if any(thread.has_children(at) for at in chain[1 if root else 0 :]) or (root and root.children):
        return False
    for at, inner in pairwise(chain):
        progress = root if root and at is chain[0] else Progress.of(thread, at)
        task_id, latest = caller_of(at, inner), find_call(thread, at, call_of(inner))
        if task_id is None or progress[task_id].result or latest is None or latest.id != inner.id:
            return False
    return True


def moved(recorded: Recorded, to: Checkpoint) -> Event:
    """The same fact, restated for the step that follows `to`."""
    details = {**recorded.event.details, "carried": True}
    return attrs.evolve(
        recorded.event, checkpoint_id=to.commit.checkpoint_id, details=details, follows=recorded.hash
    )


def copy_commit(
    recorder: Recorder, at: Checkpoint, agenda: Agenda, enclosing: Mapping[str, str], *, beside: bool = False
) -> Checkpoint:
    """A commit with the state of `at`: its child or, `beside` it, another child of its parent."""
    commit, parent = at.commit, at.parent() if beside else None
    return recorder.commit(
        parent or at,
        "fork",
        commit.step + 1,
        agenda,
        at.state(),
        at.events() if parent else (),
        commit.namespace,
        commit.graph,
        enclosing,
        commit.subgraphs,
    )


@attrs.frozen
class Fork:
    """Forks a checkpoint. Its tasks start over, but for those that `inner` leads into."""

    recorder: Recorder
    inner: Sequence[Checkpoint] = ()
    """Checkpoints in subgraphs to go on from, with all those between them and the root."""
    keep_ids: Container[str] = ()
    """More tasks whose ids, and so the ids of whose questions, must stay the same."""
    edited: Checkpoint | None = None
    """One of `inner` that needs no fork, because an edit will follow it."""
    reasked: Container[bytes] = ()
    """The ids of those of `inner` whose questions get new answers. All their tasks keep their ids."""
    answered: Container[str] = ()
    """The ids of the questions that get new answers."""
    made: dict[str, Checkpoint] = attrs.Factory(dict)
    """The fork in each namespace."""

    def of(
        self, at: Checkpoint, enclosing: Mapping[str, str] = NOTHING, *, beside: bool = False
    ) -> Checkpoint:
        thread, agenda = self.recorder.thread, Agenda.of(at)
        ids = {task.id for task in agenda.tasks}
        entered = [(id, child) for child in self.inner if (id := caller_of(at, child)) and id in ids]
        kept = ids if at.id in self.reasked else {id for id in ids if id in self.keep_ids}
        kept.update(id for id, _ in entered)
        renewed = agenda.renewed(kept)
        fork = self.made[at.commit.namespace] = copy_commit(
            self.recorder, at, renewed, enclosing, beside=beside
        )
        progress = Progress.of(thread, at) if kept or START in at.commit.next else FRESH
        for old, new in zip(agenda.tasks, renewed.tasks, strict=True):
            if (result := progress[old.id].result) and result.event.kind == "input":
                self.recorder.writer.record([attrs.evolve(moved(result, fork), task=new.id)], fork)
            if failure := progress[old.id].handover:
                inner = [child for id, child in entered if id == old.id]
                if self._is_in_handler(progress[old.id], inner):
                    self.recorder.writer.record([moved(failure, fork)], fork)
        calls = calls_at(thread, at) if entered else {}
        rewound = {call_of(child) for _, child in entered}
        for id, child in entered:
            for other in calls.pop(id, ()):
                if call_of(other) not in rewound and other.position < child.position:
                    _carry_call(self.recorder, other, fork)
            if self.edited is None or child.id != self.edited.id:
                self.of(child, within(fork))
        return fork

    def _is_in_handler(self, record: TaskRecord, inner: Sequence[Checkpoint]) -> bool:
        """Whether the fork goes on from within a task's error handler, so that its node stays failed."""
        assert record.handover is not None
        handler = record.handover.event.details["handler"]
        asked = (question for id, question in record.asked.items() if id in self.answered)
        callers = (node_path(call_of(child)).rpartition("|")[2] for child in inner)
        return handler in (*(question.node for question in asked), *callers)

    def keep_answers(self, progress: Progress, task_id: str, before: int, but: Container[str] = ()) -> None:
        """A task that goes on from the middle does not ask again what it was told `before` that time."""
        record, root = progress[task_id], self.made[""]
        kept = {id for id, answer in record.answers.items() if answer.event.time < before and id not in but}
        dialogue = (one for one in record.events if one.event.kind in ("question", "answer"))
        events = [moved(one, root) for one in dialogue if one.event.details["id"] in kept]
        if events:
            events.append(release(root, events[0].node, task_id))
        self.recorder.writer.record(events, root)

    def restate(self, questions: Iterable[Event]) -> None:
        """Record at the fork the questions that are about to be answered there."""
        root, events = self.made[""], []
        for question in questions:
            details = {**question.details, "carried": True}
            if "asked_in" in details:
                namespace = details["asked_in"][0]
                details["asked_in"] = [namespace, self.made[namespace].commit.checkpoint_id]
            events.append(attrs.evolve(question, checkpoint_id=root.commit.checkpoint_id, details=details))
        self.recorder.writer.record(events, root)


def rewind(recorder: Recorder, chain: Sequence[Checkpoint], edited: Checkpoint | None = None) -> Fork:
    """Fork the root of `chain`, so that a run of the fork goes on from the innermost."""
    fork = Fork(recorder, chain[1:], edited=edited)
    fork.of(chain[0])
    if len(chain) > 1 and (task_id := caller_of(chain[0], chain[1])):
        fork.keep_answers(Progress.of(recorder.thread, chain[0]), task_id, chain[-1].commit.time)
    return fork


def release(at: Checkpoint, node: str | None, task_id: str | None) -> Event:
    """Says that nobody is acting on a task's answer, so that another may be given."""
    details = {"error": "the run stopped before this task finished", "released": True}
    return Event("error", at.commit.checkpoint_id, at.commit.namespace, node, task_id, details=details)


def carry(recorder: Recorder, source: Checkpoint, to: Checkpoint, tasks: Iterable[Task]) -> None:
    """Give `tasks`, which `to` has under the same ids, their results, questions, answers and subgraphs."""
    progress, tasks = Progress.of(recorder.thread, source), list(tasks)
    events = [one for id in (None, *(task.id for task in tasks)) for one in progress[id].events]
    events.sort(key=lambda recorded: recorded.position)
    recorder.writer.record([moved(recorded, to) for recorded in events], to)
    calls = calls_at(recorder.thread, source)
    for task in tasks:
        for child in () if progress[task.id].finished else calls.get(task.id, ()):
            _carry_call(recorder, child, to)


def _carry_call(recorder: Recorder, child: Checkpoint, parent: Checkpoint) -> None:
    agenda = Agenda.of(child)
    carry(recorder, child, copy_commit(recorder, child, agenda, within(parent)), agenda.tasks)
