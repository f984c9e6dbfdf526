"""Runs a user's function or layer, which may be written with `netspec.ops` or for one framework.

netspec acts in NumPy and differentiates in the caller's framework, so one function meets several
kinds of array. Code for TensorFlow alone can still act, because its arguments and result are
converted. Any other mismatch is refused by name, since converting would drop the gradient.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netspec.core import registry
from netspec.core.errors import NetspecError, printable, show
from netspec.ops.backends.base import Array, Backend
from netspec.ops.backends.numpy import NUMPY
from netspec.support.arrays import backend_named, backend_of

# The `id` of each registered function that has failed on NumPy arrays. The registry keeps the
# function alive, so its id is never reused.
_need_tensorflow: set[int] = set()

_FRAMEWORK_OF_PACKAGE = {"torch": "PyTorch", "jax": "JAX", "jaxlib": "JAX", "flax": "JAX"}
_ADVICE = "write it with netspec.ops, which runs in every framework"


def on_any_backend(function: Callable[..., Array]) -> Callable[..., Array]:
    """Wraps `function` so that its result is in the same framework as its arguments."""
    return function if registry.is_builtin(function) else _UserFunction(function).call


class _UserFunction:
    """A function of arrays that is not one of netspec's."""

    def __init__(self, function: Callable[..., Array]) -> None:
        name = registry.name_of(function)
        self._function = function
        self._is_registered = name is not None
        self._title = f"the function {show(name or getattr(function, '__name__', function))}"

    def call(self, *arrays: Array) -> Array:
        """The function's result, in the framework of `arrays`."""
        backend = backend_of(*arrays)
        if backend is NUMPY:
            return self._on_numpy(arrays)
        if backend.name == "TensorFlow":
            self._refuse_if_of_pytorch_or_jax()
        return call_user_code(backend, self._title, self._function, *arrays)

    def _on_numpy(self, arrays: Sequence[Array]) -> Array:
        """Calls the function for NumPy arrays, through TensorFlow if need be.

        An unregistered function always runs in TensorFlow. A registered one is tried on the arrays
        themselves. If it fails there but works on tensors, this warns once and then keeps to those.
        """
        if not self._is_registered or id(self._function) in _need_tensorflow:
            return self._through_tensorflow(arrays)
        try:
            copies = map(np.copy, arrays)  # `x *= 2` would write into the caller's array
            return np.asarray(self._function(*copies), np.float32)
        except Exception as error:
            # If this fails too, the traceback shows both errors.
            result = self._through_tensorflow(arrays)
            _need_tensorflow.add(id(self._function))
            warnings.warn(
                f"{self._title} fails on NumPy arrays ({_brief(error)}), so it acts through "
                "TensorFlow, which is slower; write it with netspec.ops to avoid that",
                stacklevel=1,
            )
            return result

    def _through_tensorflow(self, arrays: Sequence[Array]) -> Array:
        """Converts NumPy arrays to tensors, calls the function, and converts its result back."""
        self._refuse_if_of_pytorch_or_jax()
        tensors = map(backend_named("tensorflow").floats, arrays)
        return np.asarray(self._function(*tensors), np.float32)

    def _refuse_if_of_pytorch_or_jax(self) -> None:
        """Raises if the function is PyTorch's or JAX's own, such as `torch.nn.LeakyReLU()`."""
        module = str(getattr(self._function, "__module__", ""))
        framework = _FRAMEWORK_OF_PACKAGE.get(module.partition(".")[0])
        if framework is not None:
            raise NetspecError(
                f"{self._title} is {framework}'s, and runs only on its tensors; "
                f"name netspec's, or {_ADVICE}"
            )


def call_user_code(backend: Backend, title: str, function: Callable[..., Any], *args: Any) -> Any:
    """Calls `function(*args)` on a backend's arrays, and explains a mismatch of frameworks.

    Code that was written for another framework either raises or returns that framework's array.
    Both become a `NetspecError`, in which `title` names the code.
    """
    if backend.name in ("NumPy", "TensorFlow"):
        # All code is expected to run here, so an exception is a bug of its own and passes through.
        return function(*args)
    try:
        result = backend.call(function, *args)
    except NetspecError:
        raise
    except Exception as error:
        raise NetspecError(
            f"{title} cannot run in {backend.name} ({_brief(error)}); {_ADVICE}"
        ) from error
    output = result[0] if isinstance(result, tuple) else result  # a cell also gives its state
    computed_in = backend_of(output).name
    if not isinstance(output, dict) and computed_in != backend.name:
        raise NetspecError(
            f"{title} cannot run in {backend.name}, since it computes in {computed_in}; {_ADVICE}"
        )
    return result


def _brief(error: Exception) -> str:
    """The error's type and the start of its first line."""
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {printable(first_line)[:300]}"
