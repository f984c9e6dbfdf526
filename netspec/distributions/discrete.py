"""Distributions of choices. They compute from `logits`, and take probabilities alone too."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError
from netspec.core.imports import no_autograph
from netspec.core.kinds import Integer, Numbers, Size
from netspec.core.registry import register
from netspec.distributions.base import HUGE, TINY, Distribution, Info
from netspec.ops import Array
from netspec.ops.arrays import beside
from netspec.ops.noise import relaxed_choice
from netspec.support.arrays import framework_of


class _FromLogits(Distribution):
    def _read(self, dist_info: Info, convert: Any) -> Info:
        if isinstance(dist_info, Mapping) and "logits" in dist_info:
            logits = self._raised(self._entry(dist_info, "logits", convert))
            return {"logits": ops.clip(logits, -HUGE, HUGE)}
        return {"logits": self._logits(self._entry(dist_info, self._keys[0], convert))}

    def _raised(self, logits: Array) -> Array:
        """Logits of the same distribution, which a clip at `HUGE` does not make equal."""
        return logits

    def _logits(self, probability: Array) -> Array:
        return ops.log(ops.maximum(probability, TINY))


class _Choices(_FromLogits):
    """One or more choices side by side along the last axis."""

    _keys, _link = ("prob", "logits"), staticmethod(ops.softmax)

    @no_autograph
    def gumbel_softmax_sym(
        self, dist_info: Info, temperature: Any = 1.0, hard: bool = False, seed: Any = None
    ) -> Array:
        """A differentiable stand-in for a sample's one-hot rows; see `ops.gumbel_softmax`."""
        convert = framework_of(dist_info, temperature, seed).floats
        logits = self._read(dist_info, convert)["logits"]
        noisy = logits + ops.random_gumbel(logits, seed)
        return self._for_each(
            lambda piece: relaxed_choice(piece, convert(temperature), hard), noisy
        )

    def _for_each(self, function: Any, logits: Array) -> Array:
        return function(logits)

    def _raised(self, logits: Array) -> Array:
        def raised(piece: Array) -> Array:
            best = ops.stop_gradient(ops.max(piece, -1, keepdims=True))
            return piece - ops.where(
                (best < -HUGE / 2) & (best > -math.inf), best, ops.zeros_like(best)
            )

        return self._for_each(raised, logits)

    def _choose(self, scores: Array) -> Array:
        raise NotImplementedError

    def _log_prob(self, info: Info) -> Array:
        return self._for_each(ops.log_softmax, info["logits"])

    def _info(self, *outputs: Array) -> Info:
        return {"prob": self._for_each(ops.softmax, outputs[0]), "logits": outputs[0]}

    def _kl(self, old: Info, new: Info) -> Array:
        log_old = self._log_prob(old)
        return ops.sum(ops.exp(log_old) * (log_old - self._log_prob(new)), -1)

    def _log_likelihood(self, rows: Array, info: Info) -> Array:
        return ops.sum(rows * self._log_prob(info), -1)

    def _entropy(self, info: Info) -> Array:
        log_prob = self._log_prob(info)
        return -ops.sum(ops.exp(log_prob) * log_prob, -1)

    def _sample(self, info: Info, source: Any) -> Array:
        return self._choose(info["logits"] + ops.random_gumbel(info["logits"], source))

    def _mode(self, info: Info) -> Array:
        return self._choose(info["logits"])


@register
class Categorical(_Choices):
    """One of the `dim` integers from `start` on, given by `prob` and `logits`. Samples may be those or one-hot rows."""

    def __init__(self, dim: Size, start: Integer = 0) -> None:
        super().__init__(dim)
        self.start = start

    def _choose(self, scores: Array) -> Array:
        return ops.argmax(scores) + self.start

    def _as_rows(self, xs: Array, rank: int) -> Array:
        if len(xs.shape) >= rank and (rank > 1 or xs.shape[-1] == self.dim):
            return xs
        return one_hot_rows(xs, self.dim, self.start)


