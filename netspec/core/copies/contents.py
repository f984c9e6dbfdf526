"""What any Python object holds: how to read that, name it, and put something else in its place."""

import collections
import contextlib
import dataclasses
import functools
import gc
import io
import itertools
import re
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from netspec.core.stateful import Stateful, is_model

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})

_COLLECTIONS = (dict, list, tuple, set, frozenset, collections.deque)
_CODE = {types.FunctionType: ("__closure__", "__defaults__", "__kwdefaults__"), types.CellType: ("cell_contents",)}
# These belong to the process. Through them, every object of the program could be reached.
_SHARED = (type, types.ModuleType, types.FrameType, types.CodeType, types.TracebackType, io.IOBase)
_LIBRARIES = ("netspec", "tensorflow", "keras", "jax", "jaxlib", "logging", "threading", "asyncio", "numpy")


class ABSENT:
    """The value of an attribute that is not there."""


@dataclasses.dataclass(slots=True)
class Content:
    """What one object held at one moment.

    Attributes:
        attributes: Those in its `__dict__` and its slots.
        items: A collection's items; a dict's keys and values in turn.
        fixed: What it refers to and cannot be made to give up, by name: a model's arguments, an iterator's source.
    """

    attributes: dict[str, Any]
    items: list[Any] | None = None
    fixed: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain(self.attributes.values(), self.items or (), self.fixed.values())


def content_of(value: Any) -> Content | None:
    """None for what is never looked into. Each part is read in one step, so other threads may go on changing it."""
    return _reader(type(value))(value)  # type: ignore[arg-type]


def is_data(value: Any) -> bool:
    """Whether it is nothing but its content."""
    cls = type(value)
    return cls is np.ndarray or issubclass(cls, (*_COLLECTIONS, types.SimpleNamespace)) or dataclasses.is_dataclass(cls)


def is_code(value: Any) -> bool:
    """Whether it is a function, a method or the like."""
    return isinstance(value, types.MethodType | functools.partial | types.FunctionType) or (
        callable(value) and _library(type(value)) in ("builtins", "tensorflow", "jax", "jaxlib") and not is_model(value)
    )


def is_frozen(value: Any) -> bool:
    """Whether only a new object can have other content."""
    return issubclass(type(value), tuple | frozenset | types.MethodType | functools.partial)


def put(holder: Any, attribute: str | None, value: Any) -> None:
    """Sets or deletes an attribute, past any property or `__setattr__`; or with no attribute, replaces all items."""
    if attribute is None:
        _refill(holder, value)
    elif slot := _slots(type(holder)).get(attribute):  # type: ignore[arg-type]
        slot.__delete__(holder) if value is ABSENT else slot.__set__(holder, value)
    elif value is ABSENT:
        vars(holder).pop(attribute, None)
    else:
        vars(holder)[attribute] = value


def _refill(holder: Any, items: Any) -> None:
    if isinstance(holder, np.ndarray):
        holder.flat[:] = np.fromiter(items, object, holder.size) if holder.dtype == object else items
        return
    holder.clear()
    if isinstance(holder, dict):
        for key, item in zip(items[::2], items[1::2], strict=True):
            holder[key] = item
    else:
        (holder.update if isinstance(holder, set) else holder.extend)(items)


def with_entries(holder: Any, content: Content, entries: dict[str, Any]) -> Any:
    """A container with other values under its labels: `holder` itself, unless that is frozen."""
    for name in content.attributes:
        put(holder, name, entries[f".{_word(name)}"])
    values = [value for label, value in entries.items() if label.startswith("[") and not label.startswith("[key #")]
    if isinstance(holder, tuple | frozenset):
        return getattr(holder, "_make", type(holder))(values)
    if content.items:
        pairs = zip(content.items[::2], values, strict=False)
        put(holder, None, [x for pair in pairs for x in pair] if isinstance(holder, dict) else values)
    return holder


