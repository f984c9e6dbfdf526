"""Layers on images, `[batch, height, width, channels]`, and on signals.

An input with no channel axis has one channel.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from netspec import ops
from netspec.core.errors import expected
from netspec.core.kinds import (
    COUNT,
    SIZE,
    Forwarded,
    Kind,
    Nonlinearity,
    Positive,
    Size,
    each,
    is_list,
    one_of,
    tuple_of,
)
from netspec.core.registry import register
from netspec.layers.affine import AffineLayer
from netspec.layers.base import Incoming, Layer, Params
from netspec.layers.initializers import XAVIER, ZEROS, Init
from netspec.ops import Array
from netspec.ops.backends.base import transposed_length, windowed_length


def _to_pair(value: Any) -> tuple[int, int]:
    """A height and a width, from both or from one size for both."""
    sizes = tuple_of(SIZE).convert(value)
    if len(sizes) not in (1, 2):
        raise expected("a size, or a height and a width", value)
    return sizes[0], sizes[-1]


def _to_padding(value: Any) -> str | int | list[Any]:
    """SAME, VALID, a width for all sides, or for each axis a width or a list of two."""
    if isinstance(value, str) and value.strip().isalpha():
        return PAD.convert(value)
    if not is_list(value):
        return COUNT.convert(value)
    return [list(widths) for widths in each(tuple_of(COUNT, 1).convert, value)]


PAIR = Kind(_to_pair, tuple_of(SIZE).schema)
PAD = one_of("SAME", "VALID")
Pair = Annotated[Any, PAIR]
Pad = Annotated[str, PAD]
_PADDING = Kind(_to_padding, {"anyOf": [PAD.schema, COUNT.schema, {"type": "array"}]})
Padding = Annotated[Any, _PADDING]


class _Image(NamedTuple):
    """The shape of one image."""

    height: int
    width: int
    channels: int


def _input_image(layer: Layer) -> _Image:
    """The shape of the layer's input images. Raises if its input is something else."""
    shape = layer.input_shape
    if len(shape) not in (3, 4):
        raise layer.error(f"expected images, (None, height, width, channels), found {shape}")
    return _Image(shape[1], shape[2], shape[3] if len(shape) == 4 else 1)


def _with_channels(images: Array) -> Array:
    """A batch of images, with a channel axis of length 1 if it has none."""
    return images if len(images.shape) == 4 else images[..., None]


def _count_windows(layer: Layer, image: _Image, size: Pair, stride: Pair, pad: str) -> Pair:
    """How many windows fit down and across the image. Raises if none does."""
    rows = windowed_length(image.height, size[0], stride[0], pad)
    columns = windowed_length(image.width, size[1], stride[1], pad)
    if rows < 1 or columns < 1:
        raise layer.error(
            f"a window of {tuple(size)} does not fit in the input's shape, {layer.input_shape}"
        )
    return rows, columns


class _Sweep(NamedTuple):
    """How a convolution's filter moves over an image.

    Attributes:
        pad: SAME or VALID, which applies after the `margins`.
        margins: How many zeros are put before and after each of the two axes.
    """

    stride: Pair
    dilation: Pair
    pad: str
    margins: Sequence[Pair]

    @staticmethod
    def of(layer: Layer, stride: Pair, dilation: Pair, pad: Padding, axes: int) -> "_Sweep":
        """Reads the option `pad` of a layer that convolves along the last 1 or 2 `axes`."""
        if isinstance(pad, str):
            return _Sweep(stride, dilation, pad, [(0, 0), (0, 0)])
        by_axis = [[pad]] * axes if isinstance(pad, int) else pad
        if len(by_axis) != axes or any(len(widths) > 2 for widths in by_axis):
            raise layer.error(
                f"expected a pad with a width, or a list of two, for each of {axes} axes; "
                f"found {pad}"
            )
        margins = [(widths[0], widths[-1]) for widths in by_axis]
        return _Sweep(stride, dilation, "VALID", [(0, 0), *margins][-2:])

    def count_windows(self, layer: Layer, image: _Image, size: Pair) -> Pair:
        """How many windows fit down and across the image. Raises if none does."""
        down, across = map(sum, self.margins)
        padded = _Image(image.height + down, image.width + across, image.channels)
        reach = [(n - 1) * gap + 1 for n, gap in zip(size, self.dilation, strict=True)]
        return _count_windows(layer, padded, reach, self.stride, self.pad)

    def convolve(self, images: Array, W: Array) -> Array:
        for axis in (0, 1):
            images = _with_zeros(images, axis + 1, *self.margins[axis])
            W = _dilated(W, axis, self.dilation[axis])
        return ops.conv2d(images, W, self.stride, self.pad)


