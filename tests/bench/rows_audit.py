"""Auditing and importing a large store."""

import re
import subprocess
import sys
import time
from pathlib import Path

from . import works
from .harness import Limit, Side


def fill(store, name, steps, item=b""):
    """A thread of counter steps, each of which also appends `item` to a list."""
    from elsewhen.eventstore import Commit, Event, encode

    writer = store.thread(name, create=True).writer()
    parent, log, fixed = None, encode([]), encode("unchanged")
    for step in range(steps):
        writes = {"count": encode(step)} | ({"log": (log := log.extended(item))} if item else {})
        event = Event(
            "write", parent.commit.checkpoint_id if parent else "", node="add", writes=[*writes.items()]
        )
        commit = Commit(source="loop", step=step, next=("add",), engine="elsewhen", run_id=name)
        parent = writer.commit(parent, commit, {"fixed": fixed, **writes}, [event])
        if writer.congested:
            writer.flush()
    writer.flush()


def heap_of(*words):
    """A verb's greatest heap in MB. The resident size would count the pages of the mapped file too."""
    command = [sys.executable, "-c", "from elsewhen.tools.cli import main; main()", *map(str, words)]
    most = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            most = max(most, int(found[1]) if found else 0)
            time.sleep(0.02)
    assert process.returncode == 0
    return most * 1024 / 1e6


def heap(side, commits=1_000_000):
    """Half of the commits are in one thread, and the rest in threads of ten."""
    from elsewhen.eventstore import Store

    with Store.open(location := side.folder / "store") as store:
        fill(store, "long", commits // 2)
        for n in range(commits // 20):
            fill(store, f"short-{n}", 10)
    commands = [["verify"], ["export", "long", "-o", side.folder / "bundle"], ["gc"]]
    with side.timed():
        return max(heap_of(*words, "--store", location) for words in commands)


def import_heap(side, messages=1700):
    with (theirs := Side(False, side.folder)).exits:
        works.chat(theirs, messages)
    source = side.folder / "db"
    assert source.stat().st_size > 10**9
    return heap_of("import", source, "--store", side.folder / "store")


def growth(side, steps=1000):
    """Verifying a list of 500-byte items that grew for eight times as long: its time per step, relatively."""
    from elsewhen.eventstore import Store, encode
    from elsewhen.eventstore.audit import verify

    def per_step(steps):
        with Store.open(side.folder / str(steps)) as store:
            fill(store, "chat", steps, encode("x" * 500).data)
            start = time.process_time()
            assert verify(store).commits == steps
            return (time.process_time() - start) / steps

    return per_step(8 * steps) / per_step(steps)


ROWS = [
    Limit("`verify` per step of a growing list, 8,000 steps over 1,000", growth, 1.5, "times"),
    Limit("greatest heap of `verify`, `export` and `gc` on a million commits", heap, 300, "MB", slow=True),
    Limit("greatest heap of `import` on a SqliteSaver file of 1 GB", import_heap, 300, "MB", slow=True),
]
