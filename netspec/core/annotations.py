"""Translates an ordinary annotation, such as `list[float] | None`, into a `Kind`.

`core.plain` uses that kind to check and convert an argument of a user's class when the class is
built from a spec, and `specs.schema` to describe the argument. A direct call is not checked.

These kinds take more than netspec's own do, such as `true` or NaN for a float, because a saved file
holds whatever the constructor was given and must open again. An annotation that is not translated
here lets any value through.
"""

import collections
import dataclasses
import enum
import functools
import inspect
import itertools
import operator
import os
import pathlib
import sys
import types
import typing
from collections import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from netspec.core.errors import SpecError, at, expected, printable, show
from netspec.core.kinds import Kind, Schema, each, to_flag

_ANYTHING = Kind(lambda value: value, {})

# For each annotation of a container, the class that its value gets.
_COLLECTIONS: dict[Any, type] = {
    list: list,
    tuple: tuple,
    set: set,
    frozenset: frozenset,
    collections.deque: collections.deque,
    abc.Iterable: list,
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Set: frozenset,
    abc.MutableSet: set,
}
_MAPPINGS: dict[Any, type] = {
    dict: dict,
    collections.OrderedDict: collections.OrderedDict,
    abc.Mapping: dict,
    abc.MutableMapping: dict,
}


def kind_of(annotation: Any) -> Kind:
    """The kind that checks and converts a spec's value for this annotation."""
    origin = typing.get_origin(annotation) or annotation
    arguments = typing.get_args(annotation)
    if origin is typing.Annotated:
        return _bounded(kind_of(arguments[0]), arguments[1:])
    if isinstance(origin, typing.NewType):
        return kind_of(origin.__supertype__)
    if origin is typing.Union or origin is types.UnionType:
        # None goes last, because a refusal gives the first option's message.
        options = sorted(arguments, key=lambda option: option is types.NoneType)
        return _union([kind_of(option) for option in options])
    if origin is typing.Literal:
        return _literal(arguments)
    if origin is None or origin is types.NoneType:
        return _instance(types.NoneType, "null", {"type": "null"})
    if origin is Any or not isinstance(origin, type):
        return _ANYTHING
    if origin is tuple and arguments and arguments[-1] is not ...:
        return _fixed_tuple([kind_of(item) for item in arguments])
    if origin in _COLLECTIONS:
        return _collection(origin, kind_of(arguments[0] if arguments else Any))
    if origin in _MAPPINGS:
        key, item = arguments or (Any, Any)
        return _mapping(_MAPPINGS[origin], kind_of(key), kind_of(item))
    return _SCALARS.get(origin) or _kind_of_class(origin)


def _kind_of_class(cls: Any) -> Kind:
    """The kind for a class that is neither a container nor in `_SCALARS`."""
    package = cls.__module__.partition(".")[0]
    if issubclass(cls, enum.Enum):
        return _enum(cls)
    if issubclass(cls, pathlib.PurePath):
        return _scalar("a path", cls, {"type": "string"})
    if hasattr(cls, "model_validate"):  # a pydantic model
        return Kind(functools.partial(_construct, cls.model_validate), {})
    if dataclasses.is_dataclass(cls) or _is_named_tuple(cls) or _is_typed_dict(cls):
        return Kind(functools.partial(_to_record, cls), {})
    if getattr(cls, "_is_protocol", False):
        return _ANYTHING
    if package in sys.stdlib_module_names and cls is not abc.Callable:
        return _ANYTHING  # such as a date, which a spec can give only as text
    return _instance(cls, f"an instance of {cls.__name__}", {})


# Single values


def _scalar(what: str, function: Callable[[Any], Any], schema: Schema) -> Kind:
    """The kind that converts with `function`, and says `expected <what>` if that raises."""

    def convert(value: Any) -> Any:
        try:
            return function(value)
        except (ValueError, TypeError, OverflowError):
            raise expected(what, value) from None

    return Kind(convert, schema)


def _instance(cls: type, what: str, schema: Schema) -> Kind:
    """The kind that accepts only an instance of `cls`, and converts nothing."""

    def convert(value: Any) -> Any:
        if not isinstance(value, cls):
            raise expected(what, value)
        return value

    return Kind(convert, schema)


def _to_int(value: Any) -> int:
    """An int from a whole number of any type, or from its text: `3.0` and `"3.0"` give 3."""
    if isinstance(value, str):
        whole, _, decimals = value.strip().partition(".")
        if not decimals.strip("0"):
            return int(whole)
    elif int(value) == value:
        return int(value)
    raise ValueError(value)


