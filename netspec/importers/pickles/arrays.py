"""Rebuilds NumPy's arrays from their records, without any of NumPy's own unpickling code.

A record (see `pickles.records`) is what the file says, so it may have any type or form.
"""

import math
import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import show
from netspec.importers.guards import Budget, Unreadable
from netspec.importers.pickles.records import Call, Record

_DTYPE_CODE = re.compile(r"b1|[iu][1248]|f[248]|c8|c16|O[48]|[SU][1-9]\d{0,5}")
_MOST_AXES = 32
_LONGEST_AXIS = 2**48


class StoredArray(NamedTuple):
    """The records that describe an array, in whichever form NumPy pickled it.

    Attributes:
        data: The bytes of the entries, or the list of the entries if they are objects.
        axes: A transposition to apply last. `shape` is then the shape before it.
    """

    shape: Record
    dtype: Record
    data: Record
    is_fortran: bool = False
    axes: Record = None


def stored_array(call: Call) -> StoredArray | None:
    """Takes apart a call of NumPy's that makes an array or a scalar; None for any other call."""
    if call.name == "_reconstruct" and isinstance(call.state, tuple) and len(call.state) in (4, 5):
        shape, dtype, is_fortran, data = call.state[-4:]  # a version may come first
        return StoredArray(shape, dtype, data, is_fortran == 1)
    if call.name == "scalar":
        return StoredArray((), dtype=call.args[0], data=call.args[1])
    if call.name == "_frombuffer":  # protocol 5
        match call.args[3:]:  # the memory order, and in newer versions an order of the axes
            case ("C" | "F" as order,) | ("C" | "F" as order, None):
                data, dtype, shape = call.args[:3]
                return StoredArray(shape, dtype, data, is_fortran=order == "F")
            case ("K", axes):
                data, dtype, shape = call.args[:3]
                return StoredArray(shape, dtype, data, axes=axes)
    return None


def dtype_of(record: Record) -> np.dtype[Any] | None:
    """The dtype that a record describes; None unless its entries are numbers, text or objects."""
    if not isinstance(record, Call) or record.name != "dtype" or not record.args:
        return None
    code = record.args[0]
    if not isinstance(code, str) or not _DTYPE_CODE.fullmatch(code):
        return None
    has_byte_order = isinstance(record.state, tuple) and len(record.state) > 1
    byte_order = record.state[1] if has_byte_order else "|"
    if byte_order not in ("<", ">", "|", "="):
        return None
    dtype = np.dtype("O" if code.startswith("O") else code)  # "O8" has a pointer's size in it
    return dtype.newbyteorder(">" if byte_order == ">" else "<")


def check_sizes(sizes: Record) -> None:
    """Refuses a stored shape or strides, unless it is a short tuple of integers from 0 up."""
    is_short_tuple = isinstance(sizes, tuple) and len(sizes) <= _MOST_AXES
    if not is_short_tuple or not all(type(n) is int and 0 <= n < _LONGEST_AXIS for n in sizes):
        raise Unreadable("it is damaged: an array has no valid shape")


def entry_count(shape: Record) -> int:
    """The number of entries in an array of a stored shape, which is checked first."""
    check_sizes(shape)
    return math.prod(shape)


def array_from_bytes(
    data: bytes | bytearray, shape: Record, dtype: np.dtype[Any], is_fortran: bool, budget: Budget
) -> NDArray[Any]:
    """Copies `data` into an array of native byte order. It raises unless `data` fills `shape`."""
    budget.spend(len(data))
    if entry_count(shape) * dtype.itemsize != len(data):
        raise Unreadable(f"it is damaged: an array of shape {show(shape)} has {len(data):,} bytes")
    view = np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")
    return view.astype(dtype.newbyteorder("="))
