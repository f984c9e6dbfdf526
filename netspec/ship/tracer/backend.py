"""The table of primitives that `netspec.ops` calls when an argument is a `TracedArray`.

Whatever is not here, such as `softplus` or `mean`, comes from the formulas of `Backend`.
"""

import functools
import math
from typing import Any

import numpy as np

from netspec.ops.backends.base import Array, Axis, Backend, axes_of
from netspec.ship.program import (
    BOOL,
    FLOAT,
    INT,
    ArgMax,
    ElementWise,
    Max,
    NoiseKind,
    Reshape,
    Softmax,
    Sum,
)
from netspec.ship.tracer import array, images, shapes
from netspec.ship.tracer.array import TracedArray, as_traced, element_wise
from netspec.ship.tracer.tape import Tape, TraceError, mixes_rows
from netspec.support.arrays import BACKENDS, as_floats


def _element_wise(function: ElementWise) -> Any:
    """A primitive of the backend that applies `function` to its arguments."""
    return staticmethod(functools.partial(element_wise, function))


class Trace(Backend):
    """The backend whose primitives add nodes to a tape."""

    name = "a trace"
    traces = True

    abs = _element_wise(ElementWise.ABS)
    atan = _element_wise(ElementWise.ATAN)
    cos = _element_wise(ElementWise.COS)
    erf = _element_wise(ElementWise.ERF)
    exp = _element_wise(ElementWise.EXP)
    log = _element_wise(ElementWise.LOG)
    log1p = _element_wise(ElementWise.LOG1P)
    maximum = _element_wise(ElementWise.MAXIMUM)
    minimum = _element_wise(ElementWise.MINIMUM)
    round = _element_wise(ElementWise.RINT)
    sin = _element_wise(ElementWise.SIN)
    sqrt = _element_wise(ElementWise.SQRT)
    tanh = _element_wise(ElementWise.TANH)

    matmul = staticmethod(array.matmul)
    where = staticmethod(array.where)

    broadcast_rows = staticmethod(shapes.broadcast_rows)
    concat = staticmethod(shapes.concat)
    gather = staticmethod(shapes.gather)
    reshape = staticmethod(shapes.reshape)
    take = staticmethod(shapes.take)
    transpose = staticmethod(shapes.transpose)

    avg_pool2d = staticmethod(images.avg_pool2d)
    conv2d = staticmethod(images.conv2d)
    conv2d_transpose = staticmethod(images.conv2d_transpose)
    max_pool2d = staticmethod(images.max_pool2d)

    def floats(self, x: Any, what: str = "an argument") -> Array:
        return as_traced(x.tape, x, FLOAT) if isinstance(x, TracedArray) else as_floats(x, what)

    def cast(self, x: TracedArray, dtype: Any) -> TracedArray:
        return as_traced(x.tape, x, np.dtype(dtype))

    def holds(self, condition: TracedArray) -> bool:
        """Adds a check, since the answer is only known when the program runs."""
        array.require(condition)
        return True

    def stop_gradient(self, x: TracedArray) -> TracedArray:
        return x

    def zeros_like(self, x: TracedArray) -> TracedArray:
        return array.broadcast(as_traced(x.tape, 0, x.dtype), x.dims, x.batched)

    def dense_by_member(self, x: TracedArray, W: Array, b: Array | None) -> Array:
        """A product for each member, since the batch axis must stay first."""
        products = [self.matmul(x[:, i], W[i])[:, None] for i in range(x.dims[1])]
        y = self.concat(products, 1)
        return y if b is None else y + b

    # Reductions

    def sum(self, x: TracedArray, axis: Axis, keepdims: bool) -> TracedArray:
        return _reduced(Sum(_axes_within_rows(x, axis, "sum")), x, keepdims)

    def max(self, x: TracedArray, axis: Axis, keepdims: bool) -> TracedArray:
        axes = _axes_within_rows(x, axis, "max")
        if x.dtype == BOOL:
            return _reduced(Sum(axes), x, keepdims) > 0
        return _reduced(Max(axes), x, keepdims)

    def argmax(self, x: TracedArray) -> TracedArray:
        if _is_only_rows(x):
            raise mixes_rows("an argmax")
        return self.floats(x).apply(ArgMax(), x.dims[:-1], INT)

    # Activations

    def relu(self, x: TracedArray) -> Array:
        return element_wise(ElementWise.RELU, x) if _stays_whole(x) else super().relu(x)

    def sigmoid(self, x: TracedArray) -> Array:
        return element_wise(ElementWise.SIGMOID, x) if _stays_whole(x) else super().sigmoid(x)

    def softmax(self, x: TracedArray) -> Array:
        return self.floats(x).apply(Softmax(), x.dims) if _stays_whole(x) else super().softmax(x)

    # Noise. Its source is the tape, and each draw is an input of its own.

    def fold_in(self, seed: Any, number: int) -> Any:
        return seed

    def random_gumbel(self, like: TracedArray, source: Any) -> TracedArray:
        return _draw("random_gumbel", like, source)

    def random_normal(self, like: TracedArray, source: Any) -> TracedArray:
        return _draw("random_normal", like, source)

    def random_uniform(self, like: TracedArray, source: Any) -> TracedArray:
        return _draw("random_uniform", like, source)


