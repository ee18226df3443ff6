"""Where a run starts: finding its checkpoint, forking if it must, and taking in the input.

These functions wait for the store. Each returns whether the run goes on with a step scheduled before it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import attrs

from elsewhen.eventstore import Checkpoint, Event

from . import warm
from .agenda import Agenda, Task
from .answers import encode_answers, record_answers
from .branching import carry, is_live, rewind
from .configs import checkpoint_name
from .cursor import Cursor
from .errors import EmptyInputError, InvalidUpdateError
from .jobs import Job
from .logs import conclude
from .namespaces import chain_to, find_call, named_checkpoint, node_path, reached
from .results import Result, read_output
from .state import duplicate
from .types import START, Command, Overwrite

if TYPE_CHECKING:
    from .runs import Run


def open_root(run: Run, input: Any) -> bool:
    cursor, recorder = run.cursor, run.cursor.recorder
    if isinstance(input, Command):
        _check_command(input, saved=recorder is not None)
    if recorder is None:
        cursor.load(None)
        return _take_input(run, _read_input(run, input))
    thread, name = recorder.store.find(recorder.name), checkpoint_name(run.config)
    if name is not None:
        target: Checkpoint | None = named_checkpoint(thread, recorder.name, name)
    else:
        target = None if thread is None else thread.head(thread.as_found)
    if thread is None or target is None:
        cursor.load(None)
        result = _read_input(run, input)
        recorder.open(thread, None)
        return _take_input(run, result)
    chain = chain_to(thread, target)
    recorder.open(thread, chain[0])
    run.warm = warm.take(cursor.program, thread, chain[0])
    cursor.load(run.warm.at, run.warm.for_run())
    if input is not None and not isinstance(input, Command):
        if unfinished := reached(thread, chain[0]):  # They remember the turn that this input cuts short.
            cursor.subgraphs = {**cursor.subgraphs, **unfinished}
        return _take_input(run, _read_input(run, input))
    run.limit_steps()
    _resume(run, chain, input or Command(), replay=input is None and name is not None, named=name is not None)
    return True


def _check_command(command: Command[Any], saved: bool) -> None:
    if command.graph == Command.PARENT:
        raise InvalidUpdateError("There is no parent graph")
    if command.resume is not None and not saved:
        raise RuntimeError("Cannot use Command(resume=...) without checkpointer")
    if command.resume is None and command.update is None and not command.goto:
        raise EmptyInputError("Received empty Command input. None is no answer: resume with another value.")


def open_nested(run: Run, input: Any, caller: Job, call: str) -> bool:
    cursor, recorder, outer = run.cursor, run.cursor.recorder, caller.run.cursor
    path, previous = node_path(call), None
    known = {**outer.subgraphs, **caller.subgraphs}
    persistent = run.app.checkpointer is True
    if recorder is not None and (caller.is_repeat or (persistent and path in known)):
        assert outer.at is not None
        recorder.writer.flush()
        earlier = find_call(recorder.thread, outer.at, call) if caller.is_repeat else None
        if earlier is not None and (earlier.commit.next or not _wants_another_result(run, caller)):
            cursor.load(earlier)
            cursor.catch_up()
            run.limit_steps()
            return True
        if persistent and path in known:
            previous = recorder.thread.get(known[path], path)
    cursor.load(previous)
    cursor.subgraphs = {name: id for name, id in known.items() if name.startswith(path + "|")}
    cursor.agenda.caller = call if persistent else None
    return _take_input(run, _read_input(run, input))


def _wants_another_result(run: Run, caller: Job) -> bool:
    """A retry runs a finished subgraph anew, unless that would repeat an effect or a question."""
    if caller.attempt == 1 or caller.root.record.asked:
        return False
    graphs = [run.app, *(graph for _, graph in run.app.get_subgraphs(recurse=True))]
    return not any(graph.program.has_effects for graph in graphs)


def read_from_caller(cursor: Cursor, value: Any, *, as_input: bool, copy: bool = True) -> Result:
    """Read and encode what a caller handed in, who may go on changing it."""
    program, saved = cursor.program, cursor.state.saved
    schema = program.blueprint.input if as_input else program.blueprint.state
    result = read_output(program, schema, schema.fields if as_input else program.fields, value, saved)
    if saved:
        result.blobs = cursor.state.encode(result.writes)
    if saved and copy:
        result.writes = [
            (key, Overwrite(duplicate(program, value.value, blob)))
            if type(value) is Overwrite
            else (key, duplicate(program, value, blob))
            for (key, value), (_, blob) in zip(result.writes, result.blobs, strict=True)
        ]
    return result


def _read_input(run: Run, input: Any) -> Result:
    """Merge the input, so that input which the state cannot take is refused before anything is written."""
    if input is None:
        raise EmptyInputError(f"Received no input for {START}, and there is no checkpoint to continue from")
    cursor, program = run.cursor, run.cursor.program
    result = read_from_caller(cursor, input, as_input=not isinstance(input, Command), copy=run.caller is None)
    cursor.state.merge(result.writes)
    readers = [
        program.node(name).input for name in program.successors.get(START, ()) if name not in program.deferred
    ]
    for schema in {*readers, *(branch.input for branch in program.branches.get(START, ()))}:
        schema.build(cursor.state.values)
    return result


def _take_input(run: Run, result: Result) -> bool:
    cursor, before = run.cursor, run.cursor.agenda
    run.limit_steps()
    cursor.commit("input", Agenda([Task(START)], before.joins, before.deferred, caller=before.caller))
    job = Job(run, cursor.agenda.tasks[0], cursor.step + 1, result=result)
    conclude(job)
    cursor.state.expect_input()
    cursor.record([job.log])
    run.jobs = [job]
    return False


def _resume(run: Run, chain: list[Checkpoint], command: Command[Any], replay: bool, named: bool) -> None:
    cursor, recorder = run.cursor, run.cursor.recorder
    assert recorder is not None
    for task in cursor.agenda.tasks:
        if task.node != START:
            cursor.program.node(task.node)
    answers = None if command.resume is None else encode_answers(command.resume)
    steers = command.update is not None or bool(command.goto)
    steering = read_from_caller(cursor, command, as_input=False) if steers else None
    if steering is not None:
        cursor.state.merge(steering.writes)
    if replay and chain[-1].commit.source in ("update", "fork"):  # It is a fork already, if it is the latest.
        replay = chain[0].id != recorder.thread.as_found.head_id
    if not replay:
        cursor.catch_up()
    # An answer to a known question finds its own way to the checkpoint that asked it.
    may_rewind = answers is None or (len(chain) > 1 and None in answers and not _asked_at(cursor, chain[-1]))
    if replay or (may_rewind and not is_live(recorder.thread, chain, cursor.progress)):
        cursor.catch_up(rewind(recorder, chain).made[""])
        named = False
    if answers is not None:
        record_answers(cursor, answers, named)
        run.holds_answers = True
    if steering is not None:
        run.last_step += 1
        steer(cursor, steering)


def _asked_at(cursor: Cursor, inner: Checkpoint) -> bool:
    """Whether the root shows a question that was asked at `inner`, so that its answer leads there."""
    place = [inner.commit.namespace, inner.commit.checkpoint_id]
    shown = (question for record in cursor.progress.tasks.values() for question in record.questions)
    return any(question.details.get("asked_in") == place for question in shown)


def steer(cursor: Cursor, result: Result) -> None:
    """Commit a merged change in the middle of a step, which goes on with all that it has done so far."""
    source, tasks = cursor.at, cursor.agenda.tasks
    assert cursor.recorder is not None and source is not None
    event = edit_event(cursor, result, None, None, {"keeps": True})
    cursor.commit("update", cursor.agenda.plus(result.goto), [event, *cursor.seal()])
    assert cursor.at is not None
    carry(cursor.recorder, source, cursor.at, tasks)
    cursor.catch_up()


def edit_event(
    cursor: Cursor, result: Result, node: str | None, task: str | None, details: dict[str, Any]
) -> Event:
    assert cursor.recorder is not None
    event = Event("edit", cursor.checkpoint_id, cursor.namespace, node, task, result.blobs)
    attachments: dict[str, Any] = {}
    result.describe(details, attachments, with_routes=False)
    return attrs.evolve(event, actor=cursor.recorder.actor, attachments=attachments, details=details)
