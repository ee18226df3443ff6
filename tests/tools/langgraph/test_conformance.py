import asyncio

from langgraph.checkpoint.conformance import checkpointer_test, validate

from elsewhen.eventstore import Store
from elsewhen.tools.langgraph import ElsewhenSaver


def test_passes_all_eight_capabilities(tmp_path):
    folders = (tmp_path / str(number) for number in range(100))

    @checkpointer_test(name="ElsewhenSaver")
    async def saver():
        with Store.open(next(folders)) as store:
            yield ElsewhenSaver(store)

    results = asyncio.run(validate(saver)).results
    assert {name: result.failures for name, result in results.items() if not result.passed} == {}
    assert len(results) == 8
