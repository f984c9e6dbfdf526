"""Enums, iterators and resources."""

import enum
import functools
import itertools
import types
from typing import Any, TypedDict

import numpy as np

from netspec.copies.attributes import ABSENT, is_ours
from netspec.copies.contents import package_of
from netspec.copies.fingerprints import fingerprint_of
from netspec.copies.origins import Fingerprint, origin
from netspec.copies.reductions import take_apart
from netspec.copies.resources import is_resource
from netspec.core.errors import NetspecError, show
from netspec.io.kinds.base import Kind, Place, Reader, Unholdable, Writer
from netspec.io.kinds.classes import class_for, is_makeable, name_of
from netspec.io.schema import HasClass, Stored

_SEQUENCE_ITERATORS = ("list_iterator", "tuple_iterator", "range_iterator")
_FUNCTION_CLASSES = (
    types.FunctionType,
    types.MethodType,
    types.BuiltinFunctionType,
    np.ufunc,
    functools.partial,
)


class EnumFields(HasClass):
    value: Stored


class EnumMember(Kind[EnumFields]):
    name = "enum"
    has_identity = False

    def takes(self, value: Any) -> bool:
        return issubclass(type(value), enum.Enum)

    def write(self, value: Any, place: Place, writer: Writer) -> EnumFields:
        if not is_makeable(type(value)):
            writer.require_counterpart(value, place)
        return {
            "class": name_of(type(value)),
            "value": writer.write(value.value, place.at(".value")),
        }

    def read(self, node: EnumFields, existing: Any, reader: Reader) -> Any:
        cls = class_for(node["class"], existing)
        if not issubclass(cls, enum.Enum):
            raise NetspecError(f"{show(node['class'])} is no enum")
        return cls(reader.read(node["value"]))


class IteratorFields(HasClass):
    source: Stored  # the tuple of arguments that makes it again, as pickle has them
    position: int | None


class Iterator(Kind[IteratorFields]):
    """An iterator over a list, a tuple or a range, or an `itertools.count` or `repeat`."""

    name = "iterator"

    def takes(self, value: Any) -> bool:
        cls = type(value)
        is_over_sequence = cls.__name__ in _SEQUENCE_ITERATORS and package_of(cls) == "builtins"
        return is_over_sequence or cls in (itertools.count, itertools.repeat)

    def write(self, value: Any, place: Place, writer: Writer) -> IteratorFields:
        reduction = take_apart(value)
        if reduction is None:
            raise Unholdable(
                place, f"it is {show(value)}, which does not show its position in this Python"
            )
        source = writer.write(reduction.arguments, place.at(".source"))
        return {"class": type(value).__name__, "source": source, "position": reduction.state}

    def read(self, node: IteratorFields, existing: Any, reader: Reader) -> Any:
        # The iterator is always new, but the list that it runs over is restored in place.
        before = take_apart(existing) if self.takes(existing) else None
        source = reader.read(node["source"], before.arguments if before else ABSENT)
        if type(source) is not tuple:
            raise NetspecError("an iterator's source is damaged")
        if node["class"] == "count":
            return itertools.count(*source)
        if node["class"] == "repeat":
            return itertools.repeat(*source)
        [sequence] = source
        iterator: Any = iter(sequence)
        if node["position"] is not None:
            iterator.__setstate__(node["position"])
        return iterator


class NoFields(TypedDict):
    pass


class Resource(Kind[NoFields]):
    """An environment, a file, a lock, a logger or a function. Nothing of it is stored.

    The reader keeps its own. If it has none, it leaves the attribute or the key out.
    """

    name = "resource"
    has_identity = False

    def takes(self, value: Any) -> bool:
        cls = type(value)
        if cls is object:  # a sentinel
            return True
        is_record = issubclass(cls, tuple) or hasattr(cls, "__dataclass_fields__")
        is_our_result = is_record and is_ours(cls)  # such as a `FitResult`, which is data
        return is_resource(value) and not is_our_result

    def write(self, value: Any, place: Place, writer: Writer) -> NoFields:
        if place.owner is None:
            # An object's attribute can be left to the object that the caller passes to `restore`.
            is_in_attribute = any(label.startswith(".") for label in place.path)
            if not is_in_attribute:
                fix = "leave it out, and make it again when you resume"
                raise Unholdable(place, f"it is {show(value)}, which is no data; {fix}")
        elif not writer.inventory.was_made(value):
            _require_dispensable(value, place)
        return {}

    def read(self, node: NoFields, existing: Any, reader: Reader) -> Any:
        if existing is ABSENT and not reader.is_in_model:
            raise NetspecError(
                "it holds a function or another resource; make one and pass it to restore"
            )
        return existing


def _require_dispensable(resource: Any, place: Place) -> None:
    """Raises for a resource that was attached after construction, if losing it changes results.

    The reader will have what the constructor leaves at its place, or else nothing.
    """
    original = origin(place.owner).fingerprints.get(place.path)
    if original is not None:
        if _is_another_function(resource, original):
            raise Unholdable(
                place, f"it is {show(resource)}, where the constructor leaves another function"
            )
        return
    label = place.path[-1]
    is_item_of_sequence = label[1:-1].isdigit()  # as in "[2]"
    if type(resource) is object or label == ".default_factory" or is_item_of_sequence:
        raise Unholdable(place, f"it is {show(resource)}, which only a constructor can make")


def _is_another_function(value: Any, original: Fingerprint) -> bool:
    """Whether `value` and the original are both functions, and may not be the same."""
    was_function = any(original.class_name == cls.__qualname__ for cls in _FUNCTION_CLASSES)
    if not was_function or type(value) not in _FUNCTION_CLASSES:
        return False
    # The fingerprint of a partial lacks its arguments, so equal fingerprints prove nothing.
    return type(value) is functools.partial or fingerprint_of(value) != original


KINDS = (EnumMember(), Iterator(), Resource())
