"""What any Python object holds directly, read and written without running the object's own code.

`key_paths.py` builds on this to walk through all that a model holds.

A holder is any object that refers to others: a list, a dict, an instance, a closure. A model is a
`Stateful` with state beyond its arguments, such as a policy.
"""

import collections
import functools
import gc
import io
import itertools
import pathlib
import types
import weakref
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, NamedTuple

import numpy as np

from netspec.copies.attributes import (
    Attributes,
    attributes_of,
    own_attributes,
    set_attribute,
    slots_of,
)
from netspec.copies.origins import origin
from netspec.copies.stateful import Stateful, arguments_of, is_model
from netspec.core.nests import ATOMS

COLLECTIONS = (dict, list, tuple, set, frozenset, collections.deque)

_BULK_LENGTH = 1000

# Through most of these, every object of the program could be reached.
_NEVER_ENTERED = (
    *ATOMS,
    type,
    types.ModuleType,
    types.FrameType,
    types.CodeType,
    types.TracebackType,
    io.IOBase,
    pathlib.PurePath,
    *weakref.ProxyTypes,
)
_OPAQUE_PACKAGES = (
    "netspec",
    "tensorflow",
    "keras",
    "jax",
    "jaxlib",
    "logging",
    "threading",
    "asyncio",
    "numpy",
)
_PACKAGES_OF_CODE = ("builtins", "tensorflow", "jax", "jaxlib")  # functions, and traced functions


class Content(NamedTuple):
    """What one object held at one moment.

    Attributes:
        attributes: Those in its `__dict__` and its slots.
        items: A collection's items; a dict's keys and values in turn. None for any other object.
        fixed: What it holds but cannot exchange, by name: a model's arguments, an iterator's list.
    """

    attributes: Attributes
    items: list[Any] | None = None
    fixed: Mapping[str, Any] = types.MappingProxyType({})


def content_of(value: object) -> Content:
    """What `value` holds now. Each field is read in one step, so other threads may go on."""
    return _reader_for(type(value))(value)  # type: ignore[arg-type]


def refill(holder: Any, items: Any) -> None:
    """Replaces all the items of a mutable collection or an array, in place.

    For a dict, `items` alternates keys and values, as in `Content`: `["a", 1, "b", 2]`.
    """
    if isinstance(holder, np.ndarray):
        if holder.dtype == object:
            items = np.fromiter(items, object, holder.size)  # so that a list stays one item
        holder.flat[:] = items
        return
    holder.clear()
    if isinstance(holder, MutableMapping):
        for key, item in zip(items[::2], items[1::2], strict=True):
            holder[key] = item
    elif isinstance(holder, set):
        holder.update(items)
    else:
        holder.extend(items)


def put_back(holder: object, before: Content) -> None:
    """Undoes the changes to a holder since `content_of` gave `before`. New attributes stay."""
    if is_frozen(holder):
        return
    now = content_of(holder)
    for name, value in before.attributes.items():
        if name not in now.attributes or now.attributes[name] is not value:
            set_attribute(holder, name, value)
    if not same_objects(before.items or [], now.items or []):
        refill(holder, before.items)


def same_objects(first: list[Any], second: list[Any]) -> bool:
    """Whether two lists hold the very same objects, in the same order."""
    return list(map(id, first)) == list(map(id, second))


# What sort of object it is


def package_of(cls: type) -> str:
    """The top-level package that defines a class."""
    return str(cls.__module__).partition(".")[0]


def is_code(value: object) -> bool:
    """Whether it is a function, a method, a `tf.function` or the like."""
    if not callable(value) or is_model(value) or type(value) in weakref.ProxyTypes:
        return False
    return isinstance(value, functools.partial) or package_of(type(value)) in _PACKAGES_OF_CODE


def is_frozen(value: object) -> bool:
    """Whether its content cannot be changed, so that it must be replaced as a whole."""
    return issubclass(type(value), tuple | frozenset | types.MethodType | functools.partial)


def is_opaque(value: object) -> bool:
    """Whether it is an object of a library's, such as TensorFlow's, that is never looked into."""
    return _reader_for(type(value)) is _read_opaque  # type: ignore[arg-type]


