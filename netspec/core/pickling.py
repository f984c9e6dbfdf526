"""Lets the classes and functions among a model's arguments travel under any pickler.

Stored pickles name `new`, `builtin` and `revive` in this module: they must stay here, and keep their meaning.
"""

import copy
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from netspec.core import registry
from netspec.core.errors import LoadError, SpecError

_ATOMS = {type(None), bool, int, float, str}


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of nested lists, tuples and dicts with `function` applied to all else."""
    if type(value) in (list, tuple):
        return type(value)(map_leaves(function, item) for item in value)
    if type(value) is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    return function(value)


def snapshot(arguments: Any) -> Any:
    """The arguments as they are now, safe from later changes to a list or array among them."""

    def leaf(value: Any) -> Any:
        if type(value) in _ATOMS or hasattr(type(value), "to_spec"):
            return value
        if isinstance(value, np.ndarray | set | dict | list | bytearray):
            return copy.copy(value)
        return registry.own_function(value) if callable(value) else value

    return map_leaves(leaf, arguments)


def packed(arguments: Any) -> Any:
    """The arguments with each class and function in a form that plain `pickle` takes."""

    def leaf(value: Any) -> Any:
        if isinstance(value, type):
            travels = registry.is_builtin(value) or "<locals>" in value.__qualname__
        else:
            travels = callable(value) and not hasattr(value, "to_spec")
        return _Packed(value) if travels else value

    return map_leaves(leaf, arguments)


def unpacked(arguments: Any) -> Any:
    """Undoes `packed` for a state that did not pass through a pickle."""
    return map_leaves(lambda value: value.entry if isinstance(value, _Packed) else value, arguments)


class _Packed:
    """Pickles as `entry`: netspec's own by registered name, so that its modules can move; the rest by cloudpickle."""

    def __init__(self, entry: Any) -> None:
        self.entry = entry

    def __reduce__(self) -> tuple[Any, ...]:
        name = registry.name_of(self.entry)
        if registry.is_builtin(self.entry):
            return builtin, (name,)
        import cloudpickle

        return revive, (cloudpickle.dumps(self.entry), name)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.entry, memo)


def new(cls: Any) -> Any:
    return object.__new__(unpacked(cls))


def builtin(name: str) -> Any:
    try:
        return registry.functions().get(name) or registry.find_class(name)
    except SpecError:
        raise LoadError(f"this pickle holds a {name!r}, which this netspec does not have; upgrade netspec") from None


def revive(payload: bytes, name: str | None) -> Any:
    """Loads a cloudpickled callable, and keeps its registration."""
    entry = pickle.loads(payload)
    if name is None:
        return entry
    if not registry.is_taken(name):
        return registry.register(entry, name=name)
    known = registry.functions().get(name)
    return known if _same_function(known, entry) else entry


def _same_function(a: Any, b: Any) -> bool:
    def parts(function: Any) -> Any:
        return function.__code__, function.__defaults__, [cell.cell_contents for cell in function.__closure__ or ()]

    try:
        return bool(parts(a) == parts(b))
    except (AttributeError, ValueError):  # not plain functions, or they close over arrays
        return False
