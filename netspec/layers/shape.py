"""Layers that rearrange their input."""

import math
from typing import Annotated, Any

import numpy as np

from netspec import ops
from netspec.core.errors import expected
from netspec.core.kinds import (
    COUNT,
    INTEGER,
    Forwarded,
    Integer,
    Kind,
    Size,
    optional,
    to_array,
    tuple_of,
)
from netspec.core.registry import register
from netspec.layers.base import Incoming, Layer, Params
from netspec.ops import Array
from netspec.support.arrays import backend_of


def _to_pattern_entry(value: Any) -> int | str:
    return value if value == "x" else COUNT.convert(value)


_PATTERN_ENTRY = Kind(_to_pattern_entry, {"anyOf": [COUNT.schema, {"const": "x"}]})


@register("reshape")
class ReshapeLayer(Layer):
    """Reshapes each sample, and keeps the batch axis.

    Args:
        shape: The new shape of one sample, in which one length may be -1. It may also start with
            None for the batch axis, so `[4, -1]` and `[None, 4, -1]` mean the same.
    """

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
        are_positive = all(n is not None and n > 0 for n in known)
        unknown_count = len(row) - len(known)
        if not are_positive or unknown_count > 1:
            raise self.error(f"expected positive lengths and at most one -1, found {shape}")
        inferred = self.input_size // math.prod(known)
        row = [inferred if n == -1 else n for n in row]
        if math.prod(row) != self.input_size:
            raise self.error(
                f"cannot give the input's shape, {self.input_shape}, the shape {shape}"
            )
        self.output_shape = (None, *row)

    def forward(self, params: Params, x: Array, /) -> Array:
        batch_axes = len(x.shape) - len(self.input_shape) + 1  # 0 for one observation, else 1
        return ops.reshape(x, ops.shape(x)[:batch_axes] + self.output_shape[1:])


@register("flatten")
class FlattenLayer(ReshapeLayer):
    """Flattens each sample in row-major order, which gives `[batch, features]`."""

    def __init__(self, incoming: Incoming, **options: Forwarded) -> None:
        super().__init__(incoming, (-1,), **options)


@register("dimshuffle")
class DimshuffleLayer(Layer):
    """Reorders the axes of its input. For example, `[0, 2, 3, 1]` moves axis 1 to the end.

    Args:
        pattern: All the input's axes in their new order, starting with 0, the batch axis. An "x"
            inserts an axis of length 1.
    """

    def __init__(
        self,
        incoming: Incoming,
        pattern: Annotated[Any, tuple_of(_PATTERN_ENTRY, 1)],
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self._axes = [axis for axis in pattern if axis != "x"]
        if pattern[0] != 0 or sorted(self._axes) != list(range(len(self.input_shape))):
            raise self.error(
                f"expected each axis of {self.input_shape} once, 0 first; "
                f"found the pattern {pattern}"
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
        length = self.input_shape[index]
        kept = range(length)[start:stop:step]
        if not kept:
            raise self.error(
                f"{start}:{stop} keeps nothing of axis {index} of the input's shape, "
                f"{self.input_shape}"
            )
        later_axes = self.input_shape[index + 1 :]
        self.output_shape = (*self.input_shape[:index], len(kept), *later_axes)
        # A step beyond the length keeps just the first entry. A huge one would overflow in a
        # framework, so it is capped.
        along_axis = slice(kept.start, kept.stop, min(step, length))
        # The index counts from the end, so it needs no batch axis.
        self._index = (..., along_axis, *[slice(None)] * len(later_axes))

    def forward(self, params: Params, x: Array, /) -> Array:
        return x[self._index]


def _to_indices(value: Any) -> list[int]:
    array = to_array(value)
    if array.ndim != 1 or not array.size or (np.clip(array, 0, 2**53).round() != array).any():
        raise expected("a list of integers of 0 or more", value)
    return [int(index) for index in array]


@register("take")
class TakeLayer(Layer):
    """Selects the entries at `indices` along `axis`, like `np.take`. An index may be repeated."""

    def __init__(
        self,
        incoming: Incoming,
        indices: Annotated[Any, Kind(_to_indices, {"type": "array", "items": COUNT.schema})],
        axis: Integer = -1,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self._axis = self.feature_axis(axis)
        self._indices = np.array(indices)
        shape = list(self.input_shape)
        if max(indices) >= shape[self._axis]:
            raise self.error(
                f"the index {max(indices)} is outside axis {self._axis} of the input's shape, "
                f"{self.input_shape}"
            )
        shape[self._axis] = len(indices)
        self.output_shape = tuple(shape)

    def forward(self, params: Params, x: Array, /) -> Array:
        return backend_of(x).take(x, self._indices, self._axis)