def _to_bool(value: Any) -> bool:
    """As `to_flag`, but it also takes 0.0, 1.0 and the first letter of true, false, yes or no."""
    if isinstance(value, float) and value in (0, 1):
        return bool(value)
    if isinstance(value, str) and value.lower() in ("t", "f", "y", "n"):
        return value.lower() in ("t", "y")
    return to_flag(value)


def _to_str(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return str(value.value)
    if not isinstance(value, str):
        raise TypeError(value)
    return str(value)


def _to_bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else _to_str(value).encode()


def _to_path_like(value: Any) -> Any:
    return value if isinstance(value, os.PathLike) else pathlib.PurePath(value)


_SCALARS: dict[type, Kind] = {
    int: _scalar("an integer", _to_int, {"type": "integer"}),
    float: _scalar("a number", float, {"type": "number"}),
    complex: _scalar("a complex number", complex, {"type": ["number", "string"]}),
    bool: _scalar("true or false", _to_bool, {"type": "boolean"}),
    str: _scalar("a string", _to_str, {"type": "string"}),
    bytes: _scalar("a string", _to_bytes, {"type": "string"}),
    os.PathLike: _scalar("a path", _to_path_like, {"type": "string"}),
}


# The bounds in `Annotated[float, Gt(0)]`, by the attribute that the package `annotated_types` and
# pydantic give each: what it asks for in words, and its test of a value and a limit.
_BOUNDS: dict[str, tuple[str, Callable[[Any, Any], bool]]] = {
    "gt": ("more than", operator.gt),
    "ge": ("at least", operator.ge),
    "lt": ("less than", operator.lt),
    "le": ("at most", operator.le),
    "min_length": ("a length of at least", lambda value, limit: len(value) >= limit),
    "max_length": ("a length of at most", lambda value, limit: len(value) <= limit),
}


def _bounded(kind: Kind, metadata: Sequence[Any]) -> Kind:
    """`kind`, extended to refuse a value beyond a bound in the metadata. None always passes."""
    constraints = list(metadata)
    for item in metadata:
        constraints += getattr(item, "metadata", ())  # pydantic's `Field` holds its own there

    def convert(value: Any) -> Any:
        converted = kind.convert(value)
        for constraint, name in itertools.product(constraints, _BOUNDS):
            words, holds = _BOUNDS[name]
            limit = getattr(constraint, name, None)
            if limit is not None and converted is not None and not holds(converted, limit):
                raise expected(f"{words} {limit}", value)
        return converted

    return Kind(convert, kind.schema)


# Choices


def _literal(options: Sequence[Any]) -> Kind:
    return _choice(options, lambda value: options[options.index(value)])


def _enum(cls: type[enum.Enum]) -> Kind:
    """The kind of an enum, whose members are given by value. An `IntEnum` also takes `"3"`."""

    def to_member(value: Any) -> enum.Enum:
        return cls(_to_int(value) if issubclass(cls, int) else value)

    return _choice([member.value for member in cls], to_member)


def _choice(written: Sequence[Any], function: Callable[[Any], Any]) -> Kind:
    """The kind that converts with `function`, where `written` are the values that it takes."""
    is_json = all(isinstance(value, str | int | float | None) for value in written)
    schema = {"enum": list(written)} if is_json else {}
    return _scalar("one of " + ", ".join(map(show, written)), function, schema)


def _union(options: Sequence[Kind]) -> Kind:
    """The kind of a union. It takes the option that changes the value least, or the first of those.

    So `int | str` leaves `"3"` as text, while `int | None` makes it 3.
    """

    def convert(value: Any) -> Any:
        results = []
        errors = []
        for option in options:
            try:
                results.append(option.convert(value))
            except SpecError as error:
                errors.append(error)
        if not results:
            raise errors[0]
        return min(results, key=lambda result: _conversion_cost(value, result))

    return Kind(convert, {"anyOf": [option.schema for option in options]})


_INT_TO_FLOAT_COST = 1
_OTHER_TYPE_COST = 2
_LOST_KEY_COST = 3


def _conversion_cost(given: Any, converted: Any) -> int:
    """How much a conversion changed a value. It is 0 if no type changed and no key was lost.

    A lost key costs most, so of two dataclasses the one that has the given fields wins.
    """
    if isinstance(given, np.generic):
        given = given.item()
    if isinstance(given, dict):
        fields = converted if isinstance(converted, Mapping) else _attributes(converted, given)
        costs = [_conversion_cost(x, fields[key]) for key, x in given.items() if key in fields]
        lost_keys = len(given) - len(costs)
        return max(costs, default=0) + _LOST_KEY_COST * lost_keys
    if type(given) is not type(converted):
        is_int_to_float = type(given) is int and type(converted) is float
        return _INT_TO_FLOAT_COST if is_int_to_float else _OTHER_TYPE_COST
    if isinstance(given, list | tuple):
        return max(map(_conversion_cost, given, converted), default=0)
    return 0


def _attributes(record: Any, names: abc.Iterable[Any]) -> dict[Any, Any]:
    """Those of the named attributes that a dataclass, a named tuple or a pydantic model has."""
    return {name: getattr(record, name) for name in names if hasattr(record, str(name))}


# Containers


def _items(value: Any) -> list[Any]:
    """The items of a list, tuple, set or array. Text and mappings are refused."""
    is_scalar = not isinstance(value, abc.Iterable) or getattr(value, "ndim", 1) == 0
    if is_scalar or isinstance(value, str | bytes | Mapping):
        raise expected("a list", value)
    return list(value)


def _collection(origin: type, item: Kind) -> Kind:
    """The kind of an annotation such as `list[float]`, where `origin` is `list`."""
    schema = {"type": "array", "items": item.schema}
    if origin is abc.Sequence and item is _ANYTHING:  # text is such a sequence too
        return _instance(origin, "a list", schema)

    def convert(value: Any) -> Any:
        items = each(item.convert, _items(value))
        if origin is abc.Sequence and isinstance(value, tuple):  # a tuple suits, so it stays one
            return items
        return _construct(_COLLECTIONS[origin], items)

    return Kind(convert, schema)


def _fixed_tuple(kinds: Sequence[Kind]) -> Kind:
    """The kind of an annotation such as `tuple[int, float]`."""

    def convert(value: Any) -> tuple[Any, ...]:
        items = _items(value)
        if len(items) != len(kinds):
            raise expected(f"a list of {len(kinds)}", value)
        converted = []
        for index, kind in enumerate(kinds):
            with at(index):
                converted.append(kind.convert(items[index]))
        return tuple(converted)

    schema = {"type": "array", "prefixItems": [kind.schema for kind in kinds]}
    return Kind(convert, schema | {"minItems": len(kinds), "maxItems": len(kinds)})


def _mapping(cls: type, key: Kind, item: Kind) -> Kind:
    def convert(value: Any) -> Any:
        if not isinstance(value, Mapping):
            raise expected("a mapping", value)
        converted = cls()
        for name, entry in value.items():
            with at(str(name)):
                converted[key.convert(name)] = item.convert(entry)
        return converted

    return Kind(convert, {"type": "object", "additionalProperties": item.schema})


# Records: dataclasses, named tuples and typed dicts


def _is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def _is_typed_dict(cls: type) -> bool:
    """Unlike `typing.is_typeddict`, this also knows those of `typing_extensions`."""
    return issubclass(cls, dict) and hasattr(cls, "__required_keys__")


def _to_record(cls: Any, value: Any) -> Any:
    """An instance of `cls` from a mapping of its fields, or for a named tuple from a list too.

    A dataclass or a typed dict passes over keys that it does not have.
    """
    if dataclasses.is_dataclass(cls) and isinstance(value, cls):  # type: ignore[arg-type]
        return value
    if _is_named_tuple(cls) and not isinstance(value, Mapping):
        items = _items(value)
        if len(items) > len(cls._fields):
            raise expected(f"a list of at most {len(cls._fields)}", value)
        value = dict(zip(cls._fields, items, strict=False))
    if not isinstance(value, Mapping):
        raise expected(f"a mapping with the fields of {cls.__name__}", value)
    annotations = _field_annotations(cls)
    if _is_named_tuple(cls) and not value.keys() <= annotations.keys():
        raise expected(f"the fields of {cls.__name__}", list(value))
    fields = {}
    for name, annotation in annotations.items():
        if name in value:
            with at(name):
                fields[name] = kind_of(annotation).convert(value[name])
        elif name in getattr(cls, "__required_keys__", ()):
            raise SpecError(f"{cls.__name__} needs the key {name!r}")
    return _construct(lambda: cls(**fields))


def _field_annotations(cls: Any) -> dict[str, Any]:
    """The annotation of each field that the constructor of a record takes."""
    try:
        hints = typing.get_type_hints(cls)
    except NameError:  # one is text that names something local to a function
        hints = cls.__annotations__
    names = hints if _is_typed_dict(cls) else inspect.signature(cls).parameters
    return {name: hints.get(name, Any) for name in names}


def _construct(make: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a class that checks its own arguments, and reports its refusal as a `SpecError`."""
    try:
        return make(*arguments)
    except (ValueError, TypeError) as error:
        raise SpecError(printable(" ".join(str(error).split()))) from error
