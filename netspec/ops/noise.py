"""Random draws in the shape of an array.

`source` is a NumPy generator for an array. For a tensor it is a seed (an integer or a pair, maybe a tensor), of which
the draw is a pure function; or None, for a new draw at each call.
"""

from typing import Any

import numpy as np

from netspec.core.errors import at, expected
from netspec.core.imports import tf
from netspec.core.kinds import integer, is_list
from netspec.ops.arrays import NUMPY, Array, argmax, cast, one_hot, stop_gradient
from netspec.ops.nonlinearities import softmax

_FLOAT32 = np.dtype(np.float32)
_SEEDS = "an integer or a pair of integers"
_SEED = integer(_SEEDS, maximum=2**128)


def random_normal(like: Array, source: Any) -> Array:
    """Standard normal draws."""
    if isinstance(like, NUMPY):
        return source.standard_normal(like.shape, _FLOAT32)
    if source is None:
        return tf.random.normal(tf.shape(like))
    return tf.random.stateless_normal(tf.shape(like), seed_pair(source))


def random_uniform(like: Array, source: Any) -> Array:
    """Uniform draws from [0, 1)."""
    if isinstance(like, NUMPY):
        return source.random(like.shape, _FLOAT32)
    if source is None:
        return tf.random.uniform(tf.shape(like))
    return tf.random.stateless_uniform(tf.shape(like), seed_pair(source))


def random_gumbel(like: Array, source: Any) -> Array:
    """Standard Gumbel draws."""
    if isinstance(like, NUMPY):
        return source.gumbel(size=like.shape)
    return -tf.math.log(-tf.math.log(tf.maximum(random_uniform(like, source), 1e-30)))


def gumbel_softmax(logits: Array, temperature: Array, source: Any, hard: bool = False) -> Array:
    """A differentiable stand-in for a one-hot sample along the last axis (Jang et al., 2017).

    With `hard`, it is exactly one-hot, and has the gradient of the soft sample.
    """
    return relaxed_choice(logits + cast(random_gumbel(logits, source)), temperature, hard)


def relaxed_choice(scores: Array, temperature: Array, hard: bool) -> Array:
    soft = softmax(scores / temperature)
    return one_hot(argmax(scores), scores.shape[-1]) + (soft - stop_gradient(soft)) if hard else soft


def seed_pair(seed: Any) -> Array:
    """The two integers that TensorFlow's stateless generators take."""
    with at("seed"):
        if tf.is_tensor(seed):
            pair = tf.cast(seed, tf.int64)
        else:
            parts = [_SEED.convert(np.asarray(x).tolist()) % 2**64 for x in (seed if is_list(seed) else (seed, 0))]
            pair = tf.constant(np.array(parts, np.uint64).view(np.int64))
        if pair.shape.rank and not pair.shape.is_compatible_with([2]):
            raise expected(_SEEDS, seed)
    return pair if pair.shape.rank else tf.stack([pair, tf.zeros_like(pair)])
