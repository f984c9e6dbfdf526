"""Distributions of real vectors.

A Gaussian sample is `mean + exp(log_std) · noise`, with standard normal noise. The formulas go
through that noise: `_from_noise` makes a sample of it, `_noise_of` finds it again, and
`_log_densities` scores it. The squashed Gaussian adds its tanh to those three.

The squashed Gaussian's *stretch* is the affine map from tanh's [-1, 1] to its bounds. A *cap* is
the thin strip at each bound in which float32 cannot tell samples apart.
"""

import functools
import math
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from netspec import ops
from netspec.core.errors import SpecError
from netspec.core.imports import no_autograph
from netspec.core.kinds import SIZE, Numbers, tuple_of
from netspec.core.registry import register
from netspec.distributions.base import Distribution, Info
from netspec.distributions.stretch import Stretch
from netspec.ops import Array
from netspec.ops.arrays import constant_like
from netspec.ops.noise import Source
from netspec.support.arrays import Floats, framework_of

NO_BOUND = 1e30
"""A bound of this size or more, such as float32's largest number, means that there is none."""

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_BELOW_ONE = 1 - 2**-24  # the float32 next to 1
_CAP_STEPS = 16  # the width of a cap, in steps of float32; see `SquashedGaussian`

# log(erfc(z) / t) + z² as a polynomial in t = 1 / (1 + z / 2), highest power first (Press et al.,
# Numerical Recipes, `erfcc`).
_ERFC_SERIES = (
    *(0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807),
    *(-0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223),
)


@register
class DiagonalGaussian(Distribution):
    """A Gaussian with a diagonal covariance, for a `Box` space.

    Its `dist_info` has `mean` and `log_std`, and `sample_sym` is differentiable in both.
    """

    _keys = ("mean", "log_std")

    @no_autograph
    def sample_with_log_likelihood_sym(
        self, dist_info: Info, seed: Source = None
    ) -> tuple[Array, Array]:
        """Returns a reparameterized sample and its log-likelihood, as SAC needs them.

        Both are computed from the noise, so the likelihood is exact even where tanh saturates.
        """
        info = self._read(dist_info, framework_of(dist_info, seed).floats)
        noise = ops.random_normal(info["mean"], seed)
        return self._from_noise(info, noise), self._sum_over_entries(
            self._log_densities(noise, info)
        )

    def _info(self, *outputs: Array) -> Info:
        return {"mean": outputs[0], "log_std": outputs[1]}

    def _from_noise(self, info: Info, noise: Array) -> Array:
        """The sample that standard normal `noise` gives."""
        rows = info["mean"] + ops.exp(info["log_std"]) * noise
        return rows if self._is_flat else self._shaped(rows)  # testing here saves a call

    def _noise_of(self, rows: Array, info: Info) -> Array:
        """The noise that gives these samples."""
        return (rows - info["mean"]) * ops.exp(-info["log_std"])

    def _log_densities(self, noise: Array, info: Info) -> Array:
        """The log density of each entry of the sample that `noise` gives."""
        return -(0.5 * ops.square(noise) + info["log_std"] + _LOG_SQRT_2PI)

    def _sum_over_entries(self, terms: Array) -> Array:
        """Sums `[..., dim]` terms, one for each entry of a sample, over the last axis."""
        return ops.sum(terms, -1)

    def _kl(self, old: Info, new: Info) -> Array:
        """The sum of (r² - 1 + d²) / 2 - log r.

        Here r = old std / new std, and d = (old mean - new mean) / new std.
        """
        log_ratio = old["log_std"] - new["log_std"]
        shift = (old["mean"] - new["mean"]) * ops.exp(-new["log_std"])
        return self._sum_over_entries(
            0.5 * (ops.exp(2 * log_ratio) - 1 + ops.square(shift)) - log_ratio
        )

    def _log_likelihood(self, rows: Array, info: Info) -> Array:
        return self._sum_over_entries(self._log_densities(self._noise_of(rows, info), info))

    def _entropy(self, info: Info) -> Array:
        return self._sum_over_entries(info["log_std"] + (_LOG_SQRT_2PI + 0.5))

    def _sample(self, info: Info, source: Source) -> Array:
        return self._from_noise(info, ops.random_normal(info["mean"], source))

    def _mode(self, info: Info) -> Array:
        mean = info["mean"]
        # A copy, since the caller gets `info` too, and may write into either.
        return self._shaped(mean.copy() if type(mean) is np.ndarray else mean)


