"""Layers for indices, for fixed scaling, and for a user's function."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from netspec import ops
from netspec.core.errors import expected, printable, show
from netspec.core.kinds import NUMBER, Forwarded, Function, Kind, Size, to_array
from netspec.core.registry import register
from netspec.layers.base import BatchShape, Incoming, Layer, Params, broadcasts_to, checked_output
from netspec.layers.initializers import Init, UniformInitializer
from netspec.ops import Array
from netspec.ops.arrays import beside
from netspec.ops.foreign import on_any_backend

_SMALL = UniformInitializer()


@register("embedding")
class EmbeddingLayer(Layer):
    """Replaces each index, from 0 to `input_size - 1`, by a learned vector along a new last axis."""

    def __init__(
        self,
        incoming: Incoming,
        input_size: Size,
        output_size: Size,
        W: Init = _SMALL,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.output_shape = (*self.input_shape, output_size)
        self.add_param("W", (input_size, output_size), W)

    def forward(self, params: Params, x: Array, /) -> Array:
        count = params["W"].shape[0]
        if not ops.is_numpy(
            x
        ):  # a framework would round a fraction, but refuses an index that is out of range
            x = ops.where(x % 1 == 0, x, float(count))
        elif (wrong := ~((x >= 0) & (x < count) & (x == np.floor(x)))).any():
            raise self.error(f"expected integers from 0 to {count - 1}, found {x[wrong][0]:g}")
        return ops.gather(params["W"], x)


def _to_entries(value: Any) -> Any:
    if not (array := to_array(value)).ndim:
        return NUMBER.convert(value)
    if not (np.abs(array) <= np.finfo(np.float32).max).all():
        raise expected("numbers that are finite in float32", value)
    return array.tolist()


ENTRIES = Kind(_to_entries, {"anyOf": [NUMBER.schema, {"type": "array"}]})
BOUNDS = Kind(lambda value: to_array(value).tolist(), {"type": ["number", "array", "string"]})


def _per_entry(layer: Layer, name: str, value: Any) -> Any:
    """A number as it is, or a list as an array that broadcasts to a row of the input."""
    if not isinstance(value, list):
        return value
    with np.errstate(over="ignore"):
        array, row = np.array(value, np.float32), layer.input_shape[1:]
    if not broadcasts_to(array.shape, row):
        raise layer.error(
            f"{name} has shape {array.shape}, which does not broadcast to the input's rows, {row}"
        )
    return array


@register("rescale")
class RescaleLayer(Layer):
    """x · scale + offset, with nothing learned. `scale: 0.00392157` brings uint8 pixels to [0, 1].

    Each is a number, or a list that broadcasts to a row.
    """

    broadcasts = True

    def __init__(
        self,
        incoming: Incoming,
        scale: Annotated[Any, ENTRIES],
        offset: Annotated[Any, ENTRIES] = 0.0,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.scale, self.offset = (
            _per_entry(self, "scale", scale),
            _per_entry(self, "offset", offset),
        )
        self._has_arrays = isinstance(scale, list) or isinstance(offset, list)

    def forward(self, params: Params, x: Array, /) -> Array:
        if self._has_arrays:
            return x * beside(np.float32(self.scale), x) + beside(np.float32(self.offset), x)
        return x * self.scale + self.offset if self.offset else x * self.scale


@register("clip")
class ClipLayer(Layer):
    """Holds x within [low, high]. Each is a number, or a list that broadcasts to a row; one may be left out."""

    broadcasts = True

    def __init__(
        self,
        incoming: Incoming,
        low: Annotated[Any, BOUNDS] | None = None,
        high: Annotated[Any, BOUNDS] | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        if low is None and high is None:
            raise self.error("needs low, high or both")
        self.low = _per_entry(self, "low", -math.inf if low is None else low)
        self.high = _per_entry(self, "high", math.inf if high is None else high)
        if np.any((self.low > self.high) | (self.low == math.inf) | (self.high == -math.inf)):
            raise self.error(f"no number lies between low, {show(low)}, and high, {show(high)}")

    def forward(self, params: Params, x: Array, /) -> Array:
        return ops.clip(x, self.low, self.high)


@register("op")
class OpLayer(Layer):
    """Applies `op` to the output of each incoming layer, as `op(x, ...)`. It must treat rows apart.

    A registered function written with `netspec.ops` acts in NumPy; any other acts through TensorFlow. Without an
    `output_shape`, `op` is called once, here, to find it.
    """

    def __init__(
        self,
        incoming: Layer | Sequence[Layer],
        op: Function,
        output_shape: BatchShape | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        function: Any = op
        self.op = function
        self._op = on_any_backend(function)
        self.output_shape = output_shape or self._probe()

    def _probe(self) -> tuple[Any, ...]:
        if (
            not self.incoming
            or sum(math.prod(x.output_shape[1:]) for x in self.incoming) > 1_000_000
        ):
            raise self.error("needs an output_shape, since its inputs are too large to try")
        try:
            with np.errstate(all="ignore"):
                shape = self._op(
                    *(np.ones((3, *x.output_shape[1:]), np.float32) for x in self.incoming)
                ).shape
        except Exception as error:
            shapes = " and ".join(str(x.output_shape) for x in self.incoming)
            raise self.error(
                f"its op fails on inputs of shape {shapes}: {printable(str(error))[:300]}"
            ) from error
        if shape[:1] != (3,):
            raise self.error(f"its op must keep the batch axis, but gave shape {shape} for 3 rows")
        return (None, *shape[1:])

    def forward(self, params: Params, /, *inputs: Array) -> Array:
        return checked_output(self, self._op(*inputs))
