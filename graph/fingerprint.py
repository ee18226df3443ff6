"""Fingerprints of a node's code and of a graph's shape: equal across processes until either changes.

A code fingerprint follows the node's function into the user's own helpers, classes, constants and models.
It names library code without reading it. docs/replay.md says what it cannot see.
"""

from __future__ import annotations

import datetime
import decimal
import dis
import enum
import functools
import os
import pathlib
import re
import sys
import sysconfig
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import attrs
from blake3 import blake3
from typing_extensions import Format, get_annotations

from .actions import closure_of, is_graph, names_in
from .blueprint import Action, Blueprint

_VERSION = 1
_MAX_VALUES = 50_000
_SCALARS = (
    *(type(None), type(...), bool, int, float, complex, str, bytes, range, re.Pattern, enum.Enum),
    *(decimal.Decimal, pathlib.PurePath, datetime.date, datetime.timedelta),
)
_MUTATORS = frozenset(
    ("add", "append", "appendleft", "clear", "extend", "insert", "pop", "remove", "setdefault", "update")
)
_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_ATTR")

_Binding = tuple[Callable[[], Any], Any]
_Held = tuple[Any, list[Any]]
_known: weakref.WeakKeyDictionary[Action, tuple[str, list[_Binding], list[_Held]]] = (
    weakref.WeakKeyDictionary()
)


def code_fingerprint(action: Action) -> str:
    """Computed once, and again if a variable that it read is bound anew, as in a notebook."""
    known = _known.get(action)
    if known is not None:
        for read, value in known[1]:
            if read() is not value:
                break
        else:
            return known[0]
    reader = _Reader(str(getattr(action.source, "__module__", "")).partition(".")[0])
    reader.feed(sys.implementation.cache_tag)
    try:
        reader.read(action.source)
        reader.read(action.input_class)
    except Exception:
        # Too large, too deep or unwilling to be read: it must match nothing, and must not fail the run.
        reader.feed(os.urandom(16))
    known = _known[action] = (f"{_VERSION}:{reader.hasher.hexdigest(12)}", reader.bindings, reader.held)
    return known[0]


def notice_edits(action: Action) -> None:
    """Forget a fingerprint if a dict or list that it read has been edited. Too slow for every step."""
    for container, before in _known[action][2] if action in _known else ():
        if list(map(id, _contents(container))) != list(map(id, before)):
            _known.pop(action, None)
            return


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def shape_fingerprint(blueprint: Blueprint) -> str:
    """Changes with the keys, nodes and edges, and not with the code in the nodes."""
    shape = (
        sorted((key, field.reducer is not None) for key, field in blueprint.fields.items()),
        sorted((node.name, node.defer) for node in blueprint.nodes.values()),
        sorted(blueprint.edges.items()),
        sorted((join.sources, join.target) for join in blueprint.joins),
        sorted(
            (source, sorted((branch.ends or {}).values()))
            for source, branches in blueprint.branches.items()
            for branch in branches
        ),
    )
    return f"{_VERSION}:{blake3(ascii(shape).encode()).hexdigest(12)}"


