"""What a benchmark row is, and how one side of it is measured. Rows live in the `rows_*.py` files."""

import contextlib
import gc
import importlib
import pkgutil
import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Ratio:
    """`work(side)` runs once for elsewhen and once for the peer. Targets are the peer's cost over ours."""

    name: str
    work: Callable
    faster: float = 1
    smaller: float | None = None
    lighter: float | None = None
    slow: bool = False
    """Takes so long that it runs only with --all, and once."""


@dataclass(frozen=True)
class Limit:
    """`work(side)` runs for elsewhen alone, and returns a figure that should be at most `most`."""

    name: str
    work: Callable
    most: float
    unit: str
    slow: bool = False


@dataclass
class Side:
    ours: bool
    folder: Path
    """Whatever is in here at the end counts as bytes on disk."""
    exits: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    seconds: float = 0
    bytes: int | None = None
    """Set it if the data is not in `folder`."""
    memory: int | None = None
    """Set it if the work was done by another process."""

    @contextlib.contextmanager
    def timed(self):
        gc.collect()
        start = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - start


def all_rows():
    """Each file's title (its docstring's first line) and rows."""
    names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    names = sorted(
        (name for name in names if name.startswith("rows_")), key=lambda name: name != "rows_targets"
    )
    modules = [importlib.import_module(f"{__package__}.{name}") for name in names]
    return {module.__doc__.splitlines()[0].rstrip("."): module.ROWS for module in modules}


def peak_memory():
    """This process's greatest resident size. `ru_maxrss` would inherit its parent's."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def measure(row, ours):
    with tempfile.TemporaryDirectory(prefix="elsewhen-bench-") as folder:
        side = Side(ours, Path(folder))
        with side.exits:
            figure = row.work(side)
        files = [path for path in side.folder.rglob("*") if path.is_file() and "lock" not in path.name]
        size = sum(path.stat().st_size for path in files) if side.bytes is None else side.bytes
    result = {"seconds": side.seconds, "bytes": size, "memory": side.memory or peak_memory()}
    return result | {"figure": figure} if isinstance(row, Limit) else result
