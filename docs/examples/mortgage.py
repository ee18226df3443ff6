"""Correct a wrongly extracted date three steps back, after its summary was already sent.

The graph, in tools/demo/mortgage.py, is extract -> review (a question) -> summarise -> send.
"""

from elsewhen.graph import Command, InMemorySaver
from elsewhen.tools.demo.mortgage import DOCUMENT, builder, outbox

app = builder.compile(checkpointer=InMemorySaver())
config = {"configurable": {"thread_id": "offer-17"}, "metadata": {"actor": "reviewer"}}

paused = app.invoke({"document": DOCUMENT}, config)
print("asked:", paused["__interrupt__"][0].value)
app.invoke(Command(resume="approve"), config)

# That was the date of issue. Go back to just after the extraction, and say who changes what and why.
extracted = next(snapshot for snapshot in app.get_state_history(config) if snapshot.next == ("review",))
signed = {**extracted.config, "metadata": {"actor": "auditor", "message": "took the date of issue"}}
fork = app.update_state(signed, {"closing_date": "2026-04-03"}, as_node="extract")

# The old approval was for the old date, so the question comes again.
paused = app.invoke(None, fork)
print("asked again:", paused["__interrupt__"][0].value)
app.invoke(Command(resume="approve"), config)

# `send` declares an effect that has already happened once, so the fork waits for permission.
print("waiting before:", app.get_state(config).next[0], f"({len(outbox)} e-mail so far)")
app.invoke(None, config, repeat_effects=True)
for summary in outbox.values():
    print("sent:", summary)

print("first extraction:", app.get_state(extracted.config).values["closing_date"])
