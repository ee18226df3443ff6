"""What a user's function tells about itself: how to call it, what it reads and where it may go."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType, UnionType
from typing import Any, Literal

from elsewhen.eventstore import require_extra

from .blueprint import Action, Blueprint
from .errors import Unsupported
from .schema import annotations_of
from .types import Command

_INJECTED = {"config": "Config", "writer": "StreamWriter", "runtime": "Runtime"}


def action_of(source: Any) -> Action:
    """How to call a function, a LangChain runnable or a compiled graph."""
    if type(source).__module__.startswith("langgraph."):
        raise Unsupported(f"LangGraph's own {type(source).__name__} as a node")
    if _is_runnable(source):
        return Action(source, source.invoke, source.ainvoke, ("config",))
    if isinstance(source, dict) or inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
        require_extra("langchain", "langchain_core")
        from langchain_core.runnables import RunnableLambda, RunnableParallel

        return action_of(RunnableParallel(source) if isinstance(source, dict) else RunnableLambda(source))
    if not callable(source):
        raise TypeError(f"Expected a function, a runnable or a compiled graph, got {source!r:.100}")
    if inspect.iscoroutinefunction(source) or inspect.iscoroutinefunction(type(source).__call__):
        return Action(source, None, source, _wants(source))
    return Action(source, source, None, _wants(source))


def name_of(source: Any) -> str:
    if _is_runnable(source):
        return str(getattr(source, "name", None) or source.get_name())
    return str(getattr(source, "__name__", type(source).__name__))


def is_graph(value: Any) -> bool:
    return isinstance(inspect.getattr_static(value, "blueprint", None), Blueprint)


def input_class(source: Any) -> Any:
    """The state class that the first parameter is annotated with, if any."""
    first = next(iter(_parameters(source).values()), None)
    cls = None if first is None else _resolve(first.annotation, source)
    try:
        return cls if isinstance(cls, type) and annotations_of(cls) else None
    except NameError:
        return None


def returned_literals(source: Any) -> tuple[Any, ...]:
    """The values in a return annotation such as `Literal["a", "b"]`."""
    return _literals(_return_type(source))


def command_destinations(source: Any) -> tuple[Any, ...]:
    """The nodes in a return annotation such as `Command[Literal["a", "b"]] | None`."""
    returned = _return_type(source)
    is_union = typing.get_origin(returned) in (typing.Union, UnionType)
    for option in typing.get_args(returned) if is_union else (returned,):
        if typing.get_origin(option) is Command:
            return _literals(typing.get_args(option)[0])
    return ()


def subgraph_of(source: Any) -> Any:
    """The compiled graph that `source` is, or the first that its code names."""
    return next(filter(is_graph, _within(source)), None)


def names_in(code: CodeType) -> Iterator[str]:
    """The global and attribute names that `code` and the functions nested in it use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def _is_runnable(source: Any) -> bool:
    return hasattr(type(source), "invoke") and hasattr(type(source), "ainvoke")


def _within(source: Any) -> Iterator[Any]:
    yield source
    if isinstance(source, functools.partial):
        yield from (*source.args, *source.keywords.values(), *_within(source.func))
    elif _is_runnable(source):
        parts = [getattr(source, name, None) for name in ("bound", "func", "afunc")]
        for part in filter(None, (*parts, *getattr(source, "steps", ()))):
            yield from _within(part)
    elif isinstance(function := _function_of(source), FunctionType):
        names = list(names_in(function.__code__))
        values = [getattr(source, "__self__", source), *(function.__defaults__ or ())]
        values += [function.__globals__[name] for name in names if name in function.__globals__]
        values += closure_of(function).values()
        for value in values:
            yield value
            attributes = vars(value) if isinstance(value, ModuleType) else getattr(value, "__dict__", {})
            yield from (attributes[name] for name in names if name in attributes)


def closure_of(function: FunctionType) -> dict[str, Any]:
    """The variables of enclosing functions that `function` uses and that are set by now."""
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:
            continue
    return variables


def _function_of(source: Any) -> Any:
    """The plain function behind a partial, a decorator, a method or a callable object."""
    while isinstance(source, functools.partial):
        source = source.func
    if not inspect.isroutine(source):
        source = type(source).__call__
    return inspect.unwrap(getattr(source, "__func__", source))


def _signature(source: Any) -> inspect.Signature:
    try:
        return inspect.Signature() if _is_runnable(source) else inspect.signature(source)
    except (TypeError, ValueError):
        return inspect.Signature()


def _parameters(source: Any) -> Mapping[str, inspect.Parameter]:
    return _signature(source).parameters


def _wants(source: Any) -> tuple[str, ...]:
    """A parameter with a default, annotated with some other type, is the function's own."""
    wanted = []
    for name, parameter in list(_parameters(source).items())[1:]:
        required = parameter.default is parameter.empty
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            continue
        if name == "store" and required:
            raise Unsupported(f"long-term memory stores (the `store` parameter of {name_of(source)})")
        unannotated = parameter.annotation is parameter.empty
        is_ours = name in _INJECTED and (
            required or unannotated or _INJECTED[name] in str(parameter.annotation)
        )
        if is_ours or (name == "error" and "NodeError" in str(parameter.annotation)):
            wanted.append(name)
    return tuple(wanted)


def _resolve(annotation: Any, source: Any) -> Any:
    """One annotation at a time, so that another that cannot be resolved does not hide it."""
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    try:
        return typing.get_type_hints(holder, getattr(_function_of(source), "__globals__", {}))["it"]
    except (NameError, TypeError, SyntaxError, AttributeError):
        return None


def _return_type(source: Any) -> Any:
    return _resolve(_signature(source).return_annotation, source)


def _literals(annotation: Any) -> tuple[Any, ...]:
    return typing.get_args(annotation) if typing.get_origin(annotation) is Literal else ()
