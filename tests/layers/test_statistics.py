"""What reaches a model's statistics, and what must not."""

import numpy as np
import pytest
import tensorflow as tf
import torch

import netspec
from netspec import EnvSpec, NetspecError, ops
from netspec.policies import GaussianMLPPolicy
from netspec.regressors import DeterministicMLPRegressor
from netspec.spaces import Box, Dict, Discrete, Tuple
from tests.frameworks import TENSORS, run_on, slopes
from tests.helpers import BOX, assert_close, assert_equal, normal
from tests.table import dense, graph

NOISE = normal(20, 3).astype(np.float64)
READINGS = NOISE + np.array([0, 1e9, 0])


@pytest.mark.parametrize("framework", TENSORS)
def test_a_gradient_reaches_every_weight_and_no_statistic(framework):
    layers = [dense(2, b=None), {"type": "batch_norm"}, dense(1)]
    frozen = {"*/gamma": {"trainable": False}}
    regressor = DeterministicMLPRegressor(3, 1, network=layers, param_tags=frozen, seed=0)

    def total(params):
        return ops.sum(regressor.predict_sym(NOISE, params))

    gradient = slopes(framework, total, regressor.get_param_values()).gradient
    for record, part in zip(
        regressor.param_layout(), regressor.flat_to_params(gradient), strict=True
    ):
        is_statistic = record.name.endswith(("mean", "std", "variance", "count"))
        assert part.any() != is_statistic, record.name


@pytest.mark.parametrize("framework", TENSORS)
def test_a_batch_norm_in_training_mode_leaves_out_padding(framework):
    network = netspec.build(graph([3], {"type": "batch_norm"}))
    valids = np.arange(5) < np.arange(1, 5)[:, None]
    steps = np.where(valids[..., None], normal(4, 5, 3), np.float32(50))
    found = run_on(framework, lambda x: network.predict_sym(x, training=True, valids=valids), steps)
    real = steps[valids]
    assert_close(found[valids], (real - real.mean(0)) / np.sqrt(real.var(0) + 1e-3))


def normalizing(space):
    return GaussianMLPPolicy(EnvSpec(space, BOX.action_space), normalize_observations=True)


@pytest.mark.parametrize(
    ("space", "observations"),
    [
        (BOX.observation_space, READINGS),
        (BOX.observation_space, READINGS.tolist()),
        (BOX.observation_space, READINGS.reshape(4, 5, 3)),
        (BOX.observation_space, READINGS.astype(np.int64)),
        (BOX.observation_space, torch.tensor(READINGS, requires_grad=True)),
        (BOX.observation_space, tf.constant(READINGS)),
        (Dict({"a": Box(0, 1, (1,)), "b": Box(0, 1, (2,))}), READINGS),
        (Dict({"a": Discrete(1), "b": Box(0, 1, (2,))}), [{"a": 0, "b": x[1:]} for x in READINGS]),
        (Tuple([Box(0, 1, (1,)), Box(0, 1, (2,))]), (READINGS[:, :1], READINGS[:, 1:])),
    ],
)
def test_a_normalizer_refuses_readings_that_float32_would_blur(space, observations):
    policy = normalizing(space)
    before = policy.get_param_values()
    with pytest.raises(NetspecError, match="column 1 of the observations .*subtract an offset"):
        policy.update_normalizer(observations)
    assert_equal(policy.get_param_values(), before)


def test_also_when_they_come_one_at_a_time():
    policy = normalizing(BOX.observation_space)
    policy.update_normalizer(READINGS[:1])
    with pytest.raises(NetspecError, match="subtract an offset"):
        policy.update_normalizer(READINGS[1:2])


def test_it_takes_large_values_constants_and_a_quiet_batch():
    policy = normalizing(BOX.observation_space)
    computed_one = np.sin(NOISE[:, 0]) ** 2 + np.cos(NOISE[:, 0]) ** 2 + 1e-13 * NOISE[:, 0]
    rows = np.c_[1e9 + 1e4 * NOISE[:, 0], np.full(20, 1e9 + 1), computed_one]
    policy.update_normalizer(rows)
    assert_close(policy.get_param_dict()["normalizer/std"], rows.std(0), 1e-2)
    policy.update_normalizer(rows[0] + NOISE * [1, 0, 0])  # it is known to vary by far more
    assert policy.get_param_dict()["normalizer/count"] == 40


def test_a_fit_refuses_such_inputs_and_targets_unless_they_have_no_weight():
    regressor = DeterministicMLPRegressor(3, 1, hidden_sizes=[], seed=0)
    before = regressor.get_param_values()
    with pytest.raises(NetspecError, match="column 1 of xs .*subtract an offset"):
        regressor.fit(READINGS, NOISE[:, 1])
    with pytest.raises(NetspecError, match="column 0 of ys .*subtract an offset"):
        regressor.fit(NOISE, READINGS[:, 1])
    with pytest.raises(NetspecError, match="column 1 of xs"):
        regressor.fit(np.r_[READINGS, NOISE], np.zeros(40), np.arange(40) < 20)
    assert_equal(regressor.get_param_values(), before)
    assert regressor.fit(1e5 + NOISE, 1e5 + NOISE[:, 1]).r2[0] > 0.99
