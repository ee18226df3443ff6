"""Printing. Everything goes through here, so that no stored text can steer the terminal."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache
from typing import Any, TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.style import Style

Part = str | tuple[str, str]
"""Text, or text and a style such as "bold green". It is never read as markup."""
Line = Sequence[Part]

# Controls, line separators, bidirectional overrides and lone surrogates.
_UNSAFE = r"\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE_IN_TEXT, _UNSAFE_IN_JSON = re.compile(rf"[\x00-\x1f{_UNSAFE}]"), re.compile(f"[{_UNSAFE}]")
_IN_ASCII = str.maketrans(dict(zip("●◆○│├┴─╯✓✗", "**o||+-/+x", strict=True)) | {"→": "->", "…": "..."})


def escaped(text: str) -> str:
    return _UNSAFE_IN_TEXT.sub(lambda found: ascii(found[0])[1:-1], text)


@lru_cache(maxsize=4)
def _console(stream: TextIO) -> Console:
    return Console(file=stream)


def _write(stream: TextIO, text: str) -> None:
    encoding = _console(stream).encoding
    if not encoding.startswith("utf"):
        text = text.translate(_IN_ASCII)
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))


def say(*parts: Part, err: bool = False) -> None:
    """Print one line, in colour on a terminal. A line break inside a part is escaped like any control."""
    stream = sys.stderr if err else sys.stdout
    console = _console(stream)
    coloured = console.color_system is not None and not console.no_color
    pieces = ((part, "") if isinstance(part, str) else part for part in parts)
    shown = (
        Style.parse(style).render(escaped(text)) if coloured and style else escaped(text)
        for text, style in pieces
    )
    _write(stream, "".join(shown).rstrip(" ") + "\n")


def say_lines(lines: Iterable[Line], indent: str = "") -> None:
    for line in lines:
        say(indent, *line)


def complain(message: str, hint: str | None = None, *, kind: str = "error") -> None:
    """Print an error or a "warning", and what to do about it, on the standard error."""
    sys.stdout.flush()
    first, *rest = message.split("\n")
    say((f"{kind}: ", "bold red" if kind == "error" else "bold yellow"), first, err=True)
    for line in rest:
        say(line, err=True)
    for line in hint.split("\n") if hint else ():
        say((line, "dim"), err=True)


def json_text(data: Any, indent: int | None = 2) -> str:
    text = json.dumps(data, indent=indent, ensure_ascii=False)
    if not _console(sys.stdout).encoding.startswith("utf"):
        return json.dumps(data, indent=indent)
    return _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def say_json(data: Any) -> None:
    """Print plain data as one JSON document."""
    sys.stdout.write(json_text(data) + "\n")


def say_json_list(items: Iterable[Any]) -> None:
    """Print a JSON array as its items come, one on each line."""
    opening = "[\n"
    for item in items:
        sys.stdout.write(opening + json_text(item, indent=None))
        opening = ",\n"
    sys.stdout.write("\n]\n" if opening == ",\n" else "[]\n")


def columns(rows: Iterable[Line], headings: Sequence[str] = ()) -> Iterator[Line]:
    """Rows, of one part for each cell, padded so that their cells line up."""
    table = [[(heading, "bold") for heading in headings], *rows] if headings else list(rows)
    sizes = [[cell_len(escaped(cell if isinstance(cell, str) else cell[0])) for cell in row] for row in table]
    widths = [max(column) for column in zip(*sizes, strict=True)]
    for row, row_sizes in zip(table, sizes, strict=True):
        gaps = (
            " " * (width - size + 2) if width else "" for width, size in zip(widths, row_sizes, strict=True)
        )
        yield [part for pair in zip(row, gaps, strict=True) for part in pair]


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int | None], None]]:
    """A bar on the standard error, if that is a terminal. Yields `report(done, total)`."""
    from rich.progress import Progress

    console = _console(sys.stderr)
    with Progress(
        console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(escaped(description).replace("[", r"\["), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def moment(microseconds: int) -> str:
    """A stored time, on the local clock."""
    return datetime.fromtimestamp(microseconds // 1_000_000).isoformat(" ")


def duration(microseconds: int) -> str:
    if microseconds < 1_000_000:
        return f"{microseconds / 1000:.{1 if microseconds < 10_000 else 0}f} ms"
    return f"{microseconds / 1e6:.1f} s"


def size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
