"""Containers, records and other objects that are nothing but their items and attributes."""

import collections
import types
from collections.abc import Mapping, MutableSequence
from typing import Any

import numpy as np

from netspec.copies.attributes import ABSENT, attributes_of, set_attribute
from netspec.copies.contents import COLLECTIONS, Content, is_opaque, library, refill, word
from netspec.copies.reductions import take_apart
from netspec.copies.resources import is_resource, tracking_attributes
from netspec.core.errors import NetspecError
from netspec.core.imports import is_a
from netspec.core.nests import ATOMS
from netspec.io.kinds.base import Kind, Node, Place, Reader, Unholdable, Writer
from netspec.io.kinds.classes import STANDARD, class_for, is_makeable, name_of
from netspec.io.kinds.columns import as_column, read_column

_LONG = 1000  # a longer run of like items is stored in columns


class Composite(Kind):
    """Any object whose whole state is in its items and its attributes."""

    name = "object"

    def takes(self, value: Any) -> bool:
        cls = type(value)
        if issubclass(cls, np.ndarray):
            return cls is np.ndarray and value.dtype == object
        if issubclass(cls, COLLECTIONS) or is_makeable(cls) or _is_view(value):
            return True
        if (
            hasattr(cls, "to_spec")
            or is_resource(value)
            or (is_opaque(value) and not is_a(value, "tensorflow", "Module"))
        ):
            return False
        # Pickle knows whether an object has state that its attributes do not show.
        reduction = take_apart(value)
        return reduction is not None and reduction.only_fills_in()

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        cls = self._class_to_store(value, place, writer)
        content = _content(value, cls)
        node: Node = {"class": name_of(cls)}
        if content.items is not None:
            node |= _write_items(content.items, cls, place, writer)
        if content.attributes:
            node["attributes"] = _write_attributes(value, content.attributes, place, writer)
        if isinstance(value, collections.deque) and value.maxlen is not None:
            node["maxlen"] = value.maxlen
        return node | {"shape": list(value.shape)} if cls is np.ndarray else node

    def _class_to_store(self, value: Any, place: Place, writer: Writer) -> Any:
        cls = type(value)
        if _is_view(value) or (place.is_state and _plain_class(value)):
            return _plain_class(value)
        if cls is np.ndarray or is_makeable(cls):
            return cls
        if place.owner is None and isinstance(
            value, Mapping
        ):  # any mapping serves as a checkpoint's plain data
            return dict
        if not writer.has_counterpart(value, place):
            raise Unholdable(place, f"it is a {cls.__name__}, which only a constructor can make")
        return cls

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        if _is_view(existing) and _plain_class(existing).__name__ == node["class"]:
            return self._read_into_view(node, existing, reader)
        if not self.takes(existing):
            existing = ABSENT
        cls: Any = np.ndarray if "shape" in node else class_for(node["class"], existing)
        before = _content(existing, cls) if type(existing) is cls else Content({})
        if issubclass(cls, tuple | frozenset):
            return self._read_frozen(node, cls, before, reader)
        is_in_place = _can_refill(existing, cls, node) and reader.may_write(existing)
        value = existing if is_in_place else _blank(cls, node)
        if is_in_place:
            reader.on_failure(lambda: _set_content(value, before))
        reader.begin(node, value)
        _set_content(value, _read_content(node, cls, before, reader))
        return value

    def _read_frozen(self, node: Node, cls: Any, before: Content, reader: Reader) -> Any:
        if (
            "id" in node
        ):  # no writer shares these, and hashing a tower of shared tuples would never end
            raise NetspecError("a tuple's node is damaged")
        items = [None if x is ABSENT else x for x in _read_items(node, before, False, reader)]
        return frozenset(items) if cls is frozenset else tuple.__new__(cls, items)

    def _read_into_view(self, node: Node, view: Any, reader: Reader) -> Any:
        """For another library's mapping or list. It stays if it holds the same, and else makes way for a plain one."""
        cls = STANDARD[node["class"]]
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
    is_wrapper = type(value) is types.MappingProxyType or library(type(value)) in (
        "omegaconf",
        "tensorflow",
    )
    return is_wrapper and _plain_class(value) is not None


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) in ATOMS and type(old) is type(new) and old == new)


