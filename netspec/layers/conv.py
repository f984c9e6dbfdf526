"""Layers on images, `[batch, height, width, channels]`, and on signals. With no channel axis, there is one channel."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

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
    sizes = tuple_of(SIZE).convert(value)
    if len(sizes) not in (1, 2):
        raise expected("a size, or a height and a width", value)
    return sizes[0], sizes[-1]


PAIR, PAD = Kind(_to_pair, tuple_of(SIZE).schema), one_of("SAME", "VALID")
Pair = Annotated[Any, PAIR]
Pad = Annotated[str, PAD]


def _image_shape(layer: Layer) -> tuple[int, ...]:
    if len(layer.input_shape) not in (3, 4):
        raise layer.error(
            f"expected images, (None, height, width, channels), found {layer.input_shape}"
        )
    return (*layer.input_shape, 1)[1:4]


def _as_images(x: Array) -> Array:
    return x if len(x.shape) == 4 else x[..., None]


def _output_shape(
    layer: Layer,
    size: Sequence[int],
    stride: Sequence[int],
    pad: str,
    length: Callable[..., int] = windowed_length,
) -> tuple[Any, ...]:
    lengths = [
        length(*axis, pad) for axis in zip(_image_shape(layer)[:2], size, stride, strict=True)
    ]
    if min(lengths) < 1:
        raise layer.error(
            f"a window of {tuple(size)} does not fit in the input's shape, {layer.input_shape}"
        )
    return (None, *lengths)


class _Convolution(AffineLayer):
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
        self.stride, self.pad, channels = stride, pad, _image_shape(self)[2]
        length = transposed_length if self._transposed else windowed_length
        self.output_shape = (*_output_shape(self, filter_size, stride, pad, length), num_filters)
        shape = (
            (*filter_size, num_filters, channels)
            if self._transposed
            else (*filter_size, channels, num_filters)
        )
        self._add_weights(shape, W, b, nonlinearity, unit_axis=-2 if self._transposed else -1)

    def _linear(self, x: Array, W: Array, b: Array | None) -> Array:
        y = (ops.conv2d_transpose if self._transposed else ops.conv2d)(
            _as_images(x), W, self.stride, self.pad
        )
        return y if b is None else y + b


@register("conv2d")
class Conv2DLayer(_Convolution):
    """A convolution, with `W` of `[height, width, in, out]`. `pad` is SAME or VALID, as in TensorFlow."""


@register("transposed_conv2d")
class TransposedConv2DLayer(_Convolution):
    """A transposed convolution, with `W` of `[height, width, out, in]`. With SAME, it enlarges by `stride`."""

    _transposed = True


@register("conv1d")
class Conv1DLayer(AffineLayer):
    """A convolution along `[batch, length, channels]`, with `W` of `[size, in, out]`. `pad` is as for `conv2d`."""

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
        if len(self.input_shape) not in (2, 3):
            raise self.error(
                f"expected signals, (None, length, channels), found {self.input_shape}"
            )
        length, channels = (*self.input_shape, 1)[1:3]
        self.stride, self.pad = stride, pad
        self.output_shape = (None, windowed_length(length, filter_size, stride, pad), num_filters)
        if self.output_shape[1] < 1:
            raise self.error(
                f"a window of {filter_size} does not fit in the input's shape, {self.input_shape}"
            )
        self._add_weights((filter_size, channels, num_filters), W, b, nonlinearity)

    def _linear(self, x: Array, W: Array, b: Array | None) -> Array:
        y = ops.conv2d(_as_images(x[:, None]), W[None], (1, self.stride), self.pad)[:, 0]
        return y if b is None else y + b


class _Pooling(Layer):
    _pool: Any

    def __init__(
        self,
        incoming: Incoming,
        pool_size: Pair = (2, 2),
        stride: Pair | None = None,
        pad: Pad = "VALID",
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self._window = pool_size, stride or pool_size, pad
        self.output_shape = (*_output_shape(self, *self._window), _image_shape(self)[2])

    def forward(self, params: Params, x: Array, /) -> Array:
        return self._pool(_as_images(x), *self._window)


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

    The output is x, y, x, y, ... for the channels in turn, with x along the width, and both in [-1, 1].
    """

    def __init__(
        self, incoming: Incoming, temperature: Positive = 1.0, **options: Forwarded
    ) -> None:
        super().__init__(incoming, **options)
        self.temperature, self.output_shape = temperature, (None, 2 * _image_shape(self)[2])

    def forward(self, params: Params, x: Array, /) -> Array:
        height, width, channels = _image_shape(self)
        grid = np.stack(
            np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)), -1
        ).astype(np.float32)
        maps = ops.reshape(ops.transpose(_as_images(x), (0, 3, 1, 2)), (-1, height * width))
        return ops.reshape(
            ops.dense(ops.softmax(maps / self.temperature), grid.reshape(-1, 2)), (-1, 2 * channels)
        )


for _cls, _alias in [
    (TransposedConv2DLayer, "conv2d_transpose"),
    (MaxPool2DLayer, "max_pool"),
    (AvgPool2DLayer, "avg_pool"),
]:
    register(_cls, name=_alias)
