"""Containers, records and other objects that are nothing but their items and attributes.

As in `copies.contents.Content`, a dict's items are a flat list of its keys and values in turn.
`content_of` itself does not serve here: it is made for searching, and shows nothing of a library's
object, such as a `tf.Module` or one of netspec's results, which a file must store whole.
"""

import collections
import types
from collections.abc import Iterator, Mapping, MutableSequence
from typing import Any

import numpy as np

from netspec.copies.attributes import ABSENT, attributes_of, set_attribute
from netspec.copies.contents import COLLECTIONS, Content, is_opaque, package_of, refill
from netspec.copies.key_paths import format_key, order_in_a_set
from netspec.copies.reductions import take_apart
from netspec.copies.resources import is_resource, tracking_attributes
from netspec.core.errors import NetspecError
from netspec.core.imports import is_a
from netspec.core.nests import ATOMS
from netspec.io.kinds.base import Kind, Place, Reader, Unholdable, Writer
from netspec.io.kinds.classes import STANDARD, class_for, is_makeable, name_of
from netspec.io.kinds.columns import StoredColumn, as_column, read_column
from netspec.io.schema import HasClass, Stored, resource_node

_MOST_SINGLE_ITEMS = 1000  # a longer run of like items is stored in columns


class ObjectFields(HasClass, total=False):
    items: list[Stored]
    column: StoredColumn  # in place of many like items
    attributes: dict[str, Stored]
    maxlen: int  # of a deque
    shape: list[int]  # of an array of objects


class Composite(Kind[ObjectFields]):
    """Any object whose whole state is in its items and its attributes."""

    name = "object"

    def takes(self, value: Any) -> bool:
        cls = type(value)
        if issubclass(cls, np.ndarray):
            return cls is np.ndarray and value.dtype == object
        if issubclass(cls, COLLECTIONS) or is_makeable(cls) or _is_wrapper(value):
            return True
        if hasattr(cls, "to_spec") or is_resource(value):
            return False
        if is_opaque(value) and not is_a(value, "tensorflow", "Module"):
            return False
        # Pickle knows whether an object has state that its attributes do not show.
        reduction = take_apart(value)
        return reduction is not None and reduction.only_fills_in()

    def write(self, value: Any, place: Place, writer: Writer) -> ObjectFields:
        cls = _class_to_store(value, place, writer)
        items = _items_of(value, cls)
        attributes = _attributes_of(value) if type(value) is cls else {}
        fields: ObjectFields = {"class": name_of(cls)}
        if items is not None:
            fields.update(_write_items(items, cls, place, writer))
        if attributes:
            fields["attributes"] = _write_attributes(value, attributes, place, writer)
        if isinstance(value, collections.deque) and value.maxlen is not None:
            fields["maxlen"] = value.maxlen
        if cls is np.ndarray:
            fields["shape"] = list(value.shape)
        return fields

    def read(self, node: ObjectFields, existing: Any, reader: Reader) -> Any:
        is_stored_as_plain = _is_wrapper(existing) or (
            _is_users_dict(existing) and not reader.is_in_model
        )
        if is_stored_as_plain and _plain_class(existing).__name__ == node["class"]:
            return self._read_into_wrapper(node, existing, reader)
        if not self.takes(existing):
            existing = ABSENT
        cls: Any = np.ndarray if "shape" in node else class_for(node["class"], existing)
        # What the counterpart holds are the counterparts of the items and attributes.
        before = Content({})
        if type(existing) is cls:
            before = Content(_attributes_of(existing), _items_of(existing, cls))
        if issubclass(cls, tuple | frozenset):
            return _read_immutable(node, cls, before, reader)

        if _can_refill(existing, cls, node) and reader.may_write(existing):
            value = existing
            reader.on_failure(lambda: _set_content(value, before))
        else:
            value = _new_empty(cls, node)
        reader.announce(node, value)
        _set_content(value, _read_content(node, cls, before, reader))
        return value

    def _read_into_wrapper(self, node: ObjectFields, wrapper: Any, reader: Reader) -> Any:
        """The wrapper, if it has the stored items or can be refilled. Otherwise a new container."""
        cls = STANDARD[node["class"]]
        plain = cls(wrapper)
        before = _items_of(plain, cls) or []
        restored = self.read(node, plain, reader)
        after = _items_of(restored, cls) or []
        if len(before) == len(after) and all(map(_is_same, before, after)):
            return wrapper
        if _takes_items_as_they_are(wrapper):
            reader.on_failure(lambda: refill(wrapper, before))
            refill(wrapper, after)
            return wrapper
        if isinstance(wrapper, types.MappingProxyType):
            return types.MappingProxyType(restored)
        return restored


