"""On PostgreSQL, against PostgresSaver on the same server."""

from functools import partial as with_

from . import peers, works
from .harness import Ratio


def saver(side, engine="ours", connections=1):
    """A checkpointer on a new server. With several `connections`, the peer gets a pool of as many."""
    from tests.postgres import execute, running_postgres

    url = side.exits.enter_context(running_postgres()).new_database()

    def size():
        return execute(url, "SELECT pg_database_size(current_database())")[0][0]

    empty = size()
    side.exits.callback(lambda: setattr(side, "bytes", size() - empty))
    return (_ours if side.ours else _peer)(side, url, engine, connections)


def _ours(side, url, engine, connections):
    from elsewhen.eventstore import Store

    store = side.exits.enter_context(Store.open(url))
    if engine == "ours":
        return store
    from elsewhen.tools.langgraph import ElsewhenSaver

    return ElsewhenSaver(store)


def _peer(side, url, engine, connections):
    from langgraph.checkpoint.postgres import PostgresSaver
    from psycopg.rows import dict_row
    from psycopg_pool import ConnectionPool

    if connections == 1:
        peer = side.exits.enter_context(PostgresSaver.from_conn_string(url))
    else:
        settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
        pool = side.exits.enter_context(ConnectionPool(url, min_size=connections, kwargs=settings))
        pool.wait()
        peer = PostgresSaver(pool)
    peer.setup()
    return peer


def counter(side, steps=1000, engine="ours"):
    app = works.counting(peers.api(side, engine), steps).compile(checkpointer=saver(side, engine))
    with side.timed():
        assert app.invoke({"n": 0}, peers.config(), durability="sync") == {"n": steps}


ROWS = [
    Ratio("PostgreSQL: counter, 1,000 steps", counter, 2),
    Ratio("PostgreSQL: 200 turns", with_(works.turns, delta=False, saver=saver), 4),
    Ratio("PostgreSQL: 200 turns, against Delta", with_(works.turns, saver=saver), 4),
    Ratio("PostgreSQL: 64 runs of 20 steps", with_(works.concurrent, saver=with_(saver, connections=8)), 3),
    Ratio("PostgreSQL: LangGraph on our saver, counter", with_(counter, engine="langgraph"), 1),
]
