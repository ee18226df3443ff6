"""What a task produced: reading it from a node's output, and from and to an event."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

from elsewhen.eventstore import Blob, Event, decode, encode

from .agenda import Parcel, Target
from .errors import InvalidUpdateError, ParentCommand
from .messages import as_shown
from .program import Program
from .schema import ROOT, Schema, Write
from .types import END, Command, Overwrite, Send


@attrs.define(eq=False, weakref_slot=False)
class Result:
    writes: Sequence[Write] = ()
    shown: Sequence[Write] = ()
    """The writes as streams show them: a message that the node gave as a dict is still one here."""
    goto: Sequence[Target] = ()
    ignored: Sequence[str] = ()
    blobs: Sequence[tuple[str, Blob]] = ()
    routes: Sequence[Target] | None = None
    """What the node's routers chose; None until they have."""

    def describe(self, details: dict[str, Any], attachments: dict[str, Blob], with_routes: bool) -> None:
        """Add what an event needs, beside the blobs, for `stored_result` to give this result back."""
        if self.goto:
            details["goto"] = _target_rows(self.goto, attachments)
        if with_routes and self.routes is not None:
            details["routes"] = _target_rows(self.routes, attachments)
        if self.ignored:
            details["ignored"] = list(self.ignored)
        for index, (_, value) in enumerate(self.writes):
            if type(value) is Overwrite:
                details.setdefault("overwrites", []).append(index)


def read_output(
    program: Program, schema: Schema, known: Mapping[str, Any], output: Any, saved: bool
) -> Result:
    """The result that a node's output, a run's input or an edit stands for. Keys not `known` are ignored."""
    goto: Sequence[Target] = ()
    if type(output) is dict and ROOT not in known:
        writes = list(output.items())
    else:
        writes, destinations = _take_apart(schema, output)
        goto = targets_of(program, destinations, saved)
    for key, _ in writes:
        if key not in known or key in program.reducers:
            return _sifted(program, known, writes, goto)
    return Result(writes, writes, goto)


def _sifted(
    program: Program, known: Mapping[str, Any], writes: list[Write], goto: Sequence[Target]
) -> Result:
    kept: list[Write] = []
    shown: list[Write] = []
    ignored: list[str] = []
    for key, given in writes:
        if key in known:
            value = _prepared(program, key, given)
            kept.append((key, value))
            shown.append((key, as_shown(given, value) if key in program.preparers else given))
        else:
            ignored.append(key if type(key) is str else ascii(key))
    return Result(kept, shown, goto, ignored)


def _take_apart(schema: Schema, output: Any) -> tuple[list[Write], list[Any]]:
    several = isinstance(output, list | tuple) and any(isinstance(part, Command) for part in output)
    writes: list[Write] = []
    destinations: list[Any] = []
    for part in output if several else [output]:
        if not isinstance(part, Command):
            writes += schema.writes(part)
        elif part.graph == Command.PARENT:
            raise ParentCommand(part)
        else:
            writes += schema.command_writes(part.update)
            destinations += [part.goto] if isinstance(part.goto, str | Send) else part.goto or ()
    return writes, destinations


def _prepared(program: Program, key: str, value: Any) -> Any:
    if type(value) is dict and key in program.reducers:  # The two ways in which JSON spells an Overwrite.
        if value.keys() == {"__overwrite__"}:
            value = Overwrite(value["__overwrite__"])
        elif value.keys() == {"type", "value"} and value["type"] == "__overwrite__":
            value = Overwrite(value["value"])
    prepare = program.preparers.get(key)
    return value if prepare is None else prepare(value)


def targets_of(program: Program, destinations: Iterable[Any], saved: bool) -> list[Target]:
    targets: list[Target] = []
    for destination in destinations:
        node = destination.node if isinstance(destination, Send) else destination
        if not isinstance(node, str):
            raise InvalidUpdateError(f"goto takes the names of nodes and Sends, not {destination!r:.100}")
        if (known := program.blueprint.nodes.get(node)) is None:
            if node != END:
                _warn(f"Ignoring the unknown node {node!r} as a destination")
        elif node is destination:
            targets.append(known.name)  # A plain string, even if the user's was an enum.
        else:
            blob = encode(destination.arg, f"Send({node!r})") if saved else None
            targets.append(Parcel(known.name, destination.arg, blob, destination.timeout))
    return targets


def _warn(message: str) -> None:
    import logging

    logging.getLogger("elsewhen").warning(message)


def stored_result(program: Program, event: Event, strict: bool = True) -> Result:
    overwrites = event.details.get("overwrites", ())
    writes: list[Write] = []
    for index, (key, blob) in enumerate(event.writes):
        if key in program.fields:
            value = decode(blob, program.classes, strict=strict)
            writes.append((key, Overwrite(value) if index in overwrites else value))
    return Result(
        writes,
        writes,
        stored_targets(event, "goto") or (),
        event.details.get("ignored", ()),
        [write for write in event.writes if write[0] in program.fields],
        stored_targets(event, "routes"),
    )


def stored_targets(event: Event, name: str) -> list[Target] | None:
    if (rows := event.details.get(name)) is None:
        return None
    return [
        row
        if isinstance(row, str)
        else Parcel.stored(row["send"], event.attachments[row["arg"]], row.get("timeout", ()))
        for row in rows
    ]


def _target_rows(targets: Iterable[Target], attachments: dict[str, Blob]) -> list[Any]:
    rows: list[Any] = []
    for target in targets:
        if isinstance(target, str):
            rows.append(target)
        else:
            assert target.blob is not None
            rows.append({"send": target.node, "arg": f"send:{len(attachments)}"})
            attachments[rows[-1]["arg"]] = target.blob
            if target.timeout:
                rows[-1]["timeout"] = target.limits
    return rows


def summary(program: Program, writes: Sequence[Write]) -> Any:
    """Writes as LangGraph shows a task's result: a dict, in which a key written twice lists its values."""
    grouped: dict[str, list[Any]] = {}
    for key, value in writes:
        grouped.setdefault(key, []).append(value)
    shown = {key: values[0] if len(values) == 1 else {"$writes": values} for key, values in grouped.items()}
    return shown.get(ROOT) if program.blueprint.state.is_root else shown
