"""Lets classes, functions and large arrays travel under any pickler.

Stored pickles name `new`, `builtin` and `revive` in this module: they must stay here, and keep their meaning.
"""

import copy
import io
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from netspec.core import registry
from netspec.core.alike import alike
from netspec.core.copies.contents import ATOMS
from netspec.core.errors import LoadError, SpecError
from netspec.core.imports import require
from netspec.core.stateful import is_model, origin


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of nested lists, tuples and dicts with `function` applied to all else."""
    if type(value) in (list, tuple):
        return type(value)(map_leaves(function, item) for item in value)
    if type(value) is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    return function(value)


def snapshot(value: Any) -> Any:
    """Arguments as they are now, safe from later changes to a list or array among them."""
    cls = type(value)
    if cls is dict:
        return {key: item if type(item) in ATOMS else snapshot(item) for key, item in value.items()}
    if cls is list or cls is tuple:
        return cls([item if type(item) in ATOMS else snapshot(item) for item in value])
    if hasattr(cls, "to_spec"):
        return value
    if callable(value):
        return registry.own_function(value)
    return copy.copy(value) if isinstance(value, np.ndarray | set | dict | list | bytearray) else value


def packed(arguments: Any) -> Any:
    """The arguments with each class and function in a form that plain `pickle` takes."""

    def leaf(value: Any) -> Any:
        if isinstance(value, type):
            travels = registry.is_builtin(value) or "<locals>" in value.__qualname__
        else:
            travels = callable(value) and not hasattr(value, "to_spec")
        return _Packed(value) if travels else value

    return map_leaves(leaf, arguments)


def detached(state: Any) -> Any:
    """A state with copies of its arrays. A large one is copied as the bytes that a pickler would make of it anyway."""

    def leaf(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        return _Bytes(value) if value.nbytes > 1 << 16 and not value.dtype.hasobject else value.copy()

    return map_leaves(leaf, state)


def unpacked(nest: Any) -> Any:
    """Undoes `packed` and `detached` for what did not pass through a pickle."""
    return map_leaves(lambda value: value.entry if isinstance(value, _Packed | _Bytes) else value, nest)


class _Bytes:
    def __init__(self, array: Any) -> None:
        self._arguments = array.shape, array.dtype.str, array.tobytes()

    @property
    def entry(self) -> Any:
        return np.ndarray(*self._arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.ndarray, self._arguments


class _Packed:
    """Pickles as `entry`: netspec's own by registered name, so that its modules can move; the rest by cloudpickle."""

    def __init__(self, entry: Any) -> None:
        self.entry = entry

    def __reduce__(self) -> tuple[Any, ...]:
        name = registry.name_of(self.entry)
        if registry.is_builtin(self.entry):
            return builtin, (name,)
        payload, models = dumps(self.entry, lambda value: value if is_model(value) else None)
        return revive, (payload, name, models)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.entry, memo)


def dumps(value: Any, refer: Callable[[Any], Any]) -> tuple[bytes, list[Any]]:
    """A cloudpickle without the objects for which `refer` gives a stand-in, and the list of those stand-ins.

    That list goes through the caller's own pickler, so what is in it stays shared with the rest of that pickle.
    """
    cloudpickle: Any = require("cloudpickle", "pickling a function or class of your own")

    places: dict[int, tuple[int, Any]] = {}
    references: list[Any] = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, other: Any) -> int | None:
            if type(other) not in ATOMS and id(other) not in places and (reference := refer(other)) is not None:
                places[id(other)] = len(references), other
                references.append(reference)
            return places.get(id(other), (None,))[0]

    Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue(), references


def loads(payload: bytes, objects: Sequence[Any]) -> Any:
    """Undoes `dumps`, given the object for each stand-in."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return objects[place]

    return Unpickler(io.BytesIO(payload)).load()


def new(cls: Any, tag: Any = None, *arrival: Any) -> Any:
    """An empty object for `__setstate__` to fill; or the model itself, if one that makes it came first."""
    if not isinstance(tag, list):  # a description, a shallow copy, or format 1
        return object.__new__(unpacked(cls))
    if tag:
        origin(tag[0]).repeats += 1
    else:
        tag.append(object.__new__(unpacked(cls)))
        origin(tag[0]).arrival = Arrival(*arrival)
    return tag[0]


@dataclass
class Arrival:
    """The tags of a model's parts and of the containers that hold models, by the way to each."""

    parts: dict[Any, Any] = field(default_factory=dict)
    holders: dict[Any, Any] = field(default_factory=dict)
    constructed: bool = False


def builtin(name: str) -> Any:
    try:
        return registry.functions().get(name) or registry.find_class(name)
    except SpecError:
        raise LoadError(f"this pickle holds a {name!r}, which this netspec does not have; upgrade netspec") from None


def revive(payload: bytes, name: str | None, models: Sequence[Any] = ()) -> Any:
    """Loads a cloudpickled callable, and keeps its registration."""
    entry = loads(payload, models)
    if name is None:
        return entry
    if not registry.is_taken(name):
        return registry.register(entry, name=name)
    known = registry.functions().get(name)
    return known if not models and alike(known, entry) else entry
