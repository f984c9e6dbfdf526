"""Distributions of real vectors."""

import functools
import math
from typing import Annotated, Any

import numpy as np

from netspec import ops
from netspec.core.errors import SpecError
from netspec.core.imports import no_autograph
from netspec.core.kinds import SIZE, Numbers, tuple_of
from netspec.core.registry import register
from netspec.distributions.base import Distribution, Info
from netspec.distributions.stretch import Stretch
from netspec.ops import Array
from netspec.ops.arrays import beside
from netspec.support.arrays import Floats, framework_of

NO_BOUND = 1e30
"""A bound from here on, such as float32's largest number, only stands for none."""

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_BELOW_ONE = 1 - 2**-24  # in float32
_CAP_STEPS = 16  # of float32, from a bound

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
    def sample_with_log_likelihood_sym(
        self, dist_info: Info, seed: Any = None
    ) -> tuple[Array, Array]:
        """A reparameterized sample and its log-likelihood, from the noise itself: exact even where tanh saturates."""
        info = self._read(dist_info, framework_of(dist_info, seed).floats)
        noise = ops.random_normal(info["mean"], seed)
        return self._from_noise(info, noise), self._total(self._log_densities(noise, info))

    def _info(self, *outputs: Array) -> Info:
        return {"mean": outputs[0], "log_std": outputs[1]}

    def _total(self, terms: Array) -> Array:
        """The sum of each entry's term."""
        return ops.sum(terms, -1)

    def _kl(self, old: Info, new: Info) -> Array:
        log_ratio = old["log_std"] - new["log_std"]
        shift = (old["mean"] - new["mean"]) * ops.exp(-new["log_std"])
        return self._total(0.5 * (ops.exp(2 * log_ratio) - 1 + ops.square(shift)) - log_ratio)

    def _log_likelihood(self, rows: Array, info: Info) -> Array:
        return self._total(self._log_densities(self._noise(rows, info), info))

    def _log_densities(self, noise: Array, info: Info) -> Array:
        """Of each entry of the sample that `noise` gives."""
        return -(0.5 * ops.square(noise) + info["log_std"] + _LOG_SQRT_2PI)

    def _noise(self, rows: Array, info: Info) -> Array:
        return (rows - info["mean"]) * ops.exp(-info["log_std"])

    def _entropy(self, info: Info) -> Array:
        return self._total(info["log_std"] + (_LOG_SQRT_2PI + 0.5))

    def _sample(self, info: Info, source: Any) -> Array:
        return self._from_noise(info, ops.random_normal(info["mean"], source))

    def _mode(self, info: Info) -> Array:
        mean = info["mean"]
        return self._shaped(mean.copy() if type(mean) is np.ndarray else mean)

    def _from_noise(self, info: Info, noise: Array) -> Array:
        rows = info["mean"] + ops.exp(info["log_std"]) * noise
        return rows if self._is_flat else self._shaped(rows)


class _Range:
    """What a squashed distribution needs of its bounds, for each entry. Opening a model computes none of it."""

    def __init__(self, low: Floats, high: Floats) -> None:
        self._low = low
        self._high = high

    @functools.cached_property
    def stretch(self) -> Stretch:
        return Stretch(-1, self._low, self._high)

    @functools.cached_property
    def varies(self) -> Any:
        return self.stretch.scale > 0

    @functools.cached_property
    def log_half_width(self) -> Floats:
        return np.log(self._half_width())

    @functools.cached_property
    def cap(self) -> Any:
        """The width at each bound that float32 does not resolve, in tanh's units."""
        farthest = np.abs(self.stretch.offset) + self._half_width()
        step = farthest - np.nextafter(farthest, np.float32(0))
        return np.minimum(_CAP_STEPS * step.astype(float) / self._half_width(), 0.5)

    def _half_width(self) -> Floats:
        return np.where(self.varies, self.stretch.scale, np.float32(1))


