"""Replay a tool-calling agent, change its question, and stand in for a tool that failed.

Needs the `langchain` extra. The model is scripted, so no API key is; any chat model with
`bind_tools(tools)` can take its place.
"""

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from elsewhen.graph import START, InMemorySaver, MessagesState, StateGraph, ToolNode, tools_condition


def add(a: int, b: int) -> int:
    """Add a and b."""
    return a + b


def multiply(a: int, b: int) -> int:
    """Multiply a and b."""
    return a * b


def divide(a: int, b: int) -> float:
    """Divide a by b."""
    return a / b


class ScriptedModel(BaseChatModel):
    """Turns "Multiply 2 and 3" into a tool call, and a tool's result into a sentence."""

    _llm_type = property(lambda self: "scripted")

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        last = messages[-1]
        if isinstance(last, ToolMessage):
            reply = AIMessage(f"The answer is {last.content}.")
        else:
            verb, a, _, b = last.content.split()
            call = {"name": verb.lower(), "args": {"a": int(a), "b": int(b)}, "id": f"call-{len(messages)}"}
            reply = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


model = ScriptedModel()


def assistant(state: MessagesState):
    return {"messages": [model.invoke(state["messages"])]}


builder = StateGraph(MessagesState)
builder.add_node(assistant)
builder.add_node("tools", ToolNode([add, multiply, divide]))
builder.add_edge(START, "assistant")
builder.add_conditional_edges("assistant", tools_condition)
builder.add_edge("tools", "assistant")
app = builder.compile(checkpointer=InMemorySaver())


def report(what, result, config):
    print(
        f"{what}: {result['messages'][-1].content} ({len(list(app.get_state_history(config)))} checkpoints)"
    )


config = {"configurable": {"thread_id": "sums"}}
report("run", app.invoke({"messages": [HumanMessage("Multiply 2 and 3")]}, config), config)

# A replay calls the model and the tool again.
asked = list(app.get_state_history(config))[-2]
report("replay", app.invoke(None, asked.config), config)

# A message with the same id replaces the old one, on a new branch.
question = HumanMessage("Multiply 5 and 3", id=asked.values["messages"][0].id)
fork = app.update_state(asked.config, {"messages": [question]})
report("fork", app.invoke(None, fork), config)

# A failed run waits before the node that failed. Give that node's result by hand, and continue.
config = {"configurable": {"thread_id": "failure"}}
try:
    app.invoke({"messages": [HumanMessage("Divide 1 by 0")]}, config)
except ZeroDivisionError:
    stuck = app.get_state(config)
    print("failed in:", stuck.next[0])
    [call] = stuck.values["messages"][-1].tool_calls
    result = ToolMessage("undefined", tool_call_id=call["id"])
    app.update_state(config, {"messages": [result]}, as_node="tools")
    report("repaired", app.invoke(None, config), config)
