"""Layers on images, `[batch, height, width, channels]`, and on signals.

An input with no channel axis has one channel.
"""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np

from netspec import ops
from netspec.core.errors import expected
from netspec.core.kinds import SIZE, Forwarded, Function, Kind, Positive, Size, one_of, tuple_of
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


PAIR = Kind(_to_pair, tuple_of(SIZE).schema)
PAD = one_of("SAME", "VALID")
Pair = Annotated[Any, PAIR]
Pad = Annotated[str, PAD]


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


class _Convolution(AffineLayer):
    """The options of a convolution of images, and of its transpose."""

    _transposed = False

    def __init__(
        self,
        incoming: Incoming,
        num_filters: Size,
        filter_size: Pair,
        stride: Pair = (1, 1),
        pad: Pad = "VALID",
        *,
        nonlinearity: Function | None = None,
        W: Init = XAVIER,
        b: Init | None = ZEROS,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.stride = stride
        self.pad = pad
        image = _input_image(self)
        if self._transposed:
            rows = transposed_length(image.height, filter_size[0], stride[0], pad)
            columns = transposed_length(image.width, filter_size[1], stride[1], pad)
            shape = (*filter_size, num_filters, image.channels)
            self._add_weights(shape, W, b, nonlinearity, unit_axis=-2)
        else:
            rows, columns = _count_windows(self, image, filter_size, stride, pad)
            self._add_weights((*filter_size, image.channels, num_filters), W, b, nonlinearity)
        self.output_shape = (None, rows, columns, num_filters)

    def _linear(self, x: Array, W: Array, b: Array | None) -> Array:
        convolve = ops.conv2d_transpose if self._transposed else ops.conv2d
        y = convolve(_with_channels(x), W, self.stride, self.pad)
        return y if b is None else y + b


@register("conv2d")
class Conv2DLayer(_Convolution):
    """A convolution, with `W` of `[height, width, in, out]`.

    `pad` is SAME or VALID, as in TensorFlow.
    """


@register("transposed_conv2d")
class TransposedConv2DLayer(_Convolution):
    """A transposed convolution, with `W` of `[height, width, out, in]`.

    With SAME, it enlarges by `stride`.
    """

    _transposed = True


@register("conv1d")
class Conv1DLayer(AffineLayer):
    """A convolution along `[batch, length, channels]`, with `W` of `[size, in, out]`.

    `pad` is as for `conv2d`.
    """

    def __init__(
        self,
        incoming: Incoming,
        num_filters: Size,
        filter_size: Size,
        stride: Size = 1,
        pad: Pad = "VALID",
        *,
        nonlinearity: Function | None = None,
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
        channels = shape[2] if len(shape) == 3 else 1
        windows = windowed_length(shape[1], filter_size, stride, pad)
        if windows < 1:
            raise self.error(
                f"a window of {filter_size} does not fit in the input's shape, {shape}"
            )
        self.output_shape = (None, windows, num_filters)
        self._add_weights((filter_size, channels, num_filters), W, b, nonlinearity)

    def _linear(self, x: Array, W: Array, b: Array | None) -> Array:
        images = _with_channels(x[:, None])  # a signal is an image of height 1
        y = ops.conv2d(images, W[None], (1, self.stride), self.pad)[:, 0]
        return y if b is None else y + b


class _Pooling(Layer):
    """Applies a subclass's `_pool` to the windows of each channel."""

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
    """The largest entry of each window. `stride` is by default the window's size."""

    _pool = staticmethod(ops.max_pool2d)


@register("avg_pool2d")
class AvgPool2DLayer(_Pooling):
    """The mean of each window, without its padding. `stride` is by default the window's size."""

    _pool = staticmethod(ops.avg_pool2d)


@register("spatial_softmax")
class SpatialSoftmaxLayer(Layer):
    """Each channel's expected position under a softmax over the image (Levine et al., 2016).

    The output is x, y, x, y, ... for the channels in turn, with x along the width, and both in
    [-1, 1].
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
