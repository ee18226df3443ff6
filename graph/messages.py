"""The reducer for lists of LangChain messages. LangChain is imported when it is first called."""

from __future__ import annotations

import functools
import operator
import uuid
from collections.abc import Callable
from types import ModuleType
from typing import Any, Final, Literal

from elsewhen.eventstore import require_extra

from .types import Overwrite

REMOVE_ALL_MESSAGES: Final = "__remove_all__"
"""As the id of a `RemoveMessage`: drop everything before it."""

_id_of = operator.attrgetter("id")
_WHOLE: set[type] = set()
"""Classes known to be messages and no chunks. `isinstance` is slow on pydantic's."""


def add_messages(
    left: Any = None, right: Any = None, *, format: Literal["langchain-openai"] | None = None
) -> Any:
    """Merge two lists of messages: a known id replaces, a `RemoveMessage` deletes, the rest is appended.

    Strings, (role, text) pairs and dicts become messages, and a message without an id is given one.
    Called with `format` alone, it returns a reducer that keeps contents in OpenAI's form.
    """
    if format not in (None, "langchain-openai"):
        raise ValueError(f"Unrecognized format={format!r}. Expected 'langchain-openai' or None.")
    if left is None and right is None:
        return functools.partial(add_messages, format=format)
    if left is None or right is None:
        raise ValueError("add_messages needs both the old messages and the new ones, and got None for one")
    new = _as_messages(right)
    merged = left + new if _only_appends(left, new) else _merge(_as_messages(left), new)
    if format is None:
        return merged
    return _as_messages(_langchain().convert_to_openai_messages(merged, include_id=True))


def preparer(reducer: object) -> Callable[[Any], Any] | None:
    """What to do to a write before it is recorded, so that its event and the state show the same ids."""
    function = reducer.func if isinstance(reducer, functools.partial) else reducer
    if getattr(function, "__name__", None) != "add_messages":
        return None
    _langchain().convert_to_messages([])  # Imports the classes, without which stored messages are inert.
    return _prepare


def as_shown(given: Any, prepared: Any) -> Any:
    """A write as streams show it: the prepared messages, but a dict stays a dict, with its new id."""
    if isinstance(given, list):
        return list(map(as_shown, given, prepared))
    return {**given, "id": prepared.id} if isinstance(given, dict) and hasattr(prepared, "id") else prepared


def new_message_id() -> str:
    return f"lc_{uuid.uuid4()}"


@functools.cache
def _langchain() -> ModuleType:
    require_extra("langchain", "langchain_core")
    from langchain_core import messages

    return messages


def _prepare(value: Any) -> Any:
    if isinstance(value, Overwrite):
        return Overwrite(_prepare(value.value))
    if value is None or (isinstance(value, dict) and "__overwrite__" in value):
        return value
    return _as_messages(value) if isinstance(value, list) else _as_message(value)


def _as_message(item: Any) -> Any:
    if type(item) in _WHOLE and item.id is not None:
        return item
    messages = _langchain()
    if not isinstance(item, messages.BaseMessage):
        [item] = messages.convert_to_messages([item])
    if item.id is None:
        item.id = new_message_id()
    whole = messages.message_chunk_to_message(item)
    _WHOLE.add(type(whole))
    return whole


def _as_messages(value: Any) -> list[Any]:
    return [_as_message(item) for item in (value if isinstance(value, list) else [value])]


def _only_appends(old: Any, new: list[Any]) -> bool:
    """The usual case, in one pass: the old items are messages with ids, and none has a new one's."""
    removal = _langchain().RemoveMessage
    fresh = {None, *(message.id for message in new if not isinstance(message, removal))}
    try:
        return isinstance(old, list) and len(fresh) > len(new) and fresh.isdisjoint(map(_id_of, old))
    except AttributeError:
        return False


def _merge(old: list[Any], new: list[Any]) -> list[Any]:
    removal = _langchain().RemoveMessage
    for index in reversed(range(len(new))):
        if new[index].id == REMOVE_ALL_MESSAGES:
            return new[index + 1 :]
    merged = old.copy()
    positions = {message.id: index for index, message in enumerate(old)}
    for message in new:
        if message.id in positions:
            merged[positions[message.id]] = message
        elif isinstance(message, removal):
            raise ValueError(f"Attempting to delete a message with an ID that doesn't exist ({message.id!r})")
        else:
            positions[message.id] = len(merged)
            merged.append(message)
    removed = {message.id for message in merged if isinstance(message, removal)}
    return [message for message in merged if message.id not in removed]
