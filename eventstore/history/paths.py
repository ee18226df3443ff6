"""Paths into a state, such as `messages[-1].content` or `prices["net, in EUR"]`."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..errors import NotFound, Refused, did_you_mean

KeyPath = tuple[str | int, ...]

_STEP = re.compile(
    r"""(?:^|\.)(?P<name>[^.\[\]]+)
      | \[(?P<index>-?\d{1,18})\]
      | \[(?P<json>"(?:[^"\\]|\\.)*")\]
      | \['(?P<quoted>[^']*)'\]
      | \[(?P<bare>[^\]"']+)\]  # What a shell leaves of a quoted key.
    """,
    re.VERBOSE,
)
_PLAIN = re.compile(r"[\w-]+")
_INDEX = re.compile(r"-?\d{1,18}")


def parse_path(path: str | Sequence[str | int]) -> KeyPath:
    """The steps of a path. One that is already a sequence of steps is taken as it is."""
    if not isinstance(path, str):
        return tuple(path)
    steps: list[str | int] = []
    at = 0
    with suppress(ValueError):
        while found := _STEP.match(path, at):
            text = found[found.lastgroup or 0]
            steps.append(int(text) if found["index"] else json.loads(text) if found["json"] else text)
            at = found.end()
    if at < len(path):
        raise Refused(
            f"cannot read the path {path!r} from character {at + 1}",
            'Write it like total, messages[-1].content or prices["a.b"].',
        )
    return tuple(steps)


def format_path(path: Sequence[str | int]) -> str:
    steps = (
        f".{step}"
        if isinstance(step, str) and _PLAIN.fullmatch(step)
        else f"[{json.dumps(step, ensure_ascii=False)}]"
        for step in path
    )
    return "".join(steps).removeprefix(".")


def step_into(value: Any, step: str | int, where: KeyPath = ()) -> str | int:
    """The key or index of `value` that `step` means. `where` is the path of `value`, for messages."""
    place = format_path(where) or "the state"
    if isinstance(value, Mapping):
        if str(step) in value:
            return str(step)
        known = ", ".join(map(repr, list(value)[:12])) + (", ..." if len(value) > 12 else "")
        hint = did_you_mean(str(step), value) or (f"It has {known}." if value else "It is empty.")
        raise NotFound(f"{place} has no key {str(step)!r}", hint)
    if not isinstance(value, list):
        raise NotFound(f"{place} is a single value, so there is no {step!r} in it")
    if _INDEX.fullmatch(str(step)) and -len(value) <= int(step) < len(value):
        return int(step) % len(value)
    hint = f"Its items are [0] to [{len(value) - 1}]; [-1] is the last." if value else "It is empty."
    raise NotFound(f"{place} is a list with no item {step!r}", hint)


def descend(value: Any, path: KeyPath, where: KeyPath = ()) -> tuple[KeyPath, Any]:
    """The plain data at `path` in `value`, and its path from the state, spelled as `diff` spells it."""
    for step in path:
        exact = step_into(value, step, where)
        value, where = value[exact], (*where, exact)
    return where, value
