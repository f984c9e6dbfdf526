"""NumPy's backend, in which policies act.

Acting runs small layers, where one call into NumPy costs more than its arithmetic. So the forms
here make as few calls and conversions as they can.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from netspec.ops.backends.base import (
    Array,
    Axis,
    Backend,
    Pair,
    Primitive,
    Source,
    paddings,
    transposed_window,
    windowed_length,
)
from netspec.support.arrays import as_floats, to_generator

# These are arrays because NumPy would convert a Python number at each call.
_ZERO = np.array(0, np.float32)
_HALF = np.array(0.5, np.float32)
_FLOAT32 = np.dtype(np.float32)

_PATCH_ENTRIES = 1 << 21  # the most that a convolution copies at a time, to bound memory
_WINDOW_AXES = (3, 4)  # a window's height and width, in what `_windows` gives

# Abramowitz and Stegun 7.1.26, highest power first.
_ERF_SERIES = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


class NumPy(Backend):
    name = "NumPy"
    differentiates = False

    floats = staticmethod(as_floats)
    cast = staticmethod(np.asarray)
    abs = staticmethod(np.abs)
    atan = staticmethod(np.arctan)
    cos = staticmethod(np.cos)
    exp = staticmethod(np.exp)
    log = staticmethod(np.log)
    log1p = staticmethod(np.log1p)
    round = staticmethod(np.rint)
    sin = staticmethod(np.sin)
    sqrt = staticmethod(np.sqrt)
    square: Primitive = staticmethod(np.square)
    tanh = staticmethod(np.tanh)
    maximum = staticmethod(np.maximum)
    minimum: Primitive = staticmethod(np.minimum)
    where = staticmethod(np.where)
    matmul = staticmethod(np.matmul)
    broadcast_to = staticmethod(np.broadcast_to)
    concat = staticmethod(np.concatenate)
    reshape = staticmethod(np.reshape)
    shape: Primitive = staticmethod(np.shape)
    transpose = staticmethod(np.transpose)
    zeros_like: Primitive = staticmethod(np.zeros_like)

    def owned(self, x: Array) -> Array:
        return np.array(x, order="C")

    def holds(self, condition: Array) -> bool:
        return bool(condition.all())

    def stop_gradient(self, x: Array) -> Array:
        return x

    def sum(self, x: Array, axis: Axis, keepdims: bool) -> Array:
        return np.asarray(x).sum(axis, keepdims=keepdims)

    def mean(self, x: Array, axis: Axis, keepdims: bool) -> Array:
        return np.asarray(x).mean(axis, keepdims=keepdims)

    def max(self, x: Array, axis: Axis, keepdims: bool) -> Array:
        return np.asarray(x).max(axis, keepdims=keepdims)

    def min(self, x: Array, axis: Axis, keepdims: bool) -> Array:
        return np.asarray(x).min(axis, keepdims=keepdims)

    def argmax(self, x: Array) -> Array:
        return np.asarray(x).argmax(-1)

    def erf(self, x: Array) -> Array:
        """A series within 1.5e-7. NumPy has no erf, and importing scipy's takes 0.2 s."""
        wide = np.asarray(x, np.float64)
        t = 1 / (1 + 0.3275911 * np.abs(wide))
        series = t * _ERF_SERIES[0]
        for coefficient in _ERF_SERIES[1:]:
            series = t * (coefficient + series)
        magnitude = 1 - series * np.exp(-wide * wide)
        return np.where(wide < 0, -magnitude, magnitude).astype(np.result_type(x, np.float32))

    def dense(self, x: Array, W: Array, b: Array | None) -> Array:
        if x.ndim == 1 or x.ndim == W.ndim:  # one row or a batch, for which `dot` is the quickest
            y = x.dot(W)
        elif W.ndim == 2:  # more leading axes
            y = x @ W
        else:  # a population: each row has a matrix of its own
            y = (x[:, None] @ W)[:, 0]
        if b is not None:
            y += b
        return y

    def gather(self, table: Array, indices: Array) -> Array:
        return table[np.asarray(indices, np.intp)]

    def one_hot(self, indices: Array, n: int) -> Array:
        return super().one_hot(np.asarray(indices), n)

    def broadcast_rows(self, value: Array, like: Array) -> Array:
        if like.ndim == 1:  # one row, with no batch axis
            return value
        rows = np.empty(like.shape[:-1] + value.shape[-1:], value.dtype)
        rows[...] = value
        return rows

    def split(self, x: Array, sizes: Sequence[int]) -> list[Array]:
        pieces = []
        start = 0
        for size in sizes:
            pieces.append(x[..., start : start + size])
            start += size
        return pieces

    def relu(self, x: Array) -> Array:
        return np.maximum(x, _ZERO)

    def sigmoid(self, x: Array) -> Array:
        return np.tanh(x * _HALF) * _HALF + _HALF

    def softplus(self, x: Array) -> Array:
        return np.maximum(x, _ZERO) + np.log1p(np.exp(-np.abs(x)))

    def elu(self, x: Array) -> Array:
        return np.maximum(x, np.expm1(np.minimum(x, _ZERO)))  # exp(x) - 1 is never below x

    def softmax(self, x: Array) -> Array:
        weights = np.exp(x - np.maximum.reduce(x, -1, keepdims=True))
        return weights / np.add.reduce(weights, -1, keepdims=True)

    # `to_generator` takes a generator too. Testing for one first saves that call at each action.

    def random_normal(self, like: Array, source: Source) -> Array:
        generator = source if type(source) is np.random.Generator else to_generator(source)
        return generator.standard_normal(like.shape, _FLOAT32)

    def random_uniform(self, like: Array, source: Source) -> Array:
        generator = source if type(source) is np.random.Generator else to_generator(source)
        return generator.random(like.shape, _FLOAT32)

    def random_gumbel(self, like: Array, source: Source) -> Array:
        generator = source if type(source) is np.random.Generator else to_generator(source)
        return generator.gumbel(size=like.shape)

    def conv2d(self, x: Array, W: Array, stride: Pair, pad: str) -> Array:
        """Copies each window into a row of a matrix, and multiplies by the filters (im2col)."""
        windows = _windows(x, W.shape[:2], stride, pad)
        images, rows, columns = windows.shape[:3]
        filters = W.reshape(-1, W.shape[3])
        window_size, num_filters = filters.shape
        y = np.empty((images, rows, columns, num_filters), np.result_type(x, W))
        images_per_chunk = max(1, _PATCH_ENTRIES // (rows * columns * window_size))
        for first in range(0, images, images_per_chunk):
            chunk = slice(first, first + images_per_chunk)
            patches = windows[chunk].reshape(-1, window_size)
            np.dot(patches, filters, out=y[chunk].reshape(-1, num_filters))
        return y

    def conv2d_transpose(self, x: Array, W: Array, stride: Pair, pad: str) -> Array:
        """For each position in the filter, adds its share of all pixels to a canvas; then crops."""
        (height, width), (top, left) = transposed_window(x, W, stride, pad)
        rows = x.shape[1] * stride[0]
        columns = x.shape[2] * stride[1]
        canvas_shape = (len(x), rows + W.shape[0], columns + W.shape[1], W.shape[2])
        canvas = np.zeros(canvas_shape, np.result_type(x, W))
        for i, j in np.ndindex(*W.shape[:2]):
            share = np.tensordot(x, W[i, j], (3, 1))  # sums over the input's channels
            canvas[:, i : i + rows : stride[0], j : j + columns : stride[1]] += share
        return canvas[:, top : top + height, left : left + width]

    def max_pool2d(self, x: Array, size: Pair, stride: Pair, pad: str) -> Array:
        return _windows(x, size, stride, pad, fill=-np.inf).max(_WINDOW_AXES)

    def avg_pool2d(self, x: Array, size: Pair, stride: Pair, pad: str) -> Array:
        sums = _windows(x, size, stride, pad).sum(_WINDOW_AXES)
        return sums / window_counts(x, size, stride, pad)


def window_counts(x: Array, size: Pair, stride: Pair, pad: str) -> Array:
    """How many entries of each window are not padding, as `[1, rows, columns, 1]`."""
    ones = np.ones((1, *x.shape[1:3], 1), np.float32)
    return _windows(ones, size, stride, pad).sum(_WINDOW_AXES)


def _windows(x: Array, size: Pair, stride: Pair, pad: str, fill: float = 0.0) -> Array:
    """Every window of the images, padded with `fill`, as `[batch, rows, columns, *size, channels]`.

    It is a view in which the windows overlap, so it copies nothing.
    """
    images, height, width, channels = x.shape
    rows = windowed_length(height, size[0], stride[0], pad)
    columns = windowed_length(width, size[1], stride[1], pad)
    padding = paddings((height, width), size, stride, pad)
    if padding != [(0, 0), (0, 0)]:
        x = np.pad(x, [(0, 0), *padding, (0, 0)], constant_values=fill)
    next_image, down, right, next_channel = x.strides
    strides = (next_image, down * stride[0], right * stride[1], down, right, next_channel)
    return as_strided(x, (images, rows, columns, *size, channels), strides, writeable=False)


BACKEND = NUMPY = NumPy()
