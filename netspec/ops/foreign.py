"""Calling a user's function, which may be written with `netspec.ops` or for one framework alone."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from netspec.core import registry
from netspec.core.errors import NetspecError, printable, show
from netspec.ops.arrays import Array
from netspec.ops.backends.numpy import NUMPY
from netspec.support.arrays import backend_named, backend_of

_need_tensorflow: set[int] = set()  # by identity; the registry keeps each function alive
_OTHER_FRAMEWORKS = {"torch": "PyTorch", "jax": "JAX", "jaxlib": "JAX", "flax": "JAX"}
_ADVICE = "write it with netspec.ops, which runs in every framework"


def on_any_backend(function: Callable[..., Array]) -> Callable[..., Array]:
    """`function`, made to give NumPy for NumPy.

    A registered function is tried on the arrays themselves. Any other runs in TensorFlow, and so does, from then on and
    after one warning, one that fails on arrays but not on tensors.
    """
    if registry.is_builtin(function):
        return function
    name = registry.name_of(function)
    what = f"the function {show(name or getattr(function, '__name__', function))}"

    home = _OTHER_FRAMEWORKS.get(str(getattr(function, "__module__", "")).partition(".")[0])

    def refuse_other_framework() -> None:
        if home is not None:
            raise NetspecError(
                f"{what} is {home}'s, and runs only on its tensors; name netspec's, or {_ADVICE}"
            )

    def in_tensorflow(xs: tuple[Array, ...]) -> Array:
        refuse_other_framework()
        return np.asarray(function(*map(backend_named("tensorflow").floats, xs)), np.float32)

    def call(*xs: Array) -> Array:
        if (backend := backend_of(*xs)) is not NUMPY:
            if backend.name == "TensorFlow":
                refuse_other_framework()
            return within(backend, what, function, *xs)
        if name is None or id(function) in _need_tensorflow:
            return in_tensorflow(xs)
        try:
            return np.asarray(
                function(*map(np.copy, xs)), np.float32
            )  # copies, since `x *= 2` would write
        except Exception as error:
            y = in_tensorflow(xs)  # if this fails too, the traceback shows both errors
            _need_tensorflow.add(id(function))
            warnings.warn(
                f"{what} fails on NumPy arrays ({_brief(error)}), "
                "so it acts through TensorFlow, which is slower; write it with netspec.ops to avoid that",
                stacklevel=1,
            )
            return y

    return call


def within(backend: Any, what: str, function: Callable[..., Any], *args: Any) -> Any:
    """Runs a user's code on a backend's tensors. Code for another framework is refused, since it drops the gradient."""
    if backend.name in ("NumPy", "TensorFlow"):
        return function(*args)
    try:
        result = backend.call(function, *args)
    except NetspecError:
        raise
    except Exception as error:
        raise NetspecError(
            f"{what} cannot run in {backend.name} ({_brief(error)}); {_ADVICE}"
        ) from error
    first = result[0] if isinstance(result, tuple) else result
    if not isinstance(first, dict) and (found := backend_of(first).name) != backend.name:
        raise NetspecError(
            f"{what} cannot run in {backend.name}, since it computes in {found}; {_ADVICE}"
        )
    return result


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {printable(str(error).partition(chr(10))[0])[:300]}"
