"""A long run of like items as a few tensors, since the size of a file's header has a limit.

A log of numbers is one tensor. A replay memory of tuples or dicts is one for each of their fields:
`[(0.5, True), (1.5, False), ...]` is stored as `[0.5, 1.5, ...]` and `[True, False, ...]`.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError
from netspec.io.container import holds_dtype
from netspec.io.kinds.base import Place, Reader, Writer
from netspec.io.kinds.classes import class_for, is_makeable, name_of
from netspec.io.schema import HasClass

ItemType = Literal["numbers", "scalars", "arrays", "rows"]
"""Python's numbers, NumPy's scalars, arrays of one shape, or tuples or dicts with the same keys."""


class StoredColumn(HasClass, total=False):
    """Rows have a `class`, `keys` and a column for each key. The others have a `tensor`."""

    of: ItemType
    tensor: str
    keys: list[str | int]
    columns: list["StoredColumn"]


class _TensorColumn(NamedTuple):
    item_type: ItemType
    array: NDArray[Any]  # its first axis runs over the items

    def write(self, place: Place, writer: Writer) -> StoredColumn:
        return {"of": self.item_type, "tensor": writer.add_tensor(self.array, place)}


class _RowColumn(NamedTuple):
    row_class: type
    keys: list[str | int]
    columns: list["Column"]

    def write(self, place: Place, writer: Writer) -> StoredColumn:
        return {
            "of": "rows",
            "class": name_of(self.row_class),
            "keys": self.keys,
            "columns": [column.write(place, writer) for column in self.columns],
        }


Column = _TensorColumn | _RowColumn
"""Items that were found to be alike. Nothing is written before all of a row's fields are."""


def as_column(items: Sequence[Any]) -> Column | None:
    """None unless the items have one type and one shape, and would come back exactly."""
    classes = set(map(type, items))
    if classes == {float, np.float64}:  # a log often mixes these two, which hold the same numbers
        classes = {float}
    if len(classes) > 1:
        return None
    [cls] = classes
    if issubclass(cls, tuple | dict):
        return _column_of_rows(items, cls)
    column = _column_of_arrays(items) if cls is np.ndarray else _column_of_numbers(items, cls)
    if column is None or not holds_dtype(column.array.dtype):
        return None
    return column


def _column_of_arrays(arrays: Sequence[NDArray[Any]]) -> _TensorColumn | None:
    forms = {(array.shape, array.dtype) for array in arrays}
    if len(forms) > 1 or arrays[0].size == 0:
        return None
    return _TensorColumn("arrays", np.stack(arrays))


def _column_of_numbers(numbers: Sequence[Any], cls: type) -> _TensorColumn | None:
    if cls in (bool, float):
        return _TensorColumn("numbers", np.array(numbers))
    if not issubclass(cls, int | np.bool_ | np.integer | np.floating):
        return None
    array = np.array(numbers)
    if cls is int and array.dtype.kind == "i":  # huge ones become floats or objects
        return _TensorColumn("numbers", array)
    if array.dtype.type is cls:
        return _TensorColumn("scalars", array)
    return None


def _column_of_rows(rows: Sequence[Any], cls: type) -> _RowColumn | None:
    if cls is dict:
        keys = list(rows[0])
        are_alike = all(list(row) == keys for row in rows)
    elif issubclass(cls, tuple) and is_makeable(cls):
        keys = list(range(len(rows[0])))
        are_alike = all(len(row) == len(keys) for row in rows)
    else:
        return None
    if not keys or not all(type(key) in (str, int) for key in keys) or not are_alike:
        return None
    columns = []
    for key in keys:
        column = as_column([row[key] for row in rows])
        if column is None:
            return None
        columns.append(column)
    return _RowColumn(cls, keys, columns)


def read_column(column: StoredColumn, reader: Reader) -> list[Any]:
    """The items again."""
    if column["of"] == "rows":
        return _read_rows(column, reader)
    tensor = reader.take_tensor(column["tensor"])
    # A tensor of shape (10**9, 0) takes no room in the file, but its items would fill the memory.
    if tensor.size == 0 or (tensor.ndim > 1 and column["of"] != "arrays"):
        raise NetspecError(f"a run of {len(tensor)} items has no values")
    if column["of"] == "arrays":
        return [np.array(row) for row in tensor]
    return tensor.tolist() if column["of"] == "numbers" else list(tensor)


def _read_rows(column: StoredColumn, reader: Reader) -> list[Any]:
    cls = class_for(column["class"], None)
    fields = [read_column(field, reader) for field in column["columns"]]
    rows = zip(*fields, strict=True)
    if cls is dict:
        return [dict(zip(column["keys"], row, strict=True)) for row in rows]
    return [tuple.__new__(cls, row) for row in rows]
