from tests.graph.rules.graphs import head, line


def test_a_turn_gets_values_that_share_nothing_as_if_read_from_the_store(store):
    turns = iter(
        [
            lambda state: {"trail": [], "note": []},
            lambda state: dict.fromkeys(["trail", "note"], [{"done": False}]),  # noqa: RUF024
            lambda state: state["note"][0].update(done=True),
        ]
    )
    graph = line(a=lambda state: next(turns)(state)).compile(checkpointer=store)
    results = [graph.invoke({"trail": []}, head()) for _ in range(3)]
    assert results[-1] == {"trail": [{"done": False}], "note": [{"done": True}]}
