"""The Gaussian's samples, and the squashed Gaussian where its tanh saturates."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from netspec.distributions import DiagonalGaussian, SquashedGaussian
from netspec.distributions.gaussian import log_normal_cdf
from tests.helpers import assert_close, normal


def test_gaussian_samples_are_differentiable():
    info = {"mean": tf.constant(normal(4, 2)), "log_std": tf.constant(normal(4, 2, seed=1))}
    with tf.GradientTape() as tape:
        tape.watch(info)
        sample = DiagonalGaussian(2).sample_sym(info, seed=0)
    assert_close(
        tape.gradient(sample, info), {"mean": np.ones((4, 2)), "log_std": sample - info["mean"]}
    )


def test_a_squashed_density_integrates_to_one_and_stays_finite_at_the_edge():
    squashed = SquashedGaussian(1)
    xs = np.linspace(-1, 1, 20_001)[:, None]
    log_density = squashed.log_likelihood(
        xs, {"mean": np.float32([0.4]), "log_std": np.float32([-0.3])}
    )
    assert np.isfinite(log_density).all()
    assert np.exp(log_density).sum() * 1e-4 == pytest.approx(1, abs=1e-3)
    info = {"mean": normal(5, 1), "log_std": np.full((5, 1), -1.0)}
    samples, log_likelihood = squashed.sample_with_log_likelihood_sym(info, seed=0)
    assert_close(log_likelihood, squashed.log_likelihood(samples, info), 1e-4)


def with_derivatives(function, x):
    """The values and first two derivatives of a function that treats rows apart."""
    x = tf.constant(x)
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = function(x)
        slope = inner.gradient(y, x)
    return y.numpy(), slope.numpy(), outer.gradient(slope, x).numpy()


def test_log_normal_cdf_matches_scipy_with_two_derivatives():
    x = np.concatenate([-np.logspace(1, 3, 50), np.arange(-100, 101) / 10, [25]])
    expected = special.log_ndtr(x)
    slope = np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))
    np.testing.assert_allclose(log_normal_cdf(x), expected, rtol=3e-7)
    assert_close(with_derivatives(log_normal_cdf, np.float32(x))[:2], (expected, slope))
    assert_close(with_derivatives(log_normal_cdf, np.float32(x))[2], -slope * (x + slope), 1e-3)
    far = np.float32([-3e38, -1e20, -1e14, -1e6, 1e6, 1e14, 1e20, 3e38])
    assert_close(log_normal_cdf(far)[2:], special.log_ndtr(far[2:]))
    assert np.isfinite([log_normal_cdf(far), *with_derivatives(log_normal_cdf, far)]).all()


@pytest.mark.parametrize("side", ["numpy", "tensorflow"])
@pytest.mark.parametrize(
    ("mean", "std"), [(9, 1), (-12, 1), (7, 1), (-7.3, 0.3), (9, 0.01), (0, 20), (-1e4, 1e-6)]
)
def test_saturated_samples_have_a_mean_likelihood_ratio_of_one(side, mean, std):
    squashed = SquashedGaussian(1)
    ones = np.ones((50_000, 1), np.float32)
    old = {"mean": mean * ones, "log_std": np.float32(np.log(std)) * ones}
    xs = squashed.sample(old, 0) if side == "numpy" else squashed.sample_sym(old, seed=0)
    ratio = squashed.likelihood_ratio if side == "numpy" else squashed.likelihood_ratio_sym
    for key, shift in [
        ("mean", 0.5 * std),
        ("mean", -0.5 * std),
        ("log_std", 0.15),
        ("log_std", -0.3),
    ]:
        assert np.mean(ratio(xs, old, old | {key: old[key] + shift})) == pytest.approx(1, abs=0.02)


def test_a_squashed_likelihood_is_the_density_inside_and_the_tail_s_mass_in_the_caps():
    edge = 1 - 2**-20
    squashed = SquashedGaussian(3)
    xs = np.float32([[1, -0.3, edge], [-edge - 2**-24, -1, 1]])
    mean = np.float32([[9, 1, 6], [-7, 3, -40]])
    info = {"mean": mean, "log_std": np.full((2, 3), np.log(2), np.float32)}
    gaussian = stats.norm(np.float64(mean), 2)
    inner = np.clip(np.float64(xs), -edge, edge)
    unsquashed = np.arctanh(inner)
    log_mass = np.where(xs > 0, gaussian.logsf(unsquashed), gaussian.logcdf(unsquashed))
    in_cap = log_mass - np.log(1 - edge)
    inside = gaussian.logpdf(unsquashed) - np.log1p(-(inner**2))
    expected = np.where(xs == inner, inside, in_cap).sum(-1)
    assert_close(squashed.log_likelihood(xs, info), expected)
    assert_close(squashed.log_likelihood_sym(xs, info), expected)


def test_a_squashed_likelihood_has_finite_derivatives():
    samples = (-1, 0, 0.999999, 1)
    means = (-1e4, 0, 7.278045, 50)
    log_stds = (-14, 0, 10)
    rows = np.float32(list(itertools.product(samples, means, log_stds)))

    def log_likelihood(rows):
        xs, mean, log_std = tf.split(rows, 3, 1)
        return SquashedGaussian(1).log_likelihood_sym(xs, {"mean": mean, "log_std": log_std})

    assert all(np.isfinite(x).all() for x in with_derivatives(log_likelihood, rows))
