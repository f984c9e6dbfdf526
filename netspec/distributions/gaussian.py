"""Distributions of real vectors."""

import functools
import math
from typing import Any

import numpy as np

from netspec import ops
from netspec.core.arrays import framework_of
from netspec.core.imports import no_autograph
from netspec.core.registry import register
from netspec.distributions.base import Distribution, Info
from netspec.ops import Array
from netspec.ops.arrays import beside

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_BELOW_ONE = 1 - 2**-24  # in float32
_CAP = 2**-20  # 16 steps of float32 below 1

# log(erfc(z) / t) + z² in t = 1 / (1 + z / 2), highest power first (Press et al., Numerical Recipes, `erfcc`).
_ERFC_SERIES = (
    *(0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807),
    *(-0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223),
)


@register
class DiagonalGaussian(Distribution):
    """Independent Gaussians, given by `mean` and `log_std`. `sample_sym` is differentiable in both."""

    _keys = ("mean", "log_std")

    @no_autograph
    def sample_with_log_likelihood_sym(self, dist_info: Info, seed: Any = None) -> tuple[Array, Array]:
        """A reparameterized sample and its log-likelihood, from the noise itself: exact even where tanh saturates."""
        info = self._read(dist_info, framework_of(dist_info, seed).floats)
        noise = ops.random_normal(info["mean"], seed)
        return self._from_noise(info, noise), ops.sum(self._log_densities(noise, info), -1)

    def _info(self, *outputs: Array) -> Info:
        return {"mean": outputs[0], "log_std": outputs[1]}

    def _kl(self, old: Info, new: Info) -> Array:
        log_ratio = old["log_std"] - new["log_std"]
        shift = (old["mean"] - new["mean"]) * ops.exp(-new["log_std"])
        return ops.sum(0.5 * (ops.exp(2 * log_ratio) - 1 + ops.square(shift)) - log_ratio, -1)

    def _log_likelihood(self, rows: Array, info: Info) -> Array:
        return ops.sum(self._log_densities(self._noise(rows, info), info), -1)

    def _log_densities(self, noise: Array, info: Info) -> Array:
        """Of each entry of the sample that `noise` gives."""
        return -(0.5 * ops.square(noise) + info["log_std"] + _LOG_SQRT_2PI)

    def _noise(self, rows: Array, info: Info) -> Array:
        return (rows - info["mean"]) * ops.exp(-info["log_std"])

    def _entropy(self, info: Info) -> Array:
        return ops.sum(info["log_std"] + (_LOG_SQRT_2PI + 0.5), -1)

    def _sample(self, info: Info, source: Any) -> Array:
        return self._from_noise(info, ops.random_normal(info["mean"], source))

    def _mode(self, info: Info) -> Array:
        mean = info["mean"]
        return self._shaped(mean.copy() if type(mean) is np.ndarray else mean)

    def _from_noise(self, info: Info, noise: Array) -> Array:
        rows = info["mean"] + ops.exp(info["log_std"]) * noise
        return rows if self._is_flat else self._shaped(rows)


@register
class SquashedGaussian(DiagonalGaussian):
    """The tanh of a `DiagonalGaussian`, whose `mean` and `log_std` it keeps. The KL is that Gaussian's.

    float32 cannot tell what gave a sample within 2⁻²⁰ of ±1. Its likelihood is the mean density of that cap: the mass
    of the Gaussian's tail, over the cap's width.
    """

    def _from_noise(self, info: Info, noise: Array) -> Array:
        return ops.tanh(super()._from_noise(info, noise))

    def _mode(self, info: Info) -> Array:
        return ops.tanh(super()._mode(info))

    def _noise(self, rows: Array, info: Info) -> Array:
        rows = ops.clip(rows, -_BELOW_ONE, _BELOW_ONE)
        return super()._noise(0.5 * (ops.log1p(rows) - ops.log1p(-rows)), info)

    def _log_likelihood(self, rows: Array, info: Info) -> Array:
        capped = ops.abs(rows) > 1 - _CAP
        beyond = ops.where(rows > 0, info["mean"], -info["mean"]) - math.atanh(1 - _CAP)
        tails = log_normal_cdf(beyond * ops.exp(-info["log_std"])) - math.log(_CAP)
        # An overflow in the unused branch would give NaN slopes.
        noise = ops.where(capped, 0.0, self._noise(rows, info))
        return ops.sum(ops.where(capped, tails, self._log_densities(noise, info)), -1)

    def _log_densities(self, noise: Array, info: Info) -> Array:
        return super()._log_densities(noise, info) - _log_tanh_slope(info["mean"] + ops.exp(info["log_std"]) * noise)

    def _entropy(self, info: Info) -> Array:
        # There is no closed form. The trapezoid rule converges geometrically on a smooth, vanishing integrand.
        z = beside(np.linspace(-6, 6, 121, dtype=np.float32), info["mean"])
        slopes = _log_tanh_slope(info["mean"][..., None] + ops.exp(info["log_std"])[..., None] * z)
        return super()._entropy(info) + ops.sum(slopes * ops.softmax(-0.5 * z * z), (-2, -1))


def with_same_noise(family: DiagonalGaussian, xs: Any, old_dist_info: Info, new: Info) -> Array:
    """The samples of `new` from the noise that gave `xs` under the old distribution."""
    convert = framework_of(new).floats
    old = family._read(old_dist_info, convert)
    return family._from_noise(new, family._noise(family._as_rows(convert(xs), len(old["mean"].shape)), old))


def _log_tanh_slope(u: Array) -> Array:
    """log(1 - tanh(u)²), without cancellation."""
    return 2 * (math.log(2) - u - ops.softplus(-2 * u))


def log_normal_cdf(x: Array) -> Array:
    """log Φ(x), where the smaller of Φ and 1 - Φ has a relative error of 1.2e-7, however far out `x` is."""
    # Not `abs`, which has no slope at 0. The bound keeps the square, and its derivatives, within float32.
    z = ops.minimum(ops.where(x > 0, x, -x), 1e15) * math.sqrt(0.5)
    t = 1 / (1 + 0.5 * z)
    tail = ops.log(0.5 * t) - z * z + functools.reduce(lambda total, term: total * t + term, _ERFC_SERIES)
    return ops.where(x > 0, ops.log1p(-ops.exp(tail)), tail)
