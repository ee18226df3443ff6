import pytest

from elsewhen.tools.langgraph import ElsewhenSaver


@pytest.fixture
def saver(store):
    return ElsewhenSaver(store)
