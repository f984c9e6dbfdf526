"""Containers, records and other objects that are nothing but their items and attributes.

A file runs no code, and imports nothing. So an object of a user's class is restored into the one that
the constructor made. Only an enum, a named tuple or a dataclass whose module is loaded is made anew.
"""

import collections
import dataclasses
import enum
import itertools
import sys
import types
from collections.abc import Mapping, MutableSequence
from typing import Any

import numpy as np

from netspec.core.copies.attributes import ABSENT, attributes_of, is_ours, set_attribute, slots_of
from netspec.core.copies.contents import COLLECTIONS, Content, is_opaque, library, refill, word
from netspec.core.copies.reductions import take_apart
from netspec.core.copies.resources import is_resource
from netspec.core.errors import NetspecError, show
from netspec.core.nests import ATOMS
from netspec.io.kinds.base import Kind, Node, Place, Reader, Unholdable, Writer, is_a

_LONG = 1000  # a longer run of numbers is a tensor, since a file's header has a limit
_HEAP_TYPE = 1 << 9
_STANDARD = {
    cls.__name__: cls
    for cls in (
        *COLLECTIONS,
        collections.OrderedDict,
        collections.defaultdict,
        collections.Counter,
        types.SimpleNamespace,
    )
}
_ITERATORS: dict[str, Any] = {
    **dict.fromkeys(("list_iterator", "tuple_iterator", "range_iterator"), iter),
    "count": itertools.count,
    "repeat": itertools.repeat,
}
_TRACKING = ("_self_", "_name", "_scope_name", "_tf_api")  # a `tf.Module`'s own attributes


def _name_of(cls: type) -> str:
    return cls.__name__ if _STANDARD.get(cls.__name__) is cls else f"{cls.__module__}:{cls.__qualname__}"


def _makeable(name: str) -> Any:
    """The class of that name, if it is loaded and an instance can be made without running its code."""
    if name in _STANDARD:
        return _STANDARD[name]
    module, _, path = name.partition(":")
    cls: Any = sys.modules.get(module)
    for step in path.split("."):
        cls = getattr(cls, "__dict__", {}).get(step)
    if not isinstance(cls, type) or hasattr(cls, "__del__") or hasattr(cls, "to_spec"):
        return None
    is_named_tuple = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return cls if is_named_tuple or dataclasses.is_dataclass(cls) or issubclass(cls, enum.Enum) else None


def _is_of(name: str, value: Any) -> bool:
    """A class may have moved to another module since."""
    return type(value).__qualname__ == name.rpartition(":")[2]


def _class_for(name: str, existing: Any) -> Any:
    cls = type(existing) if _is_of(name, existing) else _makeable(name)
    if cls is None:
        raise NetspecError(f"it holds a {show(name)}; import that class first, or pass one to restore in place")
    return cls


class Enumerated(Kind):
    name = "enum"
    has_identity = False

    def takes(self, value: Any) -> bool:
        return isinstance(value, enum.Enum)

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        if _makeable(_name_of(type(value))) is not type(value):
            writer.require_counterpart(value, place)
        return {"class": _name_of(type(value)), "value": writer.write(value.value, place.at(".value"))}

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        cls = _class_for(node["class"], existing)
        if not issubclass(cls, enum.Enum):
            raise NetspecError(f"{show(node['class'])} is no enum")
        return cls(reader.read(node["value"]))


class Iterator(Kind):
    """An iterator over a list, a tuple or a range, or a `count` or a `repeat`. It is its source and its position."""

    name = "iterator"

    def takes(self, value: Any) -> bool:
        return type(value).__name__ in _ITERATORS and library(type(value)) in ("builtins", "itertools")

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        reduction = take_apart(value)
        if reduction is None:
            raise Unholdable(place, f"it is {show(value)}, which does not show its position in this Python")
        source = writer.write(reduction.arguments, place.at(".source"))
        return {"class": type(value).__name__, "source": source, "position": reduction.state}

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        before = take_apart(existing) if self.takes(existing) else None
        iterator = _ITERATORS[node["class"]](*reader.read(node["source"], before.arguments if before else ABSENT))
        if node["position"] is not None:
            iterator.__setstate__(node["position"])
        return iterator


