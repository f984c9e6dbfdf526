"""Which objects are resources: things of a running program, which a file leaves to the constructor."""

import io
import types
import weakref
from typing import Any

from netspec.core.copies.attributes import is_ours
from netspec.core.copies.contents import is_code, library
from netspec.core.copies.reductions import is_bound_to_its_maker
from netspec.core.stateful import Stateful

_TYPES = (type, types.ModuleType, io.IOBase, weakref.ref, *weakref.ProxyTypes)
_PACKAGES = {
    # Locks, threads and processes
    "_thread",
    "threading",
    "multiprocessing",
    "concurrent",
    "asyncio",
    "mpi4py",
    "ray",
    # Files and connections
    "tempfile",
    "socket",
    "_socket",
    "sqlite3",
    # Loggers and writers
    "logging",
    "_csv",
    "csv",
    "tensorboard",
    "tensorboardX",
    "wandb",
    "tqdm",
    "rich",
}


def is_resource(value: Any) -> bool:
    """Whether it is an environment, a file, a lock, a logger, a writer or a function."""
    cls = type(value)
    if isinstance(value, Stateful):
        return is_bound_to_its_maker(value)
    if issubclass(cls, _TYPES) or is_ours(cls) or _is_function(value):
        return True
    names = {base.__name__ for base in cls.__mro__}
    is_environment = all(callable(getattr(cls, name, None)) for name in ("reset", "step")) and _has_spaces(value)
    return is_environment or "SummaryWriter" in names or any(library(base) in _PACKAGES for base in cls.__mro__)


def _is_function(value: Any) -> bool:
    """A Keras layer or a `tf.Module` can be called too, but holds variables."""
    is_ufunc = library(type(value)) == "numpy" and callable(value)
    return is_ufunc or (is_code(value) and not hasattr(type(value), "trainable_variables"))


def _has_spaces(env: Any) -> bool:
    return any(hasattr(env, name) for name in ("action_space", "action_spec", "single_action_space"))
