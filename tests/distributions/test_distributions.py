"""What holds for every distribution, by sampling and against scipy."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from netspec import NetspecError
from netspec.distributions import (
    Bernoulli,
    Categorical,
    DiagonalGaussian,
    MultiCategorical,
    SquashedGaussian,
)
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
    old_row, new_row = (0.7 * normal(3, seed=seed) for seed in (0, 1))
    old, new = (info(np.tile(row, (200_000, 1))) for row in (old_row, new_row))
    xs = distribution.sample(old, 0) if side == "numpy" else distribution.sample_sym(old, 0).numpy()
    sampled_entropy = -distribution.log_likelihood(xs, old).mean()
    sampled_kl = -np.log(distribution.likelihood_ratio(xs, old, new)).mean()
    assert_close(distribution.entropy(info(old_row)), sampled_entropy, 0.01)
    assert_close(distribution.kl(info(old_row), info(new_row)), sampled_kl, 0.01)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("leading", [(), (3,), (2, 3)])
def test_numpy_equals_tensorflow_over_any_leading_axes(name, leading):
    distribution, info = CASES[name]
    old = info(normal(*leading, 3))
    new = info(normal(*leading, 3, seed=1))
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
    x = normal(4, 3)
    logits = normal(4, 3, seed=1)
    bits = normal(4, 3, seed=2) > 0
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


def test_bad_arguments_are_named():
    info = {"logits": normal(2, 3)}
    with pytest.raises(NetspecError, match="integers from 0 to 2, found 3"):
        Categorical(3).log_likelihood([0, 3], info)
    assert np.isnan(Categorical(3).log_likelihood_sym([0, 3], info)).tolist() == [False, True]
    with pytest.raises(NetspecError, match=r"found shape \(2, 1\)"):
        Categorical(3).log_likelihood([[0], [1]], info)
    with pytest.raises(NetspecError, match="'log_std'.*found the keys .'logits'"):
        DiagonalGaussian(3).entropy(info)
