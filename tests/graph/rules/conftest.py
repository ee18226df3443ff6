import pytest

from elsewhen.eventstore import Store


@pytest.fixture
def reopen(store, tmp_path):
    """Closes the store and opens it again, as a restart would."""
    opened = [store]

    def open_again():
        opened.pop().close()
        opened.append(Store.open(tmp_path / "store"))
        return opened[0]

    yield open_again
    opened.pop().close()
