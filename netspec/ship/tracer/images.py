"""Traced convolution and pooling, on images of `[batch, height, width, channels]`.

The only primitive for images is a convolution without padding. Padding, the transposed convolution
and pooling are all built here from that, slices and concatenation, so no renderer needs them.
"""

import functools
import math
from collections.abc import Sequence

from netspec.ops.backends.base import Pair, paddings, transposed_window, windowed_length
from netspec.ops.backends.numpy import window_counts
from netspec.ship.program import FLOAT, Conv2D, ElementWise
from netspec.ship.tracer.array import (
    Operand,
    TracedArray,
    as_traced,
    broadcast,
    element_wise,
    record,
    tape_of,
)
from netspec.ship.tracer.shapes import concat, transpose
from netspec.ship.tracer.tape import TraceError, mixes_rows

_IMAGE_AXES = (1, 2)


def conv2d(images: Operand, filters: Operand, stride: Pair, pad: str) -> TracedArray:
    """Pads the images, and convolves them with filters of `[height, width, channels, count]`."""
    tape = tape_of(images, filters)
    x = as_traced(tape, images, FLOAT)
    W = as_traced(tape, filters, FLOAT)
    if W.batched:
        raise mixes_rows("a convolution")
    if x.dims[3] != W.dims[2]:
        raise TraceError(f"it convolves shape {x.shape} with shape {W.shape}")
    height = windowed_length(x.dims[1], W.dims[0], stride[0], pad)
    width = windowed_length(x.dims[2], W.dims[1], stride[1], pad)
    x = _padded(x, _IMAGE_AXES, paddings(x.dims[1:3], W.dims[:2], stride, pad))
    dims = (x.dims[0], height, width, W.dims[3])
    return record(Conv2D(tuple(stride)), [x, W], dims, FLOAT, x.batched)


def conv2d_transpose(images: Operand, filters: Operand, stride: Pair, pad: str) -> TracedArray:
    """A convolution, by the mirrored filters, of the images with zeros between their pixels."""
    x = as_traced(tape_of(images, filters), images, FLOAT)
    (height, width), (top, left) = transposed_window(x, filters, stride, pad)
    filter_height, filter_width = filters.shape[:2]
    margins = [(filter_height - 1, filter_height), (filter_width - 1, filter_width)]
    spread = _padded(_spread_out(x, stride), _IMAGE_AXES, margins)
    bottom = top + height + filter_height - 1
    right = left + width + filter_width - 1
    spread = spread[:, top:bottom, left:right]
    mirrored = transpose(filters[::-1, ::-1], (0, 1, 3, 2))
    return conv2d(spread, mirrored, (1, 1), "VALID")


def max_pool2d(x: TracedArray, size: Pair, stride: Pair, pad: str) -> TracedArray:
    return _pooled(ElementWise.MAXIMUM, -math.inf, x, size, stride, pad)


def avg_pool2d(x: TracedArray, size: Pair, stride: Pair, pad: str) -> TracedArray:
    """Each window's mean over the image's own pixels, so padding does not count."""
    sums = _pooled(ElementWise.ADD, 0.0, x, size, stride, pad)
    return sums / window_counts(x, size, stride, pad)


def _pooled(
    combine: ElementWise, fill: float, x: TracedArray, size: Pair, stride: Pair, pad: str
) -> TracedArray:
    """Combines each window's pixels, first down the height and then across the width.

    Along an axis, one strided slice holds the first pixel of every window, the next holds the
    second, and so on. Combining those slices entry by entry pools all the windows at once.
    """
    x = _padded(x, _IMAGE_AXES, paddings(x.dims[1:3], size, stride, pad), fill)
    for axis, window, step in zip(_IMAGE_AXES, size, stride, strict=True):
        starts = x.dims[axis] - window + 1
        earlier_axes = (slice(None),) * axis
        slices = (x[(*earlier_axes, slice(i, starts + i, step))] for i in range(window))
        x = functools.reduce(functools.partial(element_wise, combine), slices)
    return x


def _spread_out(x: TracedArray, stride: Pair) -> TracedArray:
    """The images with `stride - 1` zeros after each pixel, in both directions."""
    batch, height, width, channels = x.dims
    gaps = [(0, step - 1) for step in stride]
    blocks = _padded(x[:, :, None, :, None], (2, 4), gaps)
    return blocks.with_dims((batch, height * stride[0], width * stride[1], channels))


def _padded(x: TracedArray, axes: Pair, widths: Sequence[Pair], fill: float = 0.0) -> TracedArray:
    """`x` with `fill` around it. `widths` gives how much goes before and after on each axis."""
    for axis, (before, after) in zip(axes, widths, strict=True):
        parts = [_border(x, axis, before, fill), x, _border(x, axis, after, fill)]
        x = concat([part for part in parts if part.size], axis)
    return x


def _border(x: TracedArray, axis: int, width: int, fill: float) -> TracedArray:
    """An array of `fill` in the shape of `x`, but `width` long on `axis`."""
    dims = (*x.dims[:axis], width, *x.dims[axis + 1 :])
    return broadcast(as_traced(x.tape, fill, FLOAT), dims, x.batched)
