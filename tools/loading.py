"""Finding the user's graphs, of either engine, and attaching a store to them.

This is the only place where the tools import the application's code, and they do it only when asked to.
"""

from __future__ import annotations

import asyncio
import copy
import importlib
import importlib.util
import inspect
import json
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NoReturn

from elsewhen.eventstore import Classes, NotFound, Refused, Store, StoreError, did_you_mean

CONFIG = Path("langgraph.json")
_ENGINES: dict[str, Literal["elsewhen", "langgraph"]] = {
    "elsewhen.graph.": "elsewhen",
    "langgraph.": "langgraph",
}
_EXTRAS = {"langchain_core": "langchain", "langgraph": "langgraph"}
_SPEC_HINT = "Name one with --graph file.py:name."


def read_json(path: Path) -> Any:
    """A JSON file in UTF-8, -16 or -32, with or without a byte order mark; "-" is the standard input."""
    return parse_json(sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes(), str(path))


def parse_json(text: str | bytes, source: str) -> Any:
    if not text.strip():
        raise Refused(f"{source} is empty")
    try:
        return json.loads(text, object_pairs_hook=_without_repeats, parse_constant=_no_constant)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        hint = "JSON has straight double quotes around keys and text, no comments and no trailing commas."
        raise Refused(f"{source} is not JSON: {error.msg} at {place}", hint) from None
    except UnicodeDecodeError as error:
        raise Refused(f"{source} is not UTF-8 text (byte {error.start})", "Save it as UTF-8.") from None
    except RecursionError:
        raise Refused(f"{source} is nested too deeply") from None
    except ValueError as error:
        raise Refused(f"cannot read {source}: {error}") from None


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number in JSON")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"it gives the key {key!r} twice")
        found[key] = value
    return found


def load_graphs(specs: Sequence[str] = (), config: Path | None = None) -> dict[str, Any]:
    """The graphs that `specs` name; without any, all those in `config` or ./langgraph.json, if it exists.

    A spec is `file.py:variable`, `package.module:variable`, `file.py` if that holds one graph, or a name
    in langgraph.json. `NAME=` before it names the graph; by default it is named after its variable.
    """
    listed, folder = _read_config(config)
    graphs: dict[str, Any] = {}
    for spec in specs or listed:
        alias, _, target = spec.rpartition("=")
        if target in listed:
            name, graph = target, _load(listed[target], folder)[1]
        elif listed and ":" not in target and not target.endswith(".py"):
            hint = did_you_mean(target, listed) or f"It lists {', '.join(listed)}."
            raise NotFound(f"{config or CONFIG} has no graph {target!r}", hint)
        else:
            name, graph = _load(target, Path())
        if graphs.setdefault(alias or name, graph) is not graph:
            raise Refused(f"two graphs are named {alias or name!r}", f"Rename one: --graph other={target}")
    return graphs


def load_graph(spec: str | None = None, config: Path | None = None) -> Any:
    """The graph that `spec` names, or the only one in langgraph.json."""
    if spec is None and len(listed := _read_config(config)[0]) != 1:
        if listed:
            raise Refused(
                f"{config or CONFIG} lists several graphs", f"Choose with --graph: {', '.join(listed)}."
            )
        raise NotFound(
            "this needs the graph's code, and there is no langgraph.json here that lists it", _SPEC_HINT
        )
    return load_graphs([spec] if spec else (), config).popitem()[1]


def _read_config(config: Path | None) -> tuple[dict[str, str], Path]:
    """Each graph's spec, and the folder they start from. Its dependencies and `env` take effect."""
    if config is None and not CONFIG.is_file():
        return {}, Path()
    path = config or CONFIG
    settings = read_json(path)
    graphs = settings.get("graphs") if isinstance(settings, dict) else None
    if not isinstance(graphs, dict):
        raise Refused(
            f'{path} has no "graphs"', 'It should look like {"graphs": {"agent": "./agent.py:graph"}}.'
        )
    specs = {name: spec.get("path") if isinstance(spec, dict) else spec for name, spec in graphs.items()}
    for name, spec in specs.items():
        if not isinstance(spec, str):
            raise Refused(f'graph {name!r} in {path} should be a text such as "./agent.py:graph"')
    dependencies = settings.get("dependencies")
    for dependency in dependencies if isinstance(dependencies, list) else ():
        for root in (path.parent / _portable(str(dependency)) / inner for inner in ("src", ".")):
            if root.is_dir():
                _make_importable(root)
    _set_environment(settings.get("env"), path.parent)
    return specs, path.parent  # type: ignore[return-value]


