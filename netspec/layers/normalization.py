"""Layers that normalize their activations."""

from typing import Any

from netspec import ops
from netspec.core.kinds import Forwarded, Function, Positive, Rate
from netspec.core.registry import register
from netspec.layers.base import Incoming, Layer, Params, activation
from netspec.layers.initializers import ONES, ZEROS
from netspec.layers.statistics import STATISTIC
from netspec.ops import Array


def moments(x: Array, axis: Any, keepdims: bool = False) -> dict[str, Array]:
    variance = ops.mean(ops.square(x - ops.mean(x, axis, keepdims=True)), axis, keepdims)
    return {"mean": ops.mean(x, axis, keepdims), "variance": variance}


def normalized(x: Array, statistics: Params, epsilon: float) -> Array:
    return (x - statistics["mean"]) / ops.sqrt(ops.maximum(statistics["variance"], 0.0) + epsilon)


def layer_normalized(x: Array, epsilon: float = 1e-5) -> Array:
    return normalized(x, moments(x, -1, keepdims=True), epsilon)


class _Normalization(Layer):
    def __init__(
        self,
        incoming: Incoming,
        epsilon: Positive,
        *,
        nonlinearity: Function | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.feature_axis(-1)
        self.epsilon, self._activate, self.broadcasts = (
            epsilon,
            activation(nonlinearity),
            len(self.input_shape) == 2,
        )
        self.add_param("beta", self.input_shape[-1:], ZEROS, regularizable=False)
        self.add_param("gamma", self.input_shape[-1:], ONES, regularizable=False)

    def _finish(self, params: Params, x: Array) -> Array:
        return self._activate(x * params["gamma"] + params["beta"])


@register("layer_norm")
class LayerNormLayer(_Normalization):
    """Normalizes each row along its last axis (Ba et al., 2016), then applies `gamma`, `beta` and `nonlinearity`."""

    def __init__(self, incoming: Incoming, epsilon: Positive = 1e-5, **options: Forwarded) -> None:
        super().__init__(incoming, epsilon, **options)

    def forward(self, params: Params, x: Array, /) -> Array:
        return self._finish(params, layer_normalized(x, self.epsilon))


@register("batch_norm")
class BatchNormLayer(_Normalization):
    """Normalizes each feature or channel (Ioffe and Szegedy, 2015), then applies `gamma`, `beta` and `nonlinearity`.

    It uses the stored `mean` and `variance`, or in training mode the batch's own. netspec's optimizers
    and `update_statistics` move the stored ones toward a batch's, keeping `decay` of their old value.
    """

    _statistics = ("mean", "variance")

    def __init__(
        self, incoming: Incoming, epsilon: Positive = 1e-3, decay: Rate = 0.9, **options: Forwarded
    ) -> None:
        super().__init__(incoming, epsilon, **options)
        self.decay = decay
        self.add_param("mean", self.input_shape[-1:], ZEROS, **STATISTIC)
        self.add_param("variance", self.input_shape[-1:], ONES, **STATISTIC)

    def forward(self, params: Params, x: Array, /) -> Array:
        return self._finish(params, normalized(x, params, self.epsilon))

    def forward_training(self, params: Params, seed: Any, x: Array, /) -> Array:
        return self.forward({**params, **batch_moments(x)}, x)


def batch_moments(x: Array, counted: Array | None = None) -> Params:
    """The `mean` and `variance` of each channel, over the rows where `counted` is true, or over all."""
    axes = tuple(range(len(x.shape) - 1))
    if counted is None:
        return moments(x, axes)
    mask = ops.reshape(counted, (-1, *[1] * len(axes)))
    share = ops.maximum(ops.mean(ops.cast(mask)), 1e-30)
    mean = ops.mean(ops.where(mask, x, 0.0), axes) / share
    variance = ops.mean(ops.square(ops.where(mask, x - mean, 0.0)), axes) / share
    return {"mean": mean, "variance": variance}


def decayed(layer: BatchNormLayer, stored: Params, found: Params) -> Params:
    """The stored statistics, moved toward those that were found on a batch."""
    return {name: layer.decay * stored[name] + (1 - layer.decay) * x for name, x in found.items()}


def toward_batch(layer: Layer, params: Params, x: Array) -> tuple[Params, Params]:
    """A batch norm's statistics of `x`, to run it with; and the stored ones moved toward those."""
    if not isinstance(layer, BatchNormLayer):
        return {}, {}
    found = batch_moments(x)
    return found, decayed(layer, params, found)
