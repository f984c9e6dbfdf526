"""Which framework an array belongs to, and any array as NumPy's."""

import importlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, at, expected, show
from netspec.support.transformations import under_jit

Floats = NDArray[np.float32]

_homes: dict[
    str, str
] = {}  # for a framework's package, the module that holds its backend as `BACKEND`


def register_backend(home: str, *packages: str) -> None:
    """Arrays of a type from one of `packages` go to the backend in `home`, which is imported at the first of them."""
    _homes.update(dict.fromkeys(packages, home))


class _ByType(dict[type, Any]):
    def __missing__(self, cls: type) -> Any:
        packages = (str(base.__module__).partition(".")[0] for base in cls.__mro__)
        return self.setdefault(cls, backend_named(next(filter(_homes.__contains__, packages), "")))


BACKENDS = _ByType()
"""The backend for each type. What is of no other framework is NumPy's."""


def backend_named(package: str) -> Any:
    return importlib.import_module(_homes[package]).BACKEND


def backend_of(*values: Any) -> Any:
    """That of the tensors among the values, or else NumPy's."""
    found = BACKENDS[np.ndarray]
    for value in values:
        if (backend := BACKENDS[type(value)]) is not found and backend.differentiates:
            if found.differentiates:
                raise NetspecError(
                    f"one call was given tensors of both {found.name} and {backend.name}; "
                    "convert some to the other framework, or to NumPy"
                )
            found = backend
    return found


def framework_of(*nests: Any) -> Any:
    """Where a `*_sym` method computes: with the tensors among its arguments, on their device.

    With none, that is TensorFlow, or JAX under `jax.jit`.
    """
    values = list(nests)
    for value in values:
        if isinstance(value, Mapping):
            values.extend(value.values())
        elif isinstance(value, list | tuple):
            values += value[:1]
    backend = backend_of(*values)
    if backend.differentiates:
        return backend.beside(values)
    return backend_named("jax" if under_jit() else "tensorflow")


def as_floats(values: Any, what: str) -> Floats:
    """`values` as a float32 NumPy array, without a copy if it is one. What float32 cannot hold becomes infinite."""
    if type(values) is np.ndarray and values.dtype == np.float32:
        return values
    try:
        array = BACKENDS[type(values)].to_numpy(values)
    except NetspecError:
        raise
    except (ValueError, TypeError, RuntimeError) as error:
        raise NetspecError(f"{what} must be an array of numbers, found {show(values)}") from error
    if array.dtype.kind not in "fiub":
        raise NetspecError(f"{what} must be an array of numbers, found {show(values)}")
    with np.errstate(over="ignore"):
        return array.astype(np.float32, copy=False)


def non_finite_word(values: NDArray[Any]) -> str:
    return "NaN" if np.isnan(values).any() else "an infinite value"


def to_generator(rng: Any) -> np.random.Generator:
    """The generator itself, or a new one from a seed or from fresh entropy."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        with at("rng"):
            raise expected("a NumPy generator, or a seed: an integer of 0 or more", rng) from None
