"""Compares imported models with the stable-baselines3 model that they came from."""

import numpy as np
import torch
from sb3_contrib.common.recurrent.type_aliases import RNNStates


def close(found, expected):
    expected = np.asarray(expected).reshape(np.shape(found))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def values_of(critic, observations, actions):
    """What a continuous critic gives: its quantiles if it has any."""
    method = critic.get_quantiles if critic.num_quantiles else critic.get_qval
    return method(observations, actions)


@torch.no_grad()
def check(model, models, observations, normalize=lambda x: x):
    """Actions, the distribution and every critic. The observations are one episode."""
    theirs = model.policy
    policy = models["policy"]
    state = None
    for observation in observations:
        action, state = theirs.predict(normalize(observation), state, deterministic=True)
        ours = policy.act(observation, deterministic=True)
        assert np.shape(ours) == action.shape
        close(ours, action)

    tensors, _ = theirs.obs_to_tensor(normalize(_stacked(observations)))
    flat = policy.observation_space.flatten_n(observations)
    if hasattr(theirs, "value_net"):
        _check_actor_critic(theirs, models, tensors, flat)
    elif hasattr(theirs, "actor"):
        _check_off_policy(theirs, models, tensors, flat)
    for suffix in ("", "_target"):
        if hasattr(theirs, "q_net"):
            values = getattr(theirs, f"q_net{suffix}")(tensors)
            close(models[f"policy{suffix}"].get_qvals(flat), values)
        if hasattr(theirs, "quantile_net"):
            quantiles = getattr(theirs, f"quantile_net{suffix}")(tensors).swapaxes(1, 2)
            close(models[f"policy{suffix}"].get_quantiles(flat), quantiles.contiguous())


def _stacked(observations):
    if isinstance(observations[0], dict):
        return {key: np.stack([x[key] for x in observations]) for key in observations[0]}
    return np.stack(observations)


def _check_normal(info, normal):
    close([info["mean"], info["log_std"]], np.array([normal.mean, normal.stddev.log()]))


def _check_actor_critic(theirs, models, tensors, flat):
    policy = models["policy"]
    value = models["value"]
    if policy.recurrent:
        zeros = (torch.zeros(theirs.lstm_hidden_state_shape),) * 2
        episode_starts = torch.zeros(len(flat))
        actions, values, likelihoods, _ = theirs(tensors, RNNStates(zeros, zeros), episode_starts)
        info = {key: x[0] for key, x in policy.dist_info(flat[None]).items()}
    else:
        actions, values, likelihoods = theirs(tensors)
        info = policy.dist_info(flat)
    predict = getattr(value, "predict", None) or value.get_value  # the latter in a group
    close(predict(flat[None] if value.recurrent else flat), values)
    if theirs.squash_output:  # SB3 adds 1e-6 to the slope of tanh, so its likelihoods are not exact
        _check_normal(info, theirs.get_distribution(tensors).distribution)
    else:
        close(policy.distribution.log_likelihood(actions.numpy(), info), likelihoods)


def _check_off_policy(theirs, models, tensors, flat):
    actions = theirs.actor(tensors)
    if hasattr(theirs, "actor_target"):
        close(models["policy_target"].dist_info(flat)["action"], theirs.actor_target(tensors))
    else:
        _check_normal(models["policy"].dist_info(flat), theirs.actor.action_dist.distribution)
    for suffix in ("", "_target"):
        values = getattr(theirs, f"critic{suffix}")(tensors, actions)
        by_critic = values if isinstance(values, tuple) else values.unbind(1)
        for index, expected in enumerate(by_critic):
            close(values_of(models[f"qf{index}{suffix}"], flat, actions.numpy()), expected)
