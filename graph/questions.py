"""The questions that the tasks of one run, and of its subgraphs, ask."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs

from elsewhen.eventstore import Blob, Classes, Event, decode, encode

from .errors import GraphInterrupt
from .jsonschemas import json_schema
from .logs import task_event
from .types import Interrupt

if TYPE_CHECKING:
    from .jobs import Job


@attrs.frozen
class _Question:
    id: str
    blob: Blob
    schema: Any
    asker: Job | None


@attrs.define
class Dialogue:
    _questions: dict[str, _Question] = attrs.Factory(dict)
    _floated: dict[str, Event] = attrs.Factory(dict)
    _notices: set[str] = attrs.Factory(set)

    def ask(self, job: Job, value: Any, response_schema: Any) -> Any:
        """Return the answer to the job's next question, or raise `GraphInterrupt` if there is none yet."""
        id = job.next_question()
        root, schema = job.root, _json_schema(response_schema)
        answer = root.record.answers[id].event if id in root.record.answers else self._floated.get(id)
        if answer is None and job.saved is not None:
            self._questions[id] = _Question(id, encode(value, "interrupt"), schema, job.saved)
            answer = self._take_floating(root, id)
        if answer is None:
            raise GraphInterrupt((Interrupt(value, id, response_schema=schema),))
        return _read_answer(job, answer, response_schema)

    def _take_floating(self, root: Job, id: str) -> Event | None:
        try:
            floating = root.run.cursor.progress.floating.pop()
        except IndexError:
            return None
        answer = self._floated[id] = task_event(
            root,
            "answer",
            actor=floating.event.actor,
            attachments=floating.event.attachments,
            details={"id": id, "floated": True},
            follows=floating.hash,
        )
        root.log += [_question_event(root, self._questions.pop(id), 0), answer]
        return answer

    def notice(self, text: str, id: str) -> Interrupt[Any]:
        """Says why a run paused, and takes no answer."""
        self._notices.add(id)
        return Interrupt(text, id)

    def question_events(self, job: Job, interrupts: Sequence[Interrupt[Any]]) -> list[Event]:
        questions = [
            self._questions.get(asked.id) or _Question(asked.id, encode(asked.value, "interrupt"), None, None)
            for asked in interrupts
            if asked.id not in self._notices
        ]
        return [_question_event(job, question, part) for part, question in enumerate(questions)]


def _question_event(job: Job, question: _Question, part: int) -> Event:
    details: dict[str, Any] = {"id": question.id}
    if part:
        details["part"] = part
    if question.schema is not None:
        details["response_schema"] = question.schema
    if question.asker not in (None, job):
        assert question.asker is not None
        cursor = question.asker.run.cursor
        details["asked_in"] = [cursor.namespace, cursor.checkpoint_id]
    return task_event(job, "question", attachments={"value": question.blob}, details=details)


def _json_schema(response_schema: Any) -> Any:
    if response_schema is None or isinstance(response_schema, dict):
        return response_schema
    return json_schema(response_schema)


def _read_answer(job: Job, answer: Event, response_schema: Any) -> Any:
    if response_schema is None or isinstance(response_schema, dict):
        return decode(answer.attachments["value"], job.run.program.classes, strict=True)
    import pydantic

    value = decode(answer.attachments["value"], Classes.of(response_schema), strict=True)
    try:
        return pydantic.TypeAdapter(response_schema).validate_python(value)
    except pydantic.ValidationError:
        job.root.rejected = answer.details["id"]
        raise


def interrupt_of(question: Event, classes: Classes) -> Interrupt[Any]:
    value = decode(question.attachments["value"], classes)
    return Interrupt(value, question.details["id"], response_schema=question.details.get("response_schema"))
