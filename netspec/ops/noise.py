"""Random draws in the shape of an array. `Source` says where their numbers come from."""

import numpy as np

from netspec.ops.arrays import Array, argmax, cast, one_hot, stop_gradient
from netspec.ops.backends.base import Source as Source
from netspec.ops.backends.numpy import NUMPY
from netspec.ops.nonlinearities import softmax
from netspec.support.arrays import backend_of


def random_normal(like: Array, source: Source) -> Array:
    """Standard normal draws."""
    if type(like) is np.ndarray and type(source) is np.random.Generator:  # spares acting a call
        return NUMPY.random_normal(like, source)
    return backend_of(like, source).random_normal(like, source)


def random_uniform(like: Array, source: Source) -> Array:
    """Uniform draws from [0, 1)."""
    return backend_of(like, source).random_uniform(like, source)


def random_gumbel(like: Array, source: Source) -> Array:
    """Standard Gumbel draws."""
    return backend_of(like, source).random_gumbel(like, source)


def gumbel_softmax(logits: Array, temperature: Array, source: Source, hard: bool = False) -> Array:
    """A differentiable stand-in for a one-hot sample along the last axis (Jang et al., 2017).

    With `hard`, it is exactly one-hot, and has the gradient of the soft sample.
    """
    backend = backend_of(logits, temperature, source)
    if backend is not NUMPY and type(source) is not np.random.Generator:
        # Any one of the three may be the only tensor. The others join it, on its device.
        as_tensor = backend.on_device_of([logits, temperature, source]).floats
        logits = as_tensor(logits)
        temperature = as_tensor(temperature)
    noise = cast(random_gumbel(logits, source))
    return relaxed_choice(logits + noise, temperature, hard)


def relaxed_choice(scores: Array, temperature: Array, hard: bool) -> Array:
    """The softmax of `scores / temperature`; with `hard`, a one-hot row that has its gradient."""
    soft = softmax(scores / temperature)
    if not hard:
        return soft
    choice = one_hot(argmax(scores), scores.shape[-1])
    return choice + (soft - stop_gradient(soft))  # adds 0, but with the gradient of `soft`