@attrs.define
class _Reader:
    """Hashes a value and what it refers to."""

    package: str
    """The node's own top-level package, which counts as the user's code wherever it is installed."""
    hasher: blake3 = attrs.Factory(blake3)
    bindings: list[_Binding] = attrs.Factory(list)
    held: list[_Held] = attrs.Factory(list)
    seen: dict[int, Any] = attrs.Factory(dict)
    budget: int = _MAX_VALUES

    def feed(self, text: object) -> None:
        self.hasher.update(f"{text}\0".encode(errors="backslashreplace"))

    def read(self, value: Any) -> None:
        self.budget -= 1
        if self.budget < 0:
            raise OverflowError("too many values to fingerprint")
        if isinstance(value, _SCALARS):
            self.feed(hex(value) if type(value) is int else repr(value))
            return
        self.feed(type(value).__qualname__)
        if id(value) in self.seen:
            return
        if not isinstance(value, tuple | frozenset):  # Whether equal constants are one object varies.
            self.seen[id(value)] = value
        if isinstance(value, dict | list):
            self.held.append((value, _contents(value)))
        for part in self._parts(value):
            self.read(part)
        self.feed("end")

    def _parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, list | tuple):
            return value
        if isinstance(value, dict):
            return list(value.items())
        if isinstance(value, set | frozenset):
            return sorted(repr(item) for item in value if isinstance(item, (*_SCALARS, tuple)))
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_exceptiontable
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if isinstance(value, staticmethod | classmethod | property):
            return [value.fget if isinstance(value, property) else value.__func__]
        if isinstance(value, type):
            return self._class(value)
        return _graph(value.blueprint) if is_graph(value) else self._instance(value)

    def _function(self, function: FunctionType) -> Iterator[Any]:
        code = function.__code__
        if not self._is_users(function.__globals__):
            yield function.__globals__.get("__name__"), code.co_qualname
            yield [value for value in closure_of(function).values() if callable(value)]  # A decorator's.
            return
        variables = function.__globals__ | closure_of(function)
        scratch = {name for name in _written_by(code) if not self._has_own_methods(variables.get(name))}
        names = [name for name in dict.fromkeys(names_in(code)) if name not in scratch]
        defaults = function.__defaults__ or ()
        parameters = reversed(code.co_varnames[: code.co_argcount])
        given = dict(zip(parameters, reversed(defaults), strict=False)) | (function.__kwdefaults__ or {})
        yield code
        yield [value for name, value in given.items() if name not in scratch]
        for name, value in closure_of(function).items():
            if name not in scratch:
                cell = (function.__closure__ or ())[code.co_freevars.index(name)]
                self.bindings.append((functools.partial(getattr, cell, "cell_contents"), value))
                yield from self._variable(value, names)
        yield from self._variables(function.__globals__, names)

    def _has_own_methods(self, value: Any) -> bool:
        """Whether its `add` or `update` is code to read, where a container's only stores data."""
        if isinstance(value, ModuleType | type):
            return True
        return self._owns(type(value)) and not _MUTATORS.isdisjoint(vars(type(value)))

    def _variables(self, namespace: Mapping[str, Any], names: list[str]) -> Iterator[Any]:
        for name in names:
            if name in namespace:
                self.bindings.append((functools.partial(namespace.get, name), namespace[name]))
                yield name
                yield from self._variable(namespace[name], [other for other in names if other != name])

    def _variable(self, value: Any, names: list[str]) -> Iterator[Any]:
        """Of one of the user's modules, only the attributes that the function names."""
        if not isinstance(value, ModuleType):
            yield value
        elif self._is_users(vars(value)):
            yield from self._variables(vars(value), names)
        else:
            yield value.__name__

    def _class(self, cls: type) -> Iterator[Any]:
        yield cls.__qualname__
        if self._owns(cls):
            yield cls.__bases__
            yield [(name, part) for name, part in vars(cls).items() if _is_written_by_hand(name, part)]
            yield [(name, info.description) for name, info in getattr(cls, "model_fields", {}).items()]
            yield list(_defaults(cls))
            yield list(get_annotations(cls, format=Format.FORWARDREF))

    def _instance(self, value: Any) -> Iterator[Any]:
        cls = type(value)
        yield cls
        held = getattr(value, "__dict__", {})
        if hasattr(cls, "model_fields"):
            names = list(cls.model_fields)
        elif attrs.has(cls):
            names = [field.name for field in attrs.fields(cls)]
        elif self._owns(cls):
            names = [*held, *getattr(cls, "__slots__", ())]
        elif hasattr(cls, "ainvoke"):
            names = [name for name in held if not name.startswith("_") and not hasattr(cls, name)]
        else:
            names = [name for name in ("__wrapped__", "template") if name in held]
        scratch = set(_kept_up_by(cls)) if self._owns(cls) else ()
        yield [(name, getattr(value, name, None)) for name in names if f".{name}" not in scratch]

    def _owns(self, cls: type) -> bool:
        module = sys.modules.get(cls.__module__)
        return module is None or self._is_users(vars(module))

    def _is_users(self, namespace: Mapping[str, Any]) -> bool:
        name = str(namespace.get("__name__"))
        package = name.partition(".")[0]
        if package in sys.stdlib_module_names or package.startswith("langchain_"):
            return False
        if name.startswith(("elsewhen.graph", "elsewhen.eventstore")):
            return False
        return package == self.package or not str(namespace.get("__file__")).startswith(_library_folders())


@functools.cache
def _library_folders() -> tuple[str, ...]:
    return tuple(sysconfig.get_path(name) for name in ("purelib", "platlib"))


def _is_written_by_hand(name: str, part: Any) -> bool:
    """Leaves out what Python and data class libraries put into a class."""
    if name.startswith("__annotate"):  # From Python 3.14. It closes over the class's whole namespace.
        return False
    if isinstance(part, FunctionType):
        return not name.startswith("__") or not part.__code__.co_filename.startswith("<")
    return name == "__doc__" or not name.startswith(("__", "_abc_"))


def _defaults(cls: type) -> Iterator[Any]:
    fields = getattr(cls, "model_fields", None) or getattr(cls, "__dataclass_fields__", {})
    yield from ((field.default, field.default_factory) for field in fields.values())
    for field in attrs.fields(cls) if attrs.has(cls) else ():
        yield getattr(field.default, "factory", field.default)


def _graph(blueprint: Blueprint) -> Iterator[Any]:
    yield shape_fingerprint(blueprint)
    yield [field.reducer for field in blueprint.fields.values()]
    yield [node.action.source for node in blueprint.nodes.values()]
    yield [(each.action.source, each.ends) for branches in blueprint.branches.values() for each in branches]


def _kept_up_by(cls: type) -> Iterator[str]:
    for name, method in vars(cls).items():
        if isinstance(method, FunctionType) and "init" not in name:
            yield from _written_by(method.__code__)


def _written_by(code: CodeType) -> Iterator[str]:
    """What `code` keeps up to date, and so is data: its counters, logs and caches. Attributes get a dot."""
    loaded_at: dict[tuple[Any, Any], str] = {}
    for step in dis.get_instructions(code):
        assert step.positions is not None
        start = (step.positions.lineno, step.positions.col_offset)
        subject = loaded_at.get(start, "")
        if step.opname == "STORE_GLOBAL" or (
            step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        ):
            yield step.argval
        elif (
            step.opname == "STORE_SUBSCR"
            or (step.opname == "STORE_ATTR" and subject == f".{step.argval}")  # As in `self.calls += 1`.
            or (step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in _MUTATORS)
        ):
            yield subject
        elif step.opname in _VARIABLE_LOADS:
            loaded_at[start] = f".{step.argval}" if step.opname == "LOAD_ATTR" else step.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _written_by(constant)
