import numpy as np
import pytest

from netspec import SpecError
from netspec.policies import GaussianGRUPolicy, GaussianLSTMPolicy, GaussianMLPPolicy
from tests.helpers import BOX, assert_close, randomize


def std(policy):
    return np.exp(policy.get_action(np.ones(3))[1]["log_std"])


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (GaussianMLPPolicy, {}),
        (GaussianMLPPolicy, {"std_parametrization": "softplus", "adaptive_std": True}),
        (GaussianMLPPolicy, {"std_share_network": True}),
        (GaussianGRUPolicy, {}),
        (GaussianLSTMPolicy, {"adaptive_std": True}),
    ],
)
def test_each_action_starts_at_its_own_and_stops_at_the_ceiling(kind, options):
    policy = kind(BOX, init_std=[0.1, 0.5], max_std=2, output_W_init="zeros", **options)
    assert_close(std(policy), np.array([0.1, 0.5]))
    policy.set_param_values(np.full_like(policy.get_param_values(), 5))
    assert_close(std(policy), np.array([2.0, 2.0]))


def test_a_recurrent_adaptive_std_depends_on_the_past():
    policy = randomize(GaussianGRUPolicy(BOX, hidden_dim=4, adaptive_std=True, state_include_action=False))
    assert (std(policy) != std(policy)).all()


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (GaussianMLPPolicy, {"init_std": [1]}, "one for each of 2 actions"),
        (GaussianMLPPolicy, {"init_std": [1, 0]}, r"init_std\[1\]: expected a positive"),
        (GaussianMLPPolicy, {"min_std": 3, "max_std": 2}, "below the min_std"),
        (GaussianGRUPolicy, {"max_std": 0.5}, "below the init_std"),
        (GaussianGRUPolicy, {"adaptive_std": True, "learn_std": False}, "no effect"),
    ],
)
def test_options_at_odds_raise(kind, options, message):
    with pytest.raises(SpecError, match=message):
        kind(BOX, **options)
