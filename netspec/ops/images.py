"""Convolution and pooling on images of `[batch, height, width, channels]`.

`pad` is as in TensorFlow. Under VALID every window lies inside the image. Under SAME the image is
padded so that a length of n gives ceil(n / stride) windows.
"""

from netspec.ops.backends.base import Array, Pair
from netspec.support.arrays import backend_of


def conv2d(x: Array, W: Array, stride: Pair = (1, 1), pad: str = "VALID") -> Array:
    """A 2-D convolution. As in the frameworks, the filters are not flipped.

    Args:
        x: Images, `[batch, height, width, in]`.
        W: Filters, `[filter_height, filter_width, in, out]`.
        stride: The step between windows, as `(down, across)`.
        pad: "VALID" adds no padding. "SAME" pads with zeros, so that a length of n becomes
            ceil(n / stride).

    Returns:
        `[batch, new_height, new_width, out]`.
    """
    return backend_of(x, W).conv2d(x, W, stride, pad)


def conv2d_transpose(x: Array, W: Array, stride: Pair = (1, 1), pad: str = "VALID") -> Array:
    """The transposed convolution of images `x`, `[batch, height, width, in]`.

    `W` is `[filter_height, filter_width, out, in]`, and the result has `out` channels. With
    `pad="SAME"`, its height and width are those of `x` times `stride`.
    """
    return backend_of(x, W).conv2d_transpose(x, W, stride, pad)


def max_pool2d(x: Array, size: Pair, stride: Pair, pad: str = "VALID") -> Array:
    """Max pooling of images, `[batch, height, width, channels]`.

    `size` is the window's `(height, width)`. `stride` and `pad` are as for `conv2d`.
    """
    return backend_of(x).max_pool2d(x, size, stride, pad)


def avg_pool2d(x: Array, size: Pair, stride: Pair, pad: str = "VALID") -> Array:
    """Average pooling, with the arguments of `max_pool2d`. Padding is not averaged in."""
    return backend_of(x).avg_pool2d(x, size, stride, pad)
