"""How the files in format-1/ were made: `python -m tests.frozen.make NEW_FOLDER`.

They are never made again: their worth is that old code wrote them. A new format gets its own folder.
"""

import json
import shutil
import sys
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from elsewhen.eventstore import Commit, Store, audit, copy_thread, encode, history, push, to_json
from elsewhen.tools.editing import config_at
from elsewhen.tools.loading import engine_types
from tests.tools.sample_graphs import ENGINES, engine

from .claims import Claim, claim
from .values import VALUES

KEY = "the key of the frozen store, which is no secret"
BUNDLED = "claim on elsewhen"
DANA = {"actor": "dana", "message": "as agreed"}
PARAGRAPH = " ".join(f"word{n}" for n in range(60))


def contents(thread):
    """All that a reader sees of a thread, as JSON holds it."""

    def of_event(recorded):
        event = recorded.event
        blobs = (*event.writes, *event.attachments.items())
        return [recorded.hash, event.kind, event.node, [[key, blob.id.hex()] for key, blob in blobs]]

    def of_commit(found):
        commit = found.commit
        names = [found.hash, found.parent_hash, commit.checkpoint_id, commit.namespace]
        return [*names, commit.source, list(commit.next), commit.actor, to_json(found.values())]

    return {
        "head": [thread.head().hash, thread.summary().branch],
        "refs": sorted([ref.name, ref.kind, thread.target(ref).hash] for ref in thread.refs()),
        "commits": [of_commit(found) for found in thread.history(None)],
        "events": [of_event(recorded) for recorded in thread.events()],
    }


def run_claim(store, on):
    """It fails, is retried, approved and paid. Then a fork with another rate waits for approval."""
    name, app = f"claim on {on}", claim(on, store, [])
    config = config_at(name, actor="ann") | {"run_id": "00000000-0000-4000-8000-000000000001"}
    with suppress(ConnectionError):
        claim(on, store, [], failing=True).invoke({"items": ["sofa", "bed"], "rate": 1.0}, config)
    config = config_at(name, actor="ann")
    app.invoke(None, config)
    app.invoke(engine_types(app).Command(resume="yes"), config)
    thread = store.thread(name)
    history.set_tag(thread, "paid", **DANA)
    before = config_at(name, history.resolve(thread, "before:add_up"), **DANA)
    app.invoke(None, app.update_state(before, {"rate": 0.5}, as_node="price"))


def name_things(thread):
    history.rename_branch(thread, "fork-1", "half", **DANA)
    history.set_branch(thread, "early", "main~1", **DANA)
    history.set_tag(thread, "dropped", **DANA)
    history.delete_tag(thread, "dropped", **DANA)
    for rev in ("main~2", "half"):
        history.checkout(thread, rev, **DANA)
    thread.set_note("ticket", {"number": 17})
    for value in ("soon deleted", None):
        thread.set_note("draft", value)


def write(store, name, states):
    """A line of commits, with no engine."""
    writer, parent = store.thread(name, create=True).writer(None), None
    for step, state in enumerate(states):
        parent = writer.commit(
            parent, Commit(step=step), {key: encode(value) for key, value in state.items()}
        )
    writer.flush()


def grow(store):
    """Deltas that borrow from the write which they append, as a long chat has."""
    api = engine("elsewhen")
    builder = api.StateGraph(Claim).add_node("note", lambda state: {"prices": [PARAGRAPH]})
    app = builder.add_edge("__start__", "note").compile(store)
    for _ in range(3):
        app.invoke({}, config_at("growing"))


def fill(store):
    for on in ENGINES:
        run_claim(store, on)
    write(store, "values", [VALUES])
    grow(store)
    # Long enough for an index row of hashes. The text changes in the middle, and a key comes and goes.
    states = ({"text": f"{PARAGRAPH}{n}{PARAGRAPH}", f"key {n % 2}": n} for n in range(70))
    write(store, "pruned", states)
    history.set_tag(store.thread("pruned"), "kept", "HEAD~60", **DANA)
    audit.prune(store, "pruned", keep_last=3, **DANA)
    name_things(store.thread(BUNDLED))
    copy_thread(store.thread("growing"), "copied", actor="dana")


def erase_one(store):
    write(store, "erased", [{"name": "forget me"}])
    audit.erase(store, "erased", actor="dana", message="request 2291")


def signing_key(public):
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    public.write_bytes(key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    Path("signer").write_bytes(private)
    return audit.SigningKey.read("signer")


def make(folder):
    folder.mkdir()
    with TemporaryDirectory() as scratch, chdir(scratch):
        with Store.open("plain", key=False) as plain, Store.open("encrypted", key=KEY) as encrypted:
            fill(plain)
            push(plain, encrypted, actor="dana")
            signer = signing_key(folder / "signer.pub")
            for name, store in (("plain", plain), ("encrypted", encrypted)):
                erase_one(store)
                (folder / f"{name}.anchor").write_text(str(audit.anchor(store, sign=signer)))
            audit.export_bundle(plain.thread(BUNDLED), folder / "claim.bundle")
            expected = {thread.name: contents(thread) for thread in plain.threads()}
        for name in ("plain", "encrypted"):
            shutil.copyfile(f"{name}/store.mdb", folder / f"{name}.mdb")
    lines = (f"{json.dumps(name)}: {json.dumps(found)}" for name, found in sorted(expected.items()))
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines).replace('], ["', '],\n  ["') + "\n}\n")


if __name__ == "__main__":
    make(Path(sys.argv[1]).resolve())
