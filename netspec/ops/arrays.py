"""The array operations. Each gives NumPy for NumPy arguments, and a tensor if any argument is a tensor."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from netspec.core.imports import tf

Array = Any
"""A NumPy array or a TensorFlow tensor."""

Axis = int | tuple[int, ...] | None

NUMPY: Any = (np.ndarray, np.generic, float, int, list)


def is_numpy(*arrays: Array) -> bool:
    """Whether none of the arguments is a tensor."""
    return all(isinstance(x, NUMPY) for x in arrays)


def to_tensor(x: Any) -> Array:
    """A float32 tensor from a tensor, an array or nested lists."""
    return (
        tf.cast(x, tf.float32)
        if tf.is_tensor(x)
        else tf.cast(tf.convert_to_tensor(x, dtype_hint=tf.float32), tf.float32)
    )


def copy(x: Array) -> Array:
    return x.copy() if isinstance(x, np.ndarray) else x


def _unary(name: str, on_numpy: Callable[[Array], Array], doc: str) -> Callable[[Array], Array]:
    def operation(x: Array) -> Array:
        return on_numpy(x) if isinstance(x, NUMPY) else getattr(tf.math, name)(x)

    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = doc
    return operation


def _binary(name: str, on_numpy: Callable[[Array, Array], Array], doc: str) -> Callable[[Array, Array], Array]:
    def operation(x: Array, y: Array) -> Array:
        return on_numpy(x, y) if isinstance(x, NUMPY) and isinstance(y, NUMPY) else getattr(tf, name)(x, y)

    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = doc
    return operation


def _reduction(name: str, doc: str) -> Callable[..., Array]:
    def operation(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
        if isinstance(x, NUMPY):
            return getattr(np.asarray(x), name)(axis, keepdims=keepdims)
        return getattr(tf, "reduce_" + name)(x, axis, keepdims)

    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = doc
    return operation


def _erf(x: Array) -> Array:
    """Abramowitz and Stegun 7.1.26, within 1.5e-7. NumPy has no erf, and importing scipy's takes 0.2 s."""
    wide = np.asarray(x, np.float64)
    t = 1 / (1 + 0.3275911 * np.abs(wide))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return np.copysign(1 - series * np.exp(-wide * wide), wide).astype(np.result_type(x, np.float32))


abs = _unary("abs", np.abs, "|x|.")
cos = _unary("cos", np.cos, "The cosine.")
erf = _unary("erf", _erf, "The error function.")
exp = _unary("exp", np.exp, "e to the power x.")
log = _unary("log", np.log, "The natural logarithm.")
log1p = _unary("log1p", np.log1p, "log(1 + x), exact near 0.")
sin = _unary("sin", np.sin, "The sine.")
sqrt = _unary("sqrt", np.sqrt, "The square root.")
square = _unary("square", np.square, "x * x.")
matmul = _binary("matmul", np.matmul, "The matrix product over the last two axes.")
maximum = _binary("maximum", np.maximum, "The larger of x and y, element by element.")
minimum = _binary("minimum", np.minimum, "The smaller of x and y, element by element.")
max = _reduction("max", "The largest entry along `axis`, or of all.")
mean = _reduction("mean", "The mean along `axis`, or of all.")
min = _reduction("min", "The smallest entry along `axis`, or of all.")
sum = _reduction("sum", "The sum along `axis`, or of all.")


def dense(x: Array, W: Array, b: Array | None = None) -> Array:
    """`x @ W + b`, for `x` of `[..., in]` and `W` of `[in, out]`. In a population, `W` is `[rows, in, out]`."""
    if isinstance(x, ndarray) and isinstance(W, ndarray):
        y = x.dot(W) if x.ndim == 1 or x.ndim == W.ndim else x @ W if W.ndim == 2 else (x[:, None] @ W)[:, 0]
        if b is not None:
            y += b
        return y
    y = tf.matmul(x, W)
    return y if b is None else tf.nn.bias_add(y, b)  # a fifth faster than `+`, which broadcasts in general


