"""What `snapshot` asks about the functions, classes and objects that it meets."""

import collections
import contextlib
import functools
import inspect
import sys
import sysconfig
import zlib
from collections.abc import Mapping, Set
from types import FunctionType
from typing import Any

import numpy as np

from netspec.optimizers.watching.reads import reads_of
from netspec.support.arrays import backend_of

ABSENT = object()
"""The value of a variable or an attribute that is not there."""

ATOMS: frozenset[type] = frozenset(
    [bool, int, float, complex, str, bytes, type(None), range, slice]
)
CONTAINERS = (Mapping, list, tuple, Set, collections.deque)
DATA: tuple[type, ...] = (*ATOMS, *CONTAINERS, np.generic, np.ndarray)

_IMPLICIT_METHODS = (
    "__call__",
    "__float__",
    "__getattr__",
    "__getitem__",
    "__iter__",
    "__mul__",
    "__rmul__",
    "call",  # Keras calls it, for a layer or a loss
)


def bound_variables(function: FunctionType, owner: Any) -> dict[str, Any]:
    """The local variables that have a value before the call: defaults, the closure, and `self`.

    `owner` is a method's `self`, or ABSENT.
    """
    code = function.__code__
    arguments = code.co_varnames[: code.co_argcount]
    defaults = function.__defaults__ or ()
    variables = dict(zip(reversed(arguments), reversed(defaults), strict=False))
    variables |= function.__kwdefaults__ or {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            variables[name] = cell.cell_contents
    if owner is not ABSENT and code.co_varnames:
        # A decorator's wrapper may take only `*args`, and so get `self` in a tuple.
        variables[code.co_varnames[0]] = owner if arguments else (owner,)
    return variables


@functools.lru_cache(256)
def overrides_called_by(cls: Any, name: str) -> list[FunctionType]:
    """The user's methods of a class that netspec's method of this name calls, at any depth.

    For `get_action_sym`, that is a subclass's `dist_info_sym`, say.
    """
    reached = {name: inspect.getattr_static(cls, name, None)}
    waiting = list(reached.values())
    while waiting:
        method = waiting.pop()
        if not _is_netspec_function(method):
            continue
        for called in _attributes_read_from_self(method) - reached.keys():
            reached[called] = inspect.getattr_static(cls, called, None)
            waiting.append(reached[called])
    del reached[name]
    functions = [member for member in reached.values() if isinstance(member, FunctionType)]
    return [function for function in functions if not _is_netspec_function(function)]


def _is_netspec_function(value: Any) -> bool:
    return isinstance(value, FunctionType) and module_of(value).startswith("netspec.")


def _attributes_read_from_self(method: FunctionType) -> set[str]:
    """Each `name` for which the method's code has `self.name`."""
    names = set()
    for read in reads_of(method.__code__):
        if read.variable == "self" and read.links and read.links[0].is_attribute:
            names.add(read.links[0].name)
    return names


@functools.lru_cache(256)
def implicit_methods_of(cls: Any) -> frozenset[str]:
    """The class's methods in Python that code calls without naming them, as `x * y` does."""
    members = {name: inspect.getattr_static(cls, name, None) for name in _IMPLICIT_METHODS}
    return frozenset(name for name, member in members.items() if inspect.isfunction(member))


def is_stored(holder: Any, name: str) -> bool:
    """Whether the object or its class keeps an attribute, where a property computes one."""
    attribute = inspect.getattr_static(holder, name, ABSENT)
    is_slot = inspect.ismemberdescriptor(attribute)
    return is_slot or not hasattr(type(attribute), "__get__")


def public_data_of(holder: Any) -> set[str]:
    """The names of an object's public, stored attributes that hold plain data."""
    public = [name for name in dir(holder) if not name.startswith("_")]
    stored = [name for name in public if is_stored(holder, name)]
    return {name for name in stored if isinstance(getattr(holder, name, None), DATA)}


def is_array(value: Any) -> bool:
    """Whether it is an array, a tensor or a variable, of any framework."""
    return hasattr(type(value), "__array__")


def digest(array: Any) -> Any:
    """A small value that changes whenever the array does, even in place."""
    try:
        numbers = np.ascontiguousarray(backend_of(array).to_numpy(array))
        return numbers.shape, numbers.dtype.str, zlib.crc32(numbers.data)
    except Exception:  # it holds no numbers, such as a key of JAX's
        return array


def is_tf_function(value: Any) -> bool:
    """Whether it is a `tf.function`. Asking imports nothing."""
    bases = type(value).__mro__
    return any(x.__name__ == "PolymorphicFunction" and package_of(x) == "tensorflow" for x in bases)


def module_of(function: FunctionType) -> str:
    """The module that a function's code is in. Its `__module__` may be from `functools.wraps`."""
    return str(function.__globals__.get("__name__"))


def package_of(value: Any) -> str:
    """The top-level package that defines a function, a class, or an object's class."""
    return str(getattr(value, "__module__", "")).partition(".")[0]


@functools.cache
def is_installed(package: str) -> bool:
    """Whether a package is netspec, or came with Python or by pip."""
    if package == "__main__":
        return False
    if package == "netspec" or package in sys.builtin_module_names:
        return True
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return "-packages" in file or file.startswith(sysconfig.get_path("stdlib"))
