"""The value function, against its formula in NumPy."""

import numpy as np
import pytest
import torch

import netspec
from netspec import rl
from netspec.q_functions import MLPValueFunction
from tests.calls import observations_for
from tests.helpers import assert_close, normal, randomize
from tests.ship.shipping import onnx_session, run_onnx
from tests.table.parts import BOX, with_mask

GRU = [{"type": "gru", "num_units": 3}]


def test_the_value_is_the_mean_of_an_mlp_s_quantiles():
    critic = randomize(MLPValueFunction(BOX, hidden_sizes=[4], num_quantiles=3))
    W1, b1, W2, b2 = critic.get_param_dict().values()
    x = normal(5, 3)
    quantiles = np.maximum(x @ W1 + b1, 0) @ W2 + b2
    assert_close(critic.get_quantiles(x), quantiles)
    assert_close(critic.get_quantiles_sym(torch.tensor(x)).numpy(), quantiles)
    assert_close(critic.get_value(x), quantiles.mean(1))


def test_pop_art_moves_the_scale_and_keeps_the_values():
    critic = MLPValueFunction(BOX, normalize_outputs=True, bn=True, seed=0)
    x = normal(5, 3)
    before = critic.get_value(x)
    rl.PopArt().update([10, 30], critic)
    assert critic.get_param_dict()["output_normalizer/std"] == 10
    assert_close(critic.get_value(x), before, 1e-4)


def test_an_action_mask_is_only_left_out_of_the_input():
    env_spec = with_mask({"type": "discrete", "n": 3}, [0, 0, 1])
    critic = MLPValueFunction(env_spec, action_mask="legal", hidden_sizes=[], output_W_init=1)
    x = observations_for(critic, 4)
    assert_close(critic.get_value(x), x[:, :3].sum(1) + x[:, 6:].sum(1))


@pytest.mark.parametrize("ensemble", [None, 2])
def test_an_export_of_a_recurrent_one_carries_the_state(ensemble, tmp_path):
    critic = randomize(MLPValueFunction(BOX, feature_network=GRU, ensemble=ensemble))
    x = normal(2, 3, 3)
    values = critic.get_value(x)
    session = onnx_session(critic, tmp_path)
    state = np.zeros((2, session.get_inputs()[1].shape[1]), np.float32)
    for time in range(3):
        outputs = run_onnx(session, {"observations": x[:, time], "state": state})
        state = outputs["next_state"]
        assert_close(outputs["value"], values[:, time])
    assert_close(critic.compile().get_value(x), values)


@pytest.mark.parametrize("options", [{}, {"ensemble": 3}, {"feature_network": GRU}])
def test_it_is_a_baseline(options):
    critic = randomize(MLPValueFunction(BOX, **options))
    x = normal(5, 3)
    values = critic.get_value(x[None]).reshape(5, -1).mean(1)
    rewards = np.arange(4.0)
    path = {
        "observations": x[:4],
        "last_observation": x[4],
        "rewards": rewards,
        "terminated": False,
    }
    netspec.rl.add_advantages([path], critic, discount=0.9, gae_lambda=0, normalize=False)
    assert_close(path["advantages"], rewards + 0.9 * values[1:] - values[:4])
