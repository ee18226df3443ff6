"""Building HTML in which text can only ever be text."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

_LONG_TEXT = 400
_LONG_LIST = 8
_DEEPEST = 12
_SPEAKERS = {"human": "Person", "user": "Person", "ai": "Model", "assistant": "Model"}
# Controls and overrides of the writing direction, which could make a value read as another.
_INVISIBLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Html:
    def __init__(self, source: str) -> None:
        self.source = source


Content = Html | str | Iterable["Content"] | None


def _source(content: Content) -> str:
    if isinstance(content, Html):
        return content.source
    if isinstance(content, str):
        return html.escape(_INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], content))
    return "".join(map(_source, content or ()))


def tag(name: str, *content: Content, **attributes: str) -> Html:
    """An element. `name` may end in classes, as in "p.note"."""
    name, *classes = name.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    listed = "".join(f' {key}="{_source(value)}"' for key, value in attributes.items())
    return Html(f"<{name}{listed}>{_source(content)}</{name}>")


def table(headings: Sequence[str], rows: Iterable[Sequence[Content]]) -> Html:
    head = tag("thead", tag("tr", (tag("th", heading, scope="col") for heading in headings)))
    body = tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows))
    return tag("div.scroll", tag("table", head, body))


def fields(pairs: Iterable[tuple[str, Content]]) -> Html:
    return tag("dl", ((tag("dt", name), tag("dd", content)) for name, content in pairs))


def when(microseconds: int) -> Html:
    moment = datetime.fromtimestamp(microseconds // 1_000_000, UTC)
    return tag("time", f"{moment.day} {moment:%b %Y, %H:%M:%S}", datetime=moment.isoformat())


def value(data: Any, depth: int = 0) -> Content:
    """JSON-like data, whole. What is long is folded."""
    if data is None or data in ("", [], {}):
        return tag("span.quiet", "nothing" if data is None else "empty")
    if isinstance(data, bool):
        return "yes" if data else "no"
    if isinstance(data, dict) and depth < _DEEPEST:
        return _message(data, depth) or fields((key, value(item, depth + 1)) for key, item in data.items())
    if isinstance(data, list) and depth < _DEEPEST:
        items = tag("ol.items", (tag("li", value(item, depth + 1)) for item in data))
        return items if len(data) <= _LONG_LIST else _folded(f"{len(data):,} items", items)
    text = tag("span.text", str(data))
    return text if len(str(data)) <= _LONG_TEXT else _folded(f"{str(data)[:120]}…", text)


def _message(data: dict[str, Any], depth: int) -> Content:
    """A chat message as who said what, with other fields than its id folded; None for any other dict."""
    role = data.get("type", data.get("role"))
    if "content" not in data or role not in (*_SPEAKERS, "system", "tool"):
        return None
    rest = {key: item for key, item in data.items() if item and key not in ("type", "role", "content", "id")}
    calls = rest.pop("tool_calls", None)
    return [
        tag("b", _SPEAKERS.get(role, role.capitalize()), ": "),
        value(data["content"], depth + 1) if data["content"] or not calls else None,
        calls and fields([("asks for", value(calls, depth + 1))]),
        _folded("details", value(rest, depth + 1)) if rest else None,
    ]


def _folded(summary: str, content: Content) -> Html:
    return tag("details", tag("summary", summary), content)
