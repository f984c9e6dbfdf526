"""The nonlinearities that a spec can name, with TensorFlow's definitions."""

import math

import numpy as np

from netspec.core.imports import tf
from netspec.core.registry import register
from netspec.ops import arrays
from netspec.ops.arrays import NUMPY, Array

# As arrays, because NumPy converts a Python number at each call, which takes longer than a small layer's arithmetic.
_ZERO, _HALF = np.array(0, np.float32), np.array(0.5, np.float32)


@register
def identity(x: Array) -> Array:
    """x."""
    return x


@register
def tanh(x: Array) -> Array:
    """The hyperbolic tangent."""
    return np.tanh(x) if isinstance(x, NUMPY) else tf.tanh(x)


@register
def relu(x: Array) -> Array:
    """max(x, 0)."""
    return np.maximum(x, _ZERO) if isinstance(x, NUMPY) else tf.nn.relu(x)


@register
def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    return np.tanh(x * _HALF) * _HALF + _HALF if isinstance(x, NUMPY) else tf.sigmoid(x)  # tanh cannot overflow


@register
def softplus(x: Array) -> Array:
    """log(1 + exp(x))."""
    return np.maximum(x, _ZERO) + np.log1p(np.exp(-np.abs(x))) if isinstance(x, NUMPY) else tf.nn.softplus(x)


@register
def elu(x: Array) -> Array:
    """x where it is positive, else exp(x) - 1."""
    return np.maximum(x, np.expm1(np.minimum(x, _ZERO))) if isinstance(x, NUMPY) else tf.nn.elu(x)


@register
def leaky_relu(x: Array) -> Array:
    """x where it is positive, else 0.2 x."""
    return arrays.maximum(0.2 * x, x)


@register
def gelu(x: Array) -> Array:
    """x Φ(x): the exact form, not the tanh approximation."""
    return 0.5 * x * (1.0 + arrays.erf(x * math.sqrt(0.5)))


@register
def silu(x: Array) -> Array:
    """x sigmoid(x), also known as swish."""
    return x * sigmoid(x)


@register
def softmax(x: Array) -> Array:
    """exp(x), scaled to sum to 1 along the last axis."""
    if not isinstance(x, NUMPY):
        return tf.nn.softmax(x)
    weights = np.exp(x - np.maximum.reduce(x, -1, keepdims=True))
    return weights / np.add.reduce(weights, -1, keepdims=True)


def log_softmax(x: Array) -> Array:
    """log(softmax(x)), without underflow."""
    if not isinstance(x, NUMPY):
        return tf.nn.log_softmax(x)
    shifted = x - np.max(x, -1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