def labelled(holder: Any, content: Content, rank: Callable[[Any], Any]) -> dict[str, Any]:
    """Each thing in `content` under the text that leads to it, the same in every process. `rank` orders a set."""
    mark = "/" if holder is None or is_model(holder) else "."
    attributes = {f"{mark}{_word(name)}": value for name, value in content.attributes.items()}
    fixed = {f"{mark}{name}": value for name, value in content.fixed.items() if name not in content.attributes}
    hidden = {f"{mark}({name})": value for name, value in content.fixed.items() if name in content.attributes}
    items = content.items or []
    if isinstance(holder, dict):
        keys = [f"[{_word(key) if _is_plain(key) else f'#{i}'}]" for i, key in enumerate(items[::2])]
        entries = dict(zip(keys, items[1::2], strict=True))
        entries |= {f"[key #{i}]": key for i, key in enumerate(items[::2]) if not _is_plain(key)}
    else:
        ordered = sorted(items, key=rank) if isinstance(holder, set | frozenset) else items
        entries = {f"[{i}]": item for i, item in enumerate(ordered)}
    return fixed | attributes | entries | hidden


def _is_plain(key: Any) -> bool:
    return all(map(_is_plain, key)) if type(key) is tuple else type(key) in ATOMS


def _word(key: Any) -> str:
    is_word = isinstance(key, str) and re.fullmatch(r"[^\W\d][\w-]*", key) and key not in ("None", "True", "False")
    return key if is_word else repr(key)


@functools.lru_cache(1024)
def _reader(cls: Any) -> Callable[[Any], Content | None]:
    if issubclass(cls, Stateful):
        return (lambda value: None) if cls._stateless else _of_model
    if issubclass(cls, dict):
        return _of_dict
    if issubclass(cls, _COLLECTIONS):
        return lambda value: Content(_attributes(value), list(value))
    if issubclass(cls, np.ndarray):
        return lambda value: Content({}, list(value.flat)) if value.dtype == object else None
    if cls in ATOMS or issubclass(cls, _SHARED):
        return lambda value: None
    if _library(cls) in _LIBRARIES:
        return _of_library_object
    has_attributes = cls.__dictoffset__ or _slots(cls)
    return (lambda value: Content(_attributes(value))) if has_attributes else _of_builtin


def _library(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def _of_model(model: Any) -> Content:
    attributes = _attributes(model)
    for name in ("_netspec_origin", *model._remade_attributes):
        attributes.pop(name, None)
    return Content(attributes, fixed=attributes.pop("_init_arguments", {}))


def _of_dict(value: Any) -> Content | None:
    if "__builtins__" in dict.keys(value):  # a module's globals
        return None
    return Content(_attributes(value), list(itertools.chain.from_iterable(list(value.items()))))


def _of_library_object(value: Any) -> Content | None:
    """Only the function that it wraps, as a `tf.function` does, or the attributes that its class lists as `_holds`."""
    if hasattr(type(value), "__wrapped__"):  # a proxy, such as a `tf.Module` puts around each dict
        return Content({}, fixed={"__wrapped__": value.__wrapped__})
    if not type(value).__dictoffset__:
        return None
    own = vars(value)
    fixed = {name: own[name] for name in getattr(type(value), "_holds", ("__wrapped__",)) if name in own}
    return Content({}, fixed=fixed) if fixed else None


def _of_builtin(value: Any) -> Content:
    """An iterator, a view or the like, which shows what it holds only to the garbage collector."""
    referents = (x for other in gc.get_referents(value) for x in (other if type(other) is list else [other]))
    return Content({}, fixed={f"#{i}": x for i, x in enumerate(referents)})


def _attributes(value: Any) -> dict[str, Any]:
    cls: Any = type(value)
    found = dict(object.__getattribute__(value, "__dict__")) if cls.__dictoffset__ else {}
    for name, slot in _slots(cls).items():
        with contextlib.suppress(AttributeError, ValueError):  # an empty slot, or cell
            found[name] = slot.__get__(value)
    return found


@functools.lru_cache(1024)
def _slots(cls: type) -> dict[str, Any]:
    if cls in _CODE:
        return {name: vars(cls)[name] for name in _CODE[cls]}
    members = (item for base in reversed(cls.__mro__) for item in vars(base).items())
    return {
        name: slot
        for name, slot in members
        if isinstance(slot, types.MemberDescriptorType) and name not in ("__dict__", "__weakref__", "__module__")
    }
