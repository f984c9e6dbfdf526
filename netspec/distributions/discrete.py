"""Distributions of choices. They compute from `logits`, and take probabilities alone too."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError
from netspec.core.kinds import Integer, Size
from netspec.core.registry import register
from netspec.distributions.base import HUGE, TINY, Distribution, Info
from netspec.ops import Array


class _FromLogits(Distribution):
    def _read(self, dist_info: Info, convert: Any) -> Info:
        if isinstance(dist_info, Mapping) and "logits" in dist_info:
            return {"logits": ops.clip(self._entry(dist_info, "logits", convert), -HUGE, HUGE)}
        return {"logits": self._logits(self._entry(dist_info, self._keys[0], convert))}

    def _logits(self, probability: Array) -> Array:
        return ops.log(ops.maximum(probability, TINY))


@register
class Categorical(_FromLogits):
    """One of the `dim` integers from `start` on, given by `prob` and `logits`. Samples may be those or one-hot rows."""

    _keys, _link = ("prob", "logits"), staticmethod(ops.softmax)

    def __init__(self, dim: Size, start: Integer = 0) -> None:
        super().__init__(dim)
        self.start = start

    def _log_prob(self, info: Info) -> Array:
        return ops.log_softmax(info["logits"])

    def _info(self, *outputs: Array) -> Info:
        return {"prob": ops.softmax(outputs[0]), "logits": outputs[0]}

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

    def _choose(self, scores: Array) -> Array:
        return ops.argmax(scores) + self.start

    def _as_rows(self, xs: Array, rank: int) -> Array:
        if len(xs.shape) >= rank and (rank > 1 or xs.shape[-1] == self.dim):
            return xs
        return one_hot_rows(xs, self.dim, self.start)


def one_hot_rows(xs: Array, n: int, start: int) -> Array:
    """One-hot rows for integers from `start` on. A 0 always passes, since batches are padded with it."""
    rows = ops.one_hot(xs - start, n)
    known = ((xs >= start) & (xs < start + n) & (xs % 1 == 0)) | (xs == 0)
    if not ops.is_numpy(xs):
        return ops.where(known[..., None], rows, math.nan)  # a graph cannot name the value; its loss becomes NaN
    if not np.all(known):
        raise NetspecError(f"expected integers from {start} to {start + n - 1}, found {np.asarray(xs)[~known][0]:g}")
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

    def _log_likelihood(self, rows: Array, info: Info) -> Array:
        return -ops.sum(rows * ops.softplus(-info["logits"]) + (1 - rows) * ops.softplus(info["logits"]), -1)

    def _entropy(self, info: Info) -> Array:
        return -self._log_likelihood(ops.sigmoid(info["logits"]), info)

    def _sample(self, info: Info, source: Any) -> Array:
        return self._shaped(ops.cast(ops.random_uniform(info["logits"], source) < ops.sigmoid(info["logits"]), "int64"))

    def _mode(self, info: Info) -> Array:
        return self._shaped(ops.cast(info["logits"] > 0, "int64"))