class _OutputRange:
    """What a squashed Gaussian derives from its bounds, with a value for each entry.

    Each is computed at its first use, so that opening a model computes none.
    """

    def __init__(self, low: Floats, high: Floats) -> None:
        self._low = low
        self._high = high

    @functools.cached_property
    def stretch(self) -> Stretch:
        """The map from tanh's [-1, 1] to the bounds."""
        return Stretch(-1, self._low, self._high)

    @functools.cached_property
    def varies(self) -> NDArray[np.bool_]:
        """False where the bounds are equal, which makes the entry a constant."""
        return self.stretch.scale > 0

    @functools.cached_property
    def log_half_width(self) -> Floats:
        """The logarithm of the stretch's slope, by which it lowers a log density."""
        return np.log(self._half_width())

    @functools.cached_property
    def cap(self) -> NDArray[np.float64]:
        """The width at each bound that float32 does not resolve, in tanh's units."""
        farthest_from_0 = np.abs(self.stretch.offset) + self._half_width()
        float32_step = farthest_from_0 - np.nextafter(farthest_from_0, np.float32(0))
        return np.minimum(_CAP_STEPS * float32_step.astype(float) / self._half_width(), 0.5)

    def _half_width(self) -> Floats:
        """Half of high - low; but 1 for a constant entry, so that nothing divides by 0."""
        return np.where(self.varies, self.stretch.scale, np.float32(1))


@register
class SquashedGaussian(DiagonalGaussian):
    """A `DiagonalGaussian` that is passed through tanh and scaled to [low, high], as in SAC.

    Its `mean`, `log_std` and KL divergence are those of the Gaussian before the tanh.

    In float32, tanh cannot be inverted for a sample within 16 floating-point steps of a bound (2⁻²⁰
    for ±1). The likelihood of such a sample is the mean density of that interval: the mass of the
    Gaussian's tail divided by the interval's width.

    Args:
        low: The value that -1 is mapped to: a number, or an array in the shape of a sample.
        high: The value that 1 is mapped to. Samples, densities and the entropy are in these units.
            An entry with equal bounds is a constant, and adds nothing to a density or the entropy.
    """

    def __init__(
        self, dim: Annotated[Any, tuple_of(SIZE)], low: Numbers = -1.0, high: Numbers = 1.0
    ) -> None:
        super().__init__(dim)
        self.low = self._bound_per_entry(low, "low")
        self.high = self._bound_per_entry(high, "high")
        if (self.low > self.high).any():
            raise SpecError("is above high", ("low",))
        self._output_range = _OutputRange(self.low, self.high)

    def _bound_per_entry(self, bound: Numbers, option: str) -> NDArray[Any]:
        """The bound as a vector of `dim`. It may be one number, a sample's shape, or flat."""
        fits = np.shape(bound) in ((), self._shape, (self.dim,))
        if not fits or not (np.abs(bound) < NO_BOUND).all():
            problem = f"expected a finite number, or such numbers in the shape {self._shape}"
            raise SpecError(problem, (option,))
        return np.broadcast_to(np.ravel(bound), self.dim)

    def _with_bounds(self, low: Numbers, high: Numbers) -> "SquashedGaussian":
        """A copy with other bounds. Raises for a user's subclass that takes none."""
        if "low" not in self._init_arguments or "high" not in self._init_arguments:
            raise SpecError(
                f"{type(self).__name__} takes no low and high, so it cannot span the Box; "
                "set this to true or false",
                ("rescale_actions",),
            )
        return self.clone(low=low, high=high)

    def _from_noise(self, info: Info, noise: Array) -> Array:
        unsquashed = info["mean"] + ops.exp(info["log_std"]) * noise
        rows = self._output_range.stretch(ops.tanh(unsquashed))
        return rows if self._is_flat else self._shaped(rows)  # testing here saves a call

    def _noise_of(self, rows: Array, info: Info) -> Array:
        unit = ops.clip(self._output_range.stretch.undo(rows), -_BELOW_ONE, _BELOW_ONE)
        unsquashed = 0.5 * (ops.log1p(unit) - ops.log1p(-unit))  # arctanh, finite after the clip
        return super()._noise_of(unsquashed, info)

    def _log_densities(self, noise: Array, info: Info) -> Array:
        """The Gaussian's log densities, minus the log slopes of the tanh and of the stretch."""
        log_slope = _log_tanh_slope(info["mean"] + ops.exp(info["log_std"]) * noise)
        log_stretch = _constants(self._output_range.log_half_width, log_slope)
        return super()._log_densities(noise, info) - log_slope - log_stretch

    def _sum_over_entries(self, terms: Array) -> Array:
        """The sum leaves out each entry whose two bounds are equal, since it is a constant."""
        if not self._output_range.varies.all():
            terms = terms * _constants(self._output_range.varies, terms)
        return ops.sum(terms, -1)

    def _log_likelihood(self, rows: Array, info: Info) -> Array:
        unit = self._output_range.stretch.undo(rows)
        is_in_cap = ops.abs(unit) > _constants(1 - self._output_range.cap, unit)
        in_cap = self._log_densities_of_caps(unit, info)
        # The noise of a sample in a cap may overflow. Even unused, that would give NaN slopes.
        noise = ops.where(is_in_cap, 0.0, self._noise_of(rows, info))
        return self._sum_over_entries(
            ops.where(is_in_cap, in_cap, self._log_densities(noise, info))
        )

    def _log_densities_of_caps(self, unit: Array, info: Info) -> Array:
        """For each entry, the log of the mean density in the cap that is nearer to it.

        `unit` holds the samples in tanh's units, [-1, 1]. The lower cap is mirrored into the upper
        one, so that one formula serves both.
        """
        cap = self._output_range.cap
        mean = ops.where(unit > 0, info["mean"], -info["mean"])
        cap_start = _constants(np.arctanh(1 - cap), unit)  # before the tanh
        log_mass = log_normal_cdf((mean - cap_start) * ops.exp(-info["log_std"]))
        return log_mass - _constants(np.log(cap) + self._output_range.log_half_width, unit)

    def _entropy(self, info: Info) -> Array:
        """The Gaussian's entropy, plus the mean log slopes of the tanh and of the stretch.

        The tanh's mean log slope has no closed form, so it is averaged over a grid of noise, out to
        six standard deviations. That is the trapezoid rule, which converges geometrically on a
        smooth integrand that vanishes at both ends.
        """
        noise = constant_like(np.linspace(-6, 6, 121, dtype=np.float32), info["mean"])
        mean = info["mean"][..., None]
        std = ops.exp(info["log_std"])[..., None]
        log_slopes = _log_tanh_slope(mean + std * noise)  # [..., dim, grid]
        weights = ops.softmax(-0.5 * noise * noise)  # the normal density, scaled to sum to 1
        mean_log_slope = ops.sum(log_slopes * weights, -1)
        log_stretch = _constants(self._output_range.log_half_width, mean_log_slope)
        return super()._entropy(info) + self._sum_over_entries(mean_log_slope + log_stretch)

    def _mode(self, info: Info) -> Array:
        return self._shaped(self._output_range.stretch(ops.tanh(info["mean"])))


