"""Layers on vectors of features."""

from typing import Any

from netspec import ops
from netspec.core.kinds import Flag, Forwarded, Function, Size
from netspec.core.registry import register
from netspec.layers.affine import AffineLayer
from netspec.layers.base import Incoming, Layer, Params, activation
from netspec.layers.initializers import XAVIER, ZEROS, Init
from netspec.ops import Array


@register("dense")
class DenseLayer(AffineLayer):
    """nonlinearity(x W + b). An input with several axes is flattened; `b=None` leaves the bias out."""

    broadcasts = True

    def __init__(
        self,
        incoming: Incoming,
        num_units: Size,
        nonlinearity: Function | None = None,
        W: Init = XAVIER,
        b: Init | None = ZEROS,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.num_units, self.output_shape = num_units, (None, num_units)
        self._add_weights((self.input_size, num_units), W, b, nonlinearity)
        if len(self.input_shape) == 2:
            self._linear = ops.dense  # type: ignore[method-assign]  # one call fewer for each action

    def _linear(self, x: Array, W: Array, b: Array | None) -> Array:
        return ops.dense(ops.flatten(x, len(self.input_shape) - 1), W, b)


@register("param")
class ParamLayer(Layer):
    """A learned vector that does not depend on the input, which gives only the number of rows."""

    def __init__(
        self, incoming: Incoming, num_units: Size, param: Init = ZEROS, trainable: Flag = True, **options: Forwarded
    ) -> None:
        super().__init__(incoming, **options)
        self.num_units, self.output_shape = num_units, (None, num_units)
        self.broadcasts = len(self.input_shape) == 2
        self.add_param("param", (num_units,), param, trainable=trainable)

    def forward(self, params: Params, x: Array, /) -> Array:
        return ops.broadcast_rows(params["param"], x if self.broadcasts else ops.flatten(x, len(x.shape) - 1))


@register("nonlinearity")
class NonlinearityLayer(Layer):
    """Applies a nonlinearity."""

    broadcasts = True

    def __init__(self, incoming: Incoming, nonlinearity: Function | None = ops.relu, **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        self._activate: Any = activation(nonlinearity)

    def forward(self, params: Params, x: Array, /) -> Array:
        return self._activate(x)
