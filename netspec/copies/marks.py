"""A small stand-in for a value, by which to tell later whether another value is like it."""

import collections
import enum
import pathlib
import random
import types
import zlib
from typing import Any

import numpy as np

from netspec.copies.contents import COLLECTIONS, entries, is_bulk, is_code, places
from netspec.copies.stateful import Mark, Stateful, is_model
from netspec.core.imports import is_a
from netspec.core.nests import ATOMS

_MOST_NUMBERS = 1 << 22  # of a larger array, only this many are digested


def mark_of(value: Any) -> Mark:
    """Equal for equal values. What an object holds has marks of its own, and is no part of its mark."""
    try:
        return _mark(value)
    except (
        Exception
    ):  # a lazy tensor or a half-made object may fail in any way, and a constructor must not
        return Mark(type(value).__qualname__)


def _mark(value: Any) -> Mark:
    cls = type(value)
    name = cls.__qualname__
    if cls in ATOMS:
        return Mark(name, _digest(repr(value)))
    if issubclass(cls, Stateful):
        is_value = value._stateless and hasattr(value, "_identity")
        return Mark(
            f"{name} of {value._vector_length()}", value if is_value else _digest(repr(value))
        )
    if issubclass(cls, COLLECTIONS):
        return Mark(f"{name} of {len(value)}", _digest(_outline(value)))
    if is_array(value):
        return Mark(f"{name} of {tuple(value.shape)}", _digest_of_numbers(value))
    if issubclass(cls, types.FunctionType | types.MethodType | type):
        return Mark(name, value.__qualname__)
    if (state := random_state(value)) is not None:
        return Mark(name, _digest(repr(state)))
    if is_a(value, "torch", "nn", "Module"):
        is_scripted = is_a(
            value, "torch", "jit", "ScriptModule"
        )  # whose tensors get no marks of their own
        numbers = (
            [_digest_of_numbers(x) for x in value.state_dict().values()] if is_scripted else None
        )
        return Mark(f"{name} of {_digest(_architecture(value))}", _digest(repr(numbers)))
    shown = "" if entries(value) else repr(value)
    return Mark(
        name, _digest(shown) if shown and "0x" not in shown else None
    )  # an address says nothing


def _outline(collection: Any) -> str:
    """Its keys and its bound; or all of it, if its items get no marks."""
    if is_bulk(collection):
        return repr(collection) if ATOMS.issuperset(map(type, collection)) else ""
    keys = list(entries(collection)) if isinstance(collection, dict) else None
    return repr([keys, collection.maxlen if isinstance(collection, collections.deque) else None])


def _architecture(module: Any) -> str:
    """All of a PyTorch module that its `state_dict` cannot set. It raises for a lazy one."""
    classes = [(path, type(x).__name__) for path, x in module.named_modules()]
    return repr(
        [classes, [(name, tuple(x.shape), x.dtype) for name, x in module.named_parameters()]]
    )


def setting_digest(value: Any) -> int | None:
    """A digest of all of a number, a path, a configuration or the like. None for anything that has state."""
    if not _is_setting(value):
        return None
    within = [value, *(x for _, x in places(value, _is_setting))]
    return (
        _digest(repr(list(map(mark_of, within))))
        if all(_is_setting(x) or is_code(x) for x in within)
        else None
    )


def _is_setting(value: Any) -> bool:
    cls = type(value)
    if is_model(value) or is_bulk(value):
        return False
    is_record = cls.__name__.endswith("Namespace") or hasattr(cls, "__dataclass_fields__")
    return (
        is_record
        or cls in (*ATOMS, dict, list, tuple)
        or issubclass(cls, pathlib.PurePath | enum.Enum | Stateful)
    )


def random_state(value: Any) -> Any:
    """The state of a random generator, as plain data. None for anything else."""
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value.getstate()
    if is_a(value, "numpy.random", "Generator"):
        return value.bit_generator.state
    if is_a(value, "numpy.random", "RandomState"):
        return value.get_state(legacy=False)
    if is_a(value, "tensorflow", "random", "Generator"):
        return value.state.numpy()
    return value.get_state().tolist() if is_a(value, "torch", "Generator") else None


def is_array(value: Any) -> bool:
    """Whether it is an array, a tensor or a variable of numbers, in any framework."""
    cls = type(value)
    if issubclass(cls, np.ndarray | np.generic):
        return issubclass(cls, np.ndarray) and not value.dtype.hasobject
    return hasattr(cls, "__array__") and hasattr(cls, "shape") and hasattr(cls, "dtype")


def is_sampled(value: Any) -> bool:
    """Whether its mark covers only a part of it, and so may miss a change."""
    return is_array(value) and np.prod(value.shape) > _MOST_NUMBERS


def _digest_of_numbers(array: Any) -> int:
    if is_a(array, "jax", "Array") and "key" in array.dtype.name:
        return _digest(repr(array))
    numbers = np.asarray(array.detach().cpu().float() if hasattr(array, "detach") else array)
    return zlib.crc32(numbers.flat[:: 1 + numbers.size // (_MOST_NUMBERS + 1)].tobytes())


def _digest(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))