def _axes_within_rows(x: TracedArray, axis: Axis, reduction: str) -> tuple[int, ...]:
    """The axes that `axis` names, of which none may be the batch axis."""
    axes = axes_of(x, axis)
    if x.batched and 0 in axes:
        raise mixes_rows(f"a {reduction} over the first axis")
    return axes


def _reduced(op: Sum | Max, x: TracedArray, keepdims: bool) -> TracedArray:
    """The sum or maximum of `x`, in float32 or int64. The node itself always keeps the axes."""
    x = as_traced(x.tape, x, FLOAT if x.dtype.kind == "f" else INT)
    kept = [1 if axis in op.axes else length for axis, length in enumerate(x.dims)]
    dropped = [length for axis, length in enumerate(x.dims) if axis not in op.axes]
    if _is_last_axis_before_a_reshape(x, op.axes):  # then that reshape is needless
        source = TracedArray(x.tape, x.node.args[0])
        x = source.apply(type(op)((source.ndim - 1,)), (*source.dims[:-1], 1))
    elif op.axes:
        x = x.apply(op, kept)
    return x.with_dims(kept if keepdims else dropped)


def _is_last_axis_before_a_reshape(x: TracedArray, axes: tuple[int, ...]) -> bool:
    """Whether `x` is a reshaped array, and `axes` names just the last axis of that array."""
    if not isinstance(x.node.op, Reshape) or len(axes) != 1:
        return False
    source = x.node.args[0]
    [axis] = axes
    return len(source.dims) > 1 and x.dims[axis] == math.prod(x.dims[axis:]) == source.dims[-1]


def _is_only_rows(x: TracedArray) -> bool:
    """Whether the last axis is the batch axis."""
    return x.batched and x.ndim == 1


def _stays_whole(x: TracedArray) -> bool:
    """Whether an activation of `x` is recorded as one node, and not as its formula.

    A softmax over the batch axis must be refused, and its formula does that.
    """
    return x.tape.whole_activations and not _is_only_rows(x)


def _draw(kind: NoiseKind, like: TracedArray, source: Any) -> TracedArray:
    """Noise in the shape of `like`. Only a signature that draws passes the tape as `source`."""
    if source is not like.tape:
        raise TraceError("it draws random numbers outside training mode")
    return TracedArray(like.tape, like.tape.draw(kind, like.node))


TRACE = Trace()
BACKENDS[TracedArray] = TRACE
BACKENDS[Tape] = TRACE  # as a source of noise