def _with_zeros(x: Array, axis: int, before: int, after: int) -> Array:
    """`x` with that many zeros before and after its entries along `axis`."""
    if not before and not after:
        return x
    zeros = ops.zeros_like(x[(*[slice(None)] * axis, slice(1))])
    return ops.concat([*[zeros] * before, x, *[zeros] * after], axis)


def _dilated(W: Array, axis: int, dilation: int) -> Array:
    """The filters with `dilation - 1` zeros between each two entries along `axis`."""
    if dilation == 1:
        return W
    before, (length, *after) = W.shape[:axis], W.shape[axis:]
    apart = _with_zeros(ops.reshape(W, (*before, length, 1, *after)), axis + 1, 0, dilation - 1)
    joined = ops.reshape(apart, (*before, length * dilation, *after))
    return joined[(*[slice(None)] * axis, slice((length - 1) * dilation + 1))]


@register("conv2d")
class Conv2DLayer(AffineLayer):
    """A 2-D convolution of images, `[batch, height, width, channels]`.

    The output has `num_filters` channels, and `W` is `[*filter_size, channels, num_filters]`. An
    input with no channel axis counts as one channel.

    Args:
        filter_size: A number, or `(height, width)`. So are `stride` and `dilation`.
        pad: "SAME" or "VALID", as in TensorFlow, or how many zeros to add on every side. A list has
            an entry for each axis: a number or `[before, after]`, as in `[1, [0, 2]]`.
        dilation: The distance between the pixels that the filter reads.
    """

    def __init__(
        self,
        incoming: Incoming,
        num_filters: Size,
        filter_size: Pair,
        stride: Pair = (1, 1),
        pad: Padding = "VALID",
        *,
        dilation: Pair = (1, 1),
        nonlinearity: Nonlinearity | None = None,
        W: Init = XAVIER,
        b: Init | None = ZEROS,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.stride = stride
        self.pad = pad
        self._filter_sweep = _Sweep.of(self, stride, dilation, pad, axes=2)
        image = _input_image(self)
        rows, columns = self._filter_sweep.count_windows(self, image, filter_size)
        self.output_shape = (None, rows, columns, num_filters)
        self._add_weights((*filter_size, image.channels, num_filters), W, b, nonlinearity)

    def _linear(self, x: Array, W: Array, b: Array | None) -> Array:
        y = self._filter_sweep.convolve(_with_channels(x), W)
        return y if b is None else y + b


@register("transposed_conv2d")
class TransposedConv2DLayer(AffineLayer):
    """A transposed 2-D convolution, which upsamples images of `[batch, height, width, channels]`.

    The output has `num_filters` channels, and `W` is `[*filter_size, num_filters, channels]`.

    Args:
        filter_size: A number, or `(height, width)`. So is `stride`.
        pad: "SAME" or "VALID", as in TensorFlow. With "SAME", the output's height and width are the
            input's times `stride`.
    """

    def __init__(
        self,
        incoming: Incoming,
        num_filters: Size,
        filter_size: Pair,
        stride: Pair = (1, 1),
        pad: Pad = "VALID",
        *,
        nonlinearity: Nonlinearity | None = None,
        W: Init = XAVIER,
        b: Init | None = ZEROS,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.stride = stride
        self.pad = pad
        image = _input_image(self)
        rows = transposed_length(image.height, filter_size[0], stride[0], pad)
        columns = transposed_length(image.width, filter_size[1], stride[1], pad)
        self.output_shape = (None, rows, columns, num_filters)
        shape = (*filter_size, num_filters, image.channels)
        self._add_weights(shape, W, b, nonlinearity, unit_axis=-2)

    def _linear(self, x: Array, W: Array, b: Array | None) -> Array:
        y = ops.conv2d_transpose(_with_channels(x), W, self.stride, self.pad)
        return y if b is None else y + b


@register("conv1d")
class Conv1DLayer(AffineLayer):
    """A 1-D convolution of signals, `[batch, length, channels]`.

    The output has `num_filters` channels, and `W` is `[filter_size, channels, num_filters]`. An
    input with no channel axis counts as one channel.

    Args:
        pad: "SAME" or "VALID", as in TensorFlow, or how many zeros to add at both ends, or
            `[[before, after]]`. For example, `[[2, 0]]` puts two zeros before the signal.
        dilation: The distance between the entries that the filter reads.
    """

    def __init__(
        self,
        incoming: Incoming,
        num_filters: Size,
        filter_size: Size,
        stride: Size = 1,
        pad: Padding = "VALID",
        *,
        dilation: Size = 1,
        nonlinearity: Nonlinearity | None = None,
        W: Init = XAVIER,
        b: Init | None = ZEROS,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.stride = stride
        self.pad = pad
        shape = self.input_shape
        if len(shape) not in (2, 3):
            raise self.error(f"expected signals, (None, length, channels), found {shape}")
        # A signal is an image of height 1.
        image = _Image(1, shape[1], shape[2] if len(shape) == 3 else 1)
        self._filter_sweep = _Sweep.of(self, (1, stride), (1, dilation), pad, axes=1)
        _, windows = self._filter_sweep.count_windows(self, image, (1, filter_size))
        self.output_shape = (None, windows, num_filters)
        self._add_weights((filter_size, image.channels, num_filters), W, b, nonlinearity)

    def _linear(self, x: Array, W: Array, b: Array | None) -> Array:
        y = self._filter_sweep.convolve(_with_channels(x[:, None]), W[None])[:, 0]
        return y if b is None else y + b


class _Pooling(Layer):
    """Applies a subclass's `_pool` to the windows of each channel.

    Args:
        pool_size: The size of a window: a number, or `(height, width)`.
        stride: The step between windows. By default it is `pool_size`.
        pad: "SAME" or "VALID", as in TensorFlow.
    """

    _pool: Callable[..., Array]

    def __init__(
        self,
        incoming: Incoming,
        pool_size: Pair = (2, 2),
        stride: Pair | None = None,
        pad: Pad = "VALID",
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self._pool_size = pool_size
        self._pool_stride = stride or pool_size
        self._pool_padding = pad
        image = _input_image(self)
        rows, columns = _count_windows(self, image, pool_size, self._pool_stride, pad)
        self.output_shape = (None, rows, columns, image.channels)

    def forward(self, params: Params, x: Array, /) -> Array:
        return self._pool(_with_channels(x), self._pool_size, self._pool_stride, self._pool_padding)


@register("max_pool2d")
class MaxPool2DLayer(_Pooling):
    """Max pooling of images, `[batch, height, width, channels]`."""

    _pool = staticmethod(ops.max_pool2d)


@register("avg_pool2d")
class AvgPool2DLayer(_Pooling):
    """Average pooling of images, `[batch, height, width, channels]`. Padding is not averaged in."""

    _pool = staticmethod(ops.avg_pool2d)


@register("spatial_softmax")
class SpatialSoftmaxLayer(Layer):
    """Finds each channel's expected position under a softmax over the image (Levine et al., 2016).

    The input is `[batch, height, width, channels]`, and is divided by `temperature` first. The
    output is `[batch, 2 * channels]`: x, y, x, y, ... for the channels in turn, with x along the
    width, and both in [-1, 1].
    """

    def __init__(
        self, incoming: Incoming, temperature: Positive = 1.0, **options: Forwarded
    ) -> None:
        super().__init__(incoming, **options)
        self.temperature = temperature
        self._image_shape = _input_image(self)
        self.output_shape = (None, 2 * self._image_shape.channels)

    def forward(self, params: Params, x: Array, /) -> Array:
        height, width, channels = self._image_shape
        # The grid is not made in the constructor, where merely checking a spec with a huge image
        # would allocate it.
        grid = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
        positions = np.stack(grid, -1).astype(np.float32).reshape(-1, 2)  # [pixels, 2]
        channels_first = ops.transpose(_with_channels(x), (0, 3, 1, 2))
        maps = ops.reshape(channels_first, (-1, height * width))  # [batch * channels, pixels]
        expected_positions = ops.dense(ops.softmax(maps / self.temperature), positions)
        return ops.reshape(expected_positions, (-1, 2 * channels))


# Other names that a spec may use.
register(TransposedConv2DLayer, name="conv2d_transpose")
register(MaxPool2DLayer, name="max_pool")
register(AvgPool2DLayer, name="avg_pool")
