"""The nonlinearities that a spec can name, with TensorFlow's definitions."""

import math

from netspec.core.registry import register
from netspec.ops.arrays import Array, erf, log1p, maximum, minimum, where
from netspec.support.arrays import BACKENDS

# Each backend has its own form of these.


@register
def tanh(x: Array) -> Array:
    """The hyperbolic tangent."""
    return BACKENDS[type(x)].tanh(x)


@register
def relu(x: Array) -> Array:
    """max(x, 0)."""
    return BACKENDS[type(x)].relu(x)


@register
def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    return BACKENDS[type(x)].sigmoid(x)


@register
def softplus(x: Array) -> Array:
    """log(1 + exp(x))."""
    return BACKENDS[type(x)].softplus(x)


@register
def elu(x: Array) -> Array:
    """x where it is positive, else exp(x) - 1."""
    return BACKENDS[type(x)].elu(x)


@register
def softmax(x: Array) -> Array:
    """exp(x), scaled to sum to 1 along the last axis."""
    return BACKENDS[type(x)].softmax(x)


def log_softmax(x: Array) -> Array:
    """log(softmax(x)), without underflow."""
    return BACKENDS[type(x)].log_softmax(x)


# These are formulas over the other operations.


@register
def identity(x: Array) -> Array:
    """Returns `x` unchanged."""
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
    # In this order of products, OpenCV 4 knows an export's formula. It crashes on some others.
    cube = x * (x * x)
    return 0.5 * (x * (1.0 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * cube))))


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
    """x clipped to [0, 6]."""
    return minimum(6.0, relu(x))


@register
def symlog(x: Array) -> Array:
    """sign(x) log(1 + |x|), which shrinks large values of either sign (Hafner et al., 2023)."""
    # The formula as written would have a slope of 0 at 0, where it is 1.
    is_negative = x < 0
    size = log1p(where(is_negative, -x, x))
    return where(is_negative, -size, size)
