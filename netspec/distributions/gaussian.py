"""Distributions of real vectors."""

import math
from typing import Any

from netspec import ops
from netspec.core.registry import register
from netspec.distributions.base import Distribution, Info
from netspec.ops import Array

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


@register
class DiagonalGaussian(Distribution):
    """Independent Gaussians, given by `mean` and `log_std`. `sample_sym` is differentiable in both."""

    _keys = ("mean", "log_std")

    def _info(self, *outputs: Array) -> Info:
        return {"mean": outputs[0], "log_std": outputs[1]}

    def _kl(self, old: Info, new: Info) -> Array:
        log_ratio = old["log_std"] - new["log_std"]
        shift = (old["mean"] - new["mean"]) * ops.exp(-new["log_std"])
        return ops.sum(0.5 * (ops.exp(2 * log_ratio) - 1 + ops.square(shift)) - log_ratio, -1)

    def _log_likelihood(self, rows: Array, info: Info) -> Array:
        z = (rows - info["mean"]) * ops.exp(-info["log_std"])
        return -ops.sum(0.5 * ops.square(z) + info["log_std"] + _LOG_SQRT_2PI, -1)

    def _entropy(self, info: Info) -> Array:
        return ops.sum(info["log_std"] + (_LOG_SQRT_2PI + 0.5), -1)

    def _sample(self, info: Info, source: Any) -> Array:
        return self._from_noise(info, ops.random_normal(info["mean"], source))

    def _mode(self, info: Info) -> Array:
        return self._shaped(info["mean"].copy())

    def _with_same_noise(self, xs: Array, old: Info, new: Info) -> Array:
        """The samples of `new` from the noise that gave `xs` under `old`."""
        noise = (self._as_rows(xs, len(old["mean"].shape)) - old["mean"]) * ops.exp(-old["log_std"])
        return self._from_noise(new, noise)

    def _from_noise(self, info: Info, noise: Array) -> Array:
        return self._shaped(info["mean"] + ops.exp(info["log_std"]) * noise)
