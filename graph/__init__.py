"""LangGraph's graph and time-travel API, on the event store. All of its names are in this one module."""

import importlib
from typing import TYPE_CHECKING, Any

from elsewhen.eventstore import ConflictError

from .builder import StateGraph
from .compiled import CompiledStateGraph
from .context import get_config, get_runtime, get_stream_writer, interrupt, question_scope
from .errors import (
    EmptyInputError,
    GraphBubbleUp,
    GraphInterrupt,
    GraphRecursionError,
    InvalidUpdateError,
    NodeError,
    NodeTimeoutError,
    ParentCommand,
    RecordedError,
    UnknownInterruptError,
    Unsupported,
)
from .jsonschemas import json_schema
from .launching import RunOptions
from .messages import REMOVE_ALL_MESSAGES, add_messages
from .plans import Plan, PlannedEffect, PlannedQuestion, PlannedStep, plan
from .savers import InMemorySaver, MemorySaver
from .schema import IsLastStep, RemainingSteps
from .snapshots import StateSnapshot
from .types import (
    END,
    START,
    TAG_NOSTREAM,
    All,
    Command,
    Config,
    Durability,
    ExecutionInfo,
    Interrupt,
    Overwrite,
    PregelTask,
    RetryPolicy,
    Runtime,
    Send,
    StateUpdate,
    StreamMode,
    StreamWriter,
    TimeoutPolicy,
    TracePolicy,
    omit_payload,
)

if TYPE_CHECKING:
    from .chat import MessagesState as MessagesState
    from .chat import RemoveMessage as RemoveMessage
    from .chat import tools_condition as tools_condition
    from .prebuilt import InjectedState as InjectedState
    from .prebuilt import InjectedToolCallId as InjectedToolCallId
    from .prebuilt import ToolCallRequest as ToolCallRequest
    from .prebuilt import ToolInvocationError as ToolInvocationError
    from .prebuilt import ToolNode as ToolNode
    from .prebuilt import ToolRuntime as ToolRuntime

# These need LangChain, which is an extra and slow to import.
_ON_DEMAND = {
    **dict.fromkeys(("MessagesState", "RemoveMessage", "tools_condition"), ".chat"),
    **dict.fromkeys(("ToolNode", "ToolRuntime", "ToolCallRequest", "ToolInvocationError"), ".prebuilt"),
    **dict.fromkeys(("InjectedState", "InjectedToolCallId"), ".prebuilt"),
}

__all__ = [
    "END",
    "REMOVE_ALL_MESSAGES",
    "START",
    "TAG_NOSTREAM",
    "All",
    "Command",
    "CompiledStateGraph",
    "Config",
    "ConflictError",
    "Durability",
    "EmptyInputError",
    "ExecutionInfo",
    "GraphBubbleUp",
    "GraphInterrupt",
    "GraphRecursionError",
    "InMemorySaver",
    "Interrupt",
    "InvalidUpdateError",
    "IsLastStep",
    "MemorySaver",
    "NodeError",
    "NodeTimeoutError",
    "Overwrite",
    "ParentCommand",
    "Plan",
    "PlannedEffect",
    "PlannedQuestion",
    "PlannedStep",
    "PregelTask",
    "RecordedError",
    "RemainingSteps",
    "RetryPolicy",
    "RunOptions",
    "Runtime",
    "Send",
    "StateGraph",
    "StateSnapshot",
    "StateUpdate",
    "StreamMode",
    "StreamWriter",
    "TimeoutPolicy",
    "TracePolicy",
    "UnknownInterruptError",
    "Unsupported",
    "add_messages",
    "get_config",
    "get_runtime",
    "get_stream_writer",
    "interrupt",
    "json_schema",
    "omit_payload",
    "plan",
    "question_scope",
]


def __getattr__(name: str) -> Any:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_ON_DEMAND[name], __name__), name)