@register
class SquashedGaussian(DiagonalGaussian):
    """The tanh of a `DiagonalGaussian`, whose `mean` and `log_std` it keeps. The KL is that Gaussian's.

    float32 cannot tell what gave a sample within 16 steps of a bound, which is 2⁻²⁰ for ±1. Its likelihood is the mean
    density of that cap: the mass of the Gaussian's tail, over the cap's width.

    Args:
        low: With `high`, what tanh's -1 and 1 are mapped to: numbers, or arrays in a sample's shape. Samples, densities
            and the entropy are in these units. An entry whose bounds are equal is a constant, and counts in none.
    """

    def __init__(
        self, dim: Annotated[Any, tuple_of(SIZE)], low: Numbers = -1.0, high: Numbers = 1.0
    ) -> None:
        super().__init__(dim)
        self.low = self._bound(low, "low")
        self.high = self._bound(high, "high")
        if (self.low > self.high).any():
            raise SpecError("is above high", ("low",))
        self._range = _Range(self.low, self.high)

    def _bound(self, bound: Any, name: str) -> Any:
        if (
            np.shape(bound) not in ((), self._shape, (self.dim,))
            or not (np.abs(bound) < NO_BOUND).all()
        ):
            raise SpecError(
                f"expected a finite number, or such numbers in the shape {self._shape}", (name,)
            )
        return np.broadcast_to(np.ravel(bound), self.dim)

    def _between(self, low: Any, high: Any) -> "SquashedGaussian":
        """This family with other bounds."""
        if "low" not in self._init_arguments or "high" not in self._init_arguments:
            raise SpecError(
                f"{type(self).__name__} takes no low and high, so it cannot span the Box; set this to true or false",
                ("rescale_actions",),
            )
        return self.clone(low=low, high=high)

    def _total(self, terms: Array) -> Array:
        if not self._range.varies.all():
            terms = terms * _beside(self._range.varies, terms)
        return ops.sum(terms, -1)

    def _from_noise(self, info: Info, noise: Array) -> Array:
        rows = self._range.stretch(ops.tanh(info["mean"] + ops.exp(info["log_std"]) * noise))
        return rows if self._is_flat else self._shaped(rows)

    def _mode(self, info: Info) -> Array:
        return self._shaped(self._range.stretch(ops.tanh(info["mean"])))

    def _noise(self, rows: Array, info: Info) -> Array:
        unit = ops.clip(self._range.stretch.undo(rows), -_BELOW_ONE, _BELOW_ONE)
        return super()._noise(0.5 * (ops.log1p(unit) - ops.log1p(-unit)), info)

    def _log_likelihood(self, rows: Array, info: Info) -> Array:
        unit = self._range.stretch.undo(rows)
        capped = ops.abs(unit) > _beside(1 - self._range.cap, unit)
        beyond = ops.where(unit > 0, info["mean"], -info["mean"]) - _beside(
            np.arctanh(1 - self._range.cap), unit
        )
        log_cap_width = _beside(np.log(self._range.cap) + self._range.log_half_width, unit)
        tails = log_normal_cdf(beyond * ops.exp(-info["log_std"])) - log_cap_width
        # An overflow in the unused branch would give NaN slopes.
        noise = ops.where(capped, 0.0, self._noise(rows, info))
        return self._total(ops.where(capped, tails, self._log_densities(noise, info)))

    def _log_densities(self, noise: Array, info: Info) -> Array:
        log_slope = _log_tanh_slope(info["mean"] + ops.exp(info["log_std"]) * noise)
        return (
            super()._log_densities(noise, info)
            - log_slope
            - _beside(self._range.log_half_width, log_slope)
        )

    def _entropy(self, info: Info) -> Array:
        # There is no closed form. The trapezoid rule converges geometrically on a smooth, vanishing integrand.
        z = beside(np.linspace(-6, 6, 121, dtype=np.float32), info["mean"])
        slopes = _log_tanh_slope(info["mean"][..., None] + ops.exp(info["log_std"])[..., None] * z)
        mean_slope = ops.sum(slopes * ops.softmax(-0.5 * z * z), -1)
        return super()._entropy(info) + self._total(
            mean_slope + _beside(self._range.log_half_width, mean_slope)
        )


def _beside(constants: Any, like: Array) -> Array:
    """One constant for each entry, in the precision and the framework of `like`."""
    return beside(np.asarray(constants, like.dtype if ops.is_numpy(like) else np.float32), like)


def with_same_noise(family: DiagonalGaussian, xs: Any, old_dist_info: Info, new: Info) -> Array:
    """The samples of `new` from the noise that gave `xs` under the old distribution."""
    convert = framework_of(new).floats
    old = family._read(old_dist_info, convert)
    return family._from_noise(
        new, family._noise(family._as_rows(convert(xs), len(old["mean"].shape)), old)
    )


def _log_tanh_slope(u: Array) -> Array:
    """log(1 - tanh(u)²), without cancellation."""
    return 2 * (math.log(2) - u - ops.softplus(-2 * u))


def log_normal_cdf(x: Array) -> Array:
    """log Φ(x), where the smaller of Φ and 1 - Φ has a relative error of 1.2e-7, however far out `x` is."""
    # Not `abs`, which has no slope at 0. The bound keeps the square, and its derivatives, within float32.
    z = ops.minimum(ops.where(x > 0, x, -x), 1e15) * math.sqrt(0.5)
    t = 1 / (1 + 0.5 * z)
    tail = (
        ops.log(0.5 * t)
        - z * z
        + functools.reduce(lambda total, term: total * t + term, _ERFC_SERIES)
    )
    return ops.where(x > 0, ops.log1p(-ops.exp(tail)), tail)
