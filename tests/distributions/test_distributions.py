import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from netspec import NetspecError, rl
from netspec.distributions import (
    Bernoulli,
    Categorical,
    DiagonalGaussian,
    MultiCategorical,
    SquashedGaussian,
)
from netspec.distributions.gaussian import log_normal_cdf
from tests.helpers import assert_close, assert_equal, normal

CASES = {
    "gaussian": (DiagonalGaussian(3), lambda x: {"mean": x, "log_std": 0.3 * x[..., ::-1]}),
    "categorical": (Categorical(3, start=5), lambda x: {"logits": x}),
    "categorical_prob": (Categorical(3), lambda x: {"prob": special.softmax(x, -1)}),
    "squashed": (SquashedGaussian(3), lambda x: {"mean": x, "log_std": 0.3 * x[..., ::-1]}),
    "multi_categorical": (MultiCategorical([2, 1], start=[1, -1]), lambda x: {"logits": x}),
    "bernoulli": (Bernoulli(3), lambda x: {"logits": x}),
    "bernoulli_p": (Bernoulli(3), lambda x: {"p": special.expit(x)}),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("side", ["numpy", "tensorflow"])
def test_kl_and_entropy_match_sampling(name, side):
    distribution, info = CASES[name]
    old, new = (info(np.tile(0.7 * normal(3, seed=seed), (200_000, 1))) for seed in (0, 1))
    xs = (
        distribution.sample(old, 0)
        if side == "numpy"
        else distribution.sample_sym(old, seed=0).numpy()
    )
    assert_close(distribution.entropy(old)[0], -distribution.log_likelihood(xs, old).mean(), 0.01)
    assert_close(
        distribution.kl(old, new)[0],
        -np.log(distribution.likelihood_ratio(xs, old, new)).mean(),
        0.01,
    )


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("leading", [(), (3,), (2, 3)])
def test_numpy_equals_tensorflow_over_any_leading_axes(name, leading):
    distribution, info = CASES[name]
    old, new = info(normal(*leading, 3)), info(normal(*leading, 3, seed=1))
    xs = distribution.sample(old, 0)
    for method, args in {
        "kl": (old, new),
        "entropy": (old,),
        "log_likelihood": (xs, new),
        "likelihood_ratio": (xs, old, new),
    }.items():
        expected = getattr(distribution, method)(*args)
        assert np.shape(expected) == leading
        assert_close(getattr(distribution, method + "_sym")(*args), expected)
    assert_equal(
        distribution.sample_sym(old, seed=3), distribution.sample_sym(old, seed=tf.constant(3))
    )


def test_log_likelihoods_match_scipy():
    x, logits, bits = normal(4, 3), normal(4, 3, seed=1), normal(4, 3, seed=2) > 0
    assert_close(
        DiagonalGaussian(3).log_likelihood(x, {"mean": logits, "log_std": x}),
        stats.norm.logpdf(x, logits, np.exp(x)).sum(-1),
    )
    assert_close(
        Bernoulli(3).log_likelihood(bits, {"logits": logits}),
        stats.bernoulli.logpmf(bits, special.expit(logits)).sum(-1),
    )
    indices = np.array([2, 0, 1, 2])
    for xs in (indices, np.eye(3)[indices]):
        assert_close(
            Categorical(3).log_likelihood(xs, {"logits": logits}),
            special.log_softmax(logits, -1)[range(4), indices],
        )


def test_extreme_values_stay_finite_and_exact():
    sure = {"logits": np.float32([[0, -500, -np.inf]])}
    assert_close(Categorical(3).log_likelihood([1], sure), np.array([-500]))
    assert_close(Bernoulli(3).log_likelihood([[1, 1, 0]], sure), np.array([-500 - np.log(2)]))
    for distribution, info in [
        (Categorical(3), sure),
        (Categorical(2), {"prob": [[1.0, 0.0]]}),
        (Bernoulli(2), {"p": [[1.0, 0.0]]}),
    ]:
        for result in (
            distribution.entropy(info),
            distribution.entropy_sym(info),
            distribution.kl(info, info),
        ):
            assert_close(result, np.zeros(1))


def test_bad_arguments_are_named():
    info = {"logits": normal(2, 3)}
    with pytest.raises(NetspecError, match="integers from 0 to 2, found 3"):
        Categorical(3).log_likelihood([0, 3], info)
    assert np.isnan(Categorical(3).log_likelihood_sym([0, 3], info)).tolist() == [False, True]
    with pytest.raises(NetspecError, match=r"found shape \(2, 1\)"):
        Categorical(3).log_likelihood([[0], [1]], info)
    with pytest.raises(NetspecError, match="'log_std'.*found the keys .'logits'"):
        DiagonalGaussian(3).entropy(info)


def test_a_squashed_density_integrates_to_one_and_stays_finite_at_the_edge():
    squashed, xs = SquashedGaussian(1), np.linspace(-1, 1, 20_001)[:, None]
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
    squashed, ones = SquashedGaussian(1), np.ones((50_000, 1), np.float32)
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
    edge, squashed = 1 - 2**-20, SquashedGaussian(3)
    xs, mean = (
        np.float32([[1, -0.3, edge], [-edge - 2**-24, -1, 1]]),
        np.float32([[9, 1, 6], [-7, 3, -40]]),
    )
    info, normal_ = (
        {"mean": mean, "log_std": np.full((2, 3), np.log(2), np.float32)},
        stats.norm(np.float64(mean), 2),
    )
    inner = np.clip(np.float64(xs), -edge, edge)
    tails = np.where(
        xs > 0, normal_.logsf(np.arctanh(inner)), normal_.logcdf(np.arctanh(inner))
    ) - np.log(1 - edge)
    expected = np.where(
        xs == inner, normal_.logpdf(np.arctanh(inner)) - np.log1p(-(inner**2)), tails
    ).sum(-1)
    assert_close(
        [squashed.log_likelihood(xs, info), squashed.log_likelihood_sym(xs, info)], [expected] * 2
    )


def test_a_squashed_likelihood_has_finite_derivatives():
    rows = np.float32(
        [
            [x, m, s]
            for x in (-1, 0, 0.999999, 1)
            for m in (-1e4, 0, 7.278045, 50)
            for s in (-14, 0, 10)
        ]
    )

    def log_likelihood(rows):
        xs, mean, log_std = tf.split(rows, 3, 1)
        return SquashedGaussian(1).log_likelihood_sym(xs, {"mean": mean, "log_std": log_std})

    assert all(np.isfinite(x).all() for x in with_derivatives(log_likelihood, rows))


def test_gaussian_samples_are_differentiable():
    info = {"mean": tf.constant(normal(4, 2)), "log_std": tf.constant(normal(4, 2, seed=1))}
    with tf.GradientTape() as tape:
        tape.watch(info)
        sample = DiagonalGaussian(2).sample_sym(info, seed=0)
    assert_close(
        tape.gradient(sample, info), {"mean": np.ones((4, 2)), "log_std": sample - info["mean"]}
    )


def test_gumbel_softmax_follows_the_distribution_and_passes_the_soft_gradient_through():
    logits, results = tf.constant(np.tile(normal(3), (50_000, 1))), {}
    for hard in (False, True):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            sample = Categorical(3).gumbel_softmax_sym({"logits": logits}, 0.5, hard, seed=1)
            score = sample * [1.0, 2.0, 4.0]
        results[hard] = sample.numpy(), tape.gradient(score, logits)
    assert_equal(results[True][0], np.eye(3)[results[False][0].argmax(1)])
    assert_close(results[True][0].mean(0), special.softmax(normal(3)), 0.01)
    assert_close(results[True][1], results[False][1])
    tied = Categorical(3).gumbel_softmax_sym(
        {"logits": np.full((2, 3), 1e20)}, hard=True
    )  # the noise is rounded away
    assert_equal(tied, np.eye(3)[[0, 0]])


def test_zero_is_no_choice_where_the_space_starts_later():
    for family, zero in [
        (Categorical(3, start=1), [0]),
        (MultiCategorical([2, 1], start=[1, 0]), [[0, 0]]),
    ]:
        info = {"logits": np.zeros((1, 3), np.float32)}
        with pytest.raises(NetspecError, match="expected integers from 1 to ., found 0"):
            family.log_likelihood(zero, info)
        assert np.isnan(family.log_likelihood_sym(zero, info)).all()


@pytest.mark.parametrize("bit", [-1, 2])
def test_a_bit_outside_its_space_has_no_likelihood(bit):
    info = {"logits": np.zeros((1, 2), np.float32)}
    with pytest.raises(NetspecError, match=f"expected bits from 0 to 1, found {bit}"):
        Bernoulli(2).log_likelihood([[0, bit]], info)
    assert np.isnan(Bernoulli(2).log_likelihood_sym([[0, bit]], info)).all()


def test_padded_choices_are_in_their_space():
    paths = [{"rewards": np.zeros(n), "actions": np.tile([2, 0], (n, 1))} for n in (1, 2)]
    family = MultiCategorical([2, 3], start=[1, 0])
    found = family.log_likelihood(rl.pad_paths(paths)["actions"], {"logits": np.zeros((2, 2, 5))})
    assert_close(found, np.full((2, 2), -np.log(6)))
