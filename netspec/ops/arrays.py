"""The array operations. Each answers in the framework of the tensors among its arguments, or else in NumPy."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netspec.ops.backends.base import Array as Array
from netspec.ops.backends.base import Axis
from netspec.ops.backends.numpy import NUMPY
from netspec.support.arrays import BACKENDS, backend_of


def is_numpy(*arrays: Array) -> bool:
    """Whether none of the arguments is a tensor."""
    return all(BACKENDS[type(x)] is NUMPY for x in arrays)


def beside(value: Any, like: Array) -> Array:
    """A NumPy array in the form that Python's operators take beside `like`."""
    return BACKENDS[type(like)].constant(value, like)


def _named(
    operation: Callable[..., Array], name: str, doc: str, module: str = __name__
) -> Callable[..., Array]:
    operation.__name__ = operation.__qualname__ = name
    operation.__doc__, operation.__module__ = doc, module
    return operation


def unary(name: str, doc: str, module: str = __name__) -> Callable[[Array], Array]:
    on_numpy = getattr(NUMPY, name)
    return _named(
        lambda x: on_numpy(x) if type(x) is np.ndarray else getattr(BACKENDS[type(x)], name)(x),
        name,
        doc,
        module,
    )


def _binary(name: str, doc: str) -> Callable[[Array, Array], Array]:
    on_numpy = getattr(NUMPY, name)
    return _named(
        lambda x, y: (
            on_numpy if type(x) is np.ndarray is type(y) else getattr(backend_of(x, y), name)
        )(x, y),
        name,
        doc,
    )


def _reduction(name: str, doc: str) -> Callable[..., Array]:
    def operation(x: Array, axis: Axis = None, keepdims: bool = False) -> Array:
        return getattr(BACKENDS[type(x)], name)(x, axis, keepdims)

    return _named(operation, name, doc)


abs = unary("abs", "|x|.")
argmax = unary("argmax", "The index of the first largest entry along the last axis.")
cos = unary("cos", "The cosine.")
erf = unary("erf", "The error function.")
exp = unary("exp", "e to the power x.")
log = unary("log", "The natural logarithm.")
log1p = unary("log1p", "log(1 + x), exact near 0.")
shape = unary(
    "shape",
    "The length of each axis: an int, or a scalar tensor where a TensorFlow graph does not know it.",
)
sin = unary("sin", "The sine.")
sqrt = unary("sqrt", "The square root.")
square = unary("square", "x * x.")
stop_gradient = unary("stop_gradient", "`x`, as a constant for differentiation.")
zeros_like = unary("zeros_like", "Zeros in the shape and dtype of `x`.")
matmul = _binary("matmul", "The matrix product over the last two axes.")
maximum = _binary(
    "maximum", "The larger of x and y, element by element. At a tie, the gradient goes to x."
)
minimum = _binary(
    "minimum", "The smaller of x and y, element by element. At a tie, the gradient goes to x."
)
max = _reduction("max", "The largest entry along `axis`, or of all.")
mean = _reduction("mean", "The mean along `axis`, or of all.")
min = _reduction("min", "The smallest entry along `axis`, or of all.")
sum = _reduction("sum", "The sum along `axis`, or of all.")


def dense(x: Array, W: Array, b: Array | None = None) -> Array:
    """`x @ W + b`, for `x` of `[..., in]` and `W` of `[in, out]`. In a population, `W` is `[rows, in, out]`."""
    if type(x) is np.ndarray is type(W) and (b is None or type(b) is np.ndarray):
        return NUMPY.dense(x, W, b)
    backend = backend_of(x, W, b)
    return (
        backend.dense(x, W, b)
        if backend is not NUMPY
        else NUMPY.dense(np.asarray(x), np.asarray(W), b)
    )


def clip(x: Array, low: Array, high: Array) -> Array:
    """`x` held within [low, high]."""
    return minimum(maximum(x, low), high)


def where(condition: Array, x: Array, y: Array) -> Array:
    """`x` where `condition` holds, else `y`."""
    return backend_of(condition, x, y).where(condition, x, y)


def cast(x: Array, dtype: Any = "float32") -> Array:
    """`x` as another dtype."""
    return BACKENDS[type(x)].cast(x, dtype)


def one_hot(indices: Array, n: int) -> Array:
    """float32 rows of `n` along a new last axis. An index out of range gives zeros."""
    return BACKENDS[type(indices)].one_hot(indices, n)


def gather(table: Array, indices: Array) -> Array:
    """The rows of `table` at `indices`."""
    return backend_of(table, indices).gather(table, indices)


def reshape(x: Array, new_shape: Sequence[Any]) -> Array:
    """`x` in another shape, row-major."""
    return BACKENDS[type(x)].reshape(x, new_shape)


def flatten(x: Array, axes: int) -> Array:
    """`x` with its last `axes` axes joined into one."""
    if axes == 1:
        return x
    lengths, kept = shape(x), len(x.shape) - axes
    return reshape(x, (*lengths[:kept], math.prod(lengths[kept:])))


def transpose(x: Array, axes: Sequence[int]) -> Array:
    """`x` with its axes in the order given."""
    return BACKENDS[type(x)].transpose(x, axes)


def broadcast_rows(value: Array, like: Array) -> Array:
    """`value`, of `[n]`, for each row of `like`, of `[..., features]`."""
    return (
        NUMPY if type(value) is np.ndarray is type(like) else backend_of(value, like)
    ).broadcast_rows(value, like)


def concat(arrays: Sequence[Array], axis: int = -1) -> Array:
    """The arrays joined along `axis`."""
    for x in arrays:
        if type(x) is not np.ndarray:
            return backend_of(*arrays).concat(arrays, axis)
    return np.concatenate(arrays, axis)


def split(x: Array, sizes: Sequence[int]) -> list[Array]:
    """`x` cut along its last axis into pieces of these sizes."""
    return BACKENDS[type(x)].split(x, sizes)
