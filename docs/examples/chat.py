"""A chat that remembers, from one process to the next, and whose memory can be corrected.

python chat.py "My name is Alcie"     # one turn, kept in ./chat.elsewhen
python chat.py "What is my name?"
python chat.py                        # corrections and branches, in memory
"""

import operator
import sys
from typing import Annotated, NotRequired, TypedDict

from elsewhen.eventstore import Store
from elsewhen.graph import START, StateGraph


class Chat(TypedDict):
    lines: Annotated[list[str], operator.add]
    name: NotRequired[str]


def reply(chat: Chat):
    said = chat["lines"][-1]
    if said.startswith("My name is "):
        name = said.removeprefix("My name is ")
        return {"name": name, "lines": [f"Hello, {name}."]}
    return {"lines": [f"You are {chat['name']}." if "name" in chat else "We have not met."]}


builder = StateGraph(Chat).add_node(reply).add_edge(START, "reply")
config = {"configurable": {"thread_id": "chat"}}


def say(app, text, at=config):
    return app.invoke({"lines": [text]}, at)["lines"][-1]


def tour(app):
    say(app, "Good morning")
    greeted = app.get_state(config)
    say(app, "My name is Alcie")
    introduced = app.get_state(config)
    print("remembered:", say(app, "What is my name?"))

    app.update_state(config, {"name": "Alice"})
    print("corrected at the head:", say(app, "What is my name?"))

    fork = app.update_state(introduced.config, {"name": "Alicia"})
    print("corrected at an old checkpoint:", say(app, "What is my name?", fork))

    print("asked before the introduction:", say(app, "What is my name?", greeted.config))
    print("first recorded as:", app.get_state(introduced.config).values["name"])


if len(sys.argv) > 1:
    with Store.open("chat.elsewhen") as store:
        print(say(builder.compile(checkpointer=store), sys.argv[1]))
else:
    tour(builder.compile(checkpointer=Store.memory()))
