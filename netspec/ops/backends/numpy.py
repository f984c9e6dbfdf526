"""NumPy, which acts. Its forms spare every call and conversion that they can."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from netspec.ops.backends.base import (
    Array,
    Backend,
    Pair,
    paddings,
    transposed_window,
    windowed_length,
)
from netspec.support.arrays import as_floats, to_generator

# As arrays, because NumPy converts a Python number at each call, which takes longer than a small layer's arithmetic.
_ZERO, _HALF = np.array(0, np.float32), np.array(0.5, np.float32)
_FLOAT32 = np.dtype(np.float32)
_PATCH_ENTRIES = 1 << 21  # a large batch is unfolded a few images at a time, to bound memory


def _reduction(name: str) -> Any:
    return lambda self, x, axis, keepdims: getattr(np.asarray(x), name)(axis, keepdims=keepdims)


class NumPy(Backend):
    name, differentiates = "NumPy", False

    def __init__(self) -> None:
        names = "abs broadcast_to cos exp log log1p matmul maximum minimum reshape shape sin sqrt square tanh transpose"
        vars(self).update(
            {name: getattr(np, name) for name in [*names.split(), "where", "zeros_like"]}
        )
        self.floats, self.cast, self.concat, self.round = (
            as_floats,
            np.asarray,
            np.concatenate,
            np.rint,
        )

    max, mean, min, sum = map(_reduction, ("max", "mean", "min", "sum"))

    def owned(self, x: Array) -> Array:
        return np.array(x, order="C")

    def holds(self, condition: Array) -> bool:
        return bool(condition.all())

    def stop_gradient(self, x: Array) -> Array:
        return x

    def argmax(self, x: Array) -> Array:
        return np.asarray(x).argmax(-1)

    def erf(self, x: Array) -> Array:
        """Abramowitz and Stegun 7.1.26, within 1.5e-7. NumPy has no erf, and importing scipy's takes 0.2 s."""
        wide = np.asarray(x, np.float64)
        t = 1 / (1 + 0.3275911 * np.abs(wide))
        series = t * (
            0.254829592
            + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)))
        )
        magnitude = 1 - series * np.exp(-wide * wide)
        return np.where(wide < 0, -magnitude, magnitude).astype(np.result_type(x, np.float32))

    def dense(self, x: Array, W: Array, b: Array | None) -> Array:
        y = (
            x.dot(W)
            if x.ndim == 1 or x.ndim == W.ndim
            else x @ W
            if W.ndim == 2
            else (x[:, None] @ W)[:, 0]
        )
        if b is not None:
            y += b
        return y

    def gather(self, table: Array, indices: Array) -> Array:
        return table[np.asarray(indices, np.intp)]

    def one_hot(self, indices: Array, n: int) -> Array:
        return super().one_hot(np.asarray(indices), n)

    def broadcast_rows(self, value: Array, like: Array) -> Array:
        if like.ndim == 1:
            return value
        rows = np.empty(like.shape[:-1] + value.shape[-1:], value.dtype)
        rows[...] = value
        return rows

    def split(self, x: Array, sizes: Sequence[int]) -> list[Array]:
        pieces, start = [], 0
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
        return np.maximum(x, np.expm1(np.minimum(x, _ZERO)))

    def softmax(self, x: Array) -> Array:
        weights = np.exp(x - np.maximum.reduce(x, -1, keepdims=True))
        return weights / np.add.reduce(weights, -1, keepdims=True)

    def random_normal(self, like: Array, source: Any) -> Array:
        generator = (
            source if type(source) is np.random.Generator else to_generator(source)
        )  # spares acting a call
        return generator.standard_normal(like.shape, _FLOAT32)

    def random_uniform(self, like: Array, source: Any) -> Array:
        return _generator(source).random(like.shape, _FLOAT32)

    def random_gumbel(self, like: Array, source: Any) -> Array:
        return _generator(source).gumbel(size=like.shape)

    def conv2d(self, x: Array, W: Array, stride: Pair, pad: str) -> Array:
        windows, matrix = _windows(x, W.shape[:2], stride, pad), W.reshape(-1, W.shape[3])
        y = np.empty((*windows.shape[:3], W.shape[3]), np.result_type(x, W))
        step = max(1, _PATCH_ENTRIES // (y.shape[1] * y.shape[2] * len(matrix)))
        for i in range(0, len(x), step):
            np.dot(
                windows[i : i + step].reshape(-1, len(matrix)),
                matrix,
                out=y[i : i + step].reshape(-1, W.shape[3]),
            )
        return y

    def conv2d_transpose(self, x: Array, W: Array, stride: Pair, pad: str) -> Array:
        (height, width), (top, left) = transposed_window(x, W, stride, pad)
        rows, columns = x.shape[1] * stride[0], x.shape[2] * stride[1]
        canvas = np.zeros(
            (len(x), rows + W.shape[0], columns + W.shape[1], W.shape[2]), np.result_type(x, W)
        )
        for i, j in np.ndindex(*W.shape[:2]):
            canvas[:, i : i + rows : stride[0], j : j + columns : stride[1]] += np.tensordot(
                x, W[i, j], (3, 1)
            )
        return canvas[:, top : top + height, left : left + width]

    def max_pool2d(self, x: Array, size: Pair, stride: Pair, pad: str) -> Array:
        return _windows(x, size, stride, pad, -np.inf).max((3, 4))

    def avg_pool2d(self, x: Array, size: Pair, stride: Pair, pad: str) -> Array:
        return _windows(x, size, stride, pad).sum((3, 4)) / window_counts(x, size, stride, pad)


def window_counts(x: Array, size: Pair, stride: Pair, pad: str) -> Any:
    """How many of the image's own entries each window holds, as `[1, rows, columns, 1]`."""
    return _windows(np.ones((1, *x.shape[1:3], 1), np.float32), size, stride, pad).sum((3, 4))


def _generator(source: Any) -> Any:
    return source if type(source) is np.random.Generator else to_generator(source)


def _windows(x: Array, size: Pair, stride: Pair, pad: str, fill: float = 0.0) -> Array:
    """A view of `[batch, rows, columns, *size, channels]`."""
    counts = [
        windowed_length(n, k, s, pad) for n, k, s in zip(x.shape[1:3], size, stride, strict=True)
    ]
    if (padding := paddings(x.shape[1:3], size, stride, pad)) != [(0, 0), (0, 0)]:
        x = np.pad(x, [(0, 0), *padding, (0, 0)], constant_values=fill)
    image, row, column, channel = x.strides
    strides = image, row * stride[0], column * stride[1], row, column, channel
    return as_strided(x, (len(x), *counts, *size, x.shape[3]), strides, writeable=False)


BACKEND = NUMPY = NumPy()
