"""Who gets in, and what bad requests are told."""

import asyncio
import threading

import httpx
import pytest

from elsewhen.eventstore import Refused, Store
from elsewhen.tools.server import Limits, Token, create_app, parse_tokens, serve

from . import graphs
from .conftest import serving

DANA, AUDITOR = Token("dana", "d" * 20), Token("auditor", "a" * 20, read_only=True)
APP = "http://localhost:3000"


@pytest.fixture(scope="module")
def local():
    options = {"allow_origins": [f"{APP}/"], "allow_hosts": ["runs.test"], "actor": "me"}
    limits = Limits(body_bytes=10_000, queue=2)
    with serving(Store.memory(), graphs.build("elsewhen"), limits=limits, **options) as server:
        yield server


@pytest.fixture(scope="module")
def guarded():
    with serving(Store.memory(), graphs.build("elsewhen"), tokens=[DANA, AUDITOR]) as server:
        yield server


def key(token):
    return {"x-api-key": token.secret}


def operations(server):
    paths = server.get("/openapi.json")["paths"]
    return [(method.upper(), path) for path, methods in paths.items() for method in methods]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:2024"}, 200),
        ({"host": "[::1]:2024"}, 200),
        ({"host": "runs.test"}, 200),
        ({"host": "other.test"}, 403),
        ({"host": "localhost.other.test"}, 403),
        ({"host": "localhost:2024", "origin": "http://localhost:2024"}, 200),
        ({"host": "localhost:2024", "origin": "http://localhost:2025"}, 403),
        ({"origin": "http://other.test"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": APP}, 200),
        ({"x-api-key": "a key meant for another service"}, 200),
    ],
)
def test_hosts_and_origins(local, headers, status):
    assert local.http.post("/threads", headers=headers).status_code == status


def test_an_allowed_origin_may_read_what_the_client_needs(local):
    asking = {
        "origin": APP,
        "access-control-request-method": "POST",
        "access-control-request-headers": "x-api-key",
    }
    assert local.http.options("/threads", headers=asking).headers["access-control-allow-origin"] == APP
    assert (
        "Content-Location"
        in local.http.get("/ok", headers={"origin": APP}).headers["access-control-expose-headers"]
    )


def test_another_address_needs_tokens(store):
    app = create_app(store)
    with pytest.raises(Refused, match="tokens"):
        serve(app, "0.0.0.0", 0, ready=pytest.fail)

    async def ask():  # In process: no connection is made.
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(app), base_url="http://192.0.2.1"
        ) as client:
            return await client.get("/threads", headers={"host": "localhost"})

    assert asyncio.run(ask()).status_code == 403


def test_every_route_but_the_health_check_needs_a_token(guarded):
    for headers in ({}, {"x-api-key": "w" * 20}, {"authorization": "Bearer"}):
        let_in = [
            one
            for one in operations(guarded)
            if guarded.http.request(*one, headers=headers).status_code != 401
        ]
        assert let_in == [("GET", "/ok")]
    both = {"authorization": f"Bearer {DANA.secret}", "x-api-key": "unrelated"}
    assert guarded.http.get("/session", headers=both).json()["actor"] == "dana"


def test_a_read_only_token_changes_nothing(guarded):
    replies = {one: guarded.http.request(*one, headers=key(AUDITOR)) for one in operations(guarded)}
    allowed = {
        path for (method, path), reply in replies.items() if method != "GET" and reply.status_code != 403
    }
    assert {path.rpartition("/")[2] for path in allowed} == {"search", "count", "history", "checkpoint"}
    assert all(reply.status_code != 403 for (method, _), reply in replies.items() if method == "GET")
    assert replies["GET", "/session"].json()["can_write"] is False
    joining = guarded.http.get("/threads/t/runs/r/stream?cancel_on_disconnect=true", headers=key(AUDITOR))
    assert joining.status_code == 403


def test_the_token_names_the_actor_whatever_the_request_claims(guarded):
    claim = {"actor": "someone else"}
    config = {"metadata": claim, "configurable": claim | {"thread_id": "elsewhere"}}
    options = {"if_not_exists": "create", "headers": key(DANA)}
    guarded.sdk.runs.wait("t", "steps", input={}, metadata=claim, config=config, **options)
    guarded.http.post("/threads/t/state", json={"values": {"size": 1}, "message": "why"}, headers=key(DANA))
    commits = [found.commit for found in guarded.store.thread("t").history()]
    assert {commit.actor for commit in commits} == {"dana"}
    assert commits[0].message == "why"
    assert guarded.store.find("elsewhere") is None


