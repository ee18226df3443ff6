"""A task's writes as events, and events as LangGraph's pending writes.

Each batch of writes has one *carrier*, an event that holds all of it: writes to the state as its own, the
rest in its attachment "control", and their order in its detail "channels". Other events are only for readers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any
from uuid import UUID, uuid5

import attrs
from langgraph.checkpoint.base import WRITES_IDX_MAP, PendingWrite, writes_sort_key
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME
from langgraph.constants import START
from langgraph.types import Interrupt

from elsewhen.eventstore import Blob, Event, EventKind, decode, now

from .channels import is_state
from .values import same_bytes, to_blob

CALLER = "00000000-0000-0000-0000-000000000000"
"""The task id of a `Command` given as input."""
_RETURN = "__return__"
_UPDATE_PATH = f"~{INTERRUPT}"


@attrs.define(eq=False)
class Batch:
    """One call of `put_writes`, encoded."""

    task: str
    path: str
    time: int = attrs.Factory(now)
    actor: str | None = None
    channels: list[str] = attrs.Factory(list)
    writes: list[tuple[str, Blob]] = attrs.Factory(list)
    control: Blob | None = None
    """The values of the channels that are not state, unless all are None."""
    error: tuple[str, Blob] | None = None
    questions: Sequence[tuple[str | None, Blob]] = ()
    answer: Blob | None = None
    answer_count: int = 1
    """A task's writes repeat all its answers so far, and `answer` is the last."""
    returned: Blob | None = None
    """What a `@task` returned."""

    @classmethod
    def of(cls, writes: Iterable[tuple[str, Any]], task: str, path: str, actor: str | None = None) -> Batch:
        batch, control = cls(task, path, actor=actor), []
        for channel, value in writes:
            batch.channels.append(channel)
            if is_state(channel):
                batch.writes.append((channel, to_blob(value, channel)))
            else:
                control.append(batch._note(channel, value))
        if any(value is not None for value in control):
            batch.control = to_blob(control, "the task's result")
        return batch

    def _note(self, channel: str, value: Any) -> Any:
        """Keep what readers should see of a special write, and return what LangGraph should get back."""
        if channel == ERROR:
            text = value if isinstance(value, str) else repr(value)
            self.error = text.encode(errors="replace").decode(), to_blob(value, "the error")
            return text if isinstance(value, BaseException) else value
        if channel == _RETURN:
            self.returned = to_blob(value, "the task's result")
            return None
        if channel == INTERRUPT:
            self.questions = [
                (asked.id, to_blob(asked.value, "the question"))
                if isinstance(asked, Interrupt)
                else (None, to_blob(asked, "the question"))
                for asked in (value if isinstance(value, list | tuple) else [value])
            ]
        elif channel == RESUME:
            is_all_so_far = self.task != CALLER and isinstance(value, list) and value
            self.answer = to_blob(value[-1] if is_all_so_far else value, "the answer")
            self.answer_count = len(value) if is_all_so_far else 1
        return value

    @property
    def _slot(self) -> str:
        """The attachment for `returned`. A task that was cancelled as it returned also has an error."""
        return "value" if self.error is None else "returned"

    def is_carried_by(self, event: Event) -> bool:
        return (
            (event.task, event.details.get("channels")) == (self.task, self.channels)
            and same_bytes(event.attachments.get("control"), self.control)
            and (self.returned is None or same_bytes(event.attachments.get(self._slot), self.returned))
            and [blob.data for _, blob in event.writes] == [blob.data for _, blob in self.writes]
        )

    def only_repeats(self, event: Event) -> bool:
        """Whether this is the caller's answer alone, and a task has recorded it as `event`."""
        is_answer = self.channels == [RESUME] and event.kind == "answer" and event.task != CALLER
        return is_answer and same_bytes(event.attachments["value"], self.answer)

    def events(
        self,
        namespace: str,
        checkpoint_id: str,
        node: str | None = None,
        earlier: Sequence[Event] = (),
        children: Mapping[str, str] | None = None,
    ) -> list[Event]:
        """`earlier` are the step's events so far."""
        events = []

        def add(kind: EventKind, value: Blob | None, node: str | None, **details: Any) -> None:
            attachments = {} if value is None else {"value": value}
            events.append((kind, node, attachments, details))

        has_result = not WRITES_IDX_MAP.keys() >= set(self.channels)
        if self.answer is not None:
            question = _open_question(earlier, self.task)
            if question is not None and (self.task == CALLER or self.answer_count > _answered_by(question)):
                add("answer", self.answer, question.node, id=question.details["id"])
            elif self.task == CALLER or not (has_result or self.questions or self.error):
                add("answer", self.answer, node, id=None)
        for id, value in self.questions:
            add("question", value, node, id=id)
        if self.error is not None:
            add("error", self.error[1], node, error=self.error[0])
        elif has_result or not events:
            kind = self._kind(checkpoint_id, node)
            add(kind, None, START if kind == "input" else node)

        _, _, attachments, details = events[-1]
        details.update(path=self.path, channels=self.channels)
        if children:
            details["children"] = dict(children)
        if self.control is not None:
            attachments["control"] = self.control
        if self.returned is not None:
            attachments[self._slot] = self.returned
        return [
            Event(
                kind,
                checkpoint_id,
                namespace,
                node,
                self.task,
                self.writes if "channels" in details else (),
                self.time,
                actor=self.actor,
                attachments=attachments,
                details=details,
            )
            for kind, node, attachments, details in events
        ]

    def _kind(self, checkpoint_id: str, node: str | None) -> EventKind:
        if self.task == CALLER or self.path.startswith(_UPDATE_PATH):
            return "edit"
        if node is not None:
            return "input" if node == START else "write"
        try:
            checkpoint = UUID(checkpoint_id)
        except ValueError:
            return "write"
        kinds: dict[str, EventKind] = {
            str(uuid5(checkpoint, "__input__")): "input",
            str(uuid5(checkpoint, INTERRUPT)): "edit",
        }
        return kinds.get(self.task, "write")


