"""The traced operations that move entries without computing: each keeps the batch axis first."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from netspec.ops.backends.base import axes_of
from netspec.ship.program import INT, Concat, Gather, Transpose
from netspec.ship.tracer.array import (
    Operand,
    Rows,
    TracedArray,
    as_traced,
    broadcast,
    common_dtype,
    record,
    require,
    tape_of,
    where,
)
from netspec.ship.tracer.indexing import placeholder
from netspec.ship.tracer.tape import TraceError, mixes_rows


def reshape(x: Operand, shape: Sequence[int | Rows]) -> Operand:
    """NumPy's `reshape`. If `x` is batched, `shape` must start with `Rows` or with -1."""
    if not isinstance(x, TracedArray):
        return x.reshape(shape)
    first = shape[0] if shape else None
    starts_with_batch = isinstance(first, Rows) or (x.batched and first == -1)
    if starts_with_batch != x.batched or any(isinstance(length, Rows) for length in shape[1:]):
        raise mixes_rows(f"giving shape {x.shape} the shape {tuple(shape)}")
    lengths = [length.times if isinstance(length, Rows) else length for length in shape]
    return x.with_dims(placeholder(x.dims).reshape(lengths).shape)


def transpose(x: Operand, axes: Sequence[int]) -> Operand:
    """NumPy's `transpose`. A batch axis must stay first."""
    if not isinstance(x, TracedArray):
        return x.transpose(axes)
    dims = placeholder(x.dims).transpose(axes).shape
    order = axes_of(x, tuple(axes))
    if x.batched and order[0] != 0:
        raise mixes_rows("a transposition")
    return x.apply(Transpose(order), dims)


def concat(arrays: Sequence[Operand], axis: int) -> TracedArray:
    """NumPy's `concatenate`. Either every array is batched or none is, and rows stay apart."""
    tape = tape_of(*arrays)
    dtype = common_dtype(*arrays)
    parts = [as_traced(tape, x, dtype) for x in arrays]
    first = parts[0]
    [axis] = axes_of(first, axis)
    if any(x.batched != first.batched for x in parts) or (first.batched and axis == 0):
        raise mixes_rows("a concatenation")
    dims_of_other_axes = {x.dims[:axis] + x.dims[axis + 1 :] for x in parts}
    if len(dims_of_other_axes) > 1:
        raise TraceError(f"it joins shapes {[x.shape for x in parts]}")
    if len(parts) == 1:
        return first
    dims = list(first.dims)
    dims[axis] = sum(x.dims[axis] for x in parts)
    return record(Concat(axis), parts, dims, dtype, first.batched)


def take(x: TracedArray, indices: NDArray[np.intp], axis: int) -> TracedArray:
    """NumPy's `take`, as a slice for each run of consecutive indices."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    earlier_axes = (slice(None),) * axis
    return concat([x[(*earlier_axes, slice(run[0], run[-1] + 1))] for run in runs], axis)


def broadcast_rows(value: Operand, like: Operand) -> TracedArray:
    """`value`, repeated over all the axes of `like` but the last."""
    if not isinstance(like, TracedArray):
        return broadcast(value, (*like.shape[:-1], value.dims[-1]), value.batched)
    row = as_traced(like.tape, value, common_dtype(value))
    return broadcast(row, (*like.dims[:-1], row.dims[-1]), like.batched)


def gather(table: Operand, indices: Operand) -> TracedArray:
    """`table[indices]`, with a check that each index lies in the table."""
    tape = tape_of(table, indices)
    table = as_traced(tape, table, common_dtype(table))
    indices = as_traced(tape, indices, common_dtype(indices))
    if table.batched:
        raise mixes_rows("a gather")
    length = table.dims[0]
    is_within = (indices >= 0) & (indices < length)
    require(is_within)
    # ONNX runs no checks and would wrap a negative index, but it refuses one past the end.
    indices = as_traced(tape, where(is_within, indices, length), INT)
    dims = indices.dims + table.dims[1:]
    return record(Gather(), [table, indices], dims, table.dtype, indices.batched)
