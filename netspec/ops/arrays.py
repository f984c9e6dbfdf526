"""The basic array operations.

Each answers in the framework of the tensors among its arguments, or else in NumPy. It finds that
framework's backend and calls the primitive of its own name there: `BACKENDS[type(x)]` is the
backend of one array, and `backend_of(x, y)` that of several.

`backend_of` is a Python call with a loop, which is slow next to a small layer's arithmetic. So the
operations that a policy uses while acting have a shortcut for when all their arrays are NumPy's.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netspec.ops.backends.base import Array as Array
from netspec.ops.backends.base import Axis, Length
from netspec.ops.backends.numpy import NUMPY
from netspec.support.arrays import BACKENDS, backend_of


def is_numpy(*arrays: Array) -> bool:
    """Whether none of the arguments is a tensor."""
    return all(BACKENDS[type(x)] is NUMPY for x in arrays)


def constant_like(value: Array, like: Array) -> Array:
    """Converts a NumPy constant so that `+`, `*` and comparisons work between it and `like`.

    PyTorch needs a tensor on the same device, and TensorFlow the same dtype.
    """
    return BACKENDS[type(like)].constant(value, like)


def cast(x: Array, dtype: Any = "float32") -> Array:
    """Converts `x` to `dtype`."""
    return BACKENDS[type(x)].cast(x, dtype)


def stop_gradient(x: Array) -> Array:
    """Returns `x`, but lets no gradient flow back through it."""
    return BACKENDS[type(x)].stop_gradient(x)


# Element by element


def abs(x: Array) -> Array:
    """|x|."""
    return BACKENDS[type(x)].abs(x)


def square(x: Array) -> Array:
    """x * x."""
    return BACKENDS[type(x)].square(x)


def sqrt(x: Array) -> Array:
    """The square root."""
    return BACKENDS[type(x)].sqrt(x)


def exp(x: Array) -> Array:
    """e to the power x."""
    return BACKENDS[type(x)].exp(x)


def log(x: Array) -> Array:
    """The natural logarithm."""
    return BACKENDS[type(x)].log(x)


def log1p(x: Array) -> Array:
    """log(1 + x), exact near 0."""
    return BACKENDS[type(x)].log1p(x)


def sin(x: Array) -> Array:
    """The sine."""
    return BACKENDS[type(x)].sin(x)


def cos(x: Array) -> Array:
    """The cosine."""
    return BACKENDS[type(x)].cos(x)


def atan(x: Array) -> Array:
    """The inverse tangent."""
    return BACKENDS[type(x)].atan(x)


def erf(x: Array) -> Array:
    """The error function."""
    return BACKENDS[type(x)].erf(x)


def maximum(x: Array, y: Array) -> Array:
    """The larger of x and y, element by element. At a tie, the gradient goes to x."""
    if type(x) is type(y) is np.ndarray:
        return np.maximum(x, y)
    return backend_of(x, y).maximum(x, y)


def minimum(x: Array, y: Array) -> Array:
    """The smaller of x and y, element by element. At a tie, the gradient goes to x."""
    if type(x) is type(y) is np.ndarray:
        return np.minimum(x, y)
    return backend_of(x, y).minimum(x, y)


def clip(x: Array, low: Array, high: Array) -> Array:
    """Clips `x` to [low, high]."""
    return minimum(maximum(x, low), high)


def where(condition: Array, x: Array, y: Array) -> Array:
    """`x` where `condition` holds, else `y`."""
    return backend_of(condition, x, y).where(condition, x, y)


# Reductions


def sum(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """The sum along `axis`, or of all entries if that is None."""
    return BACKENDS[type(x)].sum(x, axis, keepdims)


def mean(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """The mean along `axis`, or of all entries if that is None."""
    return BACKENDS[type(x)].mean(x, axis, keepdims)


def max(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """The maximum along `axis`, or of all entries if that is None."""
    return BACKENDS[type(x)].max(x, axis, keepdims)


def min(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """The minimum along `axis`, or of all entries if that is None."""
    return BACKENDS[type(x)].min(x, axis, keepdims)


def argmax(x: Array) -> Array:
    """The index of the first largest entry along the last axis."""
    return BACKENDS[type(x)].argmax(x)


# Products


def matmul(x: Array, y: Array) -> Array:
    """The matrix product over the last two axes."""
    if type(x) is type(y) is np.ndarray:
        return np.matmul(x, y)
    return backend_of(x, y).matmul(x, y)


def dense(x: Array, W: Array, b: Array | None = None) -> Array:
    """Computes `x @ W + b`, where `x` is `[..., in]`, `W` is `[in, out]` and `b` is `[out]`.

    In a population, each sample of a `[batch, in]` input has a separate matrix, so `W` is
    `[batch, in, out]`.
    """
    if type(x) is type(W) is np.ndarray and (b is None or type(b) is np.ndarray):
        return NUMPY.dense(x, W, b)
    backend = backend_of(x, W, b)
    if backend is NUMPY:  # `x` or `W` may be a list, which `NUMPY.dense` does not convert
        return NUMPY.dense(np.asarray(x), np.asarray(W), b)
    return backend.dense(x, W, b)


# Indices


def one_hot(indices: Array, n: int) -> Array:
    """One-hot vectors in float32, `[*indices.shape, n]`. An index out of range gives all zeros."""
    return BACKENDS[type(indices)].one_hot(indices, n)


def gather(table: Array, indices: Array) -> Array:
    """Looks up `indices` along the first axis of `table`, like `table[indices]` in NumPy."""
    return backend_of(table, indices).gather(table, indices)


# Shapes


def shape(x: Array) -> tuple[Length, ...]:
    """The shape of `x`. A length that is unknown in a TensorFlow graph is a scalar tensor."""
    return BACKENDS[type(x)].shape(x)


def zeros_like(x: Array) -> Array:
    """Zeros in the shape and dtype of `x`."""
    return BACKENDS[type(x)].zeros_like(x)


def reshape(x: Array, new_shape: Sequence[Length]) -> Array:
    """`x` in another shape, row-major."""
    return BACKENDS[type(x)].reshape(x, new_shape)


def flatten(x: Array, axes: int) -> Array:
    """`x` with its last `axes` axes joined into one."""
    if axes == 1:
        return x
    lengths = shape(x)
    kept = len(lengths) - axes
    return reshape(x, (*lengths[:kept], math.prod(lengths[kept:])))


def transpose(x: Array, axes: Sequence[int]) -> Array:
    """`x` with its axes in the order given."""
    return BACKENDS[type(x)].transpose(x, axes)


def swap_leading(x: Array) -> Array:
    """`x` with its first two axes swapped, as from `[batch, time, ...]` to `[time, batch, ...]`."""
    return transpose(x, (1, 0, *range(2, len(x.shape))))


def broadcast_rows(value: Array, like: Array) -> Array:
    """Repeats the vector `value`, `[n]`, to `[..., n]`, where `like` is `[..., features]`."""
    if type(value) is type(like) is np.ndarray:
        return NUMPY.broadcast_rows(value, like)
    return backend_of(value, like).broadcast_rows(value, like)


def concat(arrays: Sequence[Array], axis: int = -1) -> Array:
    """The arrays joined along `axis`."""
    for x in arrays:
        if type(x) is not np.ndarray:
            return backend_of(*arrays).concat(arrays, axis)
    return np.concatenate(arrays, axis)


def split(x: Array, sizes: Sequence[int]) -> list[Array]:
    """Splits `x` along its last axis, and returns a list of arrays with these `sizes`."""
    return BACKENDS[type(x)].split(x, sizes)
