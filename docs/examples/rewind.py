"""Run the end of a line of steps again, from nothing but a thread id and a checkpoint id."""

from typing import TypedDict

from elsewhen.graph import START, InMemorySaver, StateGraph


class Draft(TypedDict):
    text: str


def step(name):
    def run(draft: Draft):
        print("running", name)
        return {"text": f"{draft['text']} > {name}"}

    return name, run


builder = StateGraph(Draft).add_sequence([step("outline"), step("write"), step("polish")])
app = builder.add_edge(START, "outline").compile(checkpointer=InMemorySaver())

config = {"configurable": {"thread_id": "essay"}}
app.invoke({"text": "idea"}, config)

# The id could as well come from a log, a ticket or `elsewhen log`.
before_write = next(snapshot for snapshot in app.get_state_history(config) if snapshot.next == ("write",))
checkpoint_id = before_write.config["configurable"]["checkpoint_id"]

print("replaying")
print(app.invoke(None, {"configurable": {"thread_id": "essay", "checkpoint_id": checkpoint_id}})["text"])
