"""Layers on vectors of features."""

from collections.abc import Callable
from typing import Any

from netspec import ops
from netspec.core.kinds import Flag, Forwarded, Function, Size
from netspec.core.registry import is_builtin, register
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

    def _linear(self, x: Array, W: Array, b: Array | None) -> Array:
        return ops.dense(ops.flatten(x, len(self.input_shape) - 1), W, b)

    def _bound(self, params: Params, backend: Any) -> Callable[..., Array]:
        if self.weight_normalization or len(self.input_shape) != 2 or type(self)._linear is not DenseLayer._linear:
            return super()._bound(params, backend)
        dense, W, b, activate = backend.dense, params["W"], params.get("b"), self._activate
        if activate is ops.identity:
            return lambda x: dense(x, W, b)
        activate = getattr(backend, activate.__name__, activate) if is_builtin(activate) else activate
        return lambda x: activate(dense(x, W, b))


def is_affine(layer: Layer) -> bool:
    return type(layer) is DenseLayer and layer._params.keys() == {"W", "b"}


def is_linear(layer: Layer) -> bool:
    return isinstance(layer, DenseLayer) and layer._activate is ops.identity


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
