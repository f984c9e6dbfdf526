"""What dense and convolutional layers share: a linear map, a bias, a nonlinearity, and weight normalization."""

import numpy as np

from netspec import ops
from netspec.core.kinds import Flag, Forwarded
from netspec.layers.base import Incoming, Layer, Params, activation
from netspec.layers.initializers import ONES, Shape
from netspec.ops import Array


class AffineLayer(Layer):
    """nonlinearity(linear(x, W) + b).

    Args:
        weight_normalization: Learns `V` and `g` in place of `W`, which is g·V/‖V‖ for each output unit (Salimans and
            Kingma, 2016).
    """

    _output_is_new = True

    def __init__(
        self, incoming: Incoming, *, weight_normalization: Flag = False, **options: Forwarded
    ) -> None:
        super().__init__(incoming, **options)
        self.weight_normalization = weight_normalization

    def _add_weights(
        self, shape: Shape, W: object, b: object, nonlinearity: object, unit_axis: int = -1
    ) -> None:
        self._activate = activation(nonlinearity)
        self._fan_in_axes = tuple(axis for axis in range(-len(shape), 0) if axis != unit_axis)
        self.add_param("V" if self.weight_normalization else "W", shape, W)
        if self.weight_normalization:
            self.add_param("g", (shape[unit_axis],), ONES, regularizable=False)
        if b is not None:
            self.add_param("b", (shape[unit_axis],), b, regularizable=False)

    def _linear(self, x: Array, W: Array, b: Array | None) -> Array:
        raise NotImplementedError

    def _before_nonlinearity(self, params: Params, x: Array) -> Array:
        # Each unit's output is linear in its weights, so scaling the output equals scaling them, and is cheaper.
        norm = ops.sqrt(ops.sum(ops.square(params["V"]), self._fan_in_axes) + 1e-20)
        y = self._linear(x, params["V"], None) * (params["g"] / norm)
        return y + params["b"] if "b" in params else y

    def forward(self, params: Params, x: Array, /) -> Array:
        if self.weight_normalization:
            return self._activate(self._before_nonlinearity(params, x))
        return self._activate(self._linear(x, params["W"], params.get("b")))


def to_unit_scale(scale: float, layer: Layer, params: Params, x: Array) -> tuple[Params, Params]:
    """The `g` and `b` that give a weight-normalized layer's units this scale on `x`: to run it with, and to store."""
    if not isinstance(layer, AffineLayer) or not layer.weight_normalization:
        return {}, {}
    y = layer._before_nonlinearity({"V": params["V"], "g": np.float32(1)}, x).reshape(
        -1, len(params["g"])
    )
    mean, std = y.mean(0, dtype=np.float64), y.std(0, dtype=np.float64)
    g = scale / np.where(std > 1e-6 * np.abs(mean) + 1e-20, std, 1)
    found = {"g": ops.cast(g), **({"b": ops.cast(-mean * g)} if "b" in params else {})}
    return found, found
