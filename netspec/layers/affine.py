"""The base of dense and convolutional layers: weights, bias, nonlinearity and weight normalization.

They differ only in their linear map. A subclass defines that as `_linear`, and calls `_add_weights`
in its constructor.
"""

import numpy as np

from netspec import ops
from netspec.core.kinds import Flag, Forwarded, Nonlinearity
from netspec.layers.base import Incoming, Layer, Measured, Params, activation
from netspec.layers.initializers import ONES, Init, Shape
from netspec.ops import Array


class AffineLayer(Layer):
    """nonlinearity(linear(x, W) + b).

    Args:
        nonlinearity: The activation function or its name, such as "relu". By default there is none.
        W: The initializer of the weights: an `Initializer`, its name or spec, a number or an array.
        b: The initializer of the bias, or None for no bias.
        weight_normalization: Learns `V` and `g` in place of `W`, which is g·V/‖V‖ for each output
            unit (Salimans and Kingma, 2016).
    """

    _output_is_new = True

    def __init__(
        self, incoming: Incoming, *, weight_normalization: Flag = False, **options: Forwarded
    ) -> None:
        super().__init__(incoming, **options)
        self.weight_normalization = weight_normalization

    def _add_weights(
        self,
        shape: Shape,
        W: Init,
        b: Init | None,
        nonlinearity: Nonlinearity | None,
        unit_axis: int = -1,
    ) -> None:
        """Declares the weights, of `shape`, and the bias, and sets the nonlinearity.

        `unit_axis` is the weights' axis of output units, counted from the end.
        """
        self._activate = activation(nonlinearity)
        self._fan_in_axes = tuple(axis for axis in range(-len(shape), 0) if axis != unit_axis)
        per_unit = (shape[unit_axis],)
        if self.weight_normalization:
            self.add_param("V", shape, W)
            self.add_param("g", per_unit, ONES, regularizable=False)
        else:
            self.add_param("W", shape, W)
        if b is not None:
            self.add_param("b", per_unit, b, regularizable=False)

    def _linear(self, x: Array, W: Array, b: Array | None) -> Array:
        """The linear map, plus `b` if there is one. The output's last axis holds the units."""
        raise NotImplementedError

    def _normalized_linear(self, params: Params, x: Array) -> Array:
        """`_linear` with the weights g·V/‖V‖.

        A unit's output is linear in its weights, so this scales the outputs, which is cheaper.
        """
        squared_norm = ops.sum(ops.square(params["V"]), self._fan_in_axes)
        norm = ops.sqrt(squared_norm + 1e-20)  # a unit's weights may all be 0
        y = self._linear(x, params["V"], None) * (params["g"] / norm)
        return y + params["b"] if "b" in params else y

    def forward(self, params: Params, x: Array, /) -> Array:
        if self.weight_normalization:
            return self._activate(self._normalized_linear(params, x))
        return self._activate(self._linear(x, params["W"], params.get("b")))


def to_unit_scale(scale: float, layer: Layer, params: Params, x: Array) -> Measured:
    """The `g` and `b` that give each unit mean 0 and standard deviation `scale` on the batch `x`.

    `initialize_from_data` calls it for each layer. A layer without weight normalization gets no
    new values.
    """
    if not isinstance(layer, AffineLayer) or not layer.weight_normalization:
        return Measured({}, {})
    unscaled = layer._normalized_linear({"V": params["V"], "g": np.float32(1)}, x)
    by_unit = unscaled.reshape(-1, len(params["g"]))
    mean = by_unit.mean(0, dtype=np.float64)
    std = by_unit.std(0, dtype=np.float64)
    varies = std > 1e-6 * np.abs(mean) + 1e-20  # by more than rounding
    g = scale / np.where(varies, std, 1)
    values = {"g": ops.cast(g)}
    if "b" in params:
        values["b"] = ops.cast(-mean * g)
    return Measured(for_this_batch=values, to_store=values)
