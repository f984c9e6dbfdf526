"""Lets classes, functions and large arrays travel under any pickler, plain `pickle` included.

"Travel" means go into the pickle. A nest is a value, or lists, tuples and dicts of values at any
depth. A record is the dict from a model's `__getstate__`. "Builtin" means netspec's own, not
Python's.

Stored pickles name `new`, `builtin` and `revive`: they must keep their meaning.
"""

import copy
import io
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netspec.copies import construction
from netspec.copies.stateful import is_model
from netspec.core import registry
from netspec.core.alike import alike
from netspec.core.imports import require
from netspec.core.nests import ATOMS, map_leaves

_LARGE_BYTES = 1 << 16

Tag = list[Any]
"""A list that all mentions of one model in a pickle share, by the pickler's own memo.

It is loaded empty. The model is put into it by whichever comes first: `new`, for the model's own
record, or `run_constructor`, for the record of the model whose constructor makes it.
"""


def packed(arguments: Any) -> Any:
    """A nest of arguments, with each class and function in a form that plain `pickle` takes."""
    return map_leaves(lambda value: Packed(value) if _needs_packing(value) else value, arguments)


def _needs_packing(value: object) -> bool:
    """Whether it is a function, one of netspec's classes, or a class that pickle cannot import."""
    if isinstance(value, type):
        return registry.is_builtin(value) or "<locals>" in value.__qualname__
    return callable(value) and not hasattr(value, "to_spec")


def detached(state: Any) -> Any:
    """A model's state with copies of its arrays, so that later writes do not reach the pickle."""

    def detach(value: object) -> object:
        if not isinstance(value, np.ndarray):
            return value
        if value.nbytes > _LARGE_BYTES and not value.dtype.hasobject:
            return _ArrayBytes(value)
        return value.copy()

    return map_leaves(detach, state)


def unpacked(nest: Any) -> Any:
    """Undoes `packed` and `detached`, for a record that did not pass through a pickler."""
    cls = type(nest)
    # Every load runs this, so numbers and text are passed over without a call.
    if cls is dict:
        return {key: item if type(item) in ATOMS else unpacked(item) for key, item in nest.items()}
    if cls is list or cls is tuple:
        return cls([item if type(item) in ATOMS else unpacked(item) for item in nest])
    return nest.entry if cls is Packed or cls is _ArrayBytes else nest


class _ArrayBytes:
    """A large array, copied as the bytes that a pickler would make of it anyway."""

    def __init__(self, array: Any) -> None:
        self._arguments = (array.shape, array.dtype, array.tobytes())

    @property
    def entry(self) -> Any:
        return np.ndarray(*self._arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.ndarray, self._arguments


class Packed:
    """Pickles as `entry`, a class or a function.

    An entry of netspec's is stored by its registered name, so that its module can move. Any other
    entry is stored by cloudpickle.
    """

    def __init__(self, entry: Any) -> None:
        self.entry = entry
        self.is_builtin = registry.is_builtin(entry)

    def __reduce__(self) -> tuple[Any, ...]:
        name = registry.name_of(self.entry)
        if self.is_builtin:
            return builtin, (name,)
        pickled = dumps(self.entry, refer=lambda value: value if is_model(value) else None)
        return revive, (pickled.payload, name, pickled.references)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.entry, memo)


class InnerPickle(NamedTuple):
    """A cloudpickle that lies within the caller's pickle.

    Attributes:
        references: What stands for each object that was left out of the payload. These go through
            the caller's own pickler, and so stay shared with the rest of that pickle.
    """

    payload: bytes
    references: list[Any]


def dumps(value: object, refer: Callable[[Any], Any]) -> InnerPickle:
    """Cloudpickles `value`, but leaves out each object for which `refer(object)` is not None.

    What `refer` returns for such an object is listed in the result's `references`.
    """
    cloudpickle: Any = require("cloudpickle", "pickling a function or class of your own")
    references: list[Any] = []
    positions: dict[int, int] = {}  # in `references`, by the id of the object that is left out
    left_out: list[object] = []  # kept alive, so that no id is used twice

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, other: object) -> int | None:
            if type(other) not in ATOMS and id(other) not in positions:
                reference = refer(other)
                if reference is not None:
                    positions[id(other)] = len(references)
                    references.append(reference)
                    left_out.append(other)
            return positions.get(id(other))

    file = io.BytesIO()
    Pickler(file).dump(value)
    return InnerPickle(file.getvalue(), references)


def loads(payload: bytes, objects: Sequence[Any]) -> Any:
    """Undoes `dumps`, given the object for each reference."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position: int) -> Any:
            return objects[position]

    return Unpickler(io.BytesIO(payload)).load()


def new(cls: Any, tag: Tag | None = None) -> Any:
    """The object for `__setstate__` to fill: the one in the list `tag`, or else a new, empty one.

    A new one is put into `tag`, so that later mentions of the model in this pickle find it. A
    stateless object, such as a space, has no tag, since nothing depends on its identity.
    """
    cls = unpacked(cls)
    if hasattr(cls, "__dataclass_fields__"):
        cls._checked_signature()  # for its side effect: it removes the dataclass's `__setstate__`
    if tag is None:
        return object.__new__(cls)
    if not tag:
        tag.append(construction.allocate(cls, lambda: object.__new__(cls)))
    return tag[0]


def builtin(name: str) -> Any:
    """netspec's own class or function of this registered name."""
    return registry.builtin(name)


def revive(payload: bytes, name: str | None, references: Sequence[Any] = ()) -> Any:
    """Loads what `dumps` wrote. If this program defines the same function, it gives that one.

    Args:
        name: The name under which the writer had registered it, if any.
    """
    entry = loads(payload, references)
    if name is not None:
        registry.adopt(entry, name)
    # Only a function that refers to no model can be exchanged for this program's own.
    if references or isinstance(entry, type) or not callable(entry):
        return entry
    if name is None:
        known = getattr(sys.modules["__main__"], getattr(entry, "__qualname__", ""), None)
    else:
        known = registry.registered(name)
    return known if alike(known, entry) else entry
