"""How each family of classes is taken apart into fields, and put together without running its code."""

from __future__ import annotations

import builtins
import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Flag
from functools import cached_property, lru_cache
from types import MemberDescriptorType
from typing import Any, ClassVar

import attrs

from .errors import Unfit
from .shapes import Kind, Shape
from .wire import SCALARS

Fields = dict[str, Any]
Default = Callable[[Fields], Any]
"""Makes a field's default, given the other fields."""
Builder = Callable[[Fields], Any]


class Layout:
    """What the codec knows about one class."""

    kind: ClassVar[Kind]
    importable = False
    """Whether a module has been seen to hold the class under its name."""

    def __init__(self, cls: Any, name: str, declared: Mapping[str, Default | None]) -> None:
        self.cls, self.name, self.declared = cls, name, declared
        self.shape = Shape(self.kind, name, tuple(declared))

    def describe(self, value: Any) -> tuple[Shape, Collection[Any]]:
        """The shape of an instance and the values of its fields."""
        raise NotImplementedError

    def builder(self, shape: Shape) -> Builder:
        """What makes an instance from stored fields. Either step may raise `Unfit`."""
        raise NotImplementedError

    def _upgrading(self, shape: Shape, build: Builder) -> Builder:
        """`build`, after giving their defaults to the fields that the class has gained since."""
        gained = {}
        for name, default in self.declared.items():
            if name not in shape.fields and name not in shape.absent:
                if default is None:
                    raise Unfit(f"the class has gained the field {name!r}, which has no default")
                gained[name] = default

        def upgrade(fields: Fields) -> Any:
            fields = dict(fields)
            for name, default in gained.items():
                try:
                    fields[name] = default(fields)
                except Exception as error:
                    raise Unfit(f"making the default of its new field {name!r} raised {error!r}") from error
            return build({name: fields[name] for name in self.declared if name in fields} | fields)

        return upgrade if gained else build

    def _absent(self, present: Collection[str]) -> tuple[str, ...]:
        if not all(type(name) is str for name in present):
            raise Unfit("the name of one of its attributes is not a string")
        return tuple(name for name in self.declared if name not in present)


def slots_of(cls: type) -> dict[str, Any]:
    """The descriptor of each slot of `cls`."""
    members = (member for base in reversed(cls.__mro__) for member in vars(base).items())
    return {name: member for name, member in members if type(member) is MemberDescriptorType}


def caches_of(cls: type) -> frozenset[str]:
    """Attributes that hold no state, as they are computed again on demand."""
    members = (member for base in cls.__mro__ for member in vars(base).items())
    cached = (name for name, member in members if isinstance(member, cached_property))
    return frozenset({*cached, "__orig_class__", _ATTRS_HASH})


_ATTRS_HASH = "_attrs_cached_hash"


def _constant(value: Any) -> Default:
    return lambda _: value


def _calling(factory: Callable[[], Any]) -> Default:
    return lambda _: factory()


def _dataclass_default(field: dataclasses.Field[Any]) -> Default | None:
    if field.default_factory is not dataclasses.MISSING:
        return _calling(field.default_factory)
    return None if field.default is dataclasses.MISSING else _constant(field.default)


def _attrs_default(default: Any) -> Default | None:
    if type(default).__name__ == "Factory":
        return None if default.takes_self else _calling(default.factory)
    return None if default is attrs.NOTHING else _constant(default)


def declared_fields(cls: Any) -> dict[str, Default | None] | None:
    """The fields of a dataclass, an attrs class or a pydantic 1 model; None for any other class."""
    if dataclasses.is_dataclass(cls):
        return {field.name: _dataclass_default(field) for field in dataclasses.fields(cls)}
    if attrs.has(cls):
        return {field.name: _attrs_default(field.default) for field in attrs.fields(cls)}
    if "__fields_set__" in slots_of(cls):
        fields = cls.__fields__.items()
        return {name: None if field.required else _calling(field.get_default) for name, field in fields}
    return None