def with_same_noise(family: DiagonalGaussian, xs: Any, old_dist_info: Info, new: Info) -> Array:
    """Finds the noise that gave the samples `xs` under `old_dist_info`, and applies it to `new`.

    This is the reparameterization trick for stored actions: the result is differentiable in `new`.
    """
    convert = framework_of(new).floats
    old = family._read(old_dist_info, convert)
    rows = family._as_rows(convert(xs), len(old["mean"].shape))
    return family._from_noise(new, family._noise_of(rows, old))


def _constants(values: NDArray[Any], like: Array) -> Array:
    """A NumPy array in the precision and the framework of `like`."""
    dtype = like.dtype if ops.is_numpy(like) else np.float32
    return constant_like(np.asarray(values, dtype), like)


def _log_tanh_slope(u: Array) -> Array:
    """log(1 - tanh(u)²), in a form that stays exact where tanh(u) rounds to ±1."""
    return 2 * (math.log(2) - u - ops.softplus(-2 * u))


def log_normal_cdf(x: Array) -> Array:
    """log Φ(x), where Φ is the standard normal's distribution function.

    It computes the smaller tail, Φ(-|x|) = erfc(z) / 2 for z = |x| / √2, as a logarithm throughout.
    So that tail has a relative error of 1.2e-7, however far out `x` is.
    """
    distance = ops.where(x > 0, x, -x)  # `abs` would have no slope at 0
    z = ops.minimum(distance, 1e15) * math.sqrt(0.5)  # z², and its derivatives, must fit float32
    t = 1 / (1 + 0.5 * z)
    leading = ops.log(0.5 * t) - z * z
    series = _ERFC_SERIES[0]
    for coefficient in _ERFC_SERIES[1:]:
        series = series * t + coefficient
    log_tail = leading + series
    return ops.where(x > 0, ops.log1p(-ops.exp(log_tail)), log_tail)
