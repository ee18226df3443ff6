"""Assembles the ASGI application: routes, the page, errors, and the checks that every request passes."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import AsyncIterator, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pydantic
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from elsewhen.eventstore import (
    ConflictError,
    Erased,
    NotFound,
    Refused,
    StorageFailure,
    Store,
    StoreError,
    UnknownClass,
    UnstorableValue,
)

from .access import Access, Token
from .limits import Limits
from .openapi import describe
from .routes import ENDPOINTS
from .routes.assistants import VERSION
from .routing import reply
from .runner import Runner
from .service import Service

PAGE = Path(__file__).parent.parent / "page"

_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; font-src 'self'; "
    b"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    b"require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]
_STATUSES: list[tuple[tuple[type[Exception], ...], int]] = [
    ((NotFound, Erased), 404),
    ((ConflictError,), 409),
    ((Refused, UnknownClass, UnstorableValue), 422),
    ((StorageFailure,), 503),
]
_THEIR_ROOTS = ("assistants", "threads", "runs", "store", "mcp", "a2a")
_NODE_THREADS = 256


def create_app(
    store: Store,
    graphs: Mapping[str, Any] | None = None,
    *,
    tokens: Iterable[Token] = (),
    allow_origins: Iterable[str] = (),
    allow_hosts: Iterable[str] = (),
    actor: str | None = None,
    limits: Limits | None = None,
) -> Starlette:
    """The API and the page for `store`, with `graphs` of either engine, by name, attached to it.

    Without `tokens` it answers only on loopback, and records `actor` for callers who name nobody.
    """
    access = Access(tokens, allow_origins, allow_hosts)
    service = Service(store, graphs or {}, limits or Limits(), actor)
    runner = Runner(service)
    description = functools.cache(lambda: describe(ENDPOINTS, VERSION))

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        # Nodes that are not async run here. With the usual handful of threads, slow ones would hold up all.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_NODE_THREADS, "elsewhen-node"))
        yield
        await runner.close()

    routes = [
        *(Route(one.path, one.bind(service, runner, access), methods=[one.method]) for one in ENDPOINTS),
        Route("/", lambda request: FileResponse(PAGE / "index.html")),
        Route("/openapi.json", lambda request: reply(description())),
        # An editable install is a tree of links.
        Mount("/page", StaticFiles(directory=PAGE, follow_symlink=True)),
    ]
    middleware = [Middleware(_Guard, access)]
    if access.origins:
        exposed = ["Content-Location", "Location", "X-Pagination-Next"]
        middleware.append(Middleware(CORSMiddleware, access.origins, ["*"], ["*"], expose_headers=exposed))
    handled = (HTTPException, StoreError, pydantic.ValidationError, ClientDisconnect, Exception)
    app = Starlette(
        routes=routes,
        middleware=middleware,
        exception_handlers=dict.fromkeys(handled, _explain) | {405: _unsupported},
        lifespan=lifespan,
    )
    app.router.default = _no_route
    app.state.access, app.state.runner = access, runner
    return app


class _Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        try:
            self._access.check_source(scope)
        except HTTPException as refusal:
            return await _error(refusal)(scope, receive, send_with_headers)
        # Routes are matched before decoding, so that a thread's name may hold slashes.
        scope["path"] = quote(scope["raw_path"], safe="/%")
        return await self._app(scope, receive, send_with_headers)


def _error(error: Exception) -> Response:
    headers = hint = None
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, StoreError):
        status = next((status for kinds, status in _STATUSES if isinstance(error, kinds)), 500)
        detail, hint = error.message, error.hint
    elif isinstance(error, pydantic.ValidationError):
        problems = (f"{'.'.join(map(str, one['loc'])) or 'body'}: {one['msg']}" for one in error.errors()[:5])
        status, detail = 422, "; ".join(problems)
    else:
        status, detail = 500, f"the server failed with {type(error).__name__}; its log says more"
        headers = {"Connection": "close"}
    return reply({"detail": detail, "hint": hint}, status, headers)


async def _explain(request: Request, error: Exception) -> Response:
    return _error(error)


async def _unsupported(request: Request, error: Exception | None = None) -> Response:
    path = request.scope["path"]
    status = 405 if error else 501 if path.split("/")[1] in _THEIR_ROOTS else 404
    detail = f"elsewhen's server does not support {request.method} {path}"
    return reply({"detail": detail, "hint": "/openapi.json lists what it does."}, status)


async def _no_route(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "websocket":
        return await send({"type": "websocket.close"})
    return await (await _unsupported(Request(scope)))(scope, receive, send)