class ObjectLayout(Layout):
    """An object that is nothing but its attributes, in a `__dict__` or in slots."""

    kind = Kind.OBJECT

    def __init__(self, cls: type, name: str) -> None:
        super().__init__(cls, name, declared_fields(cls) or {})
        if hasattr(cls, "__del__"):
            raise Unfit("it has a __del__ method, so it is more than data")
        try:
            object.__new__(cls)
        except TypeError:
            raise Unfit("it keeps data outside its attributes") from None
        self.has_dict = cls.__dictoffset__ != 0
        self.slots, self.caches = slots_of(cls), caches_of(cls)
        self._shape_of = lru_cache(maxsize=64)(self._shape)

    def _shape(self, fields: tuple[str, ...]) -> Shape:
        return Shape(self.kind, self.name, fields, self._absent(fields))

    def describe(self, value: Any) -> tuple[Shape, Collection[Any]]:
        fields = dict(vars(value)) if self.has_dict else {}
        for name, slot in self.slots.items():
            try:
                fields[name] = slot.__get__(value)
            except AttributeError:
                continue
        for name in self.caches:
            fields.pop(name, None)
        return self._shape_of(tuple(fields)), fields.values()

    def builder(self, shape: Shape) -> Builder:
        cls, slots, has_dict = self.cls, self.slots, self.has_dict
        hashing = getattr(cls.__hash__, "__code__", None)
        caches_hash = hashing is not None and _ATTRS_HASH in hashing.co_names

        def build(fields: Fields) -> Any:
            value = object.__new__(cls)
            if caches_hash:
                fields[_ATTRS_HASH] = None
            for name, slot in slots.items():
                if name in fields:
                    slot.__set__(value, fields.pop(name))
            if has_dict:
                vars(value).update(fields)
            return value

        return self._upgrading(shape, build)


def _model_default(field: Any) -> Default | None:
    if field.is_required():
        return None
    return lambda fields: field.get_default(call_default_factory=True, validated_data=fields)


class ModelLayout(Layout):
    """A pydantic 2 model: its fields, which of them were set, its extras and its private attributes."""

    kind = Kind.MODEL
    SLOTS = ("__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")

    def __init__(self, cls: Any, name: str) -> None:
        super().__init__(cls, name, {key: _model_default(field) for key, field in cls.model_fields.items()})
        self.slots, self.caches = slots_of(cls), caches_of(cls)
        if len(self.slots) > len(self.SLOTS):
            raise Unfit("it has slots besides its fields")
        self._shape_of = lru_cache(maxsize=256)(self._shape)

    def _shape(self, fields: tuple[str, ...], given: frozenset[str], *counts: int | None) -> Shape:
        if len(set(fields)) < len(fields):
            raise Unfit("an extra or private attribute has the name of a field")
        positions = [at for at, name in enumerate(fields) if name in given]
        named: tuple[int | str, ...] = (*positions, *sorted(given.difference(fields)))
        return Shape(self.kind, self.name, fields, self._absent(fields), named, *counts)

    def describe(self, value: Any) -> tuple[Shape, Collection[Any]]:
        fields, extra, private = value.__dict__, value.__pydantic_extra__, value.__pydantic_private__
        if not self.caches.isdisjoint(fields):
            fields = {name: item for name, item in fields.items() if name not in self.caches}
        names, values = tuple(fields), fields.values()
        for more in (extra, private):
            if more:
                names, values = (*names, *more), [*values, *more.values()]
        given = frozenset(value.__pydantic_fields_set__)
        extras, privates = None if extra is None else len(extra), None if private is None else len(private)
        return self._shape_of(names, given, extras, privates), values

    def builder(self, shape: Shape) -> Builder:
        cls, new = self.cls, object.__new__
        set_dict = next(vars(base)["__dict__"] for base in cls.__mro__ if "__dict__" in vars(base)).__set__
        set_given, set_extra, set_private = (self.slots[name].__set__ for name in self.SLOTS)
        given = {shape.fields[at] if isinstance(at, int) else at for at in shape.given}
        public = len(shape.fields) - (shape.privates or 0)
        extras = [
            name for name in shape.fields[public - (shape.extras or 0) : public] if name not in self.declared
        ]
        privates = shape.fields[public:]
        gained = {
            name: private for name, private in cls.__private_attributes__.items() if name not in privates
        }
        has_extra = shape.extras is not None or cls.model_config.get("extra") == "allow"
        has_private = shape.privates is not None or bool(gained)

        def build(fields: Fields) -> Any:
            model = new(cls)
            set_given(model, given.copy())
            set_extra(model, _take(fields, extras) if extras else {} if has_extra else None)
            set_private(model, _private_defaults(gained) | _take(fields, privates) if has_private else None)
            set_dict(model, fields)
            return model

        return self._upgrading(shape, build)


def _take(fields: Fields, names: Iterable[str]) -> Fields:
    return {name: fields.pop(name) for name in names}


