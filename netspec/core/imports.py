"""Packages that are imported on first use, so that acting never pays for them."""

import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

from netspec.core.errors import MissingDependencyError

F = TypeVar("F", bound=Callable[..., Any])


def require(module: str, purpose: str, package: str | None = None) -> ModuleType:
    """Imports `module`, or says what `purpose` needs and how to install it."""
    top = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or top).partition(".")[0] != top:
            raise
        package = package or top
        raise MissingDependencyError(f"{purpose} needs {package}; install it with: pip install {package}") from error


class _TensorFlow:
    """Stands for the `tensorflow` module, and imports it when an attribute is first read."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that inspect a module's globals must not set off the import
            raise AttributeError(name)
        # TensorFlow reads its log level once, while it is imported. Its start-up notes about CPUs and CUDA are logged
        # as errors, so only level 3 hides them; real failures still arrive as exceptions.
        quiet = "tensorflow" not in sys.modules and "TF_CPP_MIN_LOG_LEVEL" not in os.environ
        if quiet:
            os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        try:
            value = getattr(require("tensorflow", "computing a gradient or a tensor"), name)
        finally:
            if quiet:
                del os.environ["TF_CPP_MIN_LOG_LEVEL"]
        setattr(self, name, value)
        return value


tf: Any = _TensorFlow()


def is_tracing() -> bool:
    """Whether the caller is inside a `tf.function`. It never imports TensorFlow."""
    return "tensorflow" in sys.modules and not tf.executing_eagerly()


def traced(function: Callable[..., Any], *signature: Any) -> Callable[..., Any]:
    """`function` as a graph, to be called with exactly these tensors."""
    concrete = tf.function(function, autograph=False).get_concrete_function(*signature)
    # The public call matches its arguments to the signature again, which takes longer than running a small graph.
    if call := getattr(concrete, "_call_flat", None):
        captured = concrete.captured_inputs
        return lambda *tensors: call(list(tensors), captured)
    return concrete


def no_autograph(function: F) -> F:
    """Keeps AutoGraph from rewriting `function` and all that it calls, which would add seconds to a user's trace.

    This is the mark that `tf.autograph.experimental.do_not_convert` leaves, set without importing TensorFlow.
    """
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function
