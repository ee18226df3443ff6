import pytest

from elsewhen.eventstore.audit import verify


@pytest.fixture
def store(store):
    """Whatever a test did, the history that it leaves must verify."""
    yield store
    assert not verify(store).problems
