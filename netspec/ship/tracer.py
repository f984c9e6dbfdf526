"""The tracer: a backend that computes nothing, and leaves a program for ONNX or C.

NumPy arrays are its constants, so work on those alone never reaches it. Beside the element-wise ones, the primitives
are `slice`, `reshape`, `transpose`, `broadcast`, `concat`, `sum`, `max`, `argmax`, `matmul`, `conv2d` without padding,
and `gather`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netspec.ops.backends.base import (
    Array,
    Axis,
    Backend,
    Pair,
    axes_of,
    paddings,
    transposed_window,
    windowed_length,
)
from netspec.ops.backends.numpy import window_counts
from netspec.ship.program import (
    FLOAT,
    INT,
    Rows,
    Tape,
    TraceError,
    Value,
    broadcast,
    common_dtype,
    element_wise,
    matmul,
    mixes_rows,
    tape_of,
)
from netspec.support.arrays import BACKENDS, as_floats


def _reduction(op: str) -> Any:
    def reduce(self: Backend, x: Value, axis: Axis, keepdims: bool) -> Array:
        axes = axes_of(x, axis)
        if x.batched and 0 in axes:
            raise mixes_rows(f"a {op} over the first axis")
        if op == "max" and x.dtype == bool:
            return self.sum(x, axis, keepdims) > 0
        x = x.tape.take(x, FLOAT if x.dtype.kind == "f" else INT)
        y = x.then(op, axes, [1 if i in axes else n for i, n in enumerate(x.dims)]) if axes else x
        return y if keepdims else y.with_dims([n for i, n in enumerate(x.dims) if i not in axes])

    return reduce


def _native(op: str) -> Any:
    """One step for a format that has this operation, and otherwise the formula."""

    def apply(self: Backend, x: Value) -> Value:
        if op not in x.tape.native or (x.batched and x.ndim == 1):
            return getattr(Backend, op)(self, x)
        return (
            x.tape.take(x, FLOAT).then(op, None, x.dims) if op == "softmax" else element_wise(op, x)
        )

    return apply


def _draw(op: str) -> Any:
    def draw(self: Backend, like: Value, source: Any) -> Value:
        if source is not like.tape:
            raise TraceError("it draws random numbers outside training mode")
        return like.tape.add(
            "draw", [], (op, len(like.tape.values)), like.dims, FLOAT, like.batched
        )

    return draw


class Trace(Backend):
    name, traces = "a trace", True

    def __init__(self) -> None:
        names = [
            "abs",
            "cos",
            "erf",
            "exp",
            "log",
            "log1p",
            "maximum",
            "minimum",
            "sin",
            "sqrt",
            "tanh",
            "where",
        ]
        vars(self).update({name: functools.partial(element_wise, name) for name in names})
        self.matmul, self.round = matmul, functools.partial(element_wise, "rint")

    max, sum = map(_reduction, ("max", "sum"))
    relu, sigmoid, softmax = map(_native, ("relu", "sigmoid", "softmax"))
    random_gumbel, random_normal, random_uniform = map(
        _draw, ("random_gumbel", "random_normal", "random_uniform")
    )

    def floats(self, x: Any, what: str = "an argument") -> Array:
        return x.tape.take(x, FLOAT) if isinstance(x, Value) else as_floats(x, what)

    def cast(self, x: Value, dtype: Any) -> Value:
        return x.tape.take(x, np.dtype(dtype))

    def holds(self, condition: Value) -> bool:
        condition.tape.require(condition)
        return True

    def fold_in(self, seed: Any, number: int) -> Any:
        return seed  # each draw is an input of its own

    def stop_gradient(self, x: Value) -> Value:
        return x

    def zeros_like(self, x: Value) -> Value:
        return broadcast(x.tape.take(0, x.dtype), x.dims, x.batched)

    def broadcast_rows(self, value: Array, like: Array) -> Value:
        if not isinstance(like, Value):
            return broadcast(value, (*like.shape[:-1], value.dims[-1]), value.batched)
        value = like.tape.take(value, common_dtype(value))
        return broadcast(value, (*like.dims[:-1], value.dims[-1]), like.batched)

    def reshape(self, x: Array, shape: Sequence[Any]) -> Array:
        if not isinstance(x, Value):
            return x.reshape(shape)
        first, *rest = shape or [None]
        if x.batched != (isinstance(first, Rows) or (x.batched and first == -1)) or Rows in map(
            type, rest
        ):
            raise mixes_rows(f"giving shape {x.shape} the shape {tuple(shape)}")
        dims = [n.times if isinstance(n, Rows) else n for n in shape]
        return x.with_dims(np.broadcast_to(False, x.dims).reshape(dims).shape)

    def transpose(self, x: Array, axes: Sequence[int]) -> Array:
        if not isinstance(x, Value):
            return x.transpose(axes)
        dims, order = np.broadcast_to(False, x.dims).transpose(axes).shape, axes_of(x, tuple(axes))
        if x.batched and order[0]:
            raise mixes_rows("a transposition")
        return x.then("transpose", order, dims)

    def concat(self, arrays: Sequence[Array], axis: int) -> Value:
        tape, dtype = tape_of(*arrays), common_dtype(*arrays)
        parts = [tape.take(x, dtype) for x in arrays]
        [axis], first = axes_of(parts[0], axis), parts[0]
        if any(x.batched != first.batched for x in parts) or (first.batched and not axis):
            raise mixes_rows("a concatenation")
        if len({x.dims[:axis] + x.dims[axis + 1 :] for x in parts}) > 1:
            raise TraceError(f"it joins shapes {[x.shape for x in parts]}")
        dims = (*first.dims[:axis], sum(x.dims[axis] for x in parts), *first.dims[axis + 1 :])
        return (
            tape.add("concat", parts, axis, dims, dtype, first.batched) if len(parts) > 1 else first
        )

    def argmax(self, x: Value) -> Value:
        if x.batched and x.ndim == 1:
            raise mixes_rows("an argmax")
        return self.floats(x).then("argmax", None, x.dims[:-1], INT)

    def gather(self, table: Array, indices: Array) -> Value:
        tape = tape_of(table, indices)
        table, indices = (
            tape.take(table, common_dtype(table)),
            tape.take(indices, common_dtype(indices)),
        )
        if table.batched:
            raise mixes_rows("a gather")
        tape.require(within := (indices >= 0) & (indices < table.dims[0]))
        indices = tape.take(
            self.where(within, indices, table.dims[0]), INT
        )  # ONNX would wrap a negative one
        return tape.add(
            "gather",
            [table, indices],
            None,
            indices.dims + table.dims[1:],
            table.dtype,
            indices.batched,
        )

    def conv2d(self, x: Array, W: Array, stride: Pair, pad: str) -> Value:
        tape = tape_of(x, W)
        x, W = tape.take(x, FLOAT), tape.take(W, FLOAT)
        if W.batched:
            raise mixes_rows("a convolution")
        if x.dims[3] != W.dims[2]:
            raise TraceError(f"it convolves shape {x.shape} with shape {W.shape}")
        lengths = [
            windowed_length(*axis, pad)
            for axis in zip(x.dims[1:3], W.dims[:2], stride, strict=True)
        ]
        x = self._padded(x, (1, 2), paddings(x.dims[1:3], W.dims[:2], stride, pad))
        return tape.add(
            "conv2d", [x, W], tuple(stride), (x.dims[0], *lengths, W.dims[3]), FLOAT, x.batched
        )

    def conv2d_transpose(self, x: Array, W: Array, stride: Pair, pad: str) -> Value:
        """A convolution, by the mirrored filters, of the images with zeros between their entries."""
        x = tape_of(x, W).take(x, FLOAT)
        (height, width), (top, left) = transposed_window(x, W, stride, pad)
        spread = self._padded(x[:, :, None, :, None], (2, 4), [(0, step - 1) for step in stride])
        spread = spread.with_dims(
            (x.dims[0], x.dims[1] * stride[0], x.dims[2] * stride[1], x.dims[3])
        )
        spread = self._padded(spread, (1, 2), [(size - 1, size) for size in W.shape[:2]])
        spread = spread[
            :, top : top + height + W.shape[0] - 1, left : left + width + W.shape[1] - 1
        ]
        return self.conv2d(spread, self.transpose(W[::-1, ::-1], (0, 1, 3, 2)), (1, 1), "VALID")

    def max_pool2d(self, x: Value, size: Pair, stride: Pair, pad: str) -> Value:
        return self._pooled(self.maximum, -math.inf, x, size, stride, pad)

    def avg_pool2d(self, x: Value, size: Pair, stride: Pair, pad: str) -> Value:
        return self._pooled(Value.__add__, 0.0, x, size, stride, pad) / window_counts(
            x, size, stride, pad
        )

    def _pooled(
        self, join: Callable[..., Value], fill: float, x: Value, size: Pair, stride: Pair, pad: str
    ) -> Value:
        x = self._padded(x, (1, 2), paddings(x.dims[1:3], size, stride, pad), fill)
        for axis, k, step in zip((1, 2), size, stride, strict=True):
            places = [
                (*[slice(None)] * axis, slice(i, x.dims[axis] - k + 1 + i, step)) for i in range(k)
            ]
            x = functools.reduce(join, map(x.__getitem__, places))
        return x

    def _padded(self, x: Value, axes: Pair, widths: Sequence[Pair], fill: float = 0.0) -> Value:
        for axis, pair in zip(axes, widths, strict=True):
            sides = [(*x.dims[:axis], n, *x.dims[axis + 1 :]) for n in pair]
            before, after = (broadcast(x.tape.take(fill, FLOAT), dims, x.batched) for dims in sides)
            x = self.concat([part for part in (before, x, after) if part.size], axis)
        return x


BACKENDS[Value] = BACKENDS[Tape] = TRACE = Trace()
