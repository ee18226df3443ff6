"""Listening on a port, with uvicorn."""

from __future__ import annotations

import asyncio
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import uvicorn
from starlette.applications import Starlette

from elsewhen.eventstore import Refused

from .access import is_loopback

_GRACE_SECONDS = 3


class _Server(uvicorn.Server):
    def __init__(self, app: Starlette) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                log_level="warning",
                access_log=False,
                server_header=False,
                ws="none",
                timeout_graceful_shutdown=_GRACE_SECONDS,
            )
        )
        self._app = app

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        with asyncio.Runner(loop_factory=self.config.get_loop_factory()) as runner:
            loop = runner.get_loop()
            serving = loop.create_task(self.serve(sockets))
            while not serving.done():
                # A node's sys.exit() stops the loop, but should fail only its run.
                with suppress(SystemExit):
                    loop.run_until_complete(serving)
            serving.result()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # First, since uvicorn waits for the streams that runs keep open.
        await self._app.state.runner.close()
        await super().shutdown(sockets)


def _listen(app: Starlette, host: str, port: int) -> tuple[socket.socket, str]:
    if not is_loopback(host) and not app.state.access.has_tokens:
        raise Refused(
            f"listening on {host} would let anyone who can reach it read and change every thread",
            "Give the server tokens, with --tokens FILE or ELSEWHEN_TOKENS.",
        )
    family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise Refused(
            f"cannot listen on {shown}:{port}: {cause}", "Choose another --port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener, f"http://{shown}:{listener.getsockname()[1]}"


def serve(
    app: Starlette,
    host: str = "127.0.0.1",
    port: int = 2024,
    *,
    ready: Callable[[str], object] = lambda url: None,
) -> None:
    """Serve until Ctrl-C or SIGTERM. `ready` is given the address once it takes connections."""
    listener, url = _listen(app, host, port)
    with listener, suppress(KeyboardInterrupt):
        ready(url)
        _Server(app).run([listener])


@contextmanager
def running(app: Starlette, port: int = 0) -> Iterator[str]:
    """Serve on loopback from a background thread, on a free port unless one is given. Yields the address."""
    listener, url = _listen(app, "127.0.0.1", port)
    server = _Server(app)

    def run() -> None:
        with listener:  # If the server fails, its clients are refused and not left waiting.
            server.run([listener])

    thread = threading.Thread(target=run, name="elsewhen-server", daemon=True)
    thread.start()
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join()
