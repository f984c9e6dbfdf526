"""The flat vector as a tensor of TensorFlow, PyTorch or JAX."""

import jax
import numpy as np
import pytest
import tensorflow as tf
import torch

import netspec
from netspec import NetspecError, ops
from netspec.policies import GaussianGRUPolicy, GaussianMLPPolicy
from tests.frameworks import TENSORS, TYPES, slopes
from tests.helpers import BOX, assert_close, assert_equal, normal, randomize
from tests.table import make

every_framework = pytest.mark.parametrize("framework", TENSORS)
X = normal(5, 3)


@every_framework
def test_params_from(framework):
    policy = randomize(
        GaussianGRUPolicy(BOX, hidden_dim=2, normalize_observations=True, heads={"value": 1})
    )
    for tags in ({}, {"trainable": True}, {"value": True}, {"regularizable": False}):
        theta = normal(policy.get_param_values(**tags).size, seed=4)
        twin = policy.clone()
        twin.set_param_values(theta, **tags)
        whole = policy.params_from(TENSORS[framework](theta), **tags)
        assert isinstance(whole, TYPES[framework])
        assert_equal([whole, policy.params_from(theta, **tags)], [twin.get_param_values()] * 2)

        def squared_length(theta, tags=tags):
            return ops.sum(policy.params_from(theta, **tags) ** 2)

        assert_close(slopes(framework, squared_length, theta).gradient, 2 * theta)
    with pytest.raises(NetspecError, match="theta has length 3, expected a vector of length 59"):
        policy.params_from(TENSORS[framework](X[0]), trainable=True)
    with pytest.raises(NetspecError, match="params has length 3"):
        policy.dist_info_sym(X[None], {"prev_action": X[None, :, :2]}, TENSORS[framework](X[0]))


def test_params_from_reads_live_variables_inside_a_graph():
    policy = GaussianMLPPolicy(BOX, hidden_sizes=[], learn_std=False)
    policy.get_params()
    whole = tf.function(lambda theta: policy.params_from(theta, trainable=True))
    whole(tf.zeros(8))
    assert_equal(whole(tf.zeros(8))[8:], randomize(policy).get_param_values()[8:] * 0)
    assert_equal(whole(tf.zeros(8))[8:], policy.get_param_values()[8:])


@every_framework
def test_a_joint_vector(framework):
    joint = randomize(netspec.JointParameterized([make("MLP"), make("gaussian_mlp")]))
    theta = TENSORS[framework](joint.get_param_values(trainable=True))
    pieces = joint.split(joint.params_from(theta, trainable=True))
    assert_equal(list(pieces), [member.get_param_values() for member in joint.components])


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: torch.nn.Parameter(torch.tensor(x)),
        lambda x: torch.tensor(x).bfloat16(),
        jax.numpy.asarray,
        lambda x: jax.numpy.asarray(x, "bfloat16"),
    ],
)
def test_the_setters_take_tensors(convert):
    policy = GaussianMLPPolicy(BOX, hidden_sizes=[])
    values = np.arange(10, dtype=np.float32)
    policy.set_param_values(convert(values))
    policy.set_param_dict({"mean_network/output/b": convert(values[:2])}, strict=False)
    assert policy.get_param_values().tolist() == [0, 1, 2, 3, 4, 5, 0, 1, 8, 9]
    population = policy.population(convert(values[None]))
    actions, _ = population.get_actions(np.zeros((1, 3)), deterministic=True)
    assert actions.tolist() == [[6, 7]]
    with pytest.raises(NetspecError, match="holds NaN"):
        policy.set_param_values(convert(values * np.nan))


def test_flat_to_params_keeps_a_gradient():
    model = netspec.MLP(1, input_shape=2, hidden_sizes=[])
    theta = torch.nn.Parameter(torch.tensor([1.0, 2, 3]))
    W, _ = model.flat_to_params(theta)
    (W**2).sum().backward()
    assert (W.shape, theta.grad.tolist()) == ((2, 1), [2, 4, 0])
