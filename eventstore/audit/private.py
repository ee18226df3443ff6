"""Writing a file that holds users' data."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ..backends.lmdb_folder import DATA
from ..errors import Refused
from .opening import Location


@contextmanager
def private_file(path: Location) -> Iterator[IO[bytes]]:
    """A file that only its owner can read, which takes the name `path` once it is whole and on disk."""
    path = Path(path).expanduser().resolve()
    if path.exists() and not path.is_file():
        raise Refused(f"{path} is not an ordinary file", "Name a file to write.")
    if not path.parent.is_dir():
        raise Refused(f"there is no folder {path.parent}", "Make it first.")
    if (path.parent / DATA).exists():
        raise Refused(f"{path.parent} is a store's folder", "Write the file somewhere else.")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".elsewhen-") as folder:
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)
