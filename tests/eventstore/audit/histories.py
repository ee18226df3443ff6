"""Small histories that use every kind of record, and ways to tamper with them."""

from elsewhen.eventstore import Commit, Event, Store, encode, remove_commits
from elsewhen.eventstore.audit.bundle_file import MAGIC, Framer
from elsewhen.eventstore.backends import TABLES, rows
from elsewhen.eventstore.backends.memory import MemoryBackend
from elsewhen.eventstore.framing import frame, unframe

KEY = "a key that is long enough"


def step(writer, parent, node="work", *, commit=None, **changes):
    """Commit `changes` as one node's write."""
    blobs = {key: encode(value) for key, value in changes.items()}
    fields = {"source": "loop", "engine": "elsewhen", "step": parent.commit.step + 1 if parent else 0}
    made = Commit(**fields | (commit or {}))
    started_from = parent.commit.checkpoint_id if parent else ""
    event = Event("write", started_from, made.namespace, node=node, writes=list(blobs.items()))
    return writer.commit(parent, made, {**(parent.state() if parent else {}), **blobs}, [event])


def line(store, name, length, **commit):
    """Add `length` steps to a thread, each appending to a list. Returns their checkpoints."""
    thread = store.thread(name, create=True)
    made = [thread.head()]
    writer = thread.writer(made[0])
    for n in range(length):
        log = [f"{name} says {i}: " + "lorem ipsum " * 30 for i in range(n + 1)]
        made.append(step(writer, made[-1], commit=commit, count=n, log=log, fixed="same", also="constant"))
    writer.flush()
    return made[1:]


def tag(thread, name, checkpoint, kind="tag"):
    details = {"name": name, "kind": kind, "actor": "dana"}
    thread.change(lambda ledger, index: ledger.point(index, "ref", details, checkpoint))


def varied(store, name="order"):
    """A thread with a fork, a tag, a subgraph, an open question, a note and a prune."""
    commits = line(store, name, 5, run_id=f"{name}-run")
    thread = store.thread(name)
    writer = thread.writer(commits[2])
    edit = {"source": "update", "actor": "dana", "message": "promo", "metadata": encode({"a": 1})}
    fork = step(writer, commits[2], commit=edit, count=99)
    at = fork.commit.checkpoint_id
    step(writer, None, commit={"namespace": "sub:1", "enclosing": {"": at}}, inner=1)
    writer.record([Event("question", at, node="review", attachments={"value": encode("Send it?")})], fork)
    writer.flush()
    tag(thread, "approved", commits[3])
    thread.set_note("run", {"status": "waiting"})
    remove_commits(thread, [commits[1].id], actor="dana", message="tidy")
    return thread


def dump(store):
    """Every row as stored, by table and key."""
    return {(table, key): row for table in TABLES for key, row in rows(store.raw_backend, table)}


def load(found, key=None):
    """A store in memory with these rows."""
    backend = MemoryBackend()
    backend.write(0, lambda txn: [txn.put(*at, row) for at, row in found.items()])
    return Store(backend, "memory", create=False, key=key)


def put(store, table, key, row):
    """Set or delete a row behind the store's back."""
    store.backend.write(0, lambda txn: txn.delete(table, key) if row is None else txn.put(table, key, row))
    store.caches.clear()


def variations(data):
    """`data` with one of its leaves changed, for each leaf in turn."""
    if isinstance(data, list):
        for n, item in enumerate(data):
            yield from ([*data[:n], changed, *data[n + 1 :]] for changed in variations(item))
    elif isinstance(data, dict):
        for key, item in data.items():
            yield from (data | {key: changed} for changed in variations(item))
    elif isinstance(data, bytes):
        yield data[:-1] + bytes([data[-1] ^ 1]) if data else b"x"
    elif isinstance(data, str):
        yield data + "x"
    elif data is not None:
        yield data + 1


def forgeries(key, row):
    """Each small change to a framed row, with a correct checksum."""
    return (frame(key, changed) for changed in variations(unframe(key, row)))


def everything(store):
    """All that a reader can see."""
    return {thread.name: contents_of(thread) for thread in store.threads()}


def contents_of(thread):
    commits = [(one.hash, one.parent_hash, one.values()) for one in thread.history(None)]
    refs = [(ref.name, ref.kind, thread.target(ref).hash) for ref in thread.refs()]
    head = thread.head()
    found = [thread.get(hash).hash for hash, _, _ in commits]
    return commits, found, refs, head and head.hash, [one.hash for one in thread.events()]


def frames(path):
    """A bundle's frames, without the last."""
    data, at, found = path.read_bytes(), len(MAGIC), []
    while data[at : at + 1] != b"Z":
        end = at + 5 + int.from_bytes(data[at + 1 : at + 5])
        found.append((data[at : at + 1], data[at + 5 : end]))
        at = end
    return found


def write_frames(path, parts):
    """Write a bundle with a correct checksum."""
    with path.open("wb") as file:
        framer = Framer(file)
        for part in parts:
            framer.add(*part)
        framer.end()
