"""Layers for noise. They draw random numbers in training mode, and only there."""

from netspec import ops
from netspec.core.kinds import Flag, Forwarded, Positive, Rate, Size
from netspec.core.registry import register
from netspec.layers.base import Incoming, Layer, Params
from netspec.layers.initializers import ConstantInitializer, Init
from netspec.ops import Array
from netspec.ops.noise import Source

_DEFAULT_LOG_STD = ConstantInitializer(-2.0)


@register("dropout")
class DropoutLayer(Layer):
    """In training mode, zeroes each entry with probability `p` and divides the rest by 1 - p.

    Otherwise it changes nothing.
    """

    broadcasts = True

    def __init__(self, incoming: Incoming, p: Rate = 0.5, **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        self.p = p

    def forward(self, params: Params, x: Array, /) -> Array:
        return x

    def forward_training(self, params: Params, seed: Source, x: Array, /) -> Array:
        is_kept = ops.cast(ops.random_uniform(x, seed) >= self.p)
        return x * is_kept / (1 - self.p)


@register("gumbel_softmax")
class GumbelSoftmaxLayer(Layer):
    """Turns logits, along the last axis, into a one-hot vector that marks the largest.

    In training mode, it outputs a differentiable sample instead. See `ops.gumbel_softmax` for that,
    and for `temperature` and `hard`.
    """

    broadcasts = True

    def __init__(
        self,
        incoming: Incoming,
        temperature: Positive = 1.0,
        hard: Flag = False,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.temperature = temperature
        self.hard = hard

    def forward(self, params: Params, x: Array, /) -> Array:
        choice = ops.one_hot(ops.argmax(x), self.input_shape[-1])
        return choice + 0 * x  # a NaN among the logits must show in the output

    def forward_training(self, params: Params, seed: Source, x: Array, /) -> Array:
        return ops.gumbel_softmax(x, self.temperature, seed, self.hard)


@register("sde_std")
class SDEStdLayer(Layer):
    """Computes the log std of state-dependent exploration (gSDE; Raffin et al., 2021).

    That noise is x E, where x is the layer's input and E is a matrix of Gaussian entries. The layer
    outputs the noise's log standard deviation, `[batch, num_units]`, and samples nothing. As a
    Gaussian policy's `std_network`, it reads the last hidden layer.

    Args:
        log_std: The initializer of the learned log standard deviations of E, `[inputs, num_units]`.
    """

    broadcasts = True

    def __init__(
        self,
        incoming: Incoming,
        num_units: Size,
        log_std: Init = _DEFAULT_LOG_STD,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.output_shape = (None, num_units)
        self.add_param("log_std", (self.input_size, num_units), log_std, regularizable=False)

    def forward(self, params: Params, x: Array, /) -> Array:
        squares = ops.square(ops.flatten(x, len(self.input_shape) - 1))
        variance = ops.dense(squares, ops.exp(2 * params["log_std"]))
        return 0.5 * ops.log(variance + 1e-6)  # x may be all zeros