def _private_defaults(attributes: Mapping[str, Any]) -> Fields:
    defaults = {
        name: private.default_factory() if private.default_factory else private.get_default()
        for name, private in attributes.items()
    }
    return {
        name: value for name, value in defaults.items() if type(value).__name__ != "PydanticUndefinedType"
    }


class NamedTupleLayout(Layout):
    kind = Kind.NAMED_TUPLE

    def __init__(self, cls: Any, name: str) -> None:
        defaults = {key: _constant(value) for key, value in getattr(cls, "_field_defaults", {}).items()}
        super().__init__(cls, name, {field: defaults.get(field) for field in cls._fields})

    def describe(self, value: Any) -> tuple[Shape, Collection[Any]]:
        if getattr(value, "__dict__", None) or len(value) != len(self.declared):
            raise Unfit("it holds more than its fields")
        return self.shape, value

    def builder(self, shape: Shape) -> Builder:
        cls, names = self.cls, self.shape.fields
        return self._upgrading(shape, lambda fields: tuple.__new__(cls, [fields[name] for name in names]))


class EnumLayout(Layout):
    """A member is found again by its name or, if that has gone, by its value."""

    kind = Kind.ENUM

    def __init__(self, cls: type, name: str) -> None:
        super().__init__(cls, name, dict.fromkeys(("name", "value")))

    def describe(self, value: Any) -> tuple[Shape, Collection[Any]]:
        named = self.cls.__members__.get(value._name_) is value
        if not named and not isinstance(value, Flag):
            raise Unfit("it is not one of its enum's members")
        plain = type(value._value_) in SCALARS
        return self.shape, (value._name_ if named else None, value._value_ if plain else None)

    def builder(self, shape: Shape) -> Builder:
        return self._member

    def _member(self, fields: Fields) -> Any:
        name, value, members = fields["name"], fields["value"], self.cls.__members__
        if name in members:
            return members[name]
        for member in members.values():
            if value is not None and type(member._value_) is type(value) and member._value_ == value:
                return member
        if issubclass(self.cls, Flag) and type(value) is int:
            try:
                return vars(Flag)["_missing_"].__func__(self.cls, value)
            except ValueError:
                pass
        raise Unfit(f"the enum has no member {name or value!r}")


BUILTIN_EXCEPTIONS = frozenset(
    cls for cls in vars(builtins).values() if isinstance(cls, type) and issubclass(cls, BaseException)
)


class ExceptionLayout(Layout):
    """An exception's text and, if Python defines it and they say it all, its arguments."""

    kind = Kind.EXCEPTION

    def __init__(self, cls: type, name: str) -> None:
        super().__init__(cls, name, dict.fromkeys(("text", "args")))

    def describe(self, value: Any) -> tuple[Shape, Collection[Any]]:
        text, args = str(value), list(value.args)
        return self.shape, (text, None if self._rebuilt(text, args) is None else args)

    def builder(self, shape: Shape) -> Builder:
        return self._build

    def _build(self, fields: Fields) -> BaseException:
        error = self._rebuilt(fields["text"], fields["args"])
        if error is None:
            raise Unfit("only its text was stored")
        return error

    def _rebuilt(self, text: str, args: Any) -> BaseException | None:
        if (
            self.cls not in BUILTIN_EXCEPTIONS
            or type(args) is not list
            or not SCALARS.issuperset(map(type, args))
        ):
            return None
        try:
            error: BaseException = self.cls(*args)
        except TypeError:
            return None
        return error if type(error) is self.cls and str(error) == text else None


class ConvertedLayout(Layout):
    """A class that a pair of functions turns into storable data and back."""

    kind = Kind.CONVERTED

    def __init__(
        self,
        cls: type,
        name: str,
        to_data: Callable[[Any], Any],
        from_data: Callable[[Any], Any],
        field: str = "data",
    ) -> None:
        super().__init__(cls, name, {field: None})
        self._to_data, self._from_data = to_data, from_data

    def describe(self, value: Any) -> tuple[Shape, Collection[Any]]:
        return self.shape, (self._to_data(value),)

    def builder(self, shape: Shape) -> Builder:
        return self._build

    def _build(self, fields: Fields) -> Any:
        (data,) = fields.values()
        try:
            return self._from_data(data)
        except Exception as error:
            raise Unfit(f"its from_data function raised {type(error).__name__}: {error}") from error