# What an object holds


def _items_of(value: Any, cls: type) -> list[Any] | None:
    """Its items, as an instance of `cls` would hold them. None if that is no collection."""
    if issubclass(cls, dict):
        pairs = list(value.items())  # in one step, since another thread may add to it
        return [part for pair in pairs for part in pair]
    if cls is np.ndarray:
        return list(value.flat)
    if _is_unordered(cls):  # sorted, so that equal sets give equal bytes
        return sorted(value, key=order_in_a_set)
    return list(value) if issubclass(cls, COLLECTIONS) else None


def _is_unordered(cls: type) -> bool:
    """Whether it is a class of sets, except a subclass that iterates in an order of its own."""
    return issubclass(cls, set | frozenset) and cls.__iter__ in (set.__iter__, frozenset.__iter__)


def _attributes_of(value: Any) -> dict[str, Any]:
    """Those that a file holds: all but the notes that a `tf.Module` keeps for itself."""
    if isinstance(value, dict) and getattr(value, "__dict__", None) is value:
        return {}  # its attributes are its items
    attributes = attributes_of(value)
    if attributes:
        for name in tracking_attributes(value):
            del attributes[name]
    return attributes


def _pairs(items: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Each key with its value, from a dict's items."""
    return zip(items[::2], items[1::2], strict=True)


def _is_wrapper(value: Any) -> bool:
    """Whether it only wraps a plain dict, list or tuple, as OmegaConf's and TensorFlow's do."""
    cls = type(value)
    is_known = cls is types.MappingProxyType or package_of(cls) in ("omegaconf", "tensorflow")
    return is_known and _plain_class(value) is not None


def _is_users_dict(value: Any) -> bool:
    """Whether it is a dict of a class that no file can name, such as one for dotted access."""
    return isinstance(value, dict | collections.UserDict) and not is_makeable(type(value))


def _has_own_fields(mapping: Mapping[Any, Any]) -> bool:
    """Whether it has public attributes beside its items, which a plain dict would lose."""
    names = {name for name, value in _attributes_of(mapping).items() if not callable(value)}
    names -= {"data", "maps", *mapping}  # a UserDict and a ChainMap keep their items in those two
    return any(not name.startswith("_") for name in names)


def _takes_items_as_they_are(wrapper: Any) -> bool:
    """Whether `refill` works on it. A dict with its own `__setitem__` may refuse or alter them."""
    if _is_wrapper(wrapper):
        return isinstance(wrapper, dict | list)
    bases = (dict, collections.OrderedDict, collections.UserDict)
    return any(type(wrapper).__setitem__ is base.__setitem__ for base in bases)


def _plain_class(value: Any) -> Any:
    """The built-in container that can hold the same items, or None."""
    if isinstance(value, Mapping):
        return dict
    if isinstance(value, MutableSequence):
        return list
    return tuple if isinstance(value, tuple) else None


def _is_same(old: Any, new: Any) -> bool:
    """Whether they are one object, or equal numbers or text."""
    return old is new or (type(old) in ATOMS and type(old) is type(new) and old == new)


# Writing


def _class_to_store(value: Any, place: Place, writer: Writer) -> Any:
    """Its own class if the reader can have an instance of that, or else a plain one that serves."""
    cls = type(value)
    if _is_wrapper(value) or (place.is_state and _plain_class(value)):
        return _plain_class(value)
    if cls is np.ndarray or is_makeable(cls):
        return cls
    if place.owner is None and isinstance(value, Mapping) and not _has_own_fields(value):
        return dict  # a checkpoint's plain data
    if not writer.has_counterpart(value, place):
        raise Unholdable(place, f"it is a {cls.__name__}, which only a constructor can make")
    return cls


def _write_items(items: list[Any], cls: type, place: Place, writer: Writer) -> ObjectFields:
    nodes = []
    if issubclass(cls, dict):
        for key, item in _pairs(items):
            is_plain_key = type(key) in ATOMS or type(key) is tuple
            item_place = place.at(f"[{format_key(key)}]" if is_plain_key else "[key]")
            nodes.append(writer.write(key, item_place))
            nodes.append(writer.write(item, item_place))
        return {"items": nodes}
    if len(items) > _MOST_SINGLE_ITEMS and cls is not np.ndarray:
        column = as_column(items)
        if column is not None:
            return {"column": column.write(place, writer)}
    for index, item in enumerate(items):
        nodes.append(writer.write(item, place.at(f"[{index}]")))
    return {"items": nodes}


def _write_attributes(
    value: Any, attributes: dict[str, Any], place: Place, writer: Writer
) -> dict[str, Stored]:
    left_out = _left_out_by_getstate(value, attributes)
    nodes: dict[str, Stored] = {}
    for name, attribute in attributes.items():
        if name in left_out:
            nodes[name] = resource_node()
        else:
            nodes[name] = writer.write(attribute, place.at(f".{format_key(name)}"))
    return nodes


def _left_out_by_getstate(value: Any, attributes: dict[str, Any]) -> set[str]:
    """The attributes that the object's own `__getstate__` drops, such as a cache."""
    reduction = take_apart(value)
    if reduction is None or not reduction.only_fills_in():
        return set()
    pickled = reduction.state
    if not isinstance(pickled, dict) or not pickled or not pickled.keys() <= attributes.keys():
        return set()  # it is no selection from the attributes
    return attributes.keys() - pickled.keys()


# Reading


def _read_immutable(node: ObjectFields, cls: Any, before: Content, reader: Reader) -> Any:
    """A new tuple or frozenset. What it holds is still restored in place."""
    if "id" in node:  # no writer shares these, and hashing a tower of shared tuples would never end
        raise NetspecError("a tuple's node is damaged")
    items = _read_sequence_items(node, before.items or [], reader)
    return frozenset(items) if cls is frozenset else tuple.__new__(cls, items)


def _read_content(node: ObjectFields, cls: type, before: Content, reader: Reader) -> Content:
    attributes = {
        name: reader.read(stored, before.attributes.get(name, ABSENT))
        for name, stored in node.get("attributes", {}).items()
    }
    if issubclass(cls, dict):
        return Content(attributes, _read_dict_items(node, before.items or [], reader))
    if issubclass(cls, (*COLLECTIONS, np.ndarray)):
        return Content(attributes, _read_sequence_items(node, before.items or [], reader))
    return Content(attributes)


def _read_sequence_items(node: ObjectFields, old_items: list[Any], reader: Reader) -> list[Any]:
    """Counterparts go by position. A resource that has none becomes None."""
    if "column" in node:
        return read_column(node["column"], reader)
    items = []
    for index, stored in enumerate(node["items"]):
        existing = old_items[index] if index < len(old_items) else ABSENT
        item = reader.read(stored, existing)
        items.append(None if item is ABSENT else item)
    return items


def _read_dict_items(node: ObjectFields, old_items: list[Any], reader: Reader) -> list[Any]:
    """Counterparts go by key. A resource that has none is left out, with its key."""
    old_values = dict(_pairs(old_items))
    items = []
    for stored_key, stored_value in _pairs(node["items"]):
        key = reader.read(stored_key)
        value = reader.read(stored_value, old_values.get(key, ABSENT))
        if key is not ABSENT and value is not ABSENT:
            items += [key, value]
    return items


def _set_content(value: Any, content: Content) -> None:
    """Replaces all that an object holds. It keeps the resources that `content` lacks."""
    if content.items is not None:
        refill(value, content.items)
    for name, old in _attributes_of(value).items():
        if name not in content.attributes and not is_resource(old):
            set_attribute(value, name, ABSENT)
    for name, new in content.attributes.items():
        if new is not ABSENT:
            set_attribute(value, name, new)


def _can_refill(existing: Any, cls: Any, node: ObjectFields) -> bool:
    """Whether the counterpart is mutable, and has the stored class, bound and shape."""
    is_frozen_dataclass = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
    if type(existing) is not cls or is_frozen_dataclass:
        return False
    if isinstance(existing, collections.deque):
        return existing.maxlen == node.get("maxlen")
    if cls is np.ndarray:
        return list(existing.shape) == node["shape"]
    return True


def _new_empty(cls: Any, node: ObjectFields) -> Any:
    if cls is collections.deque:
        return cls(maxlen=node.get("maxlen"))
    if cls is np.ndarray:
        # Sized by the items, since a damaged shape could ask for any amount of memory.
        return np.empty(len(node["items"]), object).reshape(node["shape"])
    if name_of(cls) in STANDARD:
        return cls()
    return cls.__new__(cls)  # without running its `__init__`


KINDS = (Composite(),)
