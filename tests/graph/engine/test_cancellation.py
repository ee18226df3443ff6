import asyncio
import threading

import anyio
import pytest
from langchain_core.messages import AIMessage

from elsewhen.graph import Command, MessagesState, RetryPolicy, ToolNode, interrupt
from tests.graph.rules.graphs import head, line


class Payment:
    """Asks, pays, and then hangs until the run has been cancelled."""

    def __init__(self):
        self.paid, self.entered, self.released = [], threading.Event(), threading.Event()

    def pay(self) -> None:
        """Pays."""
        self.paid.append(interrupt("pay?"))
        self.entered.set()
        self.released.wait(60)

    async def cancel(self, graph, input):
        await graph.ainvoke(input, head())
        run = asyncio.create_task(graph.ainvoke(Command(resume="first"), head()))
        await asyncio.to_thread(self.entered.wait, 60)
        run.cancel()
        await asyncio.sleep(0.02)
        self.released.set()
        with pytest.raises(asyncio.CancelledError):
            await run


@pytest.mark.parametrize("shape", ["node", "retried", "subgraph", "tool"])
def test_an_approved_plain_function_that_outlives_a_cancellation_runs_once(store, shape):
    payment = Payment()
    builder = line(MessagesState, pay=lambda state: payment.pay())
    if shape == "retried":
        builder.set_node_defaults(retry_policy=RetryPolicy())
    elif shape != "node":
        builder = line(MessagesState, pay=ToolNode([payment.pay]) if shape == "tool" else builder.compile())
    graph = builder.compile(checkpointer=store)
    call = AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "1"}])
    asyncio.run(payment.cancel(graph, {"messages": [call]}))
    graph.invoke(Command(resume="second"), head())
    assert (payment.paid, graph.get_state(head()).next) == (["first"], ())


def test_a_cancel_scope_which_cancels_every_await_still_frees_the_answer(store):
    """That is how Starlette ends the handler of a client that has gone."""

    async def scenario():
        scope = anyio.CancelScope()

        async def slow(state):
            if (reply := interrupt("q")) == "first":
                scope.cancel()
                await asyncio.Event().wait()
            return {"note": reply}

        graph = line(slow=slow).compile(checkpointer=store)
        await graph.ainvoke({}, head())
        with scope:
            await graph.ainvoke(Command(resume="first"), head())
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
        return await graph.ainvoke(Command(resume="second"), head())

    assert asyncio.run(scenario())["note"] == "second"
