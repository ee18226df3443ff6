import contextlib
import ssl
import uuid

import attrs
import httpx
import pytest
from langgraph_sdk.client import SyncLangGraphClient

from elsewhen.eventstore import Store
from elsewhen.tools.server import create_app, running

from . import graphs

_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading certificates takes longer than most tests.

# The server closes an idle connection after 5 seconds, which must not cross with a request that reuses it.
_BRIEFLY_IDLE = httpx.Limits(keepalive_expiry=1)


@attrs.frozen
class Server:
    store: Store
    url: str
    http: httpx.Client
    sdk: SyncLangGraphClient

    def thread(self, **options):
        return self.sdk.threads.create(**options)["thread_id"]

    def get(self, path, /, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def post(self, path, /, **body):
        return self.http.post(path, json=body).raise_for_status().json()


@contextlib.contextmanager
def connected(store, url):
    with httpx.Client(
        base_url=url, timeout=60, limits=_BRIEFLY_IDLE, verify=_NO_TLS, trust_env=False
    ) as http:
        yield Server(store, url, http, SyncLangGraphClient(http))


@contextlib.contextmanager
def serving(store, loaded=None, **options):
    with running(create_app(store, loaded, **options)) as url, connected(store, url) as server:
        yield server


@pytest.fixture(scope="package", params=graphs.ENGINES)
def engine(request):
    return request.param


@pytest.fixture(scope="package")
def server(engine, tmp_path_factory):
    with (
        Store.open(tmp_path_factory.mktemp("served")) as store,
        serving(store, graphs.build(engine)) as server,
    ):
        yield server


@pytest.fixture(scope="package")
def viewer(server):
    """A second server on the same store, without the application's code."""
    with serving(server.store) as viewer:
        yield viewer


@pytest.fixture
def gate():
    """Holds any run that is given `gate.input` in its second node."""
    name = str(uuid.uuid4())
    gate = graphs.GATES[name] = graphs.Gate()
    gate.input = {"gate": name}
    graphs.SENT.clear()
    yield gate
    gate.opened.set()