def _set_environment(env: object, folder: Path) -> None:
    """Variables that are already set keep their values."""
    if isinstance(env, str):
        from dotenv import load_dotenv

        try:
            load_dotenv(folder / _portable(env), encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise Refused(f"{folder / env} is not UTF-8 text", "Save it as UTF-8.") from None
    elif isinstance(env, dict):
        os.environ.update({name: str(value) for name, value in env.items() if name not in os.environ})


def _portable(path: str) -> Path:
    return Path(path.replace("\\", "/"))


def _make_importable(folder: Path) -> None:
    if (entry := str(folder.resolve())) not in sys.path:
        sys.path.insert(0, entry)


def _load(spec: str, folder: Path) -> tuple[str, Any]:
    spec = spec.strip()
    source, _, variable = (spec, "", "") if spec.endswith(".py") or ":" not in spec else spec.rpartition(":")
    with _users_code(source):
        _make_importable(folder)
        is_file = source.endswith(".py") or "/" in source or "\\" in source
        module = _import_file(folder / _portable(source)) if is_file else importlib.import_module(source)
        graphs = {name: value for name, value in vars(module).items() if _engine(value)}
        variable = variable or _only_graph(source, graphs)
        if not hasattr(module, variable):
            listing = f"Its graphs are {', '.join(graphs)}." if graphs else None
            raise NotFound(
                f"{source} has no variable {variable!r}", did_you_mean(variable, graphs) or listing
            )
        graph = _made(getattr(module, variable))
    if not _engine(graph):
        raise Refused(
            f"{spec} is a {type(graph).__name__}, not a graph",
            "Name a StateGraph, a compiled graph, or a function that returns one.",
        )
    return variable, graph


def _only_graph(source: str, graphs: dict[str, Any]) -> str:
    compiled = [name for name, graph in graphs.items() if not hasattr(graph, "compile")]
    if len(candidates := compiled or list(graphs)) != 1:
        choices = " or ".join(f"{source}:{name}" for name in candidates)
        raise NotFound(
            f"{source} holds {len(candidates)} graphs", f"Choose {choices}." if choices else _SPEC_HINT
        )
    return candidates[0]


def _import_file(path: Path) -> ModuleType:
    """Import it under the name that the application would, since stored classes carry their module's."""
    if not path.is_file():
        raise NotFound(
            f"there is no file {path}", did_you_mean(str(path), map(str, path.parent.glob("*.py")))
        )
    path = path.resolve()
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    _make_importable(root)
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    if root != path.parent:
        importlib.import_module(name.rpartition(".")[0] or name)
    while (module := sys.modules.get(name)) is not None:
        if getattr(module, "__file__", None) == str(path):
            return module
        name += "_"  # Another graph.py has the name.
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise Refused(f"{path} is not a Python file", _SPEC_HINT)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _made(found: Any) -> Any:
    """A factory may be async, and may take a config."""
    if _engine(found) or not callable(found):
        return found
    parameters = inspect.signature(found).parameters.values()
    needs_config = any(
        one.default is one.empty and one.kind <= one.POSITIONAL_OR_KEYWORD for one in parameters
    )
    made = found({"configurable": {}}) if needs_config else found()
    return asyncio.run(made) if inspect.iscoroutine(made) else made


@contextmanager
def _users_code(source: str) -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        message = f"loading {source} raised {type(error).__name__}: {error}"
        hints = users_frames(error)
        if isinstance(error, ModuleNotFoundError) and error.name in _EXTRAS:
            hints.append(f"It comes with the {_EXTRAS[error.name]!r} extra of elsewhen.")
        raise Refused(message, "\n".join(hints) or None) from error


def users_frames(error: BaseException) -> list[str]:
    """The lines of a traceback that are in the application, and not in Python, a library or an engine."""
    ours = str(Path(__file__).parent.parent)
    libraries = (f"{ours}/graph/", f"{ours}/tools/", f"{ours}/eventstore/", os.path.dirname(os.__file__), "<")
    return [
        f"  at {frame.filename}:{frame.lineno}, in {frame.name}: {frame.line}"
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(libraries) and "site-packages" not in frame.filename
    ][-8:]


def _engine(graph: Any) -> Literal["elsewhen", "langgraph"] | None:
    cls = type(graph)
    if not hasattr(cls, "get_state") and not hasattr(cls, "add_node"):
        return None
    modules = [base.__module__ for base in cls.__mro__]
    return next((name for start, name in _ENGINES.items() if any(m.startswith(start) for m in modules)), None)


def engine_of(graph: Any) -> Literal["elsewhen", "langgraph"]:
    if (engine := _engine(graph)) is None:
        raise Refused(f"a {type(graph).__name__} is not a graph of elsewhen or LangGraph")
    return engine


def engine_types(graph: Any) -> ModuleType:
    """The module that has `Command` and `Overwrite` for this graph."""
    return importlib.import_module("langgraph.types" if engine_of(graph) == "langgraph" else "elsewhen.graph")


def attach(graph: Any, store: Store) -> Any:
    """A builder or compiled graph, compiled on `store`. The one handed in is not changed."""
    checkpointer: Any = store
    if engine_of(graph) == "langgraph":
        from .langgraph import ElsewhenSaver

        # The schema's classes stand in for those of a thread that the graph's file wrote as __main__.
        schema = getattr(getattr(graph, "builder", graph), "state_schema", None)
        checkpointer = ElsewhenSaver(store, classes=Classes.of(schema))
    if hasattr(graph, "compile"):
        with _users_code("the graph"):
            return graph.compile(checkpointer=checkpointer)
    attached = copy.copy(graph)
    attached.checkpointer = checkpointer
    return attached
