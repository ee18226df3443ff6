"""Proving a history, handing it over, and removing it on the record. See docs/audit.md."""

from .anchors import Anchor, anchor, parse_anchors, read_anchors
from .backups import backup
from .bundles import export_bundle, import_bundle, is_bundle, open_bundle, verify_bundle
from .erasure import Collected, Erasure, erase, file_size, gc
from .exports import export_jsonl, export_prov
from .findings import Finding, Verification
from .private import private_file
from .pruning import Pruned, prune
from .repairs import repair
from .signing import PassphraseNeeded, PublicKey, SigningKey
from .sizes import StoreStats, ThreadStats, stats, thread_stats
from .verification import verify

__all__ = [
    "Anchor",
    "Collected",
    "Erasure",
    "Finding",
    "PassphraseNeeded",
    "Pruned",
    "PublicKey",
    "SigningKey",
    "StoreStats",
    "ThreadStats",
    "Verification",
    "anchor",
    "backup",
    "erase",
    "export_bundle",
    "export_jsonl",
    "export_prov",
    "file_size",
    "gc",
    "import_bundle",
    "is_bundle",
    "open_bundle",
    "parse_anchors",
    "private_file",
    "prune",
    "read_anchors",
    "repair",
    "stats",
    "thread_stats",
    "verify",
    "verify_bundle",
]
