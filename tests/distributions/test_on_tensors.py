"""The distributions of the table's policies, on PyTorch's and JAX's arrays."""

import jax
import numpy as np
import pytest
import torch

from netspec.distributions import Bernoulli, Categorical, DiagonalGaussian
from tests.frameworks import TYPES, run_on
from tests.helpers import assert_close, assert_equal, normal, random_batch, randomize
from tests.table import make

both = pytest.mark.parametrize("framework", ["torch", "jax"])
every_family = pytest.mark.parametrize(
    "name",
    ["gaussian_matrix_action", "squashed", "categorical_mlp", "multi_discrete", "multi_binary"],
)


@both
@every_family
def test_each_formula_equals_numpy_s(framework, name):
    policy = make(name)
    family = policy.distribution
    batch = random_batch(policy)
    actions = batch["actions"]
    old = batch["agent_infos"]
    new = randomize(policy, seed=1).dist_info(batch["observations"], old)
    first_arguments = {
        "kl": [old],
        "log_likelihood": [actions],
        "likelihood_ratio": [actions, old],
        "entropy": [],
    }

    def results(new, suffix="_sym"):
        return {
            method: getattr(family, method + suffix)(*arguments, new)
            for method, arguments in first_arguments.items()
        }

    assert_close(run_on(framework, results, new), results(new, suffix=""), 1e-4)


@both
@every_family
def test_samples_follow_the_distribution_and_the_seed(framework, name):
    policy = make(name)
    family = policy.distribution
    batch = random_batch(policy)
    info = randomize(policy, seed=1).dist_info(batch["observations"], batch["agent_infos"])
    one = {key: value[:1] for key, value in info.items()}
    many = {key: np.repeat(value, 3000, 0) for key, value in one.items()}

    def sample_twice(info):
        return [family.sample_sym(info, seed=7) for _ in range(2)]

    samples, again = run_on(framework, sample_twice, many)
    assert_equal(samples, again)
    assert samples.shape == family.sample(many).shape
    assert_close(-family.log_likelihood(samples, many).mean(0), family.entropy(one)[0], 0.08)


@both
def test_the_seed_alone_tells_the_framework(framework):
    seed = torch.Generator().manual_seed(0) if framework == "torch" else jax.random.key(0)
    zeros = np.zeros((3000, 2), np.float32)
    for family, info, mean in [
        (DiagonalGaussian(2), {"mean": zeros + 1, "log_std": zeros}, 1),
        (Categorical(2), {"logits": zeros}, 0.5),
        (Bernoulli(2), {"logits": zeros}, 0.5),
    ]:
        samples = family.sample_sym(info, seed)
        assert isinstance(samples, TYPES[framework])
        assert np.asarray(samples).mean() == pytest.approx(mean, abs=0.05)


@both
def test_reparameterized_samples(framework):
    family = make("squashed").distribution
    info = make("squashed").dist_info(normal(5, 3))
    samples, likelihood = run_on(
        framework, lambda x: family.sample_with_log_likelihood_sym(x, 0), info
    )
    assert_close(likelihood, family.log_likelihood(samples, info), 1e-3)

    def one_hot_sample(logits):
        return Categorical(3).gumbel_softmax_sym({"logits": logits}, hard=True, seed=1)

    assert_close(
        np.sort(run_on(framework, one_hot_sample, normal(5, 3))), np.tile([0, 0, 1], (5, 1))
    )
