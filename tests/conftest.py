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


@pytest.fixture(scope="session", autouse=True)
def plain_environment():
    """The caller's store, colours, terminal and proxy must not change what a test sees."""
    colours = ("FORCE_COLOR", "GITHUB_ACTIONS", "NO_COLOR", "PY_COLORS", "TTY_COMPATIBLE")
    with pytest.MonkeyPatch.context() as patch:
        for name in (*colours, "TERMINAL_WIDTH", *(n for n in os.environ if n.startswith("ELSEWHEN_"))):
            patch.delenv(name, raising=False)
        patch.setenv("COLUMNS", "80")
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        yield


@pytest.fixture
def store(tmp_path):
    with Store.open(tmp_path / "store") as opened:
        yield opened
