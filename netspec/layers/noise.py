"""Layers that draw random numbers in training mode, and only there."""

from typing import Any

from netspec import ops
from netspec.core.kinds import Flag, Forwarded, Positive, Rate
from netspec.core.registry import register
from netspec.layers.base import Incoming, Layer, Params
from netspec.ops import Array


@register("dropout")
class DropoutLayer(Layer):
    """In training mode, zeroes each entry with probability `p` and divides the rest by 1 - p. Otherwise nothing."""

    broadcasts = True

    def __init__(self, incoming: Incoming, p: Rate = 0.5, **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        self.p = p

    def forward(self, params: Params, x: Array, /) -> Array:
        return x

    def forward_training(self, params: Params, seed: Any, x: Array, /) -> Array:
        return x * ops.cast(ops.random_uniform(x, seed) >= self.p) / (1 - self.p)


@register("gumbel_softmax")
class GumbelSoftmaxLayer(Layer):
    """Turns logits along the last axis into a one-hot row of the largest; in training mode, `ops.gumbel_softmax`."""

    broadcasts = True

    def __init__(
        self, incoming: Incoming, temperature: Positive = 1.0, hard: Flag = False, **options: Forwarded
    ) -> None:
        super().__init__(incoming, **options)
        self.temperature, self.hard = temperature, hard

    def forward(self, params: Params, x: Array, /) -> Array:
        return ops.one_hot(ops.argmax(x), self.input_shape[-1]) + 0 * x  # the last term lets a NaN through

    def forward_training(self, params: Params, seed: Any, x: Array, /) -> Array:
        return ops.gumbel_softmax(x, self.temperature, seed, self.hard)
