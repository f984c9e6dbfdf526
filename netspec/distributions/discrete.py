"""Distributions of choices and of bits.

A `dist_info` holds both probabilities and `logits`. The formulas use the logits, which keep their
precision where a probability has rounded to 0 or 1. Probabilities alone are taken too.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError
from netspec.core.imports import no_autograph
from netspec.core.kinds import Integer, Numbers, Size
from netspec.core.registry import register
from netspec.distributions.base import Convert, Distribution, Info
from netspec.ops import Array
from netspec.ops.arrays import constant_like
from netspec.ops.noise import Source, relaxed_choice
from netspec.spaces.discrete import one_hot_rows
from netspec.support.arrays import framework_of

_TINY = 1e-30  # stands for a probability of 0 under a logarithm
_HUGE = 1e30  # stands for an infinite logit, so that 0 times it is 0 and not NaN


class _FromLogits(Distribution):
    """A distribution whose formulas use only `logits`, which `_read` makes finite.

    A subclass's `_keys` has the key of the probabilities first, and then `logits`.
    """

    def _read(self, dist_info: Info, convert: Convert) -> Info:
        if isinstance(dist_info, Mapping) and "logits" in dist_info:
            return {"logits": self._finite_logits(self._entry(dist_info, "logits", convert))}
        probabilities = self._entry(dist_info, self._keys[0], convert)
        return {"logits": self._logits_of(probabilities)}

    def _finite_logits(self, logits: Array) -> Array:
        """Replaces infinite logits by huge ones, which give the same probabilities."""
        return ops.clip(logits, -_HUGE, _HUGE)

    def _logits_of(self, probabilities: Array) -> Array:
        """Finite logits, for a `dist_info` that has only probabilities."""
        raise NotImplementedError


class _Choices(_FromLogits):
    """One or more choices, whose logits lie side by side along the last axis."""

    _keys = ("prob", "logits")
    _to_probabilities = staticmethod(ops.softmax)

    @no_autograph
    def gumbel_softmax_sym(
        self, dist_info: Info, temperature: Any = 1.0, hard: bool = False, seed: Source = None
    ) -> Array:
        """A differentiable stand-in for a sample's one-hot rows; see `ops.gumbel_softmax`."""
        convert = framework_of(dist_info, temperature, seed).floats
        logits = self._read(dist_info, convert)["logits"]
        noisy = logits + ops.random_gumbel(logits, seed)
        return self._per_choice(
            lambda scores: relaxed_choice(scores, convert(temperature), hard), noisy
        )

    def _per_choice(self, function: Callable[[Array], Array], logits: Array) -> Array:
        """Applies `function` to the logits of each choice, and puts the results side by side."""
        return function(logits)

    def _choose(self, scores: Array) -> Array:
        """The sample that takes the highest score of each choice."""
        raise NotImplementedError

    def _finite_logits(self, logits: Array) -> Array:
        return super()._finite_logits(self._per_choice(_lift_if_all_low, logits))

    def _logits_of(self, probabilities: Array) -> Array:
        return _safe_log(probabilities)

    def _log_prob(self, info: Info) -> Array:
        return self._per_choice(ops.log_softmax, info["logits"])

    def _info(self, *outputs: Array) -> Info:
        logits = outputs[0]
        return {"prob": self._per_choice(ops.softmax, logits), "logits": logits}

    def _kl(self, old: Info, new: Info) -> Array:
        log_old = self._log_prob(old)
        return ops.sum(ops.exp(log_old) * (log_old - self._log_prob(new)), -1)

    def _log_likelihood(self, rows: Array, info: Info) -> Array:
        return ops.sum(rows * self._log_prob(info), -1)

    def _entropy(self, info: Info) -> Array:
        log_prob = self._log_prob(info)
        return -ops.sum(ops.exp(log_prob) * log_prob, -1)

    def _sample(self, info: Info, source: Source) -> Array:
        """The largest of the logits plus Gumbel noise is a draw from their softmax."""
        logits = info["logits"]
        return self._choose(logits + ops.random_gumbel(logits, source))

    def _mode(self, info: Info) -> Array:
        return self._choose(info["logits"])


@register
class Categorical(_Choices):
    """A distribution over the integers `start`, ..., `start + dim - 1`, for a `Discrete` space.

    Its `dist_info` has `prob` and `logits`. Its methods accept samples as integers or as one-hot
    vectors.
    """

    def __init__(self, dim: Size, start: Integer = 0) -> None:
        super().__init__(dim)
        self.start = start

    def _choose(self, scores: Array) -> Array:
        return ops.argmax(scores) + self.start

    def _as_rows(self, xs: Array, rank: int) -> Array:
        """Makes integers one-hot. They have one axis fewer than the `dist_info`'s arrays.

        A `dist_info` with no batch axis may also be given a vector of integers. That is told from
        a one-hot row by its length, which is not `dim`.
        """
        is_batched = rank > 1
        is_one_hot = len(xs.shape) >= rank and (is_batched or xs.shape[-1] == self.dim)
        return xs if is_one_hot else one_hot_rows(xs, self.dim, self.start)


