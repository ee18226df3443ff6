"""Signs of life. They are no part of history, so they stay out of the journal."""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs

from .backends import Transaction, rows
from .objects import now

if TYPE_CHECKING:
    from .store import Store

_PREFIX = b"lease"


@attrs.frozen
class Lease:
    """Tells every user of a store that `holder`, a random name, is alive. Their clocks must agree."""

    store: Store
    holder: bytes

    def renew(self, until: int) -> None:
        def change(txn: Transaction) -> None:
            for key, expiry in rows(txn, "meta", _PREFIX):
                if int.from_bytes(expiry) < now():
                    txn.delete("meta", key)
            txn.put("meta", _PREFIX + self.holder, until.to_bytes(8))

        self.store.backend.write(0, change)

    def held(self) -> bool:
        return int.from_bytes(self.store.backend.get("meta", _PREFIX + self.holder) or b"") > now()
