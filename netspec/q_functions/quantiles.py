"""The layers of a critic that gives quantiles of the return (Dabney et al., 2018)."""

from collections.abc import Sequence

from netspec import ops
from netspec.core.kinds import Forwarded
from netspec.layers.base import Layer, Params
from netspec.layers.merge import dueled
from netspec.ops import Array


class QuantileMean(Layer):
    """`(None, n)` from `(None, n, quantiles)`."""

    def __init__(self, incoming: Layer, **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        self.output_shape = self.input_shape[:-1]

    def forward(self, params: Params, x: Array, /) -> Array:
        return ops.mean(x, -1)


class QuantileDueling(Layer):
    """`DuelingLayer` for each quantile: a value of `(None, quantiles)`, and advantages of `(None, n * quantiles)`."""

    def __init__(self, incoming: Sequence[Layer], mode: str, **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        self.output_shape, self._mode = incoming[1].output_shape, mode

    def forward(self, params: Params, value: Array, advantages: Array, /) -> Array:
        count = self.input_size
        advantages = ops.reshape(advantages, (-1, self.output_shape[1] // count, count))
        return ops.flatten(dueled(ops.reshape(value, (-1, 1, count)), advantages, self._mode, 1), 2)
