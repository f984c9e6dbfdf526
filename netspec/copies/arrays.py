"""NumPy arrays whose ties to others a pickle would cut.

A view comes back from a pickle as an array of its own. And joblib writes an array anew wherever it
meets it, which would part a closure from an attribute. Stored pickles name `owning` and `view_of`: they must stay here.
"""

import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from netspec.copies.contents import is_bulk, places
from netspec.copies.reductions import Reduction
from netspec.copies.rerun import captured_by
from netspec.copies.stateful import is_model


def tied_arrays(model: Any, made: Iterable[Any]) -> set[int]:
    """The ids of the arrays that a closure captures, or that are views of another attribute, and of those others."""
    within = places(model, lambda value: not is_model(value) and not is_bulk(value))
    arrays = {id(value): value for _, value in within if _is_numbers(value)}
    # NumPy names the array that owns the memory as a view's base, which may lie behind a reshaped attribute.
    wholes = {
        id(x.base) for x in arrays.values() if _is_numbers(x.base) and x.base.nbytes == x.nbytes
    } | arrays.keys()
    views = [x for x in arrays.values() if id(x.base) in wholes and x.base.flags.c_contiguous]
    captured = [
        x
        for value in made
        if type(value) is types.FunctionType
        for x in captured_by(value).values()
    ]
    return {id(x) for x in (*views, *(view.base for view in views), *filter(_is_numbers, captured))}


def _is_numbers(value: Any) -> bool:
    return type(value) is np.ndarray and not value.dtype.hasobject


def reduction_of(array: Any, tied: set[int], substitute: Callable[[Any], Any]) -> Reduction:
    """One of the `tied_arrays`, as a view of its base's copy if it can be."""
    if id(array.base) not in tied or not array.base.flags.c_contiguous or not array.size:
        return Reduction(owning, (array,))
    offset = array.ctypes.data - array.base.ctypes.data
    return Reduction(
        view_of, (substitute(array.base), array.shape, array.dtype, offset, array.strides)
    )


def owning(array: Any) -> Any:
    """A pickler may give an array as a view of its own buffer."""
    return array if array.flags.owndata else array.copy()


def view_of(
    base: Any, shape: tuple[int, ...], dtype: Any, offset: int, strides: tuple[int, ...]
) -> Any:
    return np.ndarray(shape, dtype, base, offset, strides)
