import os

import pytest
from hypothesis import HealthCheck, settings

from elsewhen.eventstore import Store

pytest.register_assert_rewrite("tests.differential.scenarios")
pytest_plugins = ["tests.postgres", "tests.scheduling"]

common = {"deadline": None, "suppress_health_check": list(HealthCheck), "database": None}
settings.register_profile("quick", max_examples=40, derandomize=True, **common)
settings.register_profile("long", max_examples=2000, derandomize=False, print_blob=True, **common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture
def store(tmp_path):
    with Store.open(tmp_path / "store") as opened:
        yield opened
