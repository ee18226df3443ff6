"""How far the step after a checkpoint has got, read from the events that started there."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import attrs

from elsewhen.eventstore import Checkpoint, Event, Recorded, Thread


@attrs.define(eq=False)
class TaskRecord:
    events: list[Recorded] = attrs.Factory(list)
    """All that the step's commit will name."""
    result: Recorded | None = None
    edit: Recorded | None = None
    error: Event | None = None
    """Its latest failure, unless it has got further since."""
    handover: Recorded | None = None
    """The failure for which an error handler has taken the task over."""
    stalled: bool = False
    """Whether it failed or asked after its result was recorded, that is, in a router."""
    asked: dict[str, Event] = attrs.Factory(dict)
    """Every question that it ever asked, by id."""
    questions: list[Event] = attrs.Factory(list)
    """Those of its latest pause."""
    answers: dict[str, Recorded] = attrs.Factory(dict)
    claimed: bool = False
    """Whether it was given an answer, and has not been heard of since."""

    @property
    def finished(self) -> bool:
        return self.result is not None and not self.stalled

    def add(self, recorded: Recorded) -> None:
        event = recorded.event
        if event.kind == "edit":
            self.edit = self.edit or recorded
            return
        self.events.append(recorded)
        if self.handover is not None and _ran_again(event, self.handover.event):
            self.handover = None
        if "handler" in event.details:  # The task goes on, so whoever claimed it still does.
            self.handover, self.error = recorded, None
        elif event.kind == "answer":
            self.answers[event.details["id"]] = recorded
            self.claimed = "floated" not in event.details
        elif event.kind == "question":
            self.asked[event.details["id"]] = event
            self.questions = [*self.questions, event] if "part" in event.details else [event]
            self.claimed, self.stalled, self.error = False, True, None
        elif event.kind == "error":
            self._fail(event)
        elif event.kind in ("write", "input"):
            self._discard_result()
            self.result, self.claimed, self.stalled, self.error = recorded, False, False, None

    def _fail(self, event: Event) -> None:
        self.claimed = False
        if "released" not in event.details:
            self.error, self.stalled = event, True
        if "discards" in event.details and self.result and self.result.event.kind == "write":
            self._discard_result()
        self.answers.pop(event.details.get("rejects", ""), None)

    def _discard_result(self) -> None:
        if self.result is not None:
            self.events.remove(self.result)
            self.result = None


def _ran_again(event: Event, failure: Event) -> bool:
    is_outcome = event.kind in ("write", "question", "error") and "released" not in event.details
    return is_outcome and event.node == failure.node and event.time > failure.time


BLANK = TaskRecord()


@attrs.define(eq=False)
class Progress:
    tasks: dict[str | None, TaskRecord] = attrs.Factory(dict)
    """By task id. Under None are the answers that were given before any question."""
    floating: list[Recorded] = attrs.Factory(list)
    """Such an answer, if no question has taken it yet."""
    floating_claimed: bool = False
    children: Sequence[Checkpoint] = ()
    last: int = 0

    @staticmethod
    def of(thread: Thread, checkpoint: Checkpoint, until: int | None = None) -> Progress:
        activity = thread.activity(checkpoint.commit.checkpoint_id, checkpoint.commit.namespace, until=until)
        progress = Progress(children=activity.children, last=activity.last)
        progress.add(activity.events)
        return progress

    def add(self, events: Iterable[Recorded]) -> None:
        for recorded in events:
            event = recorded.event
            if event.task is None and event.kind not in ("answer", "error"):
                continue
            if event.task not in self.tasks:
                self.tasks[event.task] = TaskRecord()
            if event.task is None:
                self.tasks[None].events.append(recorded)
            else:
                self.tasks[event.task].add(recorded)
            self._follow_floating(recorded)

    def _follow_floating(self, recorded: Recorded) -> None:
        event = recorded.event
        if event.kind == "answer":
            self.floating = [recorded] if event.task is None else []
            self.floating_claimed = event.task is None
        elif event.kind in ("error", "question") and "handler" not in event.details:
            self.floating_claimed = False

    def load(self) -> None:
        """Read the events' values now, since an event loop may be the one to use them."""
        for record in self.tasks.values():
            # A subgraph's long conversation leaves many questions here; those it has got past are not used.
            places = [None, *(question.details.get("asked_in") for question in record.questions)]
            for event in (recorded.event for recorded in record.events):
                question = record.asked.get(event.details.get("id", ""))
                if question is None or question.details.get("asked_in") in places:
                    for _name, blob in (*event.writes, *event.attachments.items()):
                        _ = blob.size

    def __getitem__(self, task_id: str | None) -> TaskRecord:
        return self.tasks.get(task_id, BLANK)

    @property
    def claims(self) -> list[str | None]:
        """The tasks that a run is acting on an answer for, or was when its process died."""
        claimed = [task_id for task_id, record in self.tasks.items() if record.claimed]
        return [None, *claimed] if self.floating_claimed else claimed


FRESH = Progress()
"""The progress of a step that has only just been scheduled."""