def clip(x: Array, low: Array, high: Array) -> Array:
    """`x` held within [low, high]."""
    return minimum(maximum(x, low), high)


def where(condition: Array, x: Array, y: Array) -> Array:
    """`x` where `condition` holds, else `y`."""
    return np.where(condition, x, y) if is_numpy(condition, x, y) else tf.where(condition, x, y)


def cast(x: Array, dtype: Any = "float32") -> Array:
    """`x` as another dtype."""
    return np.asarray(x, dtype) if isinstance(x, NUMPY) else tf.cast(x, dtype)


def stop_gradient(x: Array) -> Array:
    """`x`, as a constant for differentiation."""
    return x if isinstance(x, NUMPY) else tf.stop_gradient(x)


def zeros_like(x: Array) -> Array:
    """Zeros in the shape and dtype of `x`."""
    return np.zeros_like(x) if isinstance(x, NUMPY) else tf.zeros_like(x)


def argmax(x: Array) -> Array:
    """The index of the first largest entry along the last axis."""
    return np.asarray(x).argmax(-1) if isinstance(x, NUMPY) else tf.argmax(x, -1)


def one_hot(indices: Array, n: int) -> Array:
    """float32 rows of `n` along a new last axis. An index out of range gives zeros."""
    if isinstance(indices, NUMPY):
        return (np.asarray(indices)[..., None] == np.arange(n)).astype(np.float32)
    return tf.one_hot(tf.cast(indices, tf.int64), n)


def gather(table: Array, indices: Array) -> Array:
    """The rows of `table` at `indices`."""
    if is_numpy(table, indices):
        return table[np.asarray(indices, np.intp)]
    # Reshaping makes the gradient dense, as second derivatives and Keras's optimizers want it.
    return tf.gather(tf.reshape(table, tf.shape(table)), tf.cast(indices, tf.int64))


def shape(x: Array) -> tuple[Any, ...]:
    """The length of each axis: an int, or a scalar tensor where a trace does not know it."""
    if isinstance(x, NUMPY):
        return np.shape(x)
    return tuple(tf.shape(x)[axis] if n is None else n for axis, n in enumerate(x.shape))


def reshape(x: Array, new_shape: Sequence[Any]) -> Array:
    """`x` in another shape, row-major."""
    return np.reshape(x, new_shape) if isinstance(x, NUMPY) else tf.reshape(x, new_shape)


def flatten(x: Array, axes: int) -> Array:
    """`x` with its last `axes` axes joined into one."""
    if axes == 1:
        return x
    lengths, kept = shape(x), len(x.shape) - axes
    return reshape(x, (*lengths[:kept], math.prod(lengths[kept:])))


def transpose(x: Array, axes: Sequence[int]) -> Array:
    """`x` with its axes in the order given."""
    return np.transpose(x, axes) if isinstance(x, NUMPY) else tf.transpose(x, axes)


def broadcast_rows(value: Array, like: Array) -> Array:
    """`value`, of `[n]`, for each row of `like`, of `[..., features]`."""
    if isinstance(value, ndarray) and isinstance(like, ndarray):
        if like.ndim == 1:
            return value
        rows = np.empty(like.shape[:-1] + value.shape[-1:], value.dtype)
        rows[...] = value
        return rows
    return tf.broadcast_to(value, (*shape(like)[:-1], value.shape[-1]))


def concat(arrays: Sequence[Array], axis: int = -1) -> Array:
    """The arrays joined along `axis`."""
    for x in arrays:
        if not isinstance(x, NUMPY):
            return tf.concat(list(arrays), axis)
    return np.concatenate(arrays, axis)


def split(x: Array, sizes: Sequence[int]) -> list[Array]:
    """`x` cut along its last axis into pieces of these sizes."""
    if not isinstance(x, np.ndarray):
        return tf.split(x, list(sizes), -1)
    pieces, start = [], 0
    for size in sizes:
        pieces.append(x[..., start : start + size])
        start += size
    return pieces
