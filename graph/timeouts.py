"""Cancelling an attempt of a node that runs for too long, or shows no sign of progress."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NoReturn

from .blueprint import Action
from .errors import NeedsEventLoop, NodeTimeoutError
from .types import TimeoutPolicy

if TYPE_CHECKING:
    from .drivers import Driver
    from .jobs import Job


class Watch:
    """The clock of one attempt. Signs of progress come from any thread, so they only note the time."""

    def __init__(self, policy: TimeoutPolicy) -> None:
        self.policy = policy
        self.started = self._stirred = time.monotonic()

    def stir(self, heartbeat: bool = False) -> None:
        if heartbeat or self.policy.refresh_on == "auto":
            self._stirred = time.monotonic()

    def next_limit(self) -> tuple[float, Literal["run", "idle"]]:
        """The seconds until the nearer limit, and which it is."""
        run, idle = self.policy.seconds
        now = time.monotonic()
        if idle is not None and (run is None or self._stirred + idle < self.started + run):
            return self._stirred + idle - now, "idle"
        assert run is not None
        return self.started + run - now, "run"


def stir(job: Job | None, heartbeat: bool = False) -> None:
    """Note that a task is making progress, and so are those that wait for it."""
    while job is not None:
        if (watch := job.watch) is not None:
            watch.stir(heartbeat)
        job = job.run.caller


async def call_within(
    policy: TimeoutPolicy, job: Job, driver: Driver, action: Action, arguments: Mapping[str, Any]
) -> Any:
    """Call a node under a timeout. Only a driver with an event loop can."""

    def refuse(input: Any) -> NoReturn:
        raise NeedsEventLoop(f"the node {job.name!r} has a timeout, so run the graph with ainvoke or astream")

    async def limited(input: Any) -> Any:
        job.watch = watch = Watch(policy)
        try:
            with _callbacks_stir(job, watch):
                return await _until_limit(watch, job.name, partial(driver.call, action, input, arguments))
        finally:
            job.watch = None

    return await driver.call(Action(action.source, refuse, limited), job.input, {})


def _callbacks_stir(job: Job, watch: Watch) -> AbstractContextManager[None]:
    if job.run.trace is None or watch.policy.idle_timeout is None:
        return nullcontext()
    return job.run.trace.on_any_callback(job.config, watch.stir)


async def _until_limit(watch: Watch, node: str, call: Callable[[], Any]) -> Any:
    import asyncio  # Programs that never await do not pay for importing it.

    loop, deadline = asyncio.get_running_loop(), asyncio.timeout(None)
    timer: asyncio.Handle
    kind: Literal["run", "idle"] = "run"
    cause = None

    def check() -> None:
        nonlocal timer, kind
        left, kind = watch.next_limit()
        if left > 0:
            timer = loop.call_later(left, check)
        else:
            deadline.reschedule(loop.time())

    timer = loop.call_later(watch.next_limit()[0], check)
    try:
        async with deadline:
            output = await call()
        if not deadline.expired():  # A node that swallows its cancellation is late all the same.
            return output
    except Exception as error:
        if not deadline.expired():
            raise
        cause = error
    finally:
        timer.cancel()
    run, idle = watch.policy.seconds
    elapsed = time.monotonic() - watch.started
    raise NodeTimeoutError(node, elapsed, kind=kind, run_timeout=run, idle_timeout=idle) from cause
