"""Tuple and Dict actions."""

import gymnasium as gym
import jax
import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
import torch

import netspec
from netspec import EnvSpec, SpecError, rl
from netspec.optimizers import ConjugateGradientOptimizer, MeanKL
from netspec.policies import CategoricalMLPPolicy, GaussianMLPPolicy, MLPPolicy
from netspec.spaces import Box, Tuple
from tests.helpers import (
    BOX,
    CHOICE,
    assert_close,
    assert_equal,
    mean_kl,
    normal,
    randomize,
    surrogate,
)
from tests.policies.workshop import Workshop


def test_the_parts_are_independent_in_either_form():
    policy = randomize(MLPPolicy(Workshop(), seed=0))
    observations = [policy.observation_space.sample(i) for i in range(5)]
    actions, info = policy.get_actions(observations)
    assert sorted(info) == ["move/log_std", "move/mean", "tool/logits", "tool/prob"]
    normals = scipy.stats.norm(info["move/mean"], np.exp(info["move/log_std"]))
    family = policy.distribution
    expected = normals.logpdf(actions["move"]).sum(1) + np.log(
        info["tool/prob"][range(5), actions["tool"]]
    )
    flat = policy.action_space.flatten_n(actions)
    for form in (actions, flat, policy.action_space.unflatten_n(flat)):
        assert_close(family.log_likelihood(form, info), expected)
        assert_close(
            family.likelihood_ratio_sym(form, info, tf.nest.map_structure(torch.tensor, info)),
            np.ones(5),
        )
    assert_close(
        family.entropy(info),
        normals.entropy().sum(1) + scipy.stats.entropy(info["tool/prob"], axis=1),
    )
    assert family.log_likelihood(*policy.get_action(observations[0])).shape == ()


@pytest.mark.parametrize("convert", [tf.constant, torch.tensor, jax.numpy.asarray])
def test_parts_of_one_shape_draw_their_own_noise(convert):
    policy = MLPPolicy(
        EnvSpec(BOX.observation_space, Tuple([Box(-1, 1, 2)] * 2)), output_W_init="zeros"
    )
    first, second = policy.distribution.sample_sym(
        policy.dist_info_sym(convert(normal(4, 3))), seed=1
    )
    assert (np.asarray(first) != np.asarray(second)).all()


def test_through_paths_a_step_and_a_buffer():
    policy = MLPPolicy(Workshop(), rescale_actions=True, seed=0)
    paths = [
        *rl.collect(gym.vector.SyncVectorEnv([Workshop] * 2), policy, 60, seed=0),
        rl.rollout(Workshop(), policy),
    ]
    rl.add_advantages(paths, rl.LinearFeatureBaseline())
    batch = rl.concat_paths(paths)
    dist_info, loss = surrogate(policy)
    optimizer = ConjugateGradientOptimizer()
    optimizer.update_opt(loss, policy, (MeanKL(dist_info, policy.distribution), 0.01))
    assert optimizer.optimize(batch).accepted
    assert 0.002 < mean_kl(policy, batch) <= 0.01
    buffer = rl.ReplayBuffer(policy.env_spec, 10)
    observation = policy.observation_space.sample(0)
    following = policy.observation_space.sample(1)
    buffer.add(
        observation, rl.EpsilonGreedy(1.0).get_action(0, observation, policy), 0.0, following, True
    )
    buffer.add(observation, {"move": [0.5, -2], "tool": 1}, 1.0, following, True)
    buffer.add_paths(paths[:1])
    sample = buffer.sample(100)
    assert_equal(sample["actions"][sample["indices"] == 1][0], np.float32([0.5, -2, 0, 1, 0]))
    assert_equal(sample["actions"][sample["indices"] == 2][0], paths[0]["actions"][0])


def test_the_saved_model(tmp_path):
    policy = randomize(MLPPolicy(Workshop()))
    netspec.export_saved_model(policy, tmp_path / "x")
    served = tf.saved_model.load(str(tmp_path / "x"))
    observation = policy.observation_space.sample(0)
    found = served.signatures["act"](tf.constant(policy.observation_space.flatten_n([observation])))
    assert_close(
        {key: found[f"action_{key}"][0] for key in ("move", "tool")}, policy.act(observation, True)
    )


@pytest.mark.parametrize(
    ("cls", "env_spec"), [(GaussianMLPPolicy, CHOICE), (CategoricalMLPPolicy, BOX)]
)
def test_the_other_policies_point_here(cls, env_spec):
    with pytest.raises(SpecError, match="use MLPPolicy"):
        cls(env_spec)


def test_flattened_actions_go_to_the_environment_and_an_ambiguous_list_is_refused():
    policy = MLPPolicy(
        EnvSpec(BOX.observation_space, Tuple([Box(0, 4, ()), CHOICE.action_space])),
        rescale_actions=True,
    )
    actions, info = policy.get_actions(normal(2, 3))
    assert_equal(
        policy.env_action(policy.action_space.flatten_n(actions)), policy.env_action(actions)
    )
    assert policy.env_action(np.float32([0.5, 0, 0, 1, 0])) == (3, 2)
    with pytest.raises(netspec.NetspecError, match="parts or rows"):
        policy.distribution.log_likelihood(list(actions), info)
