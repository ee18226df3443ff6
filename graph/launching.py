"""From the arguments of `invoke` or `stream` to a run: as a root, or within the node that calls it."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, get_args

from elsewhen.eventstore import Store

from .configs import JOB, merged
from .cursor import Cursor, Recorder
from .drivers import Driver
from .errors import Unsupported, refuse_options
from .jobs import CURRENT, Job
from .namespaces import node_path
from .runs import Options, Run
from .streams import Keys, Listener, printer
from .types import All, Durability, StreamMode

if TYPE_CHECKING:
    from .compiled import CompiledStateGraph


class RunOptions(TypedDict, total=False):
    """The keyword arguments that `invoke`, `stream` and their async twins share."""

    context: Any
    print_mode: StreamMode | Sequence[StreamMode]
    output_keys: Keys
    interrupt_before: All | Sequence[str] | None
    interrupt_after: All | Sequence[str] | None
    durability: Durability | None
    subgraphs: bool
    debug: bool | None
    repeat_effects: bool
    """Let a replay or fork fire declared effects again, where it would otherwise pause."""
    reuse: bool
    """Give a node its recorded result, without calling it, if its code, input and context are the same."""
    version: str
    control: None
    checkpoint_during: bool | None


def launch(
    app: CompiledStateGraph[Any, Any, Any, Any],
    given: Mapping[str, Any] | None,
    driver: Driver,
    listeners: list[Listener],
    arguments: RunOptions,
) -> Run:
    _check(app, arguments)
    debug = app.debug if arguments.get("debug") is None else arguments["debug"]
    if print_mode := arguments.get("print_mode") or (("values", "updates") if debug else ()):
        listeners = [*listeners, printer(print_mode, arguments.get("subgraphs", False))]
    options = Options(
        context=arguments.get("context"),
        output_keys=arguments.get("output_keys"),
        interrupt_before=arguments.get("interrupt_before") or app.interrupt_before_nodes,
        interrupt_after=arguments.get("interrupt_after") or app.interrupt_after_nodes,
        listeners=listeners,
        repeat_effects=arguments.get("repeat_effects", False),
        reuse=arguments.get("reuse", False),
    )
    caller = _caller(app, given)
    if "langchain_core.runnables.config" in sys.modules:
        from .langchain import inherited

        given = inherited(dict(given or {}))
    if caller is None:
        config = merged(app.config, given)
        config["configurable"].pop(JOB, None)
        config["configurable"].pop("checkpoint_ns", None)
        store = app.store_or_none()
        default = "sync" if arguments.get("checkpoint_during") is None else "async"
        recorder = None if store is None else Recorder(store, config, arguments.get("durability") or default)
        driver.store_waits = store is not None and store.location != "memory"
        return Run(app, config, Cursor(app.program, recorder), driver, options)
    outer = caller.run.cursor
    recorder = None if app.checkpointer is False else outer.recorder
    driver.store_waits = caller.saved is not None and caller.run.root.driver.store_waits
    call = caller.next_call()
    namespace = node_path(call) if app.checkpointer is True else call
    cursor = Cursor(
        app.program, recorder, namespace, {**outer.enclosing, outer.namespace: outer.checkpoint_id}
    )
    return Run(app, merged(app.config, caller.config, given), cursor, driver, options, caller, call)


def _caller(app: CompiledStateGraph[Any, Any, Any, Any], config: Mapping[str, Any] | None) -> Job | None:
    """The task that this call is part of. A call that names a thread of its own stands alone."""
    configurable = (config or {}).get("configurable") or {}
    caller: Job | None = configurable.get(JOB)
    if "thread_id" not in configurable:
        caller = caller or CURRENT.get()
    elif caller is not None and isinstance(app.checkpointer, Store):
        same_thread = str(configurable["thread_id"]) == str(
            caller.run.config["configurable"].get("thread_id")
        )
        caller = caller if same_thread else None
    return None if caller is None or caller.ended else caller


def _check(app: CompiledStateGraph[Any, Any, Any, Any], arguments: RunOptions) -> None:
    if unknown := arguments.keys() - RunOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    refuse_options("invoke", control=arguments.get("control"))
    if arguments.get("version", "v1") != "v1":
        raise Unsupported(f"version={arguments['version']!r} of the streaming protocol")
    if arguments.get("durability") not in (None, *get_args(Durability)):
        raise ValueError(f"durability is one of {get_args(Durability)}, not {arguments['durability']!r}")
    for nodes in (arguments.get("interrupt_before"), arguments.get("interrupt_after")):
        if isinstance(nodes, str) and nodes != "*":
            raise ValueError(f'breakpoints are "*" or a list of nodes, such as [{nodes!r}]')
        for node in () if nodes is None or nodes == "*" else nodes:
            if node not in app.blueprint.nodes:
                raise ValueError(f"Interrupt node `{node}` not found")
