import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from elsewhen.eventstore import Refused, Store
from elsewhen.eventstore.audit import (
    PassphraseNeeded,
    PublicKey,
    SigningKey,
    anchor,
    erase,
    parse_anchors,
    prune,
    read_anchors,
    verify,
)

from .histories import KEY, dump, line, load, varied


@pytest.fixture
def store():
    return varied(Store.memory()).store


def objection(store, *anchors, **options):
    """What the anchors catch in a store that otherwise passes."""
    assert verify(store).ok
    (finding,) = verify(store, anchors=anchors, **options).problems
    assert finding.kind == "anchor"
    return finding.message


def key_files(folder, name="key", *, ssh=False, passphrase=None, key=None):
    key = key or ed25519.Ed25519PrivateKey.generate()
    lock = forms.BestAvailableEncryption(passphrase.encode()) if passphrase else forms.NoEncryption()
    private = forms.PrivateFormat.OpenSSH if ssh else forms.PrivateFormat.PKCS8
    public = (forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    if not ssh:
        public = (forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo)
    (folder / name).write_bytes(key.private_bytes(forms.Encoding.PEM, private, lock))
    (folder / f"{name}.pub").write_bytes(key.public_key().public_bytes(*public))
    return folder / name, folder / f"{name}.pub"


def test_it_counts_the_entries_after_the_newest_anchor(store):
    first = anchor(store)
    assert verify(store).newer_than_anchor is None
    assert verify(store, anchors=[first]).newer_than_anchor == 0
    line(store, "order", 3)
    second = anchor(store)
    line(store, "order", 2)
    assert verify(store, anchors=[first]).newer_than_anchor == 5
    assert verify(store, "order", anchors=[second, first]).newer_than_anchor == 2


def test_for_one_thread_it_counts_only_that_threads_entries(store):
    made = anchor(store)
    line(store, "later", 2)
    old, new = (verify(store, name, anchors=[made]) for name in ("order", "later"))
    assert (old.newer_than_anchor, old.is_vouched_for) == (0, True)
    assert (new.newer_than_anchor, new.is_vouched_for) == (3, False)


def test_an_anchor_of_an_empty_store_holds():
    store = Store.memory()
    made = anchor(store)
    line(store, "order", 1)
    result = verify(store, anchors=parse_anchors(str(made)))
    assert result.ok and result.newer_than_anchor == 2


@pytest.mark.parametrize("thread", ["order", "a whole other thread"])
def test_an_older_copy_or_a_removed_thread_is_caught(store, thread):
    older = load(dump(store))
    line(store, thread, 1)
    assert "cut short" in objection(older, anchor(store))


def test_a_history_rehashed_from_scratch_is_caught(store):
    forged = load({at: row for at, row in dump(store).items() if at[0] == "meta"})
    line(forged, "order", 20)
    assert "rewritten" in objection(forged, anchor(store))
    assert "rewritten" in objection(forged, anchor(store), chain_only=True)
    assert "rewritten" in objection(forged, anchor(store), thread="order")


def test_another_store_is_caught(store):
    assert "this is store" in objection(Store.memory(), anchor(store))


def test_older_anchors_hold_after_prune_and_erase(store):
    made = anchor(store)
    prune(store, keep_last=1)
    assert verify(store, anchors=[made]).ok
    erase(store, "order", message="request 7")
    assert verify(store, anchors=[made]).ok


def test_an_encrypted_store_is_anchored_without_its_key(tmp_path):
    with Store.open(tmp_path, key=KEY) as store:
        varied(store)
    assert verify(tmp_path, key=KEY, anchors=[anchor(tmp_path)]).newer_than_anchor == 0


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ("\n  " + text.replace("\n", " \n\n\t").replace(" ", "\u00a0")).encode(),
        lambda text: text.rstrip().encode(),
    ],
)
def test_anchors_survive_editors_and_mail(store, tmp_path, saved):
    made = [anchor(store), anchor(store, sign=SigningKey.read(key_files(tmp_path)[0]))]
    (tmp_path / "anchors").write_bytes(saved("".join(map(str, made))))
    assert read_anchors(tmp_path / "anchors") == made


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: "",
        lambda text: text[:-5],
        lambda text: text + "x",
        lambda text: text.partition("chain")[0],
    ],
)
def test_a_spoilt_anchor_is_refused(store, spoil):
    with pytest.raises(Refused, match="anchor"):
        parse_anchors(spoil(str(anchor(store))))


@pytest.mark.parametrize("ssh", [False, True])
def test_a_signature_is_checked_against_the_given_key(store, tmp_path, ssh):
    private, public = key_files(tmp_path, ssh=ssh)
    signer, stranger = PublicKey.read(public), PublicKey.read(key_files(tmp_path, "other")[1])
    text = str(anchor(store, sign=SigningKey.read(private)))
    assert verify(store, anchors=parse_anchors(text), signer=signer).signed_by == signer.fingerprint
    assert verify(store, anchors=parse_anchors(text)).signed_by is None
    assert "not signed" in objection(store, *parse_anchors(text), signer=stranger)
    assert "not signed" in objection(store, *parse_anchors(text.replace("time 2", "time 1")), signer=signer)
    assert "not signed" in objection(store, anchor(store), signer=signer)
    assert "no anchor" in objection(store, signer=signer)


@pytest.mark.parametrize("ssh", [False, True])
def test_a_key_with_a_passphrase(tmp_path, ssh):
    private, public = key_files(tmp_path, ssh=ssh, passphrase="open sesame")
    with pytest.raises(PassphraseNeeded):
        SigningKey.read(private)
    with pytest.raises(Refused):
        SigningKey.read(private, "wrong")
    assert PublicKey.read(public).signed(b"text", SigningKey.read(private, "open sesame").sign(b"text"))


def test_the_wrong_kind_of_key_is_refused(tmp_path):
    private, public = key_files(tmp_path)
    curved, _ = key_files(tmp_path, "curved", key=ec.generate_private_key(ec.SECP256R1()))
    for read, path in (SigningKey.read, public), (PublicKey.read, private), (SigningKey.read, curved):
        with pytest.raises(Refused, match="ssh-keygen"):
            read(path)
