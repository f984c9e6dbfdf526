"""Values that hold no other object: NumPy's arrays and scalars, dates, paths and the like."""

import datetime
import decimal
import fractions
import pathlib
import re
import uuid
from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, show
from netspec.io.container import holds_dtype
from netspec.io.kinds.base import Kind, Place, Reader, Writer
from netspec.io.kinds.classes import STANDARD
from netspec.spaces.flattened import Flattened, marked, order_in
from netspec.specs import limits

# The classes that a file can hold as values, such as the factory of a `defaultdict`.
_FACTORIES = {cls.__name__: cls for cls in (bool, int, float, str)} | STANDARD


class SimpleFields(TypedDict):
    value: Any


class Simple(Kind[SimpleFields]):
    """An immutable value, which one function turns into JSON data and another makes from that."""

    has_identity = False

    def __init__(
        self,
        name: str,
        takes: Callable[[Any], bool],
        to_json: Callable[[Any], Any],
        from_json: Callable[[Any], Any],
    ) -> None:
        self.name = name
        self._takes = takes
        self._to_json = to_json
        self._from_json = from_json

    def takes(self, value: Any) -> bool:
        return self._takes(value)

    def write(self, value: Any, place: Place, writer: Writer) -> SimpleFields:
        return {"value": self._to_json(value)}

    def read(self, node: SimpleFields, existing: Any, reader: Reader) -> Any:
        return self._from_json(node["value"])


def _of_class(cls: type, to_json: Callable[[Any], Any], from_json: Callable[[Any], Any]) -> Simple:
    """The kind of the instances of exactly this class, which is named after it."""
    return Simple(cls.__name__, lambda value: type(value) is cls, to_json, from_json)


def _start_stop_step(value: range | slice) -> list[Any]:
    return [value.start, value.stop, value.step]


def _is_slice_of_integers(value: Any) -> bool:
    if type(value) is not slice:
        return False
    return all(bound is None or type(bound) is int for bound in _start_stop_step(value))


def _is_text_pattern(value: Any) -> bool:
    return type(value) is re.Pattern and type(value.pattern) is str


def _is_array_of_text(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind == "U" and value.ndim == 1


def _array_of_text(texts: list[str]) -> NDArray[np.str_]:
    longest = max(map(len, texts), default=0)
    if len(texts) * longest > limits.HEADER_BYTES:  # each takes the room of the longest
        raise NetspecError("an array of text is above the limit on size")
    return np.array(texts, str)


def _is_plain_datetime(value: Any) -> bool:
    """False for one in a named zone, which would come back with only its offset."""
    return type(value) is datetime.datetime and isinstance(value.tzinfo, datetime.timezone | None)


def _numpy_scalar(dtype_and_text: list[str]) -> np.generic:
    dtype_name = dtype_and_text[0]
    text = dtype_and_text[1]
    dtype = np.dtype(dtype_name)
    if not holds_dtype(dtype):
        raise NetspecError(f"{show(dtype_name)} is no type of number")
    return np.bool_(text == "True") if dtype.kind == "b" else dtype.type(text)


class ArrayFields(TypedDict, total=False):
    tensor: str
    order: list[list[Any]]  # of the parts of a flattened Dict observation
    is_view: bool


class Array(Kind[ArrayFields]):
    """A NumPy array of numbers."""

    name = "array"

    def takes(self, value: Any) -> bool:
        is_array = type(value) in (np.ndarray, np.memmap, np.matrix, Flattened)
        return is_array and holds_dtype(value.dtype)

    def write(self, value: Any, place: Place, writer: Writer) -> ArrayFields:
        fields: ArrayFields = {"tensor": writer.add_tensor(value, place)}
        order = order_in(value)
        if order:
            fields["order"] = [list(part) for part in order]
        if _is_array_view(value) and not place.is_state:
            fields["is_view"] = True
        return fields

    def read(self, node: ArrayFields, existing: Any, reader: Reader) -> Any:
        order = tuple(tuple(part) for part in node.get("order", ()))
        stored = marked(reader.take_tensor(node["tensor"]), order)
        if not self.takes(existing) or not _have_same_form(existing, stored):
            return stored
        if not existing.flags.writeable or not reader.may_write(existing):
            return stored
        # A write into a view also changes its base, which is right only if the stored one did so.
        if _is_array_view(existing) and "is_view" not in node:
            return stored
        before = existing.copy()
        reader.on_failure(lambda: np.copyto(existing, before))
        np.copyto(existing, stored)
        return existing


def _have_same_form(first: NDArray[Any], second: NDArray[Any]) -> bool:
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    return order_in(first) == order_in(second)


def _is_array_view(array: NDArray[Any]) -> bool:
    return isinstance(array.base, np.ndarray)


KINDS = (
    _of_class(float, repr, float),  # only NaN, which JSON lacks
    _of_class(complex, repr, complex),
    _of_class(bytes, bytes.hex, bytes.fromhex),
    _of_class(range, _start_stop_step, lambda data: range(*data)),
    Simple("slice", _is_slice_of_integers, _start_stop_step, lambda data: slice(*data)),
    Simple(
        "pattern",
        takes=_is_text_pattern,
        to_json=lambda pattern: [pattern.pattern, pattern.flags],
        from_json=lambda data: re.compile(*data),
    ),
    Simple("texts", _is_array_of_text, np.ndarray.tolist, _array_of_text),
    Simple(
        "datetime",
        takes=_is_plain_datetime,
        to_json=datetime.datetime.isoformat,
        from_json=datetime.datetime.fromisoformat,
    ),
    _of_class(datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    _of_class(
        datetime.timedelta,
        to_json=lambda delta: [delta.days, delta.seconds, delta.microseconds],
        from_json=lambda data: datetime.timedelta(*data),
    ),
    _of_class(decimal.Decimal, str, decimal.Decimal),
    _of_class(
        fractions.Fraction,
        to_json=lambda fraction: [fraction.numerator, fraction.denominator],
        from_json=lambda data: fractions.Fraction(*data),
    ),
    _of_class(uuid.UUID, str, uuid.UUID),
    Simple("path", lambda value: isinstance(value, pathlib.Path), str, pathlib.Path),
    Simple(
        "dtype",
        takes=lambda value: isinstance(value, np.dtype) and value.kind in "fiubc",
        to_json=lambda dtype: dtype.name,
        from_json=np.dtype,
    ),
    Simple(
        "type",
        takes=lambda value: any(value is cls for cls in _FACTORIES.values()),
        to_json=lambda cls: cls.__name__,
        from_json=lambda name: _FACTORIES[name],
    ),
    Simple(
        "scalar",
        takes=lambda value: isinstance(value, np.generic) and holds_dtype(value.dtype),
        to_json=lambda scalar: [scalar.dtype.name, repr(scalar.item())],
        from_json=_numpy_scalar,
    ),
    Array(),
)
