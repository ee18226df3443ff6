"""A Git-style store for the states and events of runs. It knows nothing of graphs; see docs/store.md."""

from .backends.memory import MemoryBackend
from .blobs import Blob
from .cache import Cache
from .checkpoints import Checkpoint, Recorded
from .codec import (
    Classes,
    Inert,
    Tracker,
    UnknownClass,
    UnstorableValue,
    decode,
    decode_item,
    encode,
    register,
    split_items,
    to_json,
)
from .copying import copy_thread
from .errors import (
    ConflictError,
    Damaged,
    Erased,
    Gone,
    MissingExtra,
    NotAStore,
    NotFound,
    Refused,
    StorageFailure,
    StoreClosed,
    StoreError,
    WrongKey,
    did_you_mean,
    require_extra,
)
from .identity import postgres_address
from .index import Ref, Summary
from .leases import Lease
from .objects import NOTHING, Commit, Event, EventKind, new_checkpoint_id, now
from .removal import erase_thread, remove_commits
from .store import Store
from .threads import Activity, Note, Thread
from .transfer import Transfer, pull, push, send_thread
from .writer import Writer

__all__ = [
    "NOTHING",
    "Activity",
    "Blob",
    "Cache",
    "Checkpoint",
    "Classes",
    "Commit",
    "ConflictError",
    "Damaged",
    "Erased",
    "Event",
    "EventKind",
    "Gone",
    "Inert",
    "Lease",
    "MemoryBackend",
    "MissingExtra",
    "NotAStore",
    "NotFound",
    "Note",
    "Recorded",
    "Ref",
    "Refused",
    "StorageFailure",
    "Store",
    "StoreClosed",
    "StoreError",
    "Summary",
    "Thread",
    "Tracker",
    "Transfer",
    "UnknownClass",
    "UnstorableValue",
    "Writer",
    "WrongKey",
    "copy_thread",
    "decode",
    "decode_item",
    "did_you_mean",
    "encode",
    "erase_thread",
    "new_checkpoint_id",
    "now",
    "postgres_address",
    "pull",
    "push",
    "register",
    "remove_commits",
    "require_extra",
    "send_thread",
    "split_items",
    "to_json",
]
