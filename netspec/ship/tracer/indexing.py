"""What `x[index]` means for a traced array: a slice of each axis, and then a reshape."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.ship.program import Dims, Node
from netspec.ship.tracer.tape import TraceError, mixes_rows

_ALL = slice(None)


def placeholder(dims: Dims) -> NDArray[np.bool_]:
    """An array of this shape that takes no memory, on which NumPy works out shapes and errors."""
    return np.broadcast_to(False, dims)


def ranges_kept(x: Node, index: Any) -> tuple[tuple[range, ...], Dims]:
    """The range that `x[index]` keeps of each axis of `x`, and the dims of the result.

    For dims `(1, 5, 4)`, the index `[:, 2, None, 1:]` keeps `range(1)`, `range(2, 3)` and
    `range(1, 4)`, and the result has dims `(1, 1, 3)`.
    """
    items = list(index) if isinstance(index, tuple) else [index]
    if not all(map(_is_basic, items)):
        raise TraceError("it indexes by an array; use slices, or ops.gather")
    dims = placeholder(x.dims)[index].shape
    items = _spelled_out(items, len(x.dims))
    if x.batched and items[0] != _ALL:
        raise mixes_rows("an index")
    item_for_each_axis = [item for item in items if item is not None]
    ranges = []
    for length, item in zip(x.dims, item_for_each_axis, strict=True):
        kept = range(length)[item]
        ranges.append(kept if isinstance(kept, range) else range(kept, kept + 1))
    return tuple(ranges), dims


def _is_basic(item: Any) -> bool:
    """Whether NumPy calls it basic indexing: an integer, a slice, None or `...`."""
    if item is None or item is ...:
        return True
    return isinstance(item, slice | int | np.integer) and item is not True


def _spelled_out(items: list[Any], ndim: int) -> list[Any]:
    """`items` with a `:` for each axis that they leave out, at their `...` or else at the end."""
    named_axes = sum(item is not None and item is not ... for item in items)
    gap = items.index(...) if ... in items else len(items)
    return items[:gap] + [_ALL] * (ndim - named_axes) + items[gap + 1 :]
