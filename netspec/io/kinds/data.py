"""Values that are nothing but their content: NumPy's arrays and scalars, and what has a text form."""

import datetime
import decimal
import fractions
import pathlib
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, show
from netspec.io.container import holds_dtype
from netspec.io.kinds.base import Kind, Node, Place, Reader, Writer
from netspec.io.kinds.classes import STANDARD
from netspec.spaces.flattened import Flattened, marked, order_in
from netspec.specs import limits

_FACTORIES = {cls.__name__: cls for cls in (bool, int, float, str)} | STANDARD


@dataclass
class Simple(Kind):
    """An immutable value, which one function writes as JSON data and another reads."""

    name: str
    test: Callable[[Any], bool]
    to_data: Callable[[Any], Any]
    from_data: Callable[[Any], Any]
    has_identity = False

    def takes(self, value: Any) -> bool:
        return self.test(value)

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        return {"value": self.to_data(value)}

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        return self.from_data(node["value"])


def _exactly(
    cls: Any, to_data: Callable[[Any], Any], from_data: Callable[[Any], Any] | None = None
) -> Simple:
    return Simple(cls.__name__, lambda value: type(value) is cls, to_data, from_data or cls)


def _is_plain_slice(value: Any) -> bool:
    return type(value) is slice and all(
        x is None or type(x) is int for x in (value.start, value.stop, value.step)
    )


def _is_text_pattern(value: Any) -> bool:
    return type(value) is re.Pattern and type(value.pattern) is str


def _is_array_of_text(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind == "U" and value.ndim == 1


def _texts(data: list[str]) -> Any:
    if (
        len(data) * max(map(len, data), default=0) > limits.HEADER_BYTES
    ):  # each takes the room of the longest
        raise NetspecError("an array of text is above the limit on size")
    return np.array(data, str)


def _is_plain_datetime(value: Any) -> bool:
    """One in a named zone would come back with only its offset."""
    return type(value) is datetime.datetime and isinstance(value.tzinfo, datetime.timezone | None)


def _scalar(data: list[str]) -> Any:
    dtype, text = np.dtype(data[0]), data[1]
    if not holds_dtype(dtype):
        raise NetspecError(f"{show(data[0])} is no type of number")
    return dtype.type(text == "True" if dtype.kind == "b" else text)


class Array(Kind):
    name = "array"

    def takes(self, value: Any) -> bool:
        return type(value) in (np.ndarray, np.memmap, np.matrix, Flattened) and holds_dtype(
            value.dtype
        )

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        node: Node = {"tensor": writer.add_tensor(value, place)}
        if order := order_in(value):
            node["order"] = [list(part) for part in order]
        return node | {"is_view": True} if _shows_another(value) and not place.is_state else node

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        stored = marked(reader.tensor(node["tensor"]), tuple(map(tuple, node.get("order", ()))))
        fits = self.takes(existing) and _form(existing) == _form(stored)
        # A write into a view would also change the array that it shows, which is right only if it did then.
        if not fits or not existing.flags.writeable or not reader.may_write(existing):
            return stored
        if _shows_another(existing) and "is_view" not in node:
            return stored
        before = existing.copy()
        reader.on_failure(lambda: np.copyto(existing, before))
        np.copyto(existing, stored)
        return existing


def _form(array: Any) -> tuple[Any, ...]:
    return array.shape, array.dtype, order_in(array)


def _shows_another(array: Any) -> bool:
    return isinstance(array.base, np.ndarray)


KINDS = (
    _exactly(float, repr),  # NaN, which JSON lacks
    _exactly(complex, repr),
    _exactly(bytes, bytes.hex, bytes.fromhex),
    _exactly(range, lambda x: [x.start, x.stop, x.step], lambda data: range(*data)),
    Simple(
        "slice", _is_plain_slice, lambda x: [x.start, x.stop, x.step], lambda data: slice(*data)
    ),
    Simple(
        "pattern", _is_text_pattern, lambda x: [x.pattern, x.flags], lambda data: re.compile(*data)
    ),
    Simple("texts", _is_array_of_text, np.ndarray.tolist, _texts),
    Simple(
        "datetime", _is_plain_datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat
    ),
    _exactly(datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    _exactly(
        datetime.timedelta,
        lambda x: [x.days, x.seconds, x.microseconds],
        lambda data: datetime.timedelta(*data),
    ),
    _exactly(decimal.Decimal, str),
    _exactly(
        fractions.Fraction,
        lambda x: [x.numerator, x.denominator],
        lambda data: fractions.Fraction(*data),
    ),
    _exactly(uuid.UUID, str),
    Simple("path", lambda x: isinstance(x, pathlib.Path), str, pathlib.Path),
    Simple(
        "dtype", lambda x: isinstance(x, np.dtype) and x.kind in "fiubc", lambda x: x.name, np.dtype
    ),
    # Such as the factory of a `defaultdict`.
    Simple(
        "type",
        lambda x: any(x is cls for cls in _FACTORIES.values()),
        lambda x: x.__name__,
        _FACTORIES.__getitem__,
    ),
    Simple(
        "scalar",
        lambda x: isinstance(x, np.generic) and holds_dtype(x.dtype),
        lambda x: [x.dtype.name, repr(x.item())],
        _scalar,
    ),
    Array(),
)
