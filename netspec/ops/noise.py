"""Random draws in the shape of an array.

`source` is a seed, of which the draw is a pure function: an integer or a pair, maybe a tensor, or a JAX key. Or it is a
generator of NumPy or PyTorch, for that framework's arrays; or None, for a new draw at each call.
"""

from typing import Any

import numpy as np

from netspec.ops.arrays import Array, argmax, cast, one_hot, stop_gradient
from netspec.ops.backends.numpy import NUMPY
from netspec.ops.nonlinearities import softmax
from netspec.support.arrays import backend_of


def random_normal(like: Array, source: Any) -> Array:
    """Standard normal draws."""
    acting = type(like) is np.ndarray and type(source) is np.random.Generator
    return (NUMPY if acting else backend_of(like, source)).random_normal(like, source)


def random_uniform(like: Array, source: Any) -> Array:
    """Uniform draws from [0, 1)."""
    return backend_of(like, source).random_uniform(like, source)


def random_gumbel(like: Array, source: Any) -> Array:
    """Standard Gumbel draws."""
    return backend_of(like, source).random_gumbel(like, source)


def gumbel_softmax(logits: Array, temperature: Array, source: Any, hard: bool = False) -> Array:
    """A differentiable stand-in for a one-hot sample along the last axis (Jang et al., 2017).

    With `hard`, it is exactly one-hot, and has the gradient of the soft sample.
    """
    if (backend := backend_of(logits, temperature, source)) is not NUMPY and type(
        source
    ) is not np.random.Generator:
        logits, temperature = map(
            backend.beside([logits, temperature, source]).floats, (logits, temperature)
        )
    return relaxed_choice(logits + cast(random_gumbel(logits, source)), temperature, hard)


def relaxed_choice(scores: Array, temperature: Array, hard: bool) -> Array:
    soft = softmax(scores / temperature)
    return (
        one_hot(argmax(scores), scores.shape[-1]) + (soft - stop_gradient(soft)) if hard else soft
    )
