"""The same graph code on either side: its names, its checkpointer, and text to fill it with."""

import functools
import random
from types import SimpleNamespace


def api(side, engine="ours"):
    """The graph API of this side. With `engine="langgraph"`, both sides run LangGraph."""
    if side.ours and engine == "ours":
        import elsewhen.graph

        return elsewhen.graph
    import langgraph.graph
    import langgraph.types

    return SimpleNamespace(**vars(langgraph.types) | vars(langgraph.graph))


def saver(side, engine="ours", memory=False):
    """A checkpointer in the side's folder, set up, and closed when the row ends."""
    if side.ours:
        from elsewhen.eventstore import Store

        store = side.exits.enter_context(Store.memory() if memory else Store.open(side.folder / "store"))
        if engine == "ours":
            return store
        from elsewhen.tools.langgraph import ElsewhenSaver

        return ElsewhenSaver(store)
    if memory:
        from langgraph.checkpoint.memory import InMemorySaver

        return InMemorySaver()
    from langgraph.checkpoint.sqlite import SqliteSaver

    sqlite = side.exits.enter_context(SqliteSaver.from_conn_string(str(side.folder / "db")))
    sqlite.setup()
    return sqlite


async def async_saver(side, exits, engine="ours"):
    if side.ours:
        return saver(side, engine)
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    sqlite = await exits.enter_async_context(AsyncSqliteSaver.from_conn_string(str(side.folder / "db")))
    await sqlite.setup()
    return sqlite


def config(thread="t"):
    return {"configurable": {"thread_id": str(thread)}, "recursion_limit": 1_000_000}


@functools.cache
def _words():
    from pydoc_data.topics import topics

    return [word for word in " ".join(topics.values()).split() if word.isalpha() and word.isascii()]


def english(count, size=500):
    """`count` different texts of `size` bytes, of words drawn as often as Python's manual uses them."""
    chooser = random.Random(size)
    return [" ".join(chooser.choices(_words(), k=size // 3 + 4))[:size] for _ in range(count)]
