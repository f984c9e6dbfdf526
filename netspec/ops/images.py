"""Convolution and pooling on images of `[batch, height, width, channels]`.

`pad` is as in TensorFlow. Under VALID every window lies inside the image. Under SAME the image is
padded so that a length of n gives ceil(n / stride) windows.
"""

from netspec.ops.backends.base import Array, Pair
from netspec.support.arrays import backend_of


def conv2d(x: Array, W: Array, stride: Pair = (1, 1), pad: str = "VALID") -> Array:
    """The cross-correlation of images with `W`, of `[height, width, in, out]`."""
    return backend_of(x, W).conv2d(x, W, stride, pad)


def conv2d_transpose(x: Array, W: Array, stride: Pair = (1, 1), pad: str = "VALID") -> Array:
    """The transpose of `conv2d`, with `W` of `[height, width, out, in]`."""
    return backend_of(x, W).conv2d_transpose(x, W, stride, pad)


def max_pool2d(x: Array, size: Pair, stride: Pair, pad: str = "VALID") -> Array:
    """The largest entry of each window."""
    return backend_of(x).max_pool2d(x, size, stride, pad)


def avg_pool2d(x: Array, size: Pair, stride: Pair, pad: str = "VALID") -> Array:
    """The mean of each window; padding does not count."""
    return backend_of(x).avg_pool2d(x, size, stride, pad)
