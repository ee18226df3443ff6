"""Runs: starting, streaming, joining and cancelling them."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import AsyncGenerator
from itertools import islice
from urllib.parse import quote

import attrs
from starlette.exceptions import HTTPException
from starlette.responses import Response

from elsewhen.eventstore import ConflictError, StoreError

from .. import bodies, shapes
from ..feeds import KEEP_ALIVE, QUIET_SECONDS, Feed, event_bytes, json_bytes
from ..jobs import Job, failure
from ..records import Run, RunLog
from ..routing import Call, Routes, Streamed, reply
from ..runner import POLL_SECONDS, busy
from ..shapes import Json

route = Routes()

_PROMPT_SECONDS = 0.1
_EVENTS = "text/event-stream"


async def _start(call: Call, body: bodies.NewRun, *, detached: bool = False) -> Job:
    body.metadata = call.signed(body.config.metadata | body.metadata)
    if "thread_id" in call.request.path_params:
        return await call.runner.start(call.param("thread_id"), body, detached=detached, temporary=False)
    # Nobody could read the result of a background run whose thread went with it.
    kept = body.on_completion == "keep" or (detached and body.on_completion is None)
    body.if_not_exists = "create"
    return await call.runner.start(str(uuid.uuid4()), body, detached=detached, temporary=not kept)


def _headers(log: RunLog, run: Run, rejoin: str | None = None) -> dict[str, str]:
    """Clients learn the run's id from these, and where to come back to if they are cut off."""
    path = f"/threads/{quote(log.thread.name, safe='')}/runs/{run.id}"
    return {"Content-Location": path} | ({"Location": f"{path}/{rejoin}"} if rejoin else {})


def _named_run(call: Call) -> tuple[RunLog, Run]:
    log = call.service.log(call.thread())
    return log, log.get(call.param("run_id"))


@route("POST /runs", "write")
@route("POST /threads/{thread_id}/runs", "write")
async def create_run(call: Call, body: bodies.NewRun) -> Response:
    """Start a run in the background. With no input it continues, or replays from a checkpoint."""
    job = await _start(call, body, detached=True)
    return reply(shapes.run_json(job.log.thread, job.run), headers=_headers(job.log, job.run))


@route("POST /runs/wait", "write")
@route("POST /threads/{thread_id}/runs/wait", "write")
async def wait_for_run(call: Call, body: bodies.NewRun) -> Response:
    """Run, and answer with the final values."""
    job = await _start(call, body)
    return await _awaited(call, job.log, job.run, cancels=body.on_disconnect == "cancel")


@route("GET /threads/{thread_id}/runs/{run_id}/join")
async def join_run(call: Call) -> Response:
    """Wait for a run, and answer with its final values."""
    return await _awaited(call, *await call.service.blocking(_named_run, call))


async def _awaited(call: Call, log: RunLog, run: Run, *, cancels: bool = False) -> Response:
    service, job = call.service, call.runner.job(run.id)

    async def result() -> bytes:
        try:
            ended = await (job.ended() if job else call.runner.finished(log, run))
            if job is not None and ended.status == "success" and job.result is not None:
                return json_bytes(job.result)
            return await service.blocking(lambda: json_bytes(shapes.result_json(service, log.thread, ended)))
        except (StoreError, HTTPException) as error:
            return json_bytes({"__error__": failure(error)})

    async def padded() -> AsyncGenerator[bytes]:
        while not (await asyncio.wait([waiting], timeout=QUIET_SECONDS))[0]:
            yield b"\n"  # So that no proxy takes the connection for dead.
        yield waiting.result()

    def leave() -> None:
        waiting.cancel()
        if cancels and job is not None:
            call.runner.stop(job)

    waiting = asyncio.create_task(result())
    if (await asyncio.wait([waiting], timeout=_PROMPT_SECONDS))[0]:
        return Response(waiting.result(), 200, _headers(log, run), "application/json")
    return Streamed(padded(), "application/json", _headers(log, run, "join"), service.limits.patience, leave)


@route("POST /runs/stream", "write")
@route("POST /threads/{thread_id}/runs/stream", "write")
async def stream_run(call: Call, body: bodies.NewRun) -> Response:
    """Run, and answer with server-sent events."""
    job = await _start(call, body)
    return _reading(
        call, job.log, job.run, job.feed, bodies.Join(cancel_on_disconnect=body.on_disconnect == "cancel")
    )


