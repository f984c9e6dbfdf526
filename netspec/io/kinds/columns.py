"""A long run of like items as a few tensors, since a file's header has a limit.

A log of numbers is one tensor. A replay memory of tuples or dicts is one for each of their fields.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError
from netspec.core.nests import ATOMS
from netspec.io.container import holds_dtype
from netspec.io.kinds.base import Node, Place, Reader, Writer
from netspec.io.kinds.classes import class_for, is_makeable, name_of

Column = Callable[[Place, Writer], Node]
"""Writes items that were found to be alike."""


def as_column(items: Sequence[Any]) -> Column | None:
    """None unless all items have one type and one form."""
    found = set(map(type, items))
    [cls, *others] = {float} if found == {float, np.float64} else found
    if others:
        return None
    if issubclass(cls, tuple | dict):
        return _of_rows(items, cls)
    if cls is np.ndarray:
        if len({(x.shape, x.dtype) for x in items}) > 1 or not items[0].size:
            return None
        return _of_tensor(np.stack(items), "arrays")
    if not issubclass(cls, bool | int | float | np.bool_ | np.integer | np.floating):
        return None
    numbers = np.array(items)
    is_exact = (
        numbers.dtype.kind == "i" if cls is int else cls in ATOMS or numbers.dtype.type is cls
    )
    return _of_tensor(numbers, "numbers" if cls in ATOMS else "scalars") if is_exact else None


def _of_tensor(array: Any, form: str) -> Column | None:
    if not holds_dtype(array.dtype):
        return None
    return lambda place, writer: {"of": form, "tensor": writer.add_tensor(array, place)}


def _of_rows(rows: Sequence[Any], cls: type) -> Column | None:
    keys = list(rows[0]) if cls is dict else list(range(len(rows[0])))
    is_row = cls is dict or (issubclass(cls, tuple) and is_makeable(cls))
    if not is_row or not keys or not all(type(key) in (str, int) for key in keys):
        return None
    if any(list(row) != keys if cls is dict else len(row) != len(keys) for row in rows):
        return None
    fields = [as_column([row[key] for row in rows]) for key in keys]
    if None in fields:
        return None

    def write(place: Place, writer: Writer) -> Node:
        columns = [field(place, writer) for field in fields if field]
        return {"of": "rows", "class": name_of(cls), "keys": keys, "columns": columns}

    return write


def read_column(node: Node, reader: Reader) -> list[Any]:
    if node["of"] == "rows":
        cls = class_for(node["class"], None)
        rows = zip(*(read_column(column, reader) for column in node["columns"]), strict=True)
        return [
            dict(zip(node["keys"], row, strict=True)) if cls is dict else tuple.__new__(cls, row)
            for row in rows
        ]
    tensor = reader.tensor(node["tensor"])
    if not tensor.size or (tensor.ndim > 1 and node["of"] != "arrays"):
        raise NetspecError(f"a run of {len(tensor)} items has no values")
    if node["of"] == "arrays":
        return [np.array(row) for row in tensor]
    return tensor.tolist() if node["of"] == "numbers" else list(tensor)
