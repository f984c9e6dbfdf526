"""Packages that are imported on first use, so that acting never pays for them.

`require` imports an optional package or says how to install it. `tf` stands for TensorFlow. The
functions below `tf` are a few TensorFlow helpers that several packages share.
"""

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

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"


def require(module: str, purpose: str, package: str | None = None) -> ModuleType:
    """Imports `module`, or says that `purpose` needs it and how to install it.

    `package` is the name to give pip, where that is not the module's.
    """
    top_level = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        missing = (error.name or top_level).partition(".")[0]
        if missing != top_level:  # the package is there, and lacks something that it imports
            raise
        package = package or top_level
        raise MissingDependencyError(
            f"{purpose} needs {package}; install it with: pip install {package}"
        ) from error


def is_a(value: Any, module: str, *path: str) -> bool:
    """`isinstance` that imports nothing: `is_a(x, "torch", "nn", "Module")`.

    It is false if the module is not imported yet, and for a weak proxy of such an instance.
    """
    cls: Any = sys.modules.get(module)
    for name in path:
        cls = getattr(cls, name, None)
    return cls is not None and type(value) not in weakref.ProxyTypes and isinstance(value, cls)


@contextlib.contextmanager
def _quiet_by_default() -> Iterator[None]:
    """Sets TensorFlow's log level for its import, unless the user has set one.

    It logs its notes about CPUs and CUDA as errors, so only level 3 hides them. Failures still
    raise. It reads the level once, so the variable is removed again and no child inherits it.
    """
    if "tensorflow" in sys.modules or _LOG_LEVEL in os.environ:
        yield
        return
    os.environ[_LOG_LEVEL] = "3"
    try:
        yield
    finally:
        os.environ.pop(_LOG_LEVEL, None)


class _TensorFlow:
    """Stands for the `tensorflow` module, and imports it when an attribute is first read."""

    def __getattr__(self, name: str) -> Any:
        # Tools that inspect a module's globals must not set off the import.
        if name.startswith("_"):
            raise AttributeError(name)
        with _quiet_by_default():
            value = getattr(require("tensorflow", "computing a gradient or a tensor"), name)
        setattr(self, name, value)
        return value


tf: Any = _TensorFlow()


def is_tracing() -> bool:
    """Whether the caller is inside a `tf.function`. It never imports TensorFlow."""
    return sys.modules.get("tensorflow") is not None and not tf.executing_eagerly()


def outermost_graph() -> Any:
    """The graph of the outermost `tf.function` that is being traced."""
    graph = tf.compat.v1.get_default_graph()
    while getattr(getattr(graph, "outer_graph", None), "building_function", False):
        graph = graph.outer_graph
    return graph


def traced(function: Callable[..., Any], *signature: Any, xla: bool = False) -> Any:
    """`function` as a TensorFlow graph, to be called with exactly the tensors in `signature`."""
    polymorphic = tf.function(function, autograph=False, jit_compile=xla or None)
    return polymorphic.get_concrete_function(*signature)


def no_autograph(function: F) -> F:
    """Keeps AutoGraph from rewriting `function` and all that it calls.

    That would add seconds to a user's trace. This is the mark that
    `tf.autograph.experimental.do_not_convert` leaves, set without importing TensorFlow.
    """
    function.autograph_info__ = None  # type: ignore[attr-defined]
    return function
