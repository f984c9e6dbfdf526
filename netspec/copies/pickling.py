"""Lets classes, functions and large arrays travel under any pickler.

Stored pickles name `new`, `builtin` and `revive` in this module: they must stay here, and keep their meaning.
"""

import copy
import io
import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netspec.copies import construction
from netspec.copies.stateful import Way, is_model, origin
from netspec.core import registry
from netspec.core.alike import alike
from netspec.core.imports import require
from netspec.core.nests import ATOMS, map_leaves


def packed(arguments: Any) -> Any:
    """The arguments with each class and function in a form that plain `pickle` takes."""

    def leaf(value: Any) -> Any:
        if isinstance(value, type):
            travels = registry.is_builtin(value) or "<locals>" in value.__qualname__
        else:
            travels = callable(value) and not hasattr(value, "to_spec")
        return Packed(value) if travels else value

    return map_leaves(leaf, arguments)


def detached(state: Any) -> Any:
    """A state with copies of its arrays. A large one is copied as the bytes that a pickler would make of it anyway."""

    def leaf(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        return (
            _Bytes(value) if value.nbytes > 1 << 16 and not value.dtype.hasobject else value.copy()
        )

    return map_leaves(leaf, state)


def unpacked(nest: Any) -> Any:
    """Undoes `packed` and `detached` for what did not pass through a pickle."""
    cls = type(nest)
    if cls is dict:
        return {key: item if type(item) in ATOMS else unpacked(item) for key, item in nest.items()}
    if cls is list or cls is tuple:
        return cls([item if type(item) in ATOMS else unpacked(item) for item in nest])
    return nest.entry if cls is Packed or cls is _Bytes else nest


class _Bytes:
    def __init__(self, array: Any) -> None:
        self._arguments = array.shape, array.dtype.str, array.tobytes()

    @property
    def entry(self) -> Any:
        return np.ndarray(*self._arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.ndarray, self._arguments


class Packed:
    """Pickles as `entry`: netspec's own by registered name, so that its modules can move; the rest by cloudpickle."""

    def __init__(self, entry: Any) -> None:
        self.entry = entry
        self.is_builtin = registry.is_builtin(entry)

    def __reduce__(self) -> tuple[Any, ...]:
        name = registry.name_of(self.entry)
        if self.is_builtin:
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
            if (
                type(other) not in ATOMS
                and id(other) not in places
                and (reference := refer(other)) is not None
            ):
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


def new(cls: Any, tag: Any = None, *tags: Any) -> Any:
    """An empty object for `__setstate__` to fill; or the model itself, if one that makes it came first.

    Args:
        tag: A list that stands for the model in the whole pickle. Whoever has the model first puts it there.
        tags: In format 2, those of its parts and of the containers that hold them.
    """
    cls = unpacked(cls)
    if hasattr(cls, "__dataclass_fields__"):
        cls._checked_signature()  # which also removes a `__setstate__` that knows only the fields
    if not isinstance(tag, list):  # a description, or format 1
        return object.__new__(cls)
    came_first = not tag
    if came_first:
        tag.append(construction.allocate(cls, lambda: object.__new__(cls)))
    notes = origin(tag[0])
    if tags and came_first:
        notes.arrival = Arrival(*tags)
    elif tags:
        notes.arrival = notes.arrival or Arrival({}, {})
        notes.arrival.repeats += 1
    return tag[0]


@dataclass
class Arrival:
    """How far a model in a pickle of format 2 has come.

    Attributes:
        parts: The tag of each model that its constructor makes, by the way to it.
        holders: Likewise for the containers that hold models.
        made: Those models themselves, once the constructor has run.
        repeats: How many records of it are still to come that its maker's record has served for.
    """

    parts: dict[Way, Any]
    holders: dict[Way, Any]
    made: dict[Way, Any] | None = None
    repeats: int = 0


def builtin(name: str) -> Any:
    return registry.builtin(name)


def revive(payload: bytes, name: str | None, outside: Sequence[Any] = ()) -> Any:
    """Loads a cloudpickled callable. If this program has the same function, it gives that."""
    entry = loads(payload, outside)
    if name is not None:
        registry.adopt(entry, name)
    if outside or isinstance(entry, type) or not callable(entry):
        return entry
    in_script = getattr(sys.modules["__main__"], getattr(entry, "__qualname__", ""), None)
    known = in_script if name is None else registry.registered(name)
    return known if alike(known, entry) else entry