def _plain_class(value: Any) -> Any:
    """The built-in container that holds the same items."""
    wider = {Mapping: dict, MutableSequence: list, tuple: tuple}
    return next((cls for abstract, cls in wider.items() if isinstance(value, abstract)), None)


def _content(value: Any, cls: Any) -> Content:
    """Of `value`, as an instance of `cls`."""
    attributes = attributes_of(value) if type(value) is cls else {}
    for name in tracking_attributes(value) if attributes else ():
        del attributes[name]
    if issubclass(cls, dict):
        is_its_own_namespace = getattr(value, "__dict__", None) is value
        return Content(
            {} if is_its_own_namespace else attributes,
            [x for pair in list(value.items()) for x in pair],
        )
    if cls is np.ndarray:
        return Content({}, list(value.flat))
    return Content(attributes, list(value) if issubclass(cls, COLLECTIONS) else None)


def _write_attributes(value: Any, attributes: dict[str, Any], place: Place, writer: Writer) -> Node:
    """What the object's own `__getstate__` leaves out, such as a cache, is left to the constructor."""
    reduction = take_apart(value)
    pickled = reduction.state if reduction and reduction.only_fills_in() else None
    is_subset = isinstance(pickled, dict) and pickled.keys() <= attributes.keys()
    left_out = attributes.keys() - pickled.keys() if is_subset and pickled else ()
    return {
        name: {"kind": "resource"}
        if name in left_out
        else writer.write(x, place.at(f".{word(name)}"))
        for name, x in attributes.items()
    }


def _write_items(items: list[Any], cls: type, place: Place, writer: Writer) -> Node:
    if not issubclass(cls, dict):
        is_long = len(items) > _LONG and cls is not np.ndarray
        if is_long and (column := as_column(items)):
            return {"column": column(place, writer)}
        return {"items": [writer.write(x, place.at(f"[{i}]")) for i, x in enumerate(items)]}
    written = []
    for key, item in zip(items[::2], items[1::2], strict=True):
        there = place.at(f"[{word(key)}]" if type(key) in ATOMS or type(key) is tuple else "[key]")
        written += [writer.write(key, there), writer.write(item, there)]
    return {"items": written}


def _read_content(node: Node, cls: Any, before: Content, reader: Reader) -> Content:
    named = node.get("attributes", {}).items()
    attributes = {name: reader.read(x, before.attributes.get(name, ABSENT)) for name, x in named}
    if not issubclass(cls, (*COLLECTIONS, np.ndarray)):
        return Content(attributes)
    return Content(
        attributes, _without_absent(_read_items(node, before, issubclass(cls, dict), reader), cls)
    )


def _read_items(node: Node, before: Content, is_dict: bool, reader: Reader) -> list[Any]:
    if "column" in node:
        return read_column(node["column"], reader)
    olds = before.items or []
    if not is_dict:
        return [
            reader.read(x, olds[i] if i < len(olds) else ABSENT)
            for i, x in enumerate(node["items"])
        ]
    by_key = dict(zip(olds[::2], olds[1::2], strict=True))
    items = []
    for key_node, value_node in zip(node["items"][::2], node["items"][1::2], strict=True):
        key = reader.read(key_node)
        items += [key, reader.read(value_node, by_key.get(key, ABSENT))]
    return items


def _without_absent(items: list[Any], cls: Any) -> list[Any]:
    """Leaves out the keys of resources for which the reader has nothing."""
    if not issubclass(cls, dict):
        return [None if x is ABSENT else x for x in items]
    pairs = zip(items[::2], items[1::2], strict=True)
    return [
        x for key, item in pairs if key is not ABSENT and item is not ABSENT for x in (key, item)
    ]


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
    return cls() if name_of(cls) in STANDARD else cls.__new__(cls)


KINDS = (Composite(),)
