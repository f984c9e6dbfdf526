"""Every place that takes a seed takes NumPy's integers, and names a bad seed."""

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

from netspec import MLP, JointParameterized, LayersPowered, Network, SpecError, rl
from netspec.distributions import Categorical, DiagonalGaussian
from netspec.optimizers import FirstOrderOptimizer
from netspec.policies import CategoricalMLPPolicy, GaussianMLPPolicy
from netspec.spaces import Box
from tests.helpers import BOX, assert_equal

INFO = {"mean": np.zeros(3), "log_std": np.zeros(3)}
DROPOUT = [{"type": "input", "shape": [None, 30]}, {"type": "dropout"}]


def balancer():
    return CategoricalMLPPolicy("CartPole-v1", seed=0)


def reseeded(seed):
    JointParameterized([policy := GaussianMLPPolicy(BOX, seed=0)]).reseed(seed)
    return policy.act(np.ones(3))


USES = {
    "rollout": lambda seed: rl.rollout(gym.make("CartPole-v1"), balancer(), 2, seed=seed),
    "evaluate": lambda seed: rl.evaluate(gym.make("Pendulum-v1"), GaussianMLPPolicy("Pendulum-v1", seed=0), 2, seed=seed, max_path_length=2),
    "collect": lambda seed: rl.collect(gym.make_vec("CartPole-v1", 2), balancer(), 2, seed=seed),
    "collect, a list": lambda seed: rl.collect(gym.make_vec("CartPole-v1", 2, "sync"), balancer(), 2, seed=[seed, 1]),
    "policy": lambda seed: GaussianMLPPolicy(BOX, seed=seed).act(np.ones(3)),
    "layers": lambda seed: LayersPowered(MLP(2, input_shape=2).output_layer, seed=seed).get_param_values(),
    "reseed": reseeded,
    "optimizer": lambda seed: FirstOrderOptimizer(seed=seed).to_spec()["seed"],
    "noise": lambda seed: rl.GaussianNoise(seed=seed).get_action(0, np.ones(3), GaussianMLPPolicy(BOX, seed=0)),
    "space": lambda seed: Box(0, 1, 3).sample(seed),
    "sample": lambda seed: DiagonalGaussian(3).sample(INFO, seed),
    "sample_sym": lambda seed: DiagonalGaussian(3).sample_sym(INFO, seed),
    "a pair": lambda seed: Categorical(3).gumbel_softmax_sym({"logits": np.zeros(3)}, seed=(seed, 1)),
    "dropout": lambda seed: Network(DROPOUT).predict_sym(np.ones((1, 30)), training=True, seed=seed),
}  # fmt: skip


@pytest.mark.parametrize("use", USES)
def test_a_numpy_integer_is_the_same_seed(use):
    for seed in (np.int64(1), np.uint8(255), np.uint64(2**64 - 1)):
        assert_equal(USES[use](seed), USES[use](int(seed)))
    for bad in (1.5, "one"):
        with pytest.raises(SpecError, match=f"(seed|rng).*: expected .*integer.*found '?{bad}"):
            USES[use](bad)


def test_tensorflow_gets_the_seed_that_was_given():
    for seed, pair in [
        (5, (5, 0)),
        (-5, (-5, 0)),
        (np.array([5, 6]), (5, 6)),
        ([tf.constant(5), 6], (5, 6)),
    ]:
        assert_equal(
            USES["sample_sym"](seed), tf.random.stateless_normal([3], tf.constant(pair, tf.int64))
        )


@pytest.mark.parametrize(
    ("use", "seed"),
    [("rollout", -1), ("space", -1), ("collect", [1, 2, 3]), ("sample_sym", [1, 2, 3])],
)
def test_a_seed_of_the_wrong_sign_or_length_is_named(use, seed):
    with pytest.raises(SpecError, match="(seed|rng): expected"):
        USES[use](seed)
