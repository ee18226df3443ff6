"""Values, changes, events and commits as lines of text."""

from __future__ import annotations

import difflib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from elsewhen.eventstore import Checkpoint, Recorded, Thread, decode, history, to_json

from .output import Line, Part, counted, duration

HASH, FAINT = "yellow", "dim"
STATUS_STYLES = {"finished": "green", "waiting": "yellow", "failed": "red", "paused": "cyan", "empty": FAINT}
_ROLE_STYLES = {"human": "blue", "ai": "magenta", "tool": "cyan"}
_WIDTH = 88


def short(stored: Checkpoint | Recorded) -> Part:
    return stored.hash[:8], HASH


def clipped(text: str, width: int = _WIDTH) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def _json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def _said(message: dict[str, Any]) -> str:
    content = message["content"]
    blocks = content if isinstance(content, list) else [content]
    texts = [block.get("text", block) if isinstance(block, dict) else block for block in blocks]
    calls = [
        f"calls {call.get('name')}({_json(call.get('args'))})" for call in message.get("tool_calls") or ()
    ]
    return "\n".join([text if isinstance(text, str) else _json(text) for text in texts if text] + calls)


def brief(value: Any, width: int = _WIDTH) -> str:
    """Plain data on one line, cut short if need be."""
    if isinstance(value, dict) and value.keys() == {"type", "value"} and value["type"] == "__overwrite__":
        return brief(value["value"], width)  # LangGraph's wrapper for a write that bypasses the reducer.
    if history.is_message(value):
        return clipped(f"{value['type']}: {' '.join(_said(value)[: width * 2].split())}", width)
    if isinstance(value, list) and value and history.is_message(value[0]):
        return clipped(f"[{'; '.join(brief(item, width) for item in value[:width])}]", width)
    return clipped(_json(value), width)


def value_lines(value: Any) -> list[Line]:
    """Plain data in full: a message as who said what, text line by line, the rest as JSON."""
    if history.is_message(value):
        role = str(value["type"])
        first, *rest = _said(value).split("\n")
        return [
            [(f"{role}: ", _ROLE_STYLES.get(role, "bold")), first],
            *([" " * (len(role) + 2), line] for line in rest),
        ]
    if isinstance(value, list) and any(map(history.is_message, value)):
        return item_lines(value)
    if isinstance(value, str) and "\n" in value:
        return [[("│ ", FAINT), line] for line in value.split("\n")]
    flat = _json(value)
    return [[flat]] if len(flat) <= _WIDTH else [[line] for line in _json(value, 2).split("\n")]


def item_lines(items: Sequence[Any], start: int = 0) -> list[Line]:
    width = len(f"[{start + len(items) - 1}] ")
    return [
        [(f"[{index}]".ljust(width) if row == 0 else " " * width, FAINT), *line]
        for index, item in enumerate(items, start)
        for row, line in enumerate(value_lines(item))
    ]


def named_lines(name: Line, lines: list[Line]) -> list[Line]:
    """A value after its name if it takes one line, else beneath it."""
    return [[*name, " ", *lines[0]]] if len(lines) == 1 else [name, *(["    ", *line] for line in lines)]


def _tinted(lines: Iterable[Line], style: str) -> list[Line]:
    return [[(part if isinstance(part, str) else part[0], style) for part in line] for line in lines]


def change_lines(changes: Iterable[history.Change]) -> Iterator[Line]:
    for change in changes:
        path, old, new = history.format_path(change.path), change.old, change.new
        if change.kind == "added":
            yield from _tinted(named_lines([f"+ {path}:"], value_lines(new)), "green")
        elif change.kind == "removed":
            yield from _tinted(named_lines([f"- {path}:"], value_lines(old)), "red")
        elif change.kind == "reordered":
            yield [(f"~ {path}:", "cyan"), f" moved from [{old}]"]
        elif _json(old) == _json(new):
            yield [
                (f"~ {path}:", "cyan"),
                f" {brief(new)} ",
                ("(its type, order or a hidden part changed)", FAINT),
            ]
        elif len(_json(old)) + len(_json(new)) <= _WIDTH and "\\n" not in _json([old, new]):
            yield [(f"~ {path}: ", "cyan"), (_json(old), "red"), " → ", (_json(new), "green")]
        else:
            yield [(f"~ {path}:", "cyan")]
            yield from (["    ", *line] for line in _long_change(old, new))


