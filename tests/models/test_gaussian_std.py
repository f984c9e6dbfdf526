import numpy as np
import pytest

from netspec import SpecError
from netspec.distributions import DiagonalGaussian
from netspec.layers import ParamLayer
from netspec.policies import (
    GaussianGRUPolicy,
    GaussianLSTMPolicy,
    GaussianMLPPolicy,
    MLPPolicy,
    Policy,
)
from tests.helpers import BOX, assert_close, assert_equal, randomize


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
    policy = randomize(
        GaussianGRUPolicy(BOX, hidden_dim=4, adaptive_std=True, state_include_action=False)
    )
    assert (std(policy) != std(policy)).all()


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (GaussianMLPPolicy, {"init_std": [1]}, "one for each of 2 actions"),
        (GaussianMLPPolicy, {"init_std": [1, 0]}, r"init_std\[1\]: expected a positive"),
        (GaussianMLPPolicy, {"min_std": 3, "max_std": 2}, "below the min_std"),
        (
            GaussianMLPPolicy,
            {"init_std": [1, 0.01], "min_std": 0.1},
            "init_std: 0.01 is below the min_std",
        ),
        (MLPPolicy, {"min_std": 2}, "never learn"),
        (GaussianLSTMPolicy, {"init_std": 1e-7, "adaptive_std": True}, "never learn"),
        (GaussianGRUPolicy, {"max_std": 0.5}, "below the init_std"),
        (GaussianGRUPolicy, {"adaptive_std": True, "learn_std": False}, "no effect"),
    ],
)
def test_options_at_odds_raise(kind, options, message):
    with pytest.raises(SpecError, match=message):
        kind(BOX, **options)


@pytest.mark.parametrize("init_std", [0.1, 1.0, [0.2, 3.0]])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (GaussianMLPPolicy, {"learn_std": False}),
        (GaussianMLPPolicy, {"std_parametrization": "softplus", "adaptive_std": True}),
        (GaussianLSTMPolicy, {"adaptive_std": True}),
        (MLPPolicy, {}),
    ],
)
def test_a_clone_takes_a_new_init_std_and_keeps_the_mean(kind, options, init_std):
    policy = randomize(kind(BOX, **options))
    assert_equal(policy.clone(seed=1).get_param_values(), policy.get_param_values())
    twin = policy.clone(init_std=init_std)
    assert_equal(
        twin.act(np.ones(3), deterministic=True), policy.act(np.ones(3), deterministic=True)
    )
    assert_close(std(twin), np.broadcast_to(init_std, 2))


class Linear(Policy):
    def __init__(self, env_spec, std=1.0, **options):
        super().__init__(env_spec, **options)
        features = self._features()
        log_std = ParamLayer(features, 2, np.log(std), name="log_std")
        self._complete(DiagonalGaussian(2), [self._linear(features, 2, "mean"), log_std])


def test_a_clone_of_a_subclass_takes_its_own_option_too():
    policy = randomize(Linear(BOX))
    assert_equal(std(policy.clone(seed=1)), std(policy))
    assert_close(std(policy.clone(std=0.1)), np.full(2, 0.1))