def _open_question(events: Sequence[Event], task: str) -> Event | None:
    """The last question that `task` asked, or for the caller anyone, unless it has been answered."""
    answered = set()
    for event in reversed(events):
        if event.kind == "answer":
            answered.add(event.details["id"])
        elif event.kind == "question" and task in (event.task, CALLER):
            if event.details["id"] not in answered:
                return event
            if task != CALLER:
                break
    return None


def _answered_by(question: Event) -> int:
    """How many answers the task already had when it asked this."""
    answers = dict(_carried(question, question.details.get("channels", ()), decode)).get(RESUME)
    return len(answers) if isinstance(answers, list) else 0


def is_result(event: Event) -> bool:
    return event.kind in ("write", "input", "edit")


def merge_order(event: Event) -> tuple[str, str, int]:
    return writes_sort_key(event.details.get("path", ""), event.task or "")


def pending_writes(events: Iterable[Event], decode: Callable[[Blob], Any]) -> list[PendingWrite]:
    """A task's first write at each index stands. Only a batch of special writes replaces earlier ones."""
    slots: dict[tuple[str, int], tuple[tuple[str, str, int], PendingWrite]] = {}
    for event in events:
        channels, task = event.details.get("channels", ()), event.task or ""
        replaces = WRITES_IDX_MAP.keys() >= set(channels)
        for position, (channel, value) in enumerate(_carried(event, channels, decode)):
            index = WRITES_IDX_MAP.get(channel, position)
            if replaces or (task, index) not in slots:
                order = writes_sort_key(event.details["path"], task, index)
                slots[task, index] = order, (task, channel, value)
    return [write for _, write in sorted(slots.values(), key=lambda slot: slot[0])]


def _carried(
    event: Event, channels: Sequence[str], decode: Callable[[Blob], Any]
) -> Iterator[tuple[str, Any]]:
    state = (decode(blob) for _, blob in event.writes)
    control = iter(decode(event.attachments["control"]) if "control" in event.attachments else ())
    for channel in channels:
        value = next(state if is_state(channel) else control, None)
        if channel == _RETURN:
            value = decode(event.attachments.get("returned") or event.attachments["value"])
        yield channel, value