@register
class MultiCategorical(_Choices):
    """Several independent categorical distributions, for a `MultiDiscrete` space.

    Its `dist_info` has `prob` and `logits`, each concatenated over the distributions.
    """

    def __init__(self, nvec: Numbers, start: Numbers | None = None) -> None:
        counts = np.atleast_1d(nvec)
        super().__init__(int(counts.sum()))
        starts = np.broadcast_to(0 if start is None else start, counts.shape)
        self._sample_shape = counts.shape
        self._counts = counts.astype(int).ravel().tolist()
        self._starts = starts.astype(int).ravel().tolist()

    def _per_choice(self, function: Callable[[Array], Array], logits: Array) -> Array:
        return ops.concat([function(piece) for piece in ops.split(logits, self._counts)])

    def _choose(self, scores: Array) -> Array:
        indices = self._per_choice(lambda piece: ops.argmax(piece)[..., None], scores)
        integers = indices + constant_like(np.array(self._starts), indices)
        return ops.reshape(integers, ops.shape(scores)[:-1] + self._sample_shape)

    def _as_rows(self, xs: Array, rank: int) -> Array:
        """Makes each integer of a sample one-hot, and puts those rows end to end."""
        axes = len(self._sample_shape)
        if len(xs.shape) != rank - 1 + axes or tuple(xs.shape[-axes:]) != self._sample_shape:
            return xs  # not integers in a sample's shape, so rows already
        integers = ops.flatten(xs, axes)
        pieces = [
            one_hot_rows(integers[..., i], count, self._starts[i])
            for i, count in enumerate(self._counts)
        ]
        return ops.concat(pieces)


@register
class Bernoulli(_FromLogits):
    """Independent binary variables, for a `MultiBinary` space.

    Its `dist_info` has `p` and `logits`.
    """

    _keys = ("p", "logits")
    _to_probabilities = staticmethod(ops.sigmoid)

    def _logits_of(self, probabilities: Array) -> Array:
        return _safe_log(probabilities) - _safe_log(1 - probabilities)

    def _checked_log_likelihood(self, xs: Any, dist_info: Info, convert: Convert) -> Array:
        bits = convert(xs)
        is_valid = (bits >= 0) & (bits <= 1)  # a number in between is a soft label
        if not ops.is_numpy(bits):
            bits = ops.where(is_valid, bits, math.nan)  # a graph cannot raise; its loss becomes NaN
        elif not np.all(is_valid):
            wrong = np.asarray(bits)[~is_valid][0]
            raise NetspecError(f"expected bits from 0 to 1, found {wrong:g}")
        return super()._checked_log_likelihood(bits, dist_info, convert)

    def _info(self, *outputs: Array) -> Info:
        logits = outputs[0]
        return {"p": ops.sigmoid(logits), "logits": logits}

    def _log_likelihood(self, rows: Array, info: Info) -> Array:
        """The sum of x log p + (1 - x) log(1 - p), where log p = -softplus(-logit)."""
        logits = info["logits"]
        return -ops.sum(rows * ops.softplus(-logits) + (1 - rows) * ops.softplus(logits), -1)

    # The log-likelihood is linear in the bits, so its mean is its value at their probabilities.

    def _kl(self, old: Info, new: Info) -> Array:
        p = ops.sigmoid(old["logits"])
        return self._log_likelihood(p, old) - self._log_likelihood(p, new)

    def _entropy(self, info: Info) -> Array:
        return -self._log_likelihood(ops.sigmoid(info["logits"]), info)

    def _sample(self, info: Info, source: Source) -> Array:
        logits = info["logits"]
        is_on = ops.random_uniform(logits, source) < ops.sigmoid(logits)
        return self._shaped(ops.cast(is_on, "int64"))

    def _mode(self, info: Info) -> Array:
        return self._shaped(ops.cast(info["logits"] > 0, "int64"))


def _safe_log(probabilities: Array) -> Array:
    return ops.log(ops.maximum(probabilities, _TINY))


def _lift_if_all_low(logits: Array) -> Array:
    """Shifts a choice's logits so that the best is 0, if even that one is hugely negative.

    A shift changes no probability. Without it, the clip at `-_HUGE` would make them all equal.
    """
    best = ops.stop_gradient(ops.max(logits, -1, keepdims=True))
    is_low = (best < -_HUGE / 2) & (best > -math.inf)
    return logits - ops.where(is_low, best, ops.zeros_like(best))
