"""Reading and writing the flat vector, whole, by tag and by name."""

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec import MLP, NetspecError
from netspec.policies import GaussianGRUPolicy, GaussianMLPPolicy
from tests.helpers import BOX, assert_close, assert_equal, normal, randomize

X = normal(3)


def test_tags_select_and_exclude():
    trunk = [
        {"type": "dense", "name": "a", "num_units": 2, "tags": ["trunk"]},
        {"type": "dense", "num_units": 2, "tags": {"trainable": False}},
    ]
    policy = GaussianGRUPolicy(
        BOX, hidden_dim=2, feature_network=trunk, normalize_observations=True
    )

    def names(**tags):
        return [record.name for record in policy.param_layout(**tags)]

    assert names(trunk=True) == ["feature_network/a/W", "feature_network/a/b"]
    assert names(trunk=True, regularizable=False) == ["feature_network/a/b"]
    assert names(trainable=False) == [
        "feature_network/dense_0/W", "feature_network/dense_0/b", "mean_network/gru/h0", "normalizer/mean", "normalizer/std", "normalizer/count",
    ]  # fmt: skip
    assert names()[-4:] == [
        "output_log_std/param",
        "normalizer/mean",
        "normalizer/std",
        "normalizer/count",
    ]
    fixed = policy.get_param_values(trainable=False)
    theta = normal(policy.get_param_values(trainable=True).size)
    policy.set_param_values(theta, trainable=True)
    assert_equal(
        [policy.get_param_values(trainable=True), policy.get_param_values(trainable=False)],
        [theta, fixed],
    )
    with pytest.raises(NetspecError, match="unknown tag 'trainble'; did you mean 'trainable'"):
        policy.get_param_values(trainble=True)


@pytest.mark.parametrize("live", [False, True])
def test_a_bad_vector_changes_nothing(live):
    policy = GaussianMLPPolicy(BOX, hidden_sizes=[], learn_std=False)
    before = policy.get_param_values()
    if live:
        policy.get_params()
    for bad, message in [
        (np.zeros(8), "length 8, expected a vector of length 10.*theta, has length 8"),
        (np.zeros((1, 10)), r"shape \(1, 10\)"),
        ([0] * 9 + [np.nan], "'output_std_param/param' holds NaN"),
        ([1e300] + [0] * 9, "'mean_network/output/W' holds an infinite value"),
        (["a"] * 10, "array of numbers"),
    ]:
        with pytest.raises(NetspecError, match=message):
            policy.set_param_values(bad)
    with pytest.raises(NetspecError, match="params has length 8"):
        policy.dist_info_sym(X[None], params=tf.zeros(8))
    assert_equal(policy.get_param_values(), before)


def test_set_param_dict():
    model = MLP(1, input_shape=2, hidden_sizes=[])
    before = model.get_param_values()
    for values, strict, message in [
        ({"output/b": [1]}, True, "no values for .'output/W'."),
        ({"output/b": [1], "output/w": np.ones((2, 1))}, True, "did you mean 'output/W'"),
        ({"output/b": [1], "output/W": np.ones(2)}, False, r"shape \(2,\), expected \(2, 1\)"),
    ]:
        with pytest.raises(NetspecError, match=message):
            model.set_param_dict(values, strict)
    assert_equal(model.get_param_values(), before)
    assert model.set_param_dict({"output/b": [3], "other": 0}, strict=False) == ["output/W"]
    assert_equal(model.get_param_values(), np.append(before[:2], 3))


def test_a_built_network_gives_a_copy_of_its_values():
    network = randomize(MLP(2, input_shape=3, name="net"))
    expected = network.predict(X)
    policy = GaussianMLPPolicy(BOX, mean_network=network)
    randomize(network, seed=1)
    assert_close(policy.get_action(X)[1]["mean"], expected)
    assert policy.param_layout()[0].name == "net/hidden_0/W"


def test_a_nested_spec_draws_from_its_own_seed_or_else_from_its_owner_s():
    spec = {"type": "MLP", "output_dim": 2, "input_shape": [3]}
    assert_equal(
        *(GaussianMLPPolicy(BOX, mean_network=spec, seed=1).get_param_values() for _ in range(2))
    )
    assert_equal(
        GaussianMLPPolicy(BOX, mean_network=spec | {"seed": 4}).get_param_values()[:-2],
        netspec.build(spec, seed=4).get_param_values(),
    )
