"""The state that a step ends in, and the events that explain how it differs from the state before."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from elsewhen.eventstore import NOTHING, Activity, Blob, Event, EventKind, Gone, encode

from .commits import Parts, bookkeeping_of, schedule_in, text
from .deltas import extend_log
from .steps import AnyEvent, Step, plain
from .values import same_bytes
from .writes import CALLER, is_result, merge_order


def outcome(
    step: Step | None, end: Parts, namespace: str, state: dict[str, Blob], past: Callable[[], Activity]
) -> list[AnyEvent]:
    """The events that the commit of `end` names. Adds its logs to `state` and to its bookkeeping.

    `past` reads all that ever started from the parent.
    """
    events: list[AnyEvent] = []
    versions, logs = end.schedule.versions, {}
    if end.source == "fork" and (step is None or step.schedule.versions != versions):
        for sibling in past().children:  # update_state(as_node="__copy__") repeats one of them.
            if schedule_in(known := bookkeeping_of(sibling)).versions == versions:
                events, logs = list(sibling.events()), known.get("logs", {})
                state.update({key: sibling.state()[key] for key in logs})
    if step is not None and not events and not logs:
        events = _in_merge_order([e for e in step.events if _applies_to(plain(e), end.source)])
        keys = step.logged_keys(end)
        changed = {key for key in keys if versions[key] != step.schedule.versions.get(key)}
        if missing := changed - _written(events):
            # LangGraph reads such a key from all the parent's writes, whichever step they belong to.
            named = {plain(event).task for event in events}
            others = [e for e in past().events if e.event.task not in named and missing & _written([e])]
            events = _in_merge_order([*others, *events])
            if end.source == "loop" and (lost := missing - _written(events)):
                raise Gone(f"the writes to DeltaChannel {min(lost)!r} that led to {end.id} are not there")
        results = [event for event in map(plain, events) if is_result(event)]
        for key in keys:
            state[key], logs[key] = extend_log(step.log(key), key, results if key in changed else ())
    if logs:
        end.bookkeeping["logs"] = logs
    return events + _inferred(step, end, namespace, state, events)


def _written(events: Sequence[AnyEvent]) -> set[str]:
    return {key for event in events for key, _ in plain(event).writes}


def _in_merge_order(events: Sequence[AnyEvent]) -> list[AnyEvent]:
    """Questions, answers and errors as they came, then the last result of each task."""
    results = {plain(event).task: event for event in events if is_result(plain(event))}
    ordered = sorted(results.values(), key=lambda event: merge_order(plain(event)))
    return [event for event in events if not is_result(plain(event))] + ordered


def _applies_to(event: Event, source: str) -> bool:
    """Whether a checkpoint from `source` took in an event of its parent's, or left it behind."""
    if event.task == CALLER and event.kind == "edit":
        return source != "update"
    if source == "loop":
        return event.kind != "edit"
    if source == "input":
        return event.kind == "input" and not event.details["path"].startswith("~")
    return source == "update" and event.kind == "edit"


def _inferred(
    step: Step | None, end: Parts, namespace: str, state: Mapping[str, Blob], events: Sequence[AnyEvent]
) -> list[AnyEvent]:
    """Events for the keys that differ from the parent's, though LangGraph handed over no write to them."""
    before = NOTHING if step is None else step.start.state()
    named = _written(events)
    changed = [
        key
        for key in {**before, **state}
        if key not in named and not same_bytes(before.get(key), state.get(key))
    ]
    is_silent_edit = end.source == "update" and not events
    if not changed and not is_silent_edit:
        return []
    kind: EventKind = "write" if end.source == "loop" else "input" if end.source == "input" else "edit"
    groups: dict[EventKind, list[str]] = {kind: []} if is_silent_edit else {}
    for key in changed:
        untouched = step and step.schedule.versions.get(key, 0) == end.schedule.versions.get(key)
        groups.setdefault("mutation" if untouched and key in state else kind, []).append(key)
    ran = set(step.schedule.ran_before(end.schedule)) if step and kind == "write" else set()
    return [
        Event(
            kind,
            "" if step is None else step.start.commit.checkpoint_id,
            namespace,
            "__start__" if kind == "input" else min(ran) if len(ran) == 1 else None,
            writes=[(key, state.get(key) or encode(None)) for key in keys],
            time=end.time,
            actor=text(end.metadata.get("actor")),
            details={"inferred": True},
        )
        for kind, keys in groups.items()
    ]
