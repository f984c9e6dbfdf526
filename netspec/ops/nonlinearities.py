"""The nonlinearities that a spec can name, with TensorFlow's definitions."""

import math

from netspec.core.registry import register
from netspec.ops.arrays import Array, erf, maximum, minimum, unary, where

tanh = register(unary("tanh", "The hyperbolic tangent.", __name__))
relu = register(unary("relu", "max(x, 0).", __name__))
sigmoid = register(unary("sigmoid", "1 / (1 + exp(-x)).", __name__))
softplus = register(unary("softplus", "log(1 + exp(x)).", __name__))
elu = register(unary("elu", "x where it is positive, else exp(x) - 1.", __name__))
softmax = register(unary("softmax", "exp(x), scaled to sum to 1 along the last axis.", __name__))
log_softmax = unary("log_softmax", "log(softmax(x)), without underflow.", __name__)


@register
def identity(x: Array) -> Array:
    """x."""
    return x


@register
def leaky_relu(x: Array, slope: float = 0.2) -> Array:
    """x where it is positive, else `slope` x, for a slope of at most 1."""
    return maximum(slope * x, x)


@register
def gelu(x: Array) -> Array:
    """x Φ(x): the exact form, not the tanh approximation."""
    return 0.5 * x * (1.0 + erf(x * math.sqrt(0.5)))


@register
def gelu_tanh(x: Array) -> Array:
    """The tanh approximation of `gelu`, which is JAX's default."""
    return 0.5 * x * (1.0 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@register
def silu(x: Array) -> Array:
    """x sigmoid(x), also known as swish."""
    return x * sigmoid(x)


@register
def selu(x: Array) -> Array:
    """elu with the two scales that keep activations normalized (Klambauer et al., 2017)."""
    return where(x > 0, 1.0507009873554805 * x, 1.7580993408473768 * elu(x))


@register
def mish(x: Array) -> Array:
    """x tanh(softplus(x)) (Misra, 2019)."""
    return x * tanh(softplus(x))


@register
def relu6(x: Array) -> Array:
    """x held within [0, 6]."""
    return minimum(6.0, relu(x))
