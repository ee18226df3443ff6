"""A commit's state as plain data, and as files."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..blobs import Blob
from ..checkpoints import Checkpoint
from ..codec import decode, to_json
from ..errors import Refused
from .paths import KeyPath, descend, parse_path, step_into

_RESERVED_BY_WINDOWS = re.compile(r"con|prn|aux|nul|com\d|lpt\d")


def state(checkpoint: Checkpoint | None) -> Mapping[str, Blob]:
    """Each key's blob; nothing for None, which stands for the time before the first commit."""
    return {} if checkpoint is None else checkpoint.state()


def values(checkpoint: Checkpoint) -> dict[str, Any]:
    return checkpoint.values()


def plain(blob: Blob) -> Any:
    return to_json(decode(blob))


def is_message(value: Any) -> bool:
    """Whether plain data is that of a LangChain message."""
    return isinstance(value, dict) and value.keys() >= {"type", "content", "additional_kwargs"}


def locate(checkpoint: Checkpoint, path: KeyPath) -> tuple[KeyPath, Any]:
    blobs = state(checkpoint)
    if not path:
        return (), {key: plain(blob) for key, blob in blobs.items()}
    key = str(step_into(blobs, path[0]))
    return descend(plain(blobs[key]), path[1:], (key,))


def value_at(checkpoint: Checkpoint, path: str | Sequence[str | int] = ()) -> Any:
    """What is at `path` in the state, as data that JSON can hold."""
    return locate(checkpoint, parse_path(path))[1]


def write_state(checkpoint: Checkpoint, folder: str | os.PathLike[str]) -> dict[str, Path]:
    """Fill a new or empty folder with a file for each key: .txt for text, .bin for bytes, else .json."""
    folder = Path(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Refused(f"{folder} is not an empty folder", "Name a new one, so that nothing is overwritten.")
    found = checkpoint.values()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    files: dict[str, Path] = {}
    taken: set[str] = set()
    for key, value in found.items():
        suffix, content = _file_content(value)
        files[key] = folder / f"{_file_stem(key, taken)}.{suffix}"
        files[key].touch(0o600, exist_ok=False)
        files[key].write_bytes(content)
    return files


def _file_content(value: Any) -> tuple[str, bytes]:
    if isinstance(value, bytes):
        return "bin", value
    if isinstance(value, str):
        return "txt", value.encode(errors="backslashreplace")
    text = json.dumps(to_json(value), indent=2, ensure_ascii=False) + "\n"
    return "json", text.encode(errors="backslashreplace")


def _file_stem(key: str, taken: set[str]) -> str:
    """A name that stays in the folder and is distinct on any file system. It is added to `taken`."""
    base = stem = re.sub(r"[^\w-]|^-", "_", key)[:48] or "_"
    count = 1
    while stem.casefold() in taken or _RESERVED_BY_WINDOWS.fullmatch(stem.casefold()):
        count += 1
        stem = f"{base}-{count}"
    taken.add(stem.casefold())
    return stem
