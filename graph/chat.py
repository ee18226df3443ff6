"""The state and the router of a chat. Needs the `langchain` extra."""

from typing import Annotated, Any, Literal

from typing_extensions import TypedDict

from elsewhen.eventstore import require_extra

from .messages import add_messages

require_extra("langchain", "langchain_core")

from langchain_core.messages import AnyMessage, RemoveMessage  # noqa: E402

__all__ = ["MessagesState", "RemoveMessage", "messages_in", "tools_condition"]


class MessagesState(TypedDict):
    messages: Annotated[list[AnyMessage], add_messages]


def messages_in(state: Any, key: str) -> list[Any]:
    """The messages of a state that is a list, a dict or an object."""
    if isinstance(state, list):
        messages = state
    else:
        messages = (state.get(key) if isinstance(state, dict) else getattr(state, key, None)) or []
    if not messages:
        raise ValueError(f"No messages found in the state under {key!r}")
    return messages


def tools_condition(state: Any, messages_key: str = "messages") -> Literal["tools", "__end__"]:
    """A router: to the node "tools" if the last message asks for any, else to the end."""
    return "tools" if getattr(messages_in(state, messages_key)[-1], "tool_calls", None) else "__end__"