class Resource(Kind):
    """It is not stored. The reader keeps its own, and if it has none, leaves the place out."""

    name = "resource"
    has_identity = False

    def takes(self, value: Any) -> bool:
        is_record = isinstance(value, tuple) or dataclasses.is_dataclass(type(value))
        return type(value) is object or (is_resource(value) and not (is_record and is_ours(type(value))))

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        is_in_plain_data = place.owner is None and not any(label.startswith(".") for label in place.way)
        if is_in_plain_data or (type(value) is object and not writer.has_counterpart(value, place)):
            raise Unholdable(place, f"it is {show(value)}, which is no data")
        return {}

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        return existing


class Composite(Kind):
    """Any object whose whole state is in its items and its attributes."""

    name = "object"

    def takes(self, value: Any) -> bool:
        cls = type(value)
        if issubclass(cls, np.ndarray):
            return cls is np.ndarray and value.dtype == object
        if isinstance(value, (*COLLECTIONS, Mapping, MutableSequence)) or dataclasses.is_dataclass(cls):
            return not isinstance(value, bytearray)
        is_python_s = all(
            base.__flags__ & _HEAP_TYPE or base in (object, types.SimpleNamespace) for base in cls.__mro__
        )
        has_attributes = cls.__dictoffset__ or slots_of(cls)  # type: ignore[arg-type]
        return bool(is_python_s and has_attributes and (not is_opaque(value) or _is_tf_module(value)))

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        cls = self._class_to_store(value, place, writer)
        content = _content(value, cls)
        node: Node = {"class": _name_of(cls)}
        if content.items is not None:
            node |= _write_items(content.items, issubclass(cls, dict), place, writer)
        if content.attributes:
            named = content.attributes.items()
            node["attributes"] = {name: writer.write(x, place.at(f".{word(name)}")) for name, x in named}
        if getattr(value, "maxlen", None) is not None and isinstance(value, collections.deque):
            node["maxlen"] = value.maxlen
        return node | {"shape": list(value.shape)} if cls is np.ndarray else node

    def _class_to_store(self, value: Any, place: Place, writer: Writer) -> Any:
        cls = type(value)
        if cls is np.ndarray or _makeable(_name_of(cls)) is cls:
            return _plain_class(value) if place.is_state else cls
        if _is_view(value) or (isinstance(value, Mapping) and not writer.has_counterpart(value, place)):
            return _plain_class(value)
        if not writer.has_counterpart(value, place):
            raise Unholdable(place, f"it is a {cls.__name__}, which only a constructor can make")
        return cls

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        if _is_view(existing) and _plain_class(existing).__name__ == node["class"]:
            return self._read_into_view(node, existing, reader)
        cls: Any = np.ndarray if "shape" in node else _class_for(node["class"], existing)
        before = _content(existing, cls) if type(existing) is cls else Content({})
        if issubclass(cls, tuple | frozenset):
            members = [None if x is ABSENT else x for x in _read_items(node, before, False, reader)]
            return frozenset(members) if cls is frozenset else tuple.__new__(cls, members)
        value = existing if _can_refill(existing, cls, node) else _blank(cls, node)
        if value is existing:
            reader.on_failure(lambda: _set_content(value, before))
        reader.begin(node, value)
        named = node.get("attributes", {}).items()
        attributes = {name: reader.read(x, before.attributes.get(name, ABSENT)) for name, x in named}
        items = _read_items(node, before, issubclass(cls, dict), reader) if node.keys() & {"items", "numbers"} else None
        _set_content(value, Content(attributes, items and _without_absent(items, cls)))
        return value

    def _read_into_view(self, node: Node, view: Any, reader: Reader) -> Any:
        """For another library's mapping or list. It stays if it holds the same, and else makes way for a plain one."""
        cls: Any = _STANDARD[node["class"]]
        plain = cls(view)
        before = _content(plain, cls).items or []
        value = self.read(node, plain, reader)
        after = _content(value, cls).items or []
        if len(before) == len(after) and all(map(_is_same, before, after)):
            return view
        if isinstance(view, dict | list):
            reader.on_failure(lambda: refill(view, before))
            refill(view, after)
            return view
        return types.MappingProxyType(value) if isinstance(view, types.MappingProxyType) else value


def _is_view(value: Any) -> bool:
    """Whether it is another library's wrapper around a plain dict or list."""
    is_wrapper = isinstance(value, types.MappingProxyType) or library(type(value)) in ("omegaconf", "tensorflow")
    return is_wrapper and _plain_class(value) is not None


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) in ATOMS and type(old) is type(new) and old == new)


def _is_tf_module(value: Any) -> bool:
    return is_a(value, "tensorflow", "Module")