def is_flat_data(value: Any) -> bool:
    """Whether it is a plain container of only numbers, text and arrays, such as a transition."""
    cls = type(value)
    if cls is dict:
        has_plain_keys = ATOMS.issuperset(map(type, list(value)))
        return has_plain_keys and is_flat_data(list(value.values()))
    if cls is not list and cls is not tuple and cls is not collections.deque:
        return False
    others = [item for item in list(value) if type(item) not in ATOMS]
    return all(isinstance(x, np.ndarray | np.generic) and not x.dtype.hasobject for x in others)


def is_data(value: object) -> bool:
    """Whether it is a number, a text or an array, or a flat container of those."""
    return is_flat_data(value) or is_flat_data([value])


def is_bulk(value: Any) -> bool:
    """Whether it is a long collection of plain data, such as a replay memory.

    Only its first and last items are checked. Walks leave such collections out, since a look at
    each item would take too long.
    """
    if not issubclass(type(value), COLLECTIONS) or len(value) <= _BULK_LENGTH:
        return False
    items = list(value.values() if isinstance(value, dict) else value)
    ends = [items[0], items[-1]]
    return all(is_data(list(end) if isinstance(end, tuple) else end) for end in ends)


# A reader of the content for each sort of class


@functools.lru_cache(1024)
def _reader_for(cls: Any) -> Callable[[Any], Content]:
    """The function below that reads the `Content` of this class's instances."""
    if issubclass(cls, Stateful):
        return _read_nothing if cls._stateless else _read_model
    if issubclass(cls, dict):
        return _read_dict
    if issubclass(cls, COLLECTIONS):
        return _read_collection
    if issubclass(cls, np.ndarray):
        return _read_array
    if issubclass(cls, _NEVER_ENTERED):
        return _read_nothing
    if any(base.__module__ == "torch.nn.modules.module" for base in cls.__mro__):
        return _read_torch_module
    if package_of(cls) in _OPAQUE_PACKAGES:
        return _read_opaque
    if cls.__dictoffset__ or slots_of(cls):
        return _read_ordinary_object
    return _read_builtin


def _read_nothing(value: object) -> Content:
    return Content({})


def _read_model(model: Stateful) -> Content:
    """Reads the attributes that a copy takes over, and as `fixed` the constructor's arguments.

    `fixed` also has `Origin.ties`: what the constructor handed to an object whose copies drop it,
    such as the loss that it gave to an optimizer.
    """
    ties = {f"(tie {i})": value for i, value in enumerate(origin(model).ties)}
    return Content(own_attributes(model), fixed=arguments_of(model) | ties)


def _read_dict(mapping: dict[Any, Any]) -> Content:
    if "__builtins__" in dict.keys(mapping):  # a module's globals
        return Content({})
    pairs = list(mapping.items())
    return Content(attributes_of(mapping), list(itertools.chain.from_iterable(pairs)))


def _read_collection(collection: Any) -> Content:
    return Content(attributes_of(collection), list(collection))


def _read_array(array: Any) -> Content:
    return Content({}, list(array.flat) if array.dtype == object else None)


def _read_ordinary_object(value: object) -> Content:
    return Content(attributes_of(value))


def _read_opaque(value: Any) -> Content:
    """A library's object shows only the function that it wraps, as a `tf.function` does.

    A class of netspec's can name other attributes to show, in `_holds`.
    """
    cls = type(value)
    if hasattr(cls, "__wrapped__"):  # a proxy, such as a `tf.Module` puts around each dict
        return Content({}, fixed={"__wrapped__": value.__wrapped__})
    attributes = vars(value) if cls.__dictoffset__ else {}
    names = getattr(cls, "_holds", ("__wrapped__",))
    return Content({}, fixed={name: attributes[name] for name in names if name in attributes})


def _read_torch_module(module: object) -> Content:
    """A PyTorch module's attributes, with its hooks named by position.

    PyTorch keys hooks by a counter of the whole process, so the keys differ between two runs.
    """
    attributes = {}
    hooks: dict[str, Any] = {}
    for name, value in attributes_of(module).items():
        if "_hooks" in name and isinstance(value, dict):
            hooks |= {f"{name}#{i}": hook for i, hook in enumerate(value.values())}
        else:
            attributes[name] = value
    return Content(attributes, fixed=hooks)


def _read_builtin(value: object) -> Content:
    """What an iterator, a view or the like holds, which only the garbage collector can see."""
    held = []
    for referent in gc.get_referents(value):
        held += referent if type(referent) is list else [referent]
    return Content({}, fixed={f"#{i}": item for i, item in enumerate(held)})
