"""What only the Gaussian policies have."""

import numpy as np
import pytest

from netspec.policies import GaussianMLPPolicy
from tests.helpers import BOX, assert_close, random_batch, randomize


@pytest.mark.parametrize("parametrization", ["exp", "softplus"])
@pytest.mark.parametrize("options", [{}, {"adaptive_std": True}, {"std_share_network": True}])
def test_init_std_and_min_std(parametrization, options):
    policy = GaussianMLPPolicy(
        BOX, init_std=0.3, min_std=0.1, std_parametrization=parametrization, **options
    )

    def std_at(observation):
        return np.exp(policy.get_action(observation)[1]["log_std"])

    assert_close(std_at(np.zeros(3)), np.full(2, 0.3))
    depends_on_observation = (std_at(np.ones(3)) != std_at(np.zeros(3))).all()
    assert depends_on_observation == bool(options)
    policy.set_param_values(np.append(policy.get_param_values()[:-2], [-500, -500]))
    assert_close(std_at(np.zeros(3)), np.full(2, 0.1))


def test_a_shared_std_reads_the_last_hidden_layer():
    policy = GaussianMLPPolicy(BOX, hidden_sizes=[5, 7], std_share_network=True)
    assert policy.get_param_shapes()[-2:] == [(7, 2), (2,)]


def test_reparameterized_actions_keep_their_noise():
    policy = GaussianMLPPolicy(BOX, seed=0)
    batch = random_batch(policy)
    old = batch["agent_infos"]
    new = randomize(policy).dist_info(batch["observations"])
    noise = (batch["actions"] - old["mean"]) / np.exp(old["log_std"])
    actions = policy.get_reparam_action_sym(batch["observations"], batch["actions"], old)
    assert_close(actions, new["mean"] + np.exp(new["log_std"]) * noise)
