"""`get_action`, `env_action` and their errors."""

import numpy as np
import pytest

from netspec import EnvSpec, NetspecError
from netspec.policies import CategoricalGRUPolicy, CategoricalMLPPolicy, GaussianMLPPolicy
from netspec.spaces import Box, Discrete
from tests.helpers import BOX, CHOICE, assert_close, assert_equal, normal, randomize


def test_samples_follow_the_distribution():
    x = np.tile(normal(3), (20_000, 1))
    actions, info = randomize(GaussianMLPPolicy(BOX, seed=0)).get_actions(x)
    z = (actions - info["mean"]) / np.exp(info["log_std"])
    assert_close([z.mean(0), z.std(0)], [np.zeros(2), np.ones(2)], 0.02)
    actions, info = randomize(
        CategoricalMLPPolicy(EnvSpec(BOX.observation_space, Discrete(4, 7)), seed=0)
    ).get_actions(x)
    assert_close(np.bincount(actions - 7, minlength=4) / len(x), info["prob"][0], 0.01)


def test_env_action_rescales_then_clips():
    env_spec = EnvSpec(BOX.observation_space, Box([0, -4], [10, -2]))
    raw = np.array([[-1, 0], [0.5, 3]])
    assert_equal(
        GaussianMLPPolicy(env_spec, rescale_actions=True).env_action(raw),
        np.array([[0, -3], [7.5, -2]]),
    )
    assert_equal(GaussianMLPPolicy(env_spec).env_action(raw), np.array([[0, -2], [0.5, -2]]))


@pytest.mark.parametrize(
    "make", [lambda: GaussianMLPPolicy(BOX, seed=0), lambda: CategoricalGRUPolicy(CHOICE, seed=0)]
)
def test_a_bad_observation_is_named_and_changes_nothing(make):
    policy = make()
    twin = make()
    x = normal(3)
    for model in (policy, twin):
        model.get_action(x)
    for bad, message in [
        (np.zeros(4), r"observation: expected shape \(3,\).*\(4,\)"),
        ([0, np.nan, 0], "observation holds NaN"),
    ]:
        with pytest.raises(NetspecError, match=message):
            policy.get_action(bad)
    assert_equal(policy.get_action(x), twin.get_action(x))


def test_a_nan_variable_is_named():
    policy = GaussianMLPPolicy(BOX)
    policy.get_params()[-1].assign([0, np.nan])
    with pytest.raises(NetspecError, match="'output_std_param/param' holds NaN"):
        policy.get_action(np.zeros(3))
