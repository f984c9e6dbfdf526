"""Layers that rearrange their input."""

import math
from typing import Annotated, Any

from netspec import ops
from netspec.core.kinds import COUNT, INTEGER, Forwarded, Integer, Kind, Size, optional, tuple_of
from netspec.core.registry import register
from netspec.layers.base import Incoming, Layer, Params
from netspec.ops import Array

_AXIS = Kind(
    lambda value: value if value == "x" else COUNT.convert(value),
    {"anyOf": [COUNT.schema, {"const": "x"}]},
)


@register("reshape")
class ReshapeLayer(Layer):
    """Gives each row another shape. `shape` may start with None for the batch axis, and one length may be -1."""

    broadcasts = True

    def __init__(
        self,
        incoming: Incoming,
        shape: Annotated[Any, tuple_of(optional(INTEGER), 1)],
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        row = shape[1:] if shape[0] is None else shape
        known = [n for n in row if n != -1]
        if not row or len(row) - len(known) > 1 or any(n is None or n < 1 for n in known):
            raise self.error(f"expected positive lengths and at most one -1, found {shape}")
        row = [self.input_size // math.prod(known) if n == -1 else n for n in row]
        if math.prod(row) != self.input_size:
            raise self.error(
                f"cannot give the input's shape, {self.input_shape}, the shape {shape}"
            )
        self.output_shape = (None, *row)

    def forward(self, params: Params, x: Array, /) -> Array:
        return ops.reshape(
            x, ops.shape(x)[: len(x.shape) + 1 - len(self.input_shape)] + self.output_shape[1:]
        )


@register("flatten")
class FlattenLayer(ReshapeLayer):
    """Makes each row a vector, row-major."""

    def __init__(self, incoming: Incoming, **options: Forwarded) -> None:
        super().__init__(incoming, (-1,), **options)


@register("dimshuffle")
class DimshuffleLayer(Layer):
    """Reorders axes. `pattern` lists the input's, 0 (the batch) first, with "x" for a new axis of length 1."""

    def __init__(
        self, incoming: Incoming, pattern: Annotated[Any, tuple_of(_AXIS, 1)], **options: Forwarded
    ) -> None:
        super().__init__(incoming, **options)
        self._axes = [axis for axis in pattern if axis != "x"]
        if pattern[0] != 0 or sorted(self._axes) != list(range(len(self.input_shape))):
            raise self.error(
                f"expected each axis of {self.input_shape} once, 0 first; found the pattern {pattern}"
            )
        self.output_shape = tuple(1 if axis == "x" else self.input_shape[axis] for axis in pattern)

    def forward(self, params: Params, x: Array, /) -> Array:
        return ops.reshape(ops.transpose(x, self._axes), (-1, *self.output_shape[1:]))


@register("slice")
class SliceLayer(Layer):
    """Keeps `start:stop:step` along `axis`, as Python slices do."""

    broadcasts = True

    def __init__(
        self,
        incoming: Incoming,
        start: Integer | None = None,
        stop: Integer | None = None,
        step: Size = 1,
        axis: Integer = -1,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        index = self.feature_axis(axis)
        kept = range(self.input_shape[index])[start:stop:step]
        if not kept:
            raise self.error(
                f"{start}:{stop} keeps nothing of axis {index} of the input's shape, {self.input_shape}"
            )
        after = self.input_shape[index + 1 :]
        self.output_shape = (*self.input_shape[:index], len(kept), *after)
        self._index = (
            ...,
            slice(kept.start, kept.stop, min(step, self.input_shape[index])),
            *[slice(None)] * len(after),
        )

    def forward(self, params: Params, x: Array, /) -> Array:
        return x[self._index]
