"""Which framework an array belongs to, and any array as NumPy's.

A backend is a framework's table of primitives, from `netspec.ops`. The packages below that one need
backends too, so `ops` registers where each is found, and an array's type picks one here.
"""

import contextlib
import importlib
import math
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, at, expected, show
from netspec.support.transformations import under_jit

Floats = NDArray[np.float32]

SPARE_FLOATS = 16  # in a cache line, and in the widest SIMD register

# For a framework's package, the module that holds its backend as `BACKEND`. "" is for all others.
_backend_modules: dict[str, str] = {}

_default_backend: ContextVar[Any] = ContextVar("default_backend", default=None)


def register_backend(home: str, *packages: str) -> None:
    """Sends arrays whose type is from one of `packages` to the backend in the module `home`.

    That module is imported when the first such array is met.
    """
    _backend_modules.update(dict.fromkeys(packages, home))


class _BackendsByType(dict[type, Any]):
    """Finds a type's backend at its first use, so that later uses cost one look-up."""

    def __missing__(self, cls: type) -> Any:
        return self.setdefault(cls, backend_named(_framework_package(cls)))


def _framework_package(cls: type) -> str:
    """The registered package that defines `cls` or one of its bases, or ""."""
    for base in cls.__mro__:
        package = str(base.__module__).partition(".")[0]
        if package in _backend_modules:
            return package
    return ""


BACKENDS = _BackendsByType()
"""The backend for each type. What is of no other framework is NumPy's."""


def backend_named(package: str) -> Any:
    """The backend for a package such as "tensorflow" or "jax"."""
    return importlib.import_module(_backend_modules[package]).BACKEND


def backend_of(*values: Any) -> Any:
    """The backend of the tensors among the values, or NumPy's if there are none."""
    chosen = BACKENDS[np.ndarray]
    for value in values:
        backend = BACKENDS[type(value)]
        if backend is not chosen and backend.differentiates:
            if chosen.differentiates:
                raise NetspecError(
                    f"one call was given tensors of both {chosen.name} and {backend.name}; "
                    "convert some to the other framework, or to NumPy"
                )
            chosen = backend
    return chosen


def framework_of(*nests: Any) -> Any:
    """The backend for a `*_sym` method: that of the tensors among its arguments, on their device.

    With no tensors, it is JAX's under `jax.jit`, an optimizer's own within its loss, and otherwise
    TensorFlow's.
    """
    values = list(nests)
    for value in values:  # the list grows as nests are opened
        if isinstance(value, Mapping):
            values.extend(value.values())
        elif isinstance(value, list | tuple):
            values.extend(value[:1])  # a list may be long, and its first item stands for all
    backend = backend_of(*values)
    if backend.differentiates:
        return backend.on_device_of(values)
    if under_jit():
        return backend_named("jax")
    return _default_backend.get() or backend_named("tensorflow")


@contextlib.contextmanager
def default_backend(backend: Any) -> Iterator[None]:
    """Within the block, a `*_sym` call with no tensor among its arguments uses `backend`."""
    token = _default_backend.set(backend)
    try:
        yield
    finally:
        _default_backend.reset(token)


def spacious_floats(*shape: int) -> Floats:
    """Zeros that start at a cache line, and have `SPARE_FLOATS` behind them.

    Compiled code reads a parameter vector in place, a whole SIMD register at a time.
    """
    size = math.prod(shape)
    memory = np.zeros(size + 2 * SPARE_FLOATS, np.float32)
    start = -(memory.ctypes.data // memory.itemsize) % SPARE_FLOATS
    return memory[start : start + size].reshape(shape)


def as_floats(values: Any, what: str) -> Floats:
    """`values`, which a message calls `what`, as a float32 NumPy array.

    Such an array is given back without a copy. What float32 cannot hold becomes infinite.
    """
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
    """What a message calls the entries of `values` that are not finite."""
    return "NaN" if np.isnan(values).any() else "an infinite value"


def to_generator(rng: Any) -> np.random.Generator:
    """The generator itself, or a new one from a seed or from fresh entropy."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        with at("rng"):
            raise expected("a NumPy generator, or a seed: an integer of 0 or more", rng) from None
