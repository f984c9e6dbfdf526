"""Packages that are imported on first use, so that acting never pays for them."""

import contextlib
import importlib
import os
import sys
import weakref
from collections.abc import Callable, Iterator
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
        raise MissingDependencyError(
            f"{purpose} needs {package}; install it with: pip install {package}"
        ) from error


def is_a(value: Any, module: str, *path: str) -> bool:
    """`isinstance`, for a class of a package that need not be imported."""
    cls: Any = sys.modules.get(module)
    for name in path:
        cls = getattr(cls, name, None)
    return cls is not None and type(value) not in weakref.ProxyTypes and isinstance(value, cls)


@contextlib.contextmanager
def _without_start_up_notes() -> Iterator[None]:
    """TensorFlow logs its notes about CPUs and CUDA as errors, so only level 3 hides them; failures still raise.

    Its note about oneDNN comes before it reads the level, so standard error is held back and passed on without that.
    """
    import tempfile

    os.environ["TF_CPP_MIN_LOG_LEVEL"], stderr = "3", os.dup(2)
    with tempfile.TemporaryFile() as held, open(stderr, "wb") as out:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            del os.environ["TF_CPP_MIN_LOG_LEVEL"]
            os.dup2(stderr, 2)
            held.seek(0)
            out.writelines(
                x for x in held if b"oneDNN custom" not in x and b"absl::InitializeLog" not in x
            )


class _TensorFlow:
    """Stands for the `tensorflow` module, and imports it when an attribute is first read."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith(
            "_"
        ):  # tools that inspect a module's globals must not set off the import
            raise AttributeError(name)
        quiet = "tensorflow" not in sys.modules and "TF_CPP_MIN_LOG_LEVEL" not in os.environ
        with _without_start_up_notes() if quiet else contextlib.nullcontext():
            value = getattr(require("tensorflow", "computing a gradient or a tensor"), name)
        setattr(self, name, value)
        return value


tf: Any = _TensorFlow()


def is_tracing() -> bool:
    """Whether the caller is inside a `tf.function`. It never imports TensorFlow."""
    return "tensorflow" in sys.modules and not tf.executing_eagerly()


def outermost_graph() -> Any:
    """The graph of the outermost `tf.function` that is being traced."""
    graph = tf.compat.v1.get_default_graph()
    while getattr(getattr(graph, "outer_graph", None), "building_function", False):
        graph = graph.outer_graph
    return graph


def traced(function: Callable[..., Any], *signature: Any, xla: bool = False) -> Any:
    """`function` as a graph, to be called with exactly these tensors."""
    return tf.function(function, autograph=False, jit_compile=xla or None).get_concrete_function(
        *signature
    )


def no_autograph(function: F) -> F:
    """Keeps AutoGraph from rewriting `function` and all that it calls, which would add seconds to a user's trace.

    This is the mark that `tf.autograph.experimental.do_not_convert` leaves, set without importing TensorFlow.
    """
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function
