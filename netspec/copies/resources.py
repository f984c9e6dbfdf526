"""Which objects are resources: things of a running program, such as a lock or an environment.

A saved file does not hold them, and leaves them to the constructor.
"""

import io
import types
import weakref

from netspec.copies.attributes import is_ours
from netspec.copies.contents import is_code, package_of
from netspec.copies.reductions import is_bound_to_its_maker
from netspec.copies.stateful import Stateful
from netspec.core.imports import is_a

_TYPES = (type, types.ModuleType, io.IOBase, weakref.ref, *weakref.ProxyTypes)
_FRAMEWORKS_WRITERS = ("SummaryWriter", "CheckpointManager", "Checkpoint")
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


def is_resource(value: object) -> bool:
    """Whether it is an environment, a file, a lock, a logger, a writer or a function."""
    cls = type(value)
    if issubclass(cls, Stateful):
        return is_bound_to_its_maker(value)
    if issubclass(cls, _TYPES) or is_ours(cls) or _is_function(value) or is_environment(value):
        return True
    return any(_is_class_of_resources(base) for base in cls.__mro__)


def _is_class_of_resources(cls: type) -> bool:
    if package_of(cls) in ("tensorflow", "torch"):
        return cls.__name__ in _FRAMEWORKS_WRITERS
    return package_of(cls) in _PACKAGES


def is_environment(value: object) -> bool:
    """Whether it has `reset`, `step` and a space of actions, in any library's spelling."""
    if not all(callable(getattr(type(value), name, None)) for name in ("reset", "step")):
        return False
    spellings = ("action_space", "action_spec", "single_action_space")
    return any(hasattr(value, name) for name in spellings)


def _is_function(value: object) -> bool:
    """Whether it is a function, a ufunc or a Keras loss. A layer, which has variables, is not."""
    if hasattr(type(value), "variables"):
        return False
    return is_code(value) or (callable(value) and package_of(type(value)) in ("numpy", "keras"))


def named_resources(model: object) -> set[str]:
    """The names in the model's `resource_attributes`, and those of a `tf.Module`'s bookkeeping."""
    names = getattr(model, "resource_attributes", ())
    if isinstance(names, str):
        names = [names]
    return set(names) | tracking_attributes(model)


def tracking_attributes(value: object) -> set[str]:
    """The attributes in which a `tf.Module` keeps its name and tracks its variables."""
    if not is_a(value, "tensorflow", "Module"):
        return set()
    own_names = ("_name", "_name_scope", "_scope_name")
    return {name for name in vars(value) if name.startswith("_self_") or name in own_names}
