"""Layer norm, group norm, batch norm and RMS norm.

The first three give (x - mean) / sqrt(variance + epsilon) · gamma + beta. A layer or group norm
takes the mean and the variance from each row. A batch norm keeps them as parameters, which the
functions at the end measure on a batch, for the engine and the optimizers.
"""

from typing import cast

from netspec import ops
from netspec.core.kinds import Forwarded, Nonlinearity, Positive, Rate, Size
from netspec.core.registry import register
from netspec.layers.base import Incoming, Layer, Measured, Params, activation, one_member
from netspec.layers.initializers import ONES, ZEROS
from netspec.layers.statistics import STATISTIC
from netspec.ops import Array
from netspec.ops.backends.base import Axis, Source


def moments(x: Array, axis: Axis, keepdims: bool = False) -> dict[str, Array]:
    """The `mean` and the `variance` along `axis`."""
    deviations = x - ops.mean(x, axis, keepdims=True)
    variance = ops.mean(ops.square(deviations), axis, keepdims)
    return {"mean": ops.mean(x, axis, keepdims), "variance": variance}


def normalized(x: Array, statistics: Params, epsilon: float) -> Array:
    """(x - mean) / sqrt(variance + epsilon). A stored variance that is negative counts as 0."""
    return (x - statistics["mean"]) / ops.sqrt(ops.maximum(statistics["variance"], 0.0) + epsilon)


def layer_normalized(x: Array, epsilon: float = 1e-5) -> Array:
    """`x` with mean 0 and variance 1 along its last axis."""
    return normalized(x, moments(x, -1, keepdims=True), epsilon)


