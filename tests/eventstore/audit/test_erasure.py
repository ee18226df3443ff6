"""A marker is planted in all that a user supplies, and looked for in the files afterwards."""

import multiprocessing
import re
from contextlib import contextmanager, suppress

import pytest
import zstandard

from elsewhen.eventstore import Commit, Event, Refused, Store, encode
from elsewhen.eventstore.audit import anchor, backup, erase, gc, prune, verify

from .histories import KEY, contents_of, line, step, tag

MARKER = "Zebulon-Quarrington"


def plant(store):
    m, blob = MARKER, encode({MARKER: MARKER * 200})
    thread = store.thread(m, create=True)
    writer = thread.writer()
    said = {"node": m, "task": m, "code": m, "actor": m, "reads": [m], "details": {m: m}}
    event = Event("write", m, writes=[(m, blob)], attachments={m: encode(m)}, **said)
    fields = dict.fromkeys(("checkpoint_id", "source", "engine", "graph", "run_id", "actor", "message"), m)
    commit = Commit(next=[m], bookkeeping=encode([m]), metadata=encode({m: m}), subgraphs={m: m}, **fields)
    first = writer.commit(None, commit, {m: blob}, [event])
    writer.commit(None, Commit(namespace=m, enclosing={"": m}), {m: encode(m)})
    writer.record([Event("error", m, attachments={"value": encode(ValueError(m))}, **said)], first)
    writer.flush()
    tag(thread, m, first)
    tag(thread, f"{m}-branch", first, "branch")
    thread.set_note(m, m)
    return [m.encode(), thread.pack.key, thread.key[1:], store.names.run(m)[1:]]


def left_in(folder, traces):
    """Those of `traces` that are in the folder's files, or in any zstd frame in them."""
    data = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    texts = [data]
    for start in re.finditer(re.escape(b"\x28\xb5\x2f\xfd"), data):
        with suppress(zstandard.ZstdError):
            texts.append(zstandard.ZstdDecompressor().decompressobj().decompress(data[start.start() :]))
    return [trace for trace in traces if any(trace in text for text in texts)]


@contextmanager
def open_elsewhere(folder):
    """Another process has the store open, and adds a commit at the end."""
    context = multiprocessing.get_context("fork")
    meeting = context.Barrier(2, timeout=60)

    def hold():
        with Store.open(folder) as store:
            meeting.wait()
            meeting.wait()
            line(store, "late", 1)

    (process := context.Process(target=hold)).start()
    meeting.wait()
    try:
        yield
    finally:
        meeting.wait()
        process.join()


def test_nothing_of_an_erased_thread_is_left(store, tmp_path):
    line(store, "before", 2)
    traces = plant(store)
    line(store, "after", 2)
    pinned, bystander = anchor(store), contents_of(store.thread("after"))
    assert left_in(tmp_path, traces) == traces
    done = erase(store, MARKER, message="request 7", actor="dana")
    assert done.purged and left_in(tmp_path, traces) == []
    result = verify(store, anchors=[pinned])
    assert result.ok and [(one.kind, one.number) for one in result.removals] == [("erased", done.number)]
    assert contents_of(store.thread("after")) == bystander and store.find(MARKER) is None


def test_the_bytes_remain_while_another_process_has_the_store(store, tmp_path):
    traces = plant(store)
    with open_elsewhere(tmp_path / "store"):
        done = erase(store, MARKER, message="request 7")
        assert not done.purged and "another process" in done.obstacle
        assert left_in(tmp_path, traces)
        with pytest.raises(Refused):
            gc(store)
        backup(store, tmp_path / "copy")
        assert left_in(tmp_path / "copy", traces) == []
    gc(store)
    assert left_in(tmp_path, traces) == []
    assert store.thread("late").head() and verify(store).ok


def test_gc_clears_out_what_was_pruned(store, tmp_path):
    writer = store.thread("order", create=True).writer()
    first = step(writer, None, text="a long text " * 100 + MARKER)
    asked = Event("question", first.commit.checkpoint_id, attachments={"value": encode(MARKER)})
    writer.record([asked], first)
    step(writer, step(writer, first, text="a long text " * 100), count=1)
    writer.flush()
    prune(store, keep_last=1)
    assert left_in(tmp_path, [MARKER.encode()])
    sizes = gc(store)
    assert sizes.after < sizes.before and left_in(tmp_path, [MARKER.encode()]) == []
    assert store.thread("order").head().values()["text"] == "a long text " * 100


def test_an_encrypted_store_and_its_backup_show_nothing(tmp_path):
    with Store.open(tmp_path / "store", key=KEY) as store:
        marker, key, *_ = plant(store)
        backup(store, tmp_path / "copy")
    assert left_in(tmp_path, [marker, key, KEY.encode()]) == []
    assert verify(tmp_path / "copy", key=KEY).commits == 2


def test_an_erasure_needs_a_reason(store):
    line(store, "order", 1)
    with pytest.raises(Refused, match="reason"):
        erase(store, "order", message=" ")
    assert store.find("order")
