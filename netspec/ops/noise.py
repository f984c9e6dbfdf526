"""Random draws in the shape of an array, `like`.

Their `source` is a seed, a generator of NumPy or PyTorch, or None for a new draw at each call.
"""

import numpy as np

from netspec.ops.arrays import Array, argmax, cast, one_hot, stop_gradient
from netspec.ops.backends.base import Source as Source
from netspec.ops.backends.numpy import NUMPY
from netspec.ops.nonlinearities import softmax
from netspec.support.arrays import backend_of


def random_normal(like: Array, source: Source) -> Array:
    """Samples standard normal noise in the shape of the array `like`.

    Args:
        source: Where the randomness comes from. A seed (an integer, a pair of integers or a JAX
            key) always gives the same noise, and None gives new noise at each call (but raises an
            error under `jax.jit`). A NumPy or PyTorch generator works with that library's arrays.
    """
    if type(like) is np.ndarray and type(source) is np.random.Generator:  # spares acting a call
        return NUMPY.random_normal(like, source)
    return backend_of(like, source).random_normal(like, source)


def random_uniform(like: Array, source: Source) -> Array:
    """Samples uniformly from [0, 1), in the shape of `like`. For `source`, see `random_normal`."""
    return backend_of(like, source).random_uniform(like, source)


def random_gumbel(like: Array, source: Source) -> Array:
    """Samples standard Gumbel noise in the shape of `like`. For `source`, see `random_normal`."""
    return backend_of(like, source).random_gumbel(like, source)


def gumbel_softmax(logits: Array, temperature: Array, source: Source, hard: bool = False) -> Array:
    """Samples a differentiable approximation of a one-hot vector (Jang et al., 2017).

    Args:
        logits: `[..., classes]`. The result has the same shape.
        temperature: The lower it is, the closer the result is to one-hot.
        source: A seed, a generator or None, as for `random_normal`.
        hard: Makes the result exactly one-hot, with the gradient of the soft sample.
    """
    backend = backend_of(logits, temperature, source)
    # A NumPy generator can only draw for a NumPy array, so with one the logits stay as they are.
    draws_in_numpy = backend is NUMPY or type(source) is np.random.Generator
    if not draws_in_numpy:
        # Perhaps only the temperature or the seed is a tensor. The result must be one too.
        as_tensor = backend.on_device_of([logits, temperature, source]).floats
        logits = as_tensor(logits)
        temperature = as_tensor(temperature)
    noise = cast(random_gumbel(logits, source), "float32")  # NumPy draws these in float64
    return relaxed_choice(logits + noise, temperature, hard)


def relaxed_choice(scores: Array, temperature: Array, hard: bool) -> Array:
    """The softmax of `scores / temperature`.

    With `hard`, the value is the one-hot row of the best score, and only the gradient is the
    softmax's (the straight-through estimator).
    """
    soft = softmax(scores / temperature)
    if not hard:
        return soft
    choice = one_hot(argmax(scores), scores.shape[-1])
    return choice + (soft - stop_gradient(soft))  # adds 0, but with the gradient of `soft`