class _Normalization(Layer):
    """The base of the first three: each channel's `gamma` and `beta`, and a nonlinearity."""

    def __init__(
        self,
        incoming: Incoming,
        epsilon: Positive,
        *,
        nonlinearity: Nonlinearity | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.feature_axis(-1)  # raises if the rows are scalars
        self.epsilon = epsilon
        self.broadcasts = len(self.input_shape) == 2
        self._activate = activation(nonlinearity)
        self.add_param("beta", self.input_shape[-1:], ZEROS, regularizable=False)
        self.add_param("gamma", self.input_shape[-1:], ONES, regularizable=False)

    def _scale_and_activate(self, params: Params, x: Array) -> Array:
        return self._activate(x * params["gamma"] + params["beta"])


@register("layer_norm")
class LayerNormLayer(_Normalization):
    """Layer normalization along the last axis (Ba et al., 2016).

    It then applies a learned scale `gamma`, a learned offset `beta`, and `nonlinearity`.
    """

    def __init__(self, incoming: Incoming, epsilon: Positive = 1e-5, **options: Forwarded) -> None:
        super().__init__(incoming, epsilon, **options)

    def forward(self, params: Params, x: Array, /) -> Array:
        return self._scale_and_activate(params, layer_normalized(x, self.epsilon))


@register("group_norm")
class GroupNormLayer(_Normalization):
    """Group normalization (Wu and He, 2018).

    It splits the last axis, the channels, into `num_groups` equal groups, and normalizes each group
    of each sample over all positions. It then applies a learned scale `gamma`, a learned offset
    `beta`, and `nonlinearity`.
    """

    def __init__(
        self, incoming: Incoming, num_groups: Size, epsilon: Positive = 1e-5, **options: Forwarded
    ) -> None:
        super().__init__(incoming, epsilon, **options)
        channels = self.input_shape[-1]
        if channels % num_groups:
            raise self.error(f"num_groups, {num_groups}, does not divide the {channels} channels")
        self.num_groups = num_groups
        self.broadcasts = False
        self._grouped_shape = (self.input_size // channels, num_groups, channels // num_groups)

    def forward(self, params: Params, x: Array, /) -> Array:
        groups = ops.reshape(x, (-1, *self._grouped_shape))  # [batch, position, group, channel]
        groups = normalized(groups, moments(groups, (1, 3), keepdims=True), self.epsilon)
        return self._scale_and_activate(params, ops.reshape(groups, (-1, *self.input_shape[1:])))


@register("rms_norm")
class RMSNormLayer(Layer):
    """x / sqrt(mean(x²) + epsilon) · gamma, along the last axis (Zhang and Sennrich, 2019)."""

    def __init__(self, incoming: Incoming, epsilon: Positive = 1e-6, **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        self.feature_axis(-1)  # raises if the rows are scalars
        self.epsilon = epsilon
        self.broadcasts = len(self.input_shape) == 2
        self.add_param("gamma", self.input_shape[-1:], ONES, regularizable=False)

    def forward(self, params: Params, x: Array, /) -> Array:
        mean_square = ops.mean(ops.square(x), -1, keepdims=True)
        return x / ops.sqrt(mean_square + self.epsilon) * params["gamma"]


@register("batch_norm")
class BatchNormLayer(_Normalization):
    """Batch normalization of each feature or channel, the last axis (Ioffe and Szegedy, 2015).

    It normalizes by its running `mean` and `variance`, or in training mode by those of the batch.
    It then applies a learned scale `gamma`, a learned offset `beta`, and `nonlinearity`.

    Args:
        epsilon: Is added to the variance.
        decay: netspec's optimizers and `update_statistics` set each running statistic to `decay`
            times its old value, plus `1 - decay` times the batch's.
    """

    _statistic_names = ("mean", "variance")

    def __init__(
        self, incoming: Incoming, epsilon: Positive = 1e-3, decay: Rate = 0.9, **options: Forwarded
    ) -> None:
        super().__init__(incoming, epsilon, **options)
        self.decay = decay
        self.add_param("mean", self.input_shape[-1:], ZEROS, **STATISTIC)
        self.add_param("variance", self.input_shape[-1:], ONES, **STATISTIC)

    def forward(self, params: Params, x: Array, /) -> Array:
        return self._scale_and_activate(params, normalized(x, params, self.epsilon))

    def forward_training(self, params: Params, seed: Source, x: Array, /) -> Array:
        return self.forward({**params, **batch_moments(self, x)}, x)


def batch_moments(layer: Layer, x: Array, counted: Array | None = None) -> Params:
    """The `mean` and the `variance` of each channel, which is the last axis of `x`.

    `layer` is the batch norm. If it is an ensemble's, each member has moments of its own.

    If `counted` is given, it has a boolean for each row, and the rows where it is false are left
    out. They become zeros, since a graph cannot drop rows, and each mean is then corrected.
    """
    first_row_axis = 1 if one_member(layer) is layer else 2
    axes = (0, *range(first_row_axis, len(x.shape) - 1))
    if counted is None:
        return moments(x, axes)
    mask = ops.reshape(counted, (-1, *[1] * (len(x.shape) - 1)))
    counted_share = ops.maximum(ops.mean(ops.cast(mask)), 1e-30)  # perhaps no row counts
    mean = ops.mean(ops.where(mask, x, 0.0), axes, keepdims=True) / counted_share
    variance = ops.mean(ops.square(ops.where(mask, x - mean, 0.0)), axes) / counted_share
    return {"mean": ops.mean(mean, axes), "variance": variance}


def decayed(layer: Layer, stored: Params, of_batch: Params) -> Params:
    """A batch norm's stored statistics, moved toward a batch's by 1 - `decay` of the way."""
    decay = cast(BatchNormLayer, one_member(layer)).decay
    return {name: decay * stored[name] + (1 - decay) * of_batch[name] for name in of_batch}


def toward_batch(layer: Layer, params: Params, x: Array) -> Measured:
    """A batch norm's statistics, moved toward those of the batch `x`.

    `update_statistics` calls it for each layer. Any other kind of layer gets no new values.
    """
    if not isinstance(layer, BatchNormLayer):
        return Measured({}, {})
    of_batch = batch_moments(layer, x)
    return Measured(for_this_batch=of_batch, to_store=decayed(layer, params, of_batch))
