"""Fork an order before its discount, try another rate, and find the first price still there.

The graph, in tools/demo/order.py, is calculate_subtotal -> apply_discount -> add_shipping.
"""

from elsewhen.graph import InMemorySaver
from elsewhen.tools.demo.order import builder

app = builder.compile(checkpointer=InMemorySaver())
config = {"configurable": {"thread_id": "order-1"}}

print("total:", app.invoke({}, config)["total"])
history = list(app.get_state_history(config))
print("checkpoints:", len(history))

before_discount = next(snapshot for snapshot in history if snapshot.next == ("apply_discount",))
fork = app.update_state(before_discount.config, {"discount_rate": 0.8}, as_node="calculate_subtotal")
print("ran on the fork:", [node for update in app.stream(None, fork) for node in update])

print("total on the fork:", app.get_state(config).values["total"])
print("original total:", app.get_state(history[0].config).values["total"])
