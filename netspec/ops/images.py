"""Convolution and pooling on `[batch, height, width, channels]`, with SAME and VALID as TensorFlow defines them."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from netspec.core.imports import tf
from netspec.ops.arrays import Array, is_numpy, shape

Pair = tuple[int, int]

_PATCH_ENTRIES = 1 << 21  # a large batch is unfolded a few images at a time, to bound memory


def windowed_length(length: int, size: int, stride: int, pad: str) -> int:
    """How many windows fit along an axis; 0 or less if none does."""
    return -(-(length if pad == "SAME" else length - size + 1) // stride)


def transposed_length(length: int, size: int, stride: int, pad: str) -> int:
    return length * stride + (0 if pad == "SAME" else max(size - stride, 0))


def _padding(length: int, size: int, stride: int, pad: str) -> Pair:
    total = max((windowed_length(length, size, stride, pad) - 1) * stride + size - length, 0)
    return total // 2, total - total // 2


def _windows(x: Array, size: Pair, stride: Pair, pad: str, fill: float = 0.0) -> Array:
    """A view of `[batch, rows, columns, *size, channels]`."""
    axes = list(zip(x.shape[1:3], size, stride, strict=True))
    counts, padding = [windowed_length(*axis, pad) for axis in axes], [_padding(*axis, pad) for axis in axes]
    if padding != [(0, 0), (0, 0)]:
        x = np.pad(x, [(0, 0), *padding, (0, 0)], constant_values=fill)
    image, row, column, channel = x.strides
    strides = image, row * stride[0], column * stride[1], row, column, channel
    return as_strided(x, (len(x), *counts, *size, x.shape[3]), strides, writeable=False)


def conv2d(x: Array, W: Array, stride: Pair = (1, 1), pad: str = "VALID") -> Array:
    """The cross-correlation of images with `W`, of `[height, width, in, out]`."""
    if not is_numpy(x, W):
        return tf.nn.conv2d(x, W, [1, *stride, 1], pad)
    windows, matrix = _windows(x, W.shape[:2], stride, pad), W.reshape(-1, W.shape[3])
    y = np.empty((*windows.shape[:3], W.shape[3]), np.result_type(x, W))
    step = max(1, _PATCH_ENTRIES // (y.shape[1] * y.shape[2] * len(matrix)))
    for i in range(0, len(x), step):
        np.dot(windows[i : i + step].reshape(-1, len(matrix)), matrix, out=y[i : i + step].reshape(-1, W.shape[3]))
    return y


def conv2d_transpose(x: Array, W: Array, stride: Pair = (1, 1), pad: str = "VALID") -> Array:
    """The transpose of `conv2d`, with `W` of `[height, width, out, in]`."""
    (batch, height, width, _), size, channels = shape(x), tuple(W.shape[:2]), W.shape[2]
    lengths = [transposed_length(*axis, pad) for axis in zip((height, width), size, stride, strict=True)]
    if not is_numpy(x, W):
        y = tf.nn.conv2d_transpose(x, W, (batch, *lengths, channels), [1, *stride, 1], pad)
        return tf.ensure_shape(y, (x.shape[0], *lengths, channels))
    top, left = (_padding(*axis, pad)[0] for axis in zip(lengths, size, stride, strict=True))
    rows, columns = height * stride[0], width * stride[1]
    canvas = np.zeros((batch, rows + size[0], columns + size[1], channels), np.result_type(x, W))
    for i, j in np.ndindex(*size):
        canvas[:, i : i + rows : stride[0], j : j + columns : stride[1]] += np.tensordot(x, W[i, j], (3, 1))
    return canvas[:, top : top + lengths[0], left : left + lengths[1]]


def max_pool2d(x: Array, size: Pair, stride: Pair, pad: str = "VALID") -> Array:
    """The largest entry of each window."""
    if not is_numpy(x):
        return tf.nn.max_pool2d(x, [1, *size, 1], [1, *stride, 1], pad)
    return _windows(x, size, stride, pad, -np.inf).max((3, 4))


def avg_pool2d(x: Array, size: Pair, stride: Pair, pad: str = "VALID") -> Array:
    """The mean of each window; padding does not count."""
    if not is_numpy(x):
        return tf.nn.avg_pool2d(x, [1, *size, 1], [1, *stride, 1], pad)
    ones = np.ones((1, *x.shape[1:3], 1), x.dtype)
    return _windows(x, size, stride, pad).sum((3, 4)) / _windows(ones, size, stride, pad).sum((3, 4))
