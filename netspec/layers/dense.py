"""Layers on vectors of features."""

from typing import Any

from netspec import ops
from netspec.core.kinds import Flag, Forwarded, Function, Size
from netspec.core.registry import register
from netspec.layers.base import Incoming, Layer, Params, activation
from netspec.layers.initializers import XAVIER, ZEROS, Init
from netspec.ops import Array


@register("dense")
class DenseLayer(Layer):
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
        self._axes, self._activate = len(self.input_shape) - 1, activation(nonlinearity)
        self.add_param("W", (self.input_size, num_units), W)
        if b is not None:
            self.add_param("b", (num_units,), b, regularizable=False)

    @property
    def _is_linear(self) -> bool:
        return self._activate is ops.identity

    def forward(self, params: Params, x: Array, /) -> Array:
        if self._axes > 1:
            x = ops.flatten(x, self._axes)
        return self._activate(ops.dense(x, params["W"], params.get("b")))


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