@route("GET /threads/{thread_id}/runs/{run_id}/stream")
async def join_stream(call: Call, body: bodies.Join) -> Response:
    """A run's events from now on, or since Last-Event-ID. Another server's run gives only `values`."""
    if body.cancel_on_disconnect:
        call.require_writer()
    log, run = await call.service.blocking(_named_run, call)
    last_seen = call.request.headers.get("last-event-id", "")
    if (feed := call.runner.feed(run.id)) is not None:
        after = int(last_seen) if last_seen.removeprefix("-").isdecimal() and len(last_seen) < 20 else None
        return _reading(call, log, run, feed, body, after)

    def leave() -> None:
        if body.cancel_on_disconnect:
            call.runner.spawn(call.runner.cancel(log, run, "interrupt"))

    wants_values = "values" in (body.stream_mode or ["values"]) and bool(last_seen or not run.finished)
    events = _from_store(call, log, run, wants_values)
    return Streamed(events, _EVENTS, _headers(log, run), call.service.limits.patience, leave)


def _reading(
    call: Call, log: RunLog, run: Run, feed: Feed, how: bodies.Join, after: int | None = None
) -> Response:
    reader = feed.join(how.stream_mode, after)

    def leave() -> None:
        feed.leave(reader)
        if how.cancel_on_disconnect and (job := call.runner.job(run.id)) is not None:
            call.runner.stop(job)

    headers = _headers(log, run, "stream" if feed.resumable else None)
    return Streamed(reader.chunks(), _EVENTS, headers, call.service.limits.patience, leave)


async def _from_store(call: Call, log: RunLog, run: Run, wants_values: bool) -> AsyncGenerator[bytes]:
    """Follow a run that this server does not have, by its commits."""
    service, thread, shown = call.service, log.thread, None

    def news() -> bytes:
        nonlocal run, shown
        run = log.at(run.number)
        at = thread.get(run.end) if run.end else thread.head()
        if not wants_values or at is None or at.hash == shown or at.commit.run_id != run.id:
            return b""
        shown = at.hash
        return event_bytes(
            "values", shapes.result_json(service, thread, attrs.evolve(run, end=shown, error=None))
        )

    quiet = 0.0
    while True:
        try:
            text = await service.blocking(news)
        except StoreError as error:
            yield event_bytes("error", failure(error))
            return
        if text or quiet > QUIET_SECONDS:
            quiet = 0
            yield text or KEEP_ALIVE
        if run.finished or call.runner.closing.is_set():
            break
        await asyncio.sleep(POLL_SECONDS)
        quiet += POLL_SECONDS
    if run.error is not None or not run.finished:
        yield event_bytes("error", run.error or {"error": "ServerStopping", "message": "join the run again"})


@route("GET /threads/{thread_id}/runs")
def list_runs(call: Call, body: bodies.RunSearch) -> list[Json]:
    """A thread's runs, newest first."""
    thread = call.thread()
    runs = (run for run in call.service.log(thread).newest_first() if body.status in (None, run.status))
    page = islice(runs, body.offset, body.offset + body.limit)
    return shapes.selected((shapes.run_json(thread, run) for run in page), body.select)


@route("GET /threads/{thread_id}/runs/{run_id}")
def get_run(call: Call) -> Json:
    """A run, with its status and error."""
    log, run = _named_run(call)
    return shapes.run_json(log.thread, run)


@route("POST /threads/{thread_id}/runs/{run_id}/cancel", "write")
async def cancel_run(call: Call, body: bodies.Cancel) -> Response:
    """Stop a run. `rollback` also moves HEAD back to where the run started, and deletes nothing."""
    log, run = await call.service.blocking(_named_run, call)
    if run.finished or (run := await call.runner.cancel(log, run, body.action)).finished:
        raise ConflictError(f"run {run.id} has already ended", f"Its status is {run.status!r}.")
    if body.wait:
        await call.runner.finished(log, run)
    return Response(status_code=204 if body.wait else 202)


@route("DELETE /threads/{thread_id}/runs/{run_id}", "write")
def delete_run(call: Call) -> None:
    """Take a finished run off the list. Its steps stay."""
    log, run = _named_run(call)
    if not run.finished:
        raise busy(log.thread, [run])
    log.change(run, lambda run: attrs.evolve(run, deleted=True))
