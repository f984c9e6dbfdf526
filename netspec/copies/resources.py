"""Which objects are resources: things of a running program, which a file leaves to the constructor."""

import io
import types
import weakref
from typing import Any

from netspec.copies.attributes import is_ours
from netspec.copies.contents import is_code, library
from netspec.copies.reductions import is_bound_to_its_maker
from netspec.copies.stateful import Stateful
from netspec.core.imports import is_a

_TYPES = (type, types.ModuleType, io.IOBase, weakref.ref, *weakref.ProxyTypes)
_WRITERS = ("SummaryWriter", "CheckpointManager", "Checkpoint")
_PACKAGES = {
    # Locks, threads and processes
    "_thread",
    "threading",
    "multiprocessing",
    "subprocess",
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
    if issubclass(cls, Stateful):
        return is_bound_to_its_maker(value)
    if issubclass(cls, _TYPES) or is_ours(cls) or _is_function(value):
        return True
    of_frameworks = (base for base in cls.__mro__ if library(base) in ("tensorflow", "torch"))
    is_writer = any(base.__name__ in _WRITERS for base in of_frameworks)
    return (
        is_environment(value)
        or is_writer
        or any(library(base) in _PACKAGES for base in cls.__mro__)
    )


def is_environment(value: Any) -> bool:
    steps = all(callable(getattr(type(value), name, None)) for name in ("reset", "step"))
    return steps and any(
        hasattr(value, name) for name in ("action_space", "action_spec", "single_action_space")
    )


def named_resources(model: Any) -> set[str]:
    """The attributes that its class names as resources."""
    names = getattr(model, "resource_attributes", ())
    return ({names} if isinstance(names, str) else set(names)) | tracking_attributes(model)


def tracking_attributes(value: Any) -> set[str]:
    """Those that a `tf.Module` keeps for itself."""
    names = vars(value) if is_a(value, "tensorflow", "Module") else ()
    return {
        name
        for name in names
        if name.startswith("_self_") or name in ("_name", "_name_scope", "_scope_name")
    }


def _is_function(value: Any) -> bool:
    """A ufunc and a loss of Keras's count too. A layer or a `tf.Module` can be called, but holds variables."""
    is_function = is_code(value) or (callable(value) and library(type(value)) in ("numpy", "keras"))
    return is_function and not hasattr(type(value), "variables")
