"""Layers for indices, and for fixed scales and bounds."""

import math
from typing import Annotated, Any

import numpy as np

from netspec import ops
from netspec.core.errors import expected, show
from netspec.core.kinds import NUMBER, Forwarded, Kind, Size, to_array
from netspec.core.registry import register
from netspec.layers.base import (
    Incoming,
    Layer,
    Params,
    broadcasts_to,
)
from netspec.layers.initializers import Init, UniformInitializer
from netspec.ops import Array
from netspec.ops.arrays import constant_like

_SMALL_UNIFORM = UniformInitializer()


@register("embedding")
class EmbeddingLayer(Layer):
    """Replaces each index by a learned vector of `output_size`, along a new last axis.

    The indices run from 0 to `input_size - 1`.
    """

    def __init__(
        self,
        incoming: Incoming,
        input_size: Size,
        output_size: Size,
        W: Init = _SMALL_UNIFORM,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.output_shape = (*self.input_shape, output_size)
        self.add_param("W", (input_size, output_size), W)

    def forward(self, params: Params, x: Array, /) -> Array:
        count = params["W"].shape[0]
        if ops.is_numpy(x):
            is_index = (x >= 0) & (x < count) & (x == np.floor(x))
            if not is_index.all():
                wrong = x[~is_index][0]
                raise self.error(f"expected integers from 0 to {count - 1}, found {wrong:g}")
        else:
            # A framework would silently round a fraction. So replace it by an index that is out of
            # range, which raises or gives NaN.
            x = ops.where(x % 1 == 0, x, float(count))
        return ops.gather(params["W"], x)


def _to_entries(value: Any) -> float | list[Any]:
    """A finite number, or nested lists of such."""
    array = to_array(value)
    if not array.ndim:
        return NUMBER.convert(value)
    if not (np.abs(array) <= np.finfo(np.float32).max).all():
        raise expected("numbers that are finite in float32", value)
    return array.tolist()


def _to_bounds(value: Any) -> float | list[Any]:
    """A number, which may be infinite, or nested lists of such."""
    return to_array(value).tolist()


_Entries = Annotated[Any, Kind(_to_entries, {"anyOf": [NUMBER.schema, {"type": "array"}]})]
_Bounds = Annotated[Any, Kind(_to_bounds, {"type": ["number", "array", "string"]})]


def _per_entry(layer: Layer, option: str, value: float | list[Any]) -> Array:
    """A number as it is, or a list as a float32 array, which must broadcast to an input's row."""
    if not isinstance(value, list):
        return value
    with np.errstate(over="ignore"):
        array = np.array(value, np.float32)
    row = layer.input_shape[1:]
    if not broadcasts_to(array.shape, row):
        raise layer.error(
            f"{option} has shape {array.shape}, which does not broadcast to the input's rows, {row}"
        )
    return array


@register("rescale")
class RescaleLayer(Layer):
    """Computes x · scale + offset, with fixed numbers that are not learned.

    `scale` and `offset` are numbers, or lists that broadcast to the shape of one sample. For
    example, `scale=1 / 255` brings uint8 pixels to [0, 1].
    """

    broadcasts = True

    def __init__(
        self,
        incoming: Incoming,
        scale: _Entries,
        offset: _Entries = 0.0,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.scale = _per_entry(self, "scale", scale)
        self.offset = _per_entry(self, "offset", offset)
        self._has_arrays = isinstance(scale, list) or isinstance(offset, list)

    def forward(self, params: Params, x: Array, /) -> Array:
        if self._has_arrays:
            scaled = x * constant_like(np.float32(self.scale), x)
            return scaled + constant_like(np.float32(self.offset), x)
        return x * self.scale + self.offset if self.offset else x * self.scale


@register("clip")
class ClipLayer(Layer):
    """Clips its input to [low, high].

    The bounds are numbers, or lists that broadcast to the shape of one sample. You may leave out
    one of the two.
    """

    broadcasts = True

    def __init__(
        self,
        incoming: Incoming,
        low: _Bounds | None = None,
        high: _Bounds | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        if low is None and high is None:
            raise self.error("needs low, high or both")
        self.low = _per_entry(self, "low", -math.inf if low is None else low)
        self.high = _per_entry(self, "high", math.inf if high is None else high)
        is_empty = (self.low > self.high) | (self.low == math.inf) | (self.high == -math.inf)
        if np.any(is_empty):
            raise self.error(f"no number lies between low, {show(low)}, and high, {show(high)}")

    def forward(self, params: Params, x: Array, /) -> Array:
        return ops.clip(x, self.low, self.high)