@register
class MultiCategorical(_Choices):
    """Independent choices, for a `MultiDiscrete` space. `prob` and `logits` hold those of each, end to end."""

    def __init__(self, nvec: Numbers, start: Numbers | None = None) -> None:
        nvec = np.atleast_1d(nvec)
        super().__init__(int(nvec.sum()))
        self._sample_shape, self._counts = nvec.shape, nvec.astype(int).ravel().tolist()
        self._starts = (
            np.broadcast_to(0 if start is None else start, nvec.shape).astype(int).ravel().tolist()
        )

    def _for_each(self, function: Any, logits: Array) -> Array:
        return ops.concat([function(piece) for piece in ops.split(logits, self._counts)])

    def _choose(self, scores: Array) -> Array:
        indices = self._for_each(lambda piece: ops.argmax(piece)[..., None], scores)
        return ops.reshape(
            indices + beside(np.array(self._starts), indices),
            ops.shape(scores)[:-1] + self._sample_shape,
        )

    def _as_rows(self, xs: Array, rank: int) -> Array:
        axes = len(self._sample_shape)
        if len(xs.shape) != rank - 1 + axes or tuple(xs.shape[-axes:]) != self._sample_shape:
            return xs
        flat, choices = (
            ops.flatten(xs, axes),
            enumerate(zip(self._counts, self._starts, strict=True)),
        )
        return ops.concat([one_hot_rows(flat[..., i], n, start) for i, (n, start) in choices])


def one_hot_rows(xs: Array, n: int, start: int) -> Array:
    """One-hot rows for integers from `start` on."""
    rows = ops.one_hot(xs - start, n)
    known = (xs >= start) & (xs < start + n) & (xs % 1 == 0)
    if not ops.is_numpy(xs):
        return ops.where(
            known[..., None], rows, math.nan
        )  # a graph cannot name the value; its loss becomes NaN
    if not np.all(known):
        raise NetspecError(
            f"expected integers from {start} to {start + n - 1}, found {np.asarray(xs)[~known][0]:g}"
        )
    return rows


@register
class Bernoulli(_FromLogits):
    """Independent bits, given by `p` and `logits`."""

    _keys, _link = ("p", "logits"), staticmethod(ops.sigmoid)

    def _logits(self, probability: Array) -> Array:
        return super()._logits(probability) - super()._logits(1 - probability)

    def _info(self, *outputs: Array) -> Info:
        return {"p": ops.sigmoid(outputs[0]), "logits": outputs[0]}

    def _kl(self, old: Info, new: Info) -> Array:
        p = ops.sigmoid(old["logits"])
        return self._log_likelihood(p, old) - self._log_likelihood(p, new)

    def _log_likelihood_of(self, xs: Any, dist_info: Info, convert: Any) -> Array:
        bits = convert(xs)
        known = (bits >= 0) & (bits <= 1)  # a number in between is a soft label
        if not ops.is_numpy(bits):
            bits = ops.where(known, bits, math.nan)
        elif not np.all(known):
            raise NetspecError(f"expected bits from 0 to 1, found {np.asarray(bits)[~known][0]:g}")
        return super()._log_likelihood_of(bits, dist_info, convert)

    def _log_likelihood(self, rows: Array, info: Info) -> Array:
        return -ops.sum(
            rows * ops.softplus(-info["logits"]) + (1 - rows) * ops.softplus(info["logits"]), -1
        )

    def _entropy(self, info: Info) -> Array:
        return -self._log_likelihood(ops.sigmoid(info["logits"]), info)

    def _sample(self, info: Info, source: Any) -> Array:
        return self._shaped(
            ops.cast(
                ops.random_uniform(info["logits"], source) < ops.sigmoid(info["logits"]), "int64"
            )
        )

    def _mode(self, info: Info) -> Array:
        return self._shaped(ops.cast(info["logits"] > 0, "int64"))
