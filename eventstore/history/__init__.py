"""Finding one's way in a thread, without the application's code. See docs/inspecting.md."""

from .bisection import bisect
from .blaming import Attribution, blame
from .causes import Cause, why
from .changes import Change, changed_keys, diff, diff_values
from .firings import Effect, effects
from .labels import author, label, names, subgraph_name
from .paths import KeyPath, format_path, parse_path, step_into
from .refs import Move, checkout, delete_tag, reflog, rename_branch, set_branch, set_tag
from .revisions import find_object, resolve
from .states import is_message, state, value_at, values, write_state
from .statuses import Failure, Listed, Question, Status, StatusKind, list_threads, status
from .views import view
from .walking import (
    LogEntry,
    all_tips,
    ancestry,
    branch_of,
    branches,
    log,
    nodes_run,
    outermost,
    with_changes,
    with_parents,
)

__all__ = [
    "Attribution",
    "Cause",
    "Change",
    "Effect",
    "Failure",
    "KeyPath",
    "Listed",
    "LogEntry",
    "Move",
    "Question",
    "Status",
    "StatusKind",
    "all_tips",
    "ancestry",
    "author",
    "bisect",
    "blame",
    "branch_of",
    "branches",
    "changed_keys",
    "checkout",
    "delete_tag",
    "diff",
    "diff_values",
    "effects",
    "find_object",
    "format_path",
    "is_message",
    "label",
    "list_threads",
    "log",
    "names",
    "nodes_run",
    "outermost",
    "parse_path",
    "reflog",
    "rename_branch",
    "resolve",
    "set_branch",
    "set_tag",
    "state",
    "status",
    "step_into",
    "subgraph_name",
    "value_at",
    "values",
    "view",
    "why",
    "with_changes",
    "with_parents",
    "write_state",
]