def test_without_tokens_callers_may_name_themselves(local):
    for metadata, actor in ((None, "me"), ({"actor": "dana"}, "dana")):
        local.sdk.runs.wait(thread := local.thread(), "steps", input={}, metadata=metadata)
        assert local.store.thread(thread).head().commit.actor == actor


def test_tokens_are_read_from_lines_and_never_repeated():
    text = f"# staff\r\nDana Lee\t{DANA.secret}\r\n\r\n auditor {AUDITOR.secret}  read-only \r\n"
    assert parse_tokens(text) == [Token("Dana Lee", DANA.secret), AUDITOR]
    for line in (DANA.secret, "dana short", f"dana {DANA.secret} readonly"):
        with pytest.raises(Refused, match="line 1") as refusal:
            parse_tokens(line)
        assert DANA.secret not in str(refusal.value)
    assert DANA.secret not in repr(DANA)
    with pytest.raises(Refused, match="the same"):
        create_app(Store.memory(), tokens=[DANA, Token("twin", DANA.secret)])


@pytest.mark.parametrize(
    ("content", "status", "says"),
    [
        ("{", 422, "JSON"),
        ("[]", 422, "object"),
        ("[" * 5000, 422, "recursion limit"),
        ("{}", 422, "assistant_id"),
        ('{"assistant_id": "steps", "stream_mode": "nope"}', 422, "stream_mode"),
        ('{"assistant_id": "steps", "webhook": "/done"}', 422, "does not support"),
        ('{"assistant_id": "steps", "input": {}, "command": {"resume": 1}}', 422, "not both"),
        ('{"assistant_id": "steps", "interrupt_before": ["ghost"]}', 422, "ghost"),
        ('{"assistant_id": "ghost"}', 404, "ghost"),
        (" " * 10_001, 413, "10,000 bytes"),
    ],
    ids=lambda value: str(value)[:60],
)
def test_a_bad_request_is_told_why_and_starts_nothing(local, content, status, says):
    reply = local.http.post(f"/threads/{(thread := local.thread())}/runs/wait", content=content)
    assert reply.status_code == status
    assert says in reply.json()["detail"]
    assert local.sdk.runs.list(thread) == []


def test_a_body_of_unstated_length_is_limited_too(local):
    assert local.http.post("/threads", content=iter([b" " * 6000] * 2)).status_code == 413


def test_a_queue_has_a_limit(local, gate):
    path, body = f"/threads/{local.thread()}/runs", {"assistant_id": "steps", "input": gate.input}
    assert [local.http.post(path, json=body).status_code for _ in range(3)] == [200, 200, 429]


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("PUT", "/store/items", 501),
        ("POST", "/runs/crons", 501),
        ("PATCH", "/threads/t/state", 405),
        ("GET", "/x", 404),
    ],
)
def test_an_unsupported_route_says_so(local, method, path, status):
    reply = local.http.request(method, path)
    assert (reply.status_code, reply.json()["detail"]) == (
        status,
        f"elsewhen's server does not support {method} {path}",
    )


def test_the_page_needs_no_token_and_allows_no_inline_code(guarded):
    page = guarded.http.get("/")
    assert page.headers["content-type"].startswith("text/html")
    assert "script-src 'self';" in page.headers["content-security-policy"]
    assert "unsafe" not in page.headers["content-security-policy"]
    assert guarded.http.get("/page/index.html").text == page.text
    assert guarded.http.get("/page/%2E%2E/loading.py").status_code == 404


def test_the_store_is_never_used_from_the_event_loop(server, monkeypatch):
    backend, users = type(server.store.backend), set()

    def noting(method):
        def noted(*arguments):
            users.add(threading.current_thread().name)
            return method(*arguments)

        return noted

    for name in ("get", "scan", "write"):
        monkeypatch.setattr(backend, name, noting(getattr(backend, name)))
    thread = server.thread()
    list(server.sdk.runs.stream(thread, "nested", input={"log": []}, stream_mode=["values", "debug"]))
    run = server.sdk.runs.create(thread, "nested", command={"resume": "yes"})["run_id"]
    server.sdk.runs.join(thread, run)
    server.sdk.runs.wait(thread, "nested", checkpoint=server.sdk.threads.get_history(thread)[1]["checkpoint"])
    for method, path in operations(server):
        if method == "GET":
            server.http.get(
                path.format(
                    thread_id=thread, run_id=run, assistant_id="nested", rev="HEAD", checkpoint_id="x"
                )
            )
    assert users
    assert "elsewhen-server" not in users