def _plain_class(value: Any) -> Any:
    """The built-in container that holds the same items."""
    wider = {Mapping: dict, MutableSequence: list, tuple: tuple}
    return next((cls for abstract, cls in wider.items() if isinstance(value, abstract)), None)


def _content(value: Any, cls: Any) -> Content:
    """Of `value`, as an instance of `cls`."""
    attributes = attributes_of(value) if type(value) is cls else {}
    if _is_tf_module(value):
        attributes = {name: x for name, x in attributes.items() if not name.startswith(_TRACKING)}
    if issubclass(cls, dict):
        is_its_own_namespace = getattr(value, "__dict__", None) is value
        return Content({} if is_its_own_namespace else attributes, [x for pair in list(value.items()) for x in pair])
    if cls is np.ndarray:
        return Content({}, list(value.flat))
    return Content(attributes, list(value) if issubclass(cls, COLLECTIONS) else None)


def _set_content(value: Any, content: Content) -> None:
    if content.items is not None:
        refill(value, content.items)
    for name, old in _content(value, type(value)).attributes.items():
        if name not in content.attributes and not is_resource(old):
            set_attribute(value, name, ABSENT)
    for name, new in content.attributes.items():
        if new is not ABSENT:
            set_attribute(value, name, new)


def _can_refill(existing: Any, cls: Any, node: Node) -> bool:
    is_frozen = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
    if type(existing) is not cls or is_frozen:
        return False
    if isinstance(existing, collections.deque):
        return existing.maxlen == node.get("maxlen")
    return cls is not np.ndarray or list(existing.shape) == node["shape"]


def _blank(cls: Any, node: Node) -> Any:
    if cls is collections.deque:
        return cls(maxlen=node.get("maxlen"))
    if cls is np.ndarray:
        return np.empty(len(node["items"]), object).reshape(node["shape"])
    return cls() if _name_of(cls) in _STANDARD else cls.__new__(cls)


def _write_items(items: list[Any], is_dict: bool, place: Place, writer: Writer) -> Node:
    if is_dict:
        labels = [f"[{word(key)}]" if type(key) in (*ATOMS, tuple) else "[key]" for key in items[::2]]
        return {"items": [writer.write(x, place.at(labels[i // 2])) for i, x in enumerate(items)]}
    if len(items) > _LONG and (numbers := _as_array(items)) is not None:
        return {"numbers": writer.add_tensor(numbers, place), "are_python_s": type(items[0]) in ATOMS}
    return {"items": [writer.write(x, place.at(f"[{i}]")) for i, x in enumerate(items)]}


def _as_array(items: list[Any]) -> Any:
    """The items as one array, if they are numbers of one type that it holds exactly."""
    types_found = set(map(type, items))
    if types_found == {float, np.float64}:
        return np.array(items)
    [cls, *others] = types_found
    if others or not issubclass(cls, bool | int | float | np.bool_ | np.integer | np.floating):
        return None
    array = np.array(items)
    is_exact = array.dtype.kind == "i" if cls is int else cls in ATOMS or array.dtype.type is cls
    return array if is_exact and array.dtype.itemsize <= 8 else None


def _read_items(node: Node, before: Content, is_dict: bool, reader: Reader) -> list[Any]:
    if "numbers" in node:
        numbers = reader.tensor(node["numbers"])
        return numbers.tolist() if node["are_python_s"] else list(numbers)
    olds = before.items or []
    if not is_dict:
        return [reader.read(x, olds[i] if i < len(olds) else ABSENT) for i, x in enumerate(node["items"])]
    by_key = dict(zip(olds[::2], olds[1::2], strict=True))
    items = []
    for key_node, value_node in zip(node["items"][::2], node["items"][1::2], strict=True):
        key = reader.read(key_node)
        items += [key, reader.read(value_node, by_key.get(key, ABSENT))]
    return items


def _without_absent(items: list[Any], cls: Any) -> list[Any]:
    """Leaves out the resources for which the reader has nothing."""
    if issubclass(cls, dict):
        pairs = zip(items[::2], items[1::2], strict=True)
        return [x for key, item in pairs if key is not ABSENT and item is not ABSENT for x in (key, item)]
    if cls is np.ndarray:
        return [None if x is ABSENT else x for x in items]
    return [x for x in items if x is not ABSENT]


KINDS = (Enumerated(), Iterator(), Resource(), Composite())
