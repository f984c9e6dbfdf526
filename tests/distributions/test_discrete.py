"""Choices and bits: extreme logits, samples outside the space, and the Gumbel softmax."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from netspec import NetspecError, rl
from netspec.distributions import Bernoulli, Categorical, MultiCategorical
from tests.helpers import assert_close, assert_equal, normal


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


def test_gumbel_softmax_follows_the_distribution_and_passes_the_soft_gradient_through():
    logits = tf.constant(np.tile(normal(3), (50_000, 1)))
    results = {}
    for hard in (False, True):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            sample = Categorical(3).gumbel_softmax_sym({"logits": logits}, 0.5, hard, seed=1)
            score = sample * [1.0, 2.0, 4.0]
        results[hard] = sample.numpy(), tape.gradient(score, logits)
    assert_equal(results[True][0], np.eye(3)[results[False][0].argmax(1)])
    assert_close(results[True][0].mean(0), special.softmax(normal(3)), 0.01)
    assert_close(results[True][1], results[False][1])
    huge = {"logits": np.full((2, 3), 1e20)}  # the noise is rounded away
    tied = Categorical(3).gumbel_softmax_sym(huge, hard=True)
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
