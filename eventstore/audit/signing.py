"""Ed25519 keys in the files that `ssh-keygen` and `openssl` write."""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import attrs

from ..errors import Refused, require_extra

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey


_MAX_FILE_BYTES = 1 << 16


class PassphraseNeeded(Refused):
    """A private key's file is encrypted, and no passphrase was given."""


@attrs.frozen
class SigningKey:
    _key: Ed25519PrivateKey = attrs.field(repr=False)

    @classmethod
    def read(cls, path: str | os.PathLike[str], passphrase: str | None = None) -> Self:
        """Read a private key in PEM or OpenSSH form."""
        require_extra("audit", "cryptography")
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_ssh_private_key

        def load(data: bytes) -> object:
            loader = load_ssh_private_key if b"OPENSSH PRIVATE KEY" in data else load_pem_private_key
            try:
                return loader(data, None)
            except TypeError:
                if not passphrase:
                    raise PassphraseNeeded(f"the key in {path} needs its passphrase") from None
            return loader(data, passphrase.encode())

        return cls(_read_key(path, load, Ed25519PrivateKey, "private"))

    def sign(self, text: bytes) -> bytes:
        return self._key.sign(text)


@attrs.frozen
class PublicKey:
    _key: Ed25519PublicKey

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Read a public key in PEM or OpenSSH form."""
        require_extra("audit", "cryptography")
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
        from cryptography.hazmat.primitives.serialization import load_pem_public_key, load_ssh_public_key

        def load(data: bytes) -> object:
            return load_pem_public_key(data) if b"-----BEGIN" in data else load_ssh_public_key(data)

        return cls(_read_key(path, load, Ed25519PublicKey, "public"))

    @property
    def fingerprint(self) -> str:
        """As `ssh-keygen -l` prints it."""
        wire = b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + self._key.public_bytes_raw()
        return "SHA256:" + base64.b64encode(hashlib.sha256(wire).digest()).decode().rstrip("=")

    def signed(self, text: bytes, signature: bytes) -> bool:
        from cryptography.exceptions import InvalidSignature

        try:
            self._key.verify(signature, text)
        except InvalidSignature:
            return False
        return True


def _read_key(path: str | os.PathLike[str], load: Callable[[bytes], object], cls: type, half: str) -> Any:
    from cryptography.exceptions import UnsupportedAlgorithm

    hint = "Make a pair with `ssh-keygen -t ed25519 -f NAME`: NAME signs, and NAME.pub checks."
    with Path(path).open("rb") as file:
        data = file.read(_MAX_FILE_BYTES).removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").strip()
    try:
        key = load(data)
    except PassphraseNeeded:
        raise
    except (ValueError, UnsupportedAlgorithm) as error:
        reason = str(error).partition(". See ")[0]
        raise Refused(f"{path} cannot be read as a {half} key: {reason}", hint) from error
    if not isinstance(key, cls):
        raise Refused(f"the key in {path} is not an Ed25519 key", hint)
    return key
