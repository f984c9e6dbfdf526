"""The layers of a critic that gives quantiles of the return (Dabney et al., 2018)."""

from collections.abc import Sequence

from netspec import ops
from netspec.core.kinds import Forwarded
from netspec.layers.base import Layer, Params
from netspec.layers.merge import dueled
from netspec.ops import Array


class QuantileMean(Layer):
    """Each action's value, `(None, n)`: the mean of its quantiles, `(None, n, quantiles)`.

    An ensemble's last axis of members stays.
    """

    def __init__(self, incoming: Layer, **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        self.output_shape = (*self.input_shape[:2], *self.input_shape[3:])

    def forward(self, params: Params, x: Array, /) -> Array:
        return ops.mean(x, 2)


class QuantileDueling(Layer):
    """`DuelingLayer` for each quantile.

    It takes a value of `(None, quantiles)`, and advantages of `(None, n * quantiles)`.
    """

    def __init__(self, incoming: Sequence[Layer], mode: str, **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        self.output_shape = incoming[1].output_shape
        self._mode = mode

    def forward(self, params: Params, value: Array, advantages: Array, /) -> Array:
        quantiles = self.input_size
        actions = self.output_shape[1] // quantiles
        advantages = ops.reshape(advantages, (-1, actions, quantiles))
        value = ops.reshape(value, (-1, 1, quantiles))
        return ops.flatten(dueled(value, advantages, self._mode, axis=1), 2)