def _long_change(old: Any, new: Any) -> Iterator[Line]:
    before, after = (
        (v if isinstance(v, str) and type(old) is type(new) else _json(v, 2)).split("\n") for v in (old, new)
    )
    patch = difflib.unified_diff(before, after, n=2, lineterm="")
    for line in list(patch)[3 if len(before) == len(after) == 1 else 2 :]:
        style = {"+": "green", "-": "red", "@": FAINT}.get(line[0], "")
        yield [(line if line[0] == "@" else f"{line[0]} {line[1:]}", style)]


def stat_lines(changes: Iterable[history.Change]) -> Iterator[Line]:
    """For each key, how many of its parts changed, and how."""
    counts: dict[str | int, Counter[str]] = defaultdict(Counter)
    for change in changes:
        counts[change.path[0]][change.kind] += 1
    width = max((len(str(key)) for key in counts), default=0)
    for key, kinds in counts.items():
        yield [f"{key:<{width}} ", ("│ ", FAINT), ", ".join(f"{n} {kind}" for kind, n in kinds.items())]


def event_lines(recorded: Recorded) -> Iterator[Line]:
    event, details = recorded.event, recorded.event.details
    tokens = details.get("tokens")
    facts: list[Any] = [
        event.duration and duration(event.duration),
        tokens and counted(sum(tokens.values()), "token"),
        event.code and f"code {event.code[:10]}",
        event.follows and f"{'reuses' if details.get('reused') else 'follows'} {event.follows[:8]}",
        event.kind == "edit" and event.node and f"as {event.node}",
        "handler" in details and f"handed to {details['handler']}",
        "handles" in details and f"in place of {details['handles']}",
    ]
    verb = {"write": "ran", "question": "asked", "error": "failed", "effect": "began its effect"}.get(
        event.kind
    )
    what = f" {verb}" if verb and event.node != "__start__" else ""
    yield [
        short(recorded),
        " ",
        (history.author(event), "bold"),
        what,
        "  ",
        (", ".join(filter(None, facts)), FAINT),
    ]
    attached = [(name, event.attachments[name]) for name in ("given", "value") if name in event.attachments]
    for name, blob in (*attached, *event.writes) if event.kind != "error" else ():
        yield [f"    {name}: {brief(to_json(decode(blob)))}"]
    for name in ("effect", "error", "ignored", "cancelled"):
        if detail := details.get(name):
            yield [f"    {name}: {detail if isinstance(detail, str) else brief(to_json(detail))}"]


def ref_names(thread: Thread) -> dict[bytes, list[Part]]:
    """For each named commit, its names as `git log` puts them: (HEAD → main, tag: v1)."""
    summary = thread.summary()
    names: dict[bytes, list[Part]] = defaultdict(list)
    if summary.head_id is not None:
        names[summary.head_id].append((f"HEAD → {summary.branch}" if summary.branch else "HEAD", "bold cyan"))
    for ref in thread.refs():
        if ref.name != summary.branch:
            names[ref.id].append(
                (ref.name, "bold green") if ref.kind == "branch" else (f"tag: {ref.name}", "bold yellow")
            )
    return {
        id: [" (", *[part for name in parts for part in (", ", name)][1:], ")"] for id, parts in names.items()
    }


def status_text(status: history.Status) -> Part:
    """Such as "waiting on a question in review"."""
    if status.kind == "waiting":
        asking = history.names(sorted({question.node or "?" for question in status.questions}))
        count = len(status.questions)
        text = f"waiting on {'a question' if count == 1 else f'{count} questions'} in {asking}"
    elif status.kind == "failed":
        text = f"failed in {history.names(failure.node or '?' for failure in status.failures)}"
    else:
        text = f"paused before {history.names(status.next)}" if status.kind == "paused" else status.kind
    return text, STATUS_STYLES[status.kind]


def status_lines(status: history.Status) -> Iterator[Line]:
    """The open questions and the errors."""
    for question in status.questions:
        name: Line = [
            (f"{question.node} asks", "yellow"),
            (f" (question {(question.id or '')[:8]})", FAINT),
            ":",
        ]
        yield from named_lines(name, value_lines(question.value))
    for failure in status.failures:
        yield [(f"{failure.node} raised ", "red"), failure.error]
