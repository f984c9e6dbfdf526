"""Aliased NumPy arrays: those whose memory is shared in a way that a pickle would not keep.

A view comes back from a pickle as an array of its own. And joblib writes an array anew wherever it
meets it, so a closure and an attribute that share an array would get one each. So each such array
gets a stand-in, which is pickled in its place and restores the sharing.

A stand-in is an object that the pickler is given in place of another; it pickles as a `Reduction`,
the call that makes the copy. A model is an object with state, such as a policy.

Stored pickles name `owning` and `view_of`.
"""

import types
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.copies.key_paths import is_no_model_or_bulk, walk
from netspec.copies.reductions import Reduction
from netspec.copies.rerun import captured_by
from netspec.copies.stateful import Stateful


def aliased_arrays(model: Stateful, made: Iterable[object]) -> set[int]:
    """The ids of the model's views and their bases, and of the arrays that its closures capture.

    Args:
        made: What its constructor left, among which are the closures.
    """
    aliased = set()
    for view in _views_within(model):
        aliased |= {id(view), id(view.base)}
    for function in made:
        if type(function) is types.FunctionType:
            aliased.update(map(id, filter(_is_plain_array, captured_by(function).values())))
    return aliased


def _views_within(model: Stateful) -> list[Any]:
    """The model's arrays that are views of memory which the model also holds as a whole."""
    arrays = [value for _, value in walk(model, is_no_model_or_bulk) if _is_plain_array(value)]
    wholes = set(map(id, arrays))
    # A view's base is always the array that owns the memory. That may lie behind a reshaped one.
    wholes |= {id(x.base) for x in arrays if _is_plain_array(x.base) and x.base.nbytes == x.nbytes}
    return [x for x in arrays if id(x.base) in wholes and x.base.flags.c_contiguous]


def _is_plain_array(value: Any) -> bool:
    return type(value) is np.ndarray and not value.dtype.hasobject


def reduction_of(
    array: Any, aliased: Collection[int], substitute: Callable[[Any], Any]
) -> Reduction:
    """How to pickle one of the `aliased_arrays`: as a view of its base's copy, if it can be.

    `substitute(base)` gives what to pickle in the base's place. It is the same object for all views
    of that base, so their copies share memory again.
    """
    if id(array.base) not in aliased or not array.base.flags.c_contiguous or not array.size:
        return Reduction(owning, (array,))
    base = substitute(array.base)
    offset = array.ctypes.data - array.base.ctypes.data
    return Reduction(view_of, (base, array.shape, array.dtype, offset, array.strides))


def owning(array: NDArray[Any]) -> NDArray[Any]:
    """The array with memory of its own. A pickler may give it as a view of the pickler's buffer."""
    return array if array.flags.owndata else array.copy()


def view_of(
    base: Any, shape: tuple[int, ...], dtype: np.dtype[Any], offset: int, strides: tuple[int, ...]
) -> NDArray[Any]:
    """A view of `base`'s memory that starts `offset` bytes into it."""
    return np.ndarray(shape, dtype, base, offset, strides)
