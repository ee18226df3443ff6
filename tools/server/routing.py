"""Declares routes: checks the caller, parses the request, and keeps the store off the event loop."""

from __future__ import annotations

import asyncio
import codecs
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from typing import Any, Literal, TypeVar, get_type_hints
from urllib.parse import unquote

import attrs
import pydantic
import pydantic_core
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from elsewhen.eventstore import StoreError, Thread

from .access import Access, Token
from .feeds import json_bytes
from .limits import Limits
from .runner import Runner, busy
from .service import Service

Handler = TypeVar("Handler", bound=Callable[..., Any])
Need = Literal["nothing", "read", "write"]

_PIECE = 1 << 18


@attrs.frozen
class Call:
    """One request, as a handler sees it."""

    service: Service
    runner: Runner
    request: Request
    token: Token | None

    def param(self, name: str) -> str:
        # Browsers rewrite the segments "." and "..", so the query may name a thread too.
        named = self.request.query_params.get(name) if name == "thread_id" else None
        return named or unquote(self.request.path_params[name])

    def thread(self) -> Thread:
        return self.service.thread(self.param("thread_id"))

    @property
    def actor(self) -> str | None:
        return self.service.actor if self.token is None else self.token.name

    def require_writer(self) -> None:
        if self.token is not None and self.token.read_only:
            raise HTTPException(403, f"the token of {self.token.name!r} is read-only")

    def signed(self, metadata: dict[str, Any]) -> dict[str, Any]:
        """`metadata` with its actor. Only on a server without tokens may callers say who they are."""
        actor = self.actor if self.token else metadata.get("actor", self.actor)
        return metadata if actor is None else metadata | {"actor": actor}

    def idle_thread(self) -> Thread:
        log = self.service.log(thread := self.thread())
        if unfinished := log.unfinished(log.last()):
            raise busy(thread, unfinished)
        return thread


@contextmanager
def callers_values() -> Iterator[None]:
    """Around an edit: what the graph's reducers, validators and routers refuse is the request's fault."""
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        raise HTTPException(422, f"{type(error).__name__}: {error}") from error


def reply(data: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json_bytes(data), status, headers, "application/json")


@attrs.frozen
class Endpoint:
    """A handler takes a `Call`, and perhaps a `body`. One that is not async runs on a worker thread."""

    method: str
    path: str
    need: Need
    handler: Callable[..., Any]
    body: type[pydantic.BaseModel] | None

    def bind(
        self, service: Service, runner: Runner, access: Access
    ) -> Callable[[Request], Awaitable[Response]]:
        is_async = inspect.iscoroutinefunction(self.handler)

        async def endpoint(request: Request) -> Response:
            token = None if self.need == "nothing" else access.identify(request.headers)
            call = Call(service, runner, request, token)
            if self.need == "write":
                call.require_writer()
            arguments: list[Any] = [call]
            if self.body is not None:
                given = await _json_body(request, service.limits)
                arguments.append(self.body.model_validate({**request.query_params, **given}))
            if is_async:
                return _response(await self.handler(*arguments))
            return await service.blocking(lambda: _response(self.handler(*arguments)))

        return endpoint


class Routes(list[Endpoint]):
    def __call__(self, route: str, need: Need = "read") -> Callable[[Handler], Handler]:
        def declare(handler: Handler) -> Handler:
            method, path = route.split()
            self.append(Endpoint(method, path, need, handler, get_type_hints(handler).get("body")))
            return handler

        return declare


def _response(result: Any) -> Response:
    if result is None:
        return Response(status_code=204)
    return result if isinstance(result, Response) else reply(result)


async def _json_body(request: Request, limits: Limits) -> dict[str, Any]:
    limit = limits.body_bytes
    too_large = HTTPException(413, f"the body is over this server's limit of {limit:,} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(limits.patience) as timeout:
            async for chunk in request.stream():
                timeout.reschedule(asyncio.get_running_loop().time() + limits.patience)
                body += chunk
                if len(body) > limit:
                    raise too_large
    except TimeoutError:
        raise HTTPException(408, "the body stopped arriving", {"Connection": "close"}) from None
    try:
        given = pydantic_core.from_json(body.removeprefix(codecs.BOM_UTF8) or b"{}", allow_inf_nan=False)
    except ValueError as error:
        raise HTTPException(422, f"the body cannot be read as JSON in UTF-8: {error}") from None
    if not isinstance(given, dict):
        raise HTTPException(422, "the body must be a JSON object")
    return given


class Streamed(Response):
    """Sends chunks until they end, the client goes, or it has taken nothing for `patience` seconds."""

    def __init__(
        self,
        chunks: AsyncGenerator[bytes],
        media_type: str,
        headers: Mapping[str, str],
        patience: float,
        on_exit: Callable[[], object] = lambda: None,
    ) -> None:
        self.status_code, self.media_type = 200, media_type
        self.init_headers({**headers, "X-Accel-Buffering": "no"})
        self._chunks, self._patience, self._on_exit = chunks, patience, on_exit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sending = asyncio.create_task(self._send(send))
        listening = asyncio.create_task(_disconnection(receive))
        try:
            await asyncio.wait([sending, listening], return_when=asyncio.FIRST_COMPLETED)
            if sending.done() and not isinstance(sending.exception(), TimeoutError):
                sending.result()
        finally:
            sending.cancel()
            listening.cancel()
            self._on_exit()

    async def _send(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        async with aclosing(self._chunks) as chunks:
            async for chunk in chunks:
                for start in range(0, len(chunk), _PIECE):
                    piece = chunk[start : start + _PIECE]
                    async with asyncio.timeout(self._patience):
                        await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body", "body": b""})


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
