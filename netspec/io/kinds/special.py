"""Enums, iterators and resources."""

import enum
import functools
import itertools
import types
from typing import Any

import numpy as np

from netspec.copies.attributes import ABSENT, is_ours
from netspec.copies.contents import is_row, library
from netspec.copies.marks import mark_of
from netspec.copies.reductions import take_apart
from netspec.copies.resources import is_resource
from netspec.copies.stateful import origin
from netspec.core.errors import NetspecError, show
from netspec.io.kinds.base import Kind, Node, Place, Reader, Unholdable, Writer
from netspec.io.kinds.classes import class_for, is_makeable, name_of

_SEQUENCE_ITERATORS = ("list_iterator", "tuple_iterator", "range_iterator")
_NAMED_FUNCTIONS = (
    types.FunctionType,
    types.MethodType,
    types.BuiltinFunctionType,
    np.ufunc,
    functools.partial,
)


class Enumerated(Kind):
    name = "enum"
    has_identity = False

    def takes(self, value: Any) -> bool:
        return issubclass(type(value), enum.Enum)

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        if not is_makeable(type(value)):
            writer.require_counterpart(value, place)
        return {
            "class": name_of(type(value)),
            "value": writer.write(value.value, place.at(".value")),
        }

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        cls = class_for(node["class"], existing)
        if not issubclass(cls, enum.Enum):
            raise NetspecError(f"{show(node['class'])} is no enum")
        return cls(reader.read(node["value"]))


class Iterator(Kind):
    """An iterator over a list, a tuple or a range, or a `count` or a `repeat`. It is its source and its position."""

    name = "iterator"

    def takes(self, value: Any) -> bool:
        cls = type(value)
        is_over_sequence = cls.__name__ in _SEQUENCE_ITERATORS and library(cls) == "builtins"
        return is_over_sequence or cls in (itertools.count, itertools.repeat)

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        reduction = take_apart(value)
        if reduction is None:
            raise Unholdable(
                place, f"it is {show(value)}, which does not show its position in this Python"
            )
        source = writer.write(reduction.arguments, place.at(".source"))
        return {"class": type(value).__name__, "source": source, "position": reduction.state}

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        before = take_apart(existing) if self.takes(existing) else None
        source = reader.read(node["source"], before.arguments if before else ABSENT)
        if type(source) is not tuple:
            raise NetspecError("an iterator's source is damaged")
        if node["class"] in ("count", "repeat"):
            return getattr(itertools, node["class"])(*source)
        [sequence] = source
        iterator: Any = iter(sequence)
        if node["position"] is not None:
            iterator.__setstate__(node["position"])
        return iterator


class Cell(Kind):
    """A variable of a closure that a constructor made, such as a counter. Only the writer's own search finds one."""

    name = "cell"
    has_identity = False

    def takes(self, value: Any) -> bool:
        return False

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        function = reader.made(node["like"])
        if type(function) is types.FunctionType and function.__closure__:
            cell = function.__closure__[node["index"]]
            before = cell.cell_contents
            if not (is_row(before) or is_row([before])):
                raise NetspecError(
                    "a closure's variable is no longer plain data; has the class changed?"
                )
            reader.on_failure(lambda: setattr(cell, "cell_contents", before))
            cell.cell_contents = reader.read(node["state"], before)
        return ABSENT


class Resource(Kind):
    """It is not stored. The reader keeps its own, and if it has none, leaves the attribute or key out."""

    name = "resource"
    has_identity = False

    def takes(self, value: Any) -> bool:
        cls = type(value)
        is_record = issubclass(cls, tuple) or hasattr(cls, "__dataclass_fields__")
        return cls is object or (is_resource(value) and not (is_record and is_ours(cls)))

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        if place.owner is None and not any(label.startswith(".") for label in place.way):
            raise Unholdable(place, f"it is {show(value)}, which is no data")
        if place.owner is not None and not writer.was_made(value):
            self._require_dispensable(value, place)
        return {}

    def _require_dispensable(self, value: Any, place: Place) -> None:
        """It raises for one that came later, unless the constructor's, or none at all, can take its place."""
        first = origin(place.owner).marks.get(place.way)
        was_named = first is not None and first.kind in (
            cls.__qualname__ for cls in _NAMED_FUNCTIONS
        )
        is_another = (
            first != mark_of(value) or type(value) is functools.partial
        )  # whose mark lacks its arguments
        if was_named and type(value) in _NAMED_FUNCTIONS and is_another:
            raise Unholdable(
                place, f"it is {show(value)}, where the constructor leaves another function"
            )
        is_needed = (
            type(value) is object
            or place.way[-1] == ".default_factory"
            or place.way[-1][1:-1].isdigit()
        )
        if first is None and is_needed:
            raise Unholdable(place, f"it is {show(value)}, which only a constructor can make")

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        if existing is ABSENT and not reader.is_in_model:
            raise NetspecError(
                "it holds a function or another resource; make one and pass it to restore"
            )
        return existing


KINDS = (Enumerated(), Iterator(), Cell(), Resource())
