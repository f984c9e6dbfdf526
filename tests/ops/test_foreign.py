"""A user's functions and layers, on backends that they were or were not written for."""

import warnings

import numpy as np
import pytest
import tensorflow as tf
import torch

import netspec
import netspec.layers as L
from netspec import NetspecError, ops
from netspec.policies import GaussianMLPPolicy
from tests.frameworks import TENSORS, slopes
from tests.helpers import BOX, assert_close, normal
from tests.table import built, dense, graph

both = pytest.mark.parametrize("framework", ["torch", "jax"])
X = normal(5, 3)


def test_a_function_that_needs_tensors_warns_once_and_is_not_tried_again():
    on_arrays = []

    @netspec.register
    def doubled_tensor(x):
        on_arrays.append(isinstance(x, np.ndarray))
        x.get_shape()
        return 2 * x

    policy = GaussianMLPPolicy(BOX, hidden_nonlinearity=doubled_tensor, seed=0)
    twin = policy.clone(hidden_nonlinearity=None)
    x = normal(3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        actions = [
            model.get_action(x, deterministic=True)[0] for model in (policy, policy, policy.clone())
        ]
    assert_close(actions, [4 * twin.get_action(x, deterministic=True)[0]] * 3)
    (message,) = [str(warning.message) for warning in caught if warning.category is UserWarning]
    assert (
        "'doubled_tensor' fails on NumPy arrays (AttributeError: 'numpy.ndarray' object has no"
        in message
    )
    assert sum(on_arrays) == 1


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_function_that_fails_on_both_sides_raises_its_error_and_stays_in_numpy():
    on_arrays = []

    @netspec.register
    def only_positive(x):
        on_arrays.append(isinstance(x, np.ndarray))
        if np.min(x) < 0:
            raise ArithmeticError("a negative input")
        return x

    network = netspec.MLP(
        1, input_shape=1, hidden_sizes=[], output_W_init=1, output_nonlinearity=only_positive
    )
    with pytest.raises(ArithmeticError, match="a negative input"):
        network.predict([[-1]])
    assert (network.predict([[2]]).tolist(), on_arrays) == ([[2]], [True, False, True])


WEIGHTS = np.float64([1, 2, 3])


@netspec.register
class WeightedCell(L.Cell):
    def __init__(self, incoming, **options):
        super().__init__(incoming, **options)
        self.add_param("gain", (3,), 1)

    def initial_state(self, params):
        return {"h": np.zeros(3, np.float32)}

    def forward(self, params, x):
        x *= np.float32(WEIGHTS)
        return np.float32(WEIGHTS) - x * params["gain"] / WEIGHTS.tolist()[1]

    def step(self, params, x, state):
        is_above = ops.cast(x > np.float32(WEIGHTS))
        h = ops.tanh(x + state["h"] @ np.eye(3, dtype=np.float32)) * is_above
        return h, {"h": h}


@both
def test_a_user_s_layer_may_mix_in_numpy_arrays(framework):
    op = {"type": "op", "op": lambda x: ops.sin(x) * np.float32(WEIGHTS)}
    network = built([3], dense(3), {"type": "WeightedCell"}, op)
    x = normal(2, 4, 3)
    theta = network.get_param_values()

    def value(params):
        return ops.sum(network.predict_sym(x, params))

    assert_close(slopes(framework, value, theta), slopes("tensorflow", value, theta), 1e-4)
    assert type(network.predict_sym(torch.tensor(x))) is torch.Tensor


@netspec.register
class OnlyTensorFlow(L.Layer):
    def forward(self, params, x):
        return tf.math.asinh(x)


@both
@pytest.mark.parametrize(
    ("layer", "name"),
    [
        (dense(3, nonlinearity=tf.nn.softsign), "the function 'softsign'"),
        ({"type": "OnlyTensorFlow", "name": "mine"}, "layer 'mine'"),
    ],
)
def test_code_for_tensorflow_alone_is_refused_by_name(framework, layer, name):
    network = netspec.build(graph([3], dense(3), layer))
    with pytest.raises(NetspecError, match=f"{name} cannot run in"):
        network.predict_sym(TENSORS[framework](X))
    with pytest.raises(NetspecError, match=f"{name} cannot run in"):
        slopes(
            framework,
            lambda params: ops.sum(network.predict_sym(X, params)),
            network.get_param_values(),
        )
