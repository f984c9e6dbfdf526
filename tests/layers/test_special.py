"""Embeddings, fixed scales and bounds, and a user's `op`."""

import jax
import numpy as np
import pytest
import tensorflow as tf
import torch

import netspec
import netspec.layers as L
from netspec import EnvSpec, NetspecError
from netspec.policies import CategoricalMLPPolicy
from netspec.spaces import Discrete
from tests.frameworks import run_on
from tests.helpers import assert_close, assert_equal, normal
from tests.table import built, dense, graph

EMBEDDING = {"type": "embedding", "input_size": 4, "output_size": 2}


def test_an_embedding_looks_up_and_checks_its_indices():
    network = netspec.build(graph([], {"type": "embedding", "input_size": 3, "output_size": 2}))
    assert_equal(network.predict([2, 0]), network.get_param_values().reshape(3, 2)[[2, 0]])
    for bad in (-1, 3, 0.5):
        with pytest.raises(NetspecError, match=f"from 0 to 2, found {bad}"):
            network.predict([bad])


@pytest.mark.parametrize("index", [1.7, -0.5, np.nan])
def test_an_embedding_takes_whole_numbers_only(index):
    network = netspec.build(graph([1], {"type": "embedding", "input_size": 5, "output_size": 2}))
    assert np.isnan(run_on("jax", network.predict_sym, np.float32([[index]]))).all()
    with pytest.raises(IndexError):
        network.predict_sym(torch.tensor([[index]]))


@pytest.mark.parametrize("jit", [tf.function(jit_compile=True), jax.jit], ids=["xla", "jax"])
def test_an_index_outside_an_embedding_gives_nan_in_compiled_code(jit):
    network = netspec.build(graph([], EMBEDDING))
    indices = np.float32([3, 4, -1, 0.5, 2**32, 1e30, np.nan])
    rows = np.asarray(jit(lambda x: network.predict_sym(x))(indices))
    assert_equal(rows[0], network.get_param_values()[-2:])
    assert np.isnan(rows[1:]).all()


def test_a_normalizer_leaves_an_embedding_s_indices_alone():
    env_spec = EnvSpec(Discrete(4), Discrete(2))
    policy = CategoricalMLPPolicy(
        env_spec, feature_network=[EMBEDDING], normalize_observations=True
    )
    before = policy.dist_info(np.eye(4))
    policy.update_normalizer([0, 1, 1, 3])
    assert_equal(policy.dist_info(np.eye(4)), before)
    with pytest.raises(NetspecError, match="bad observations"):
        policy.update_normalizer([7])


def test_each_entry_has_its_own_scale_and_bound():
    rescale = {"type": "rescale", "scale": [2, -1], "offset": [0, 1]}
    network = built([2], rescale, {"type": "clip", "high": [3, 0]})
    assert_equal(network.predict([[1, 5], [2, 0]]), np.float32([[2, -4], [3, 0]]))


@pytest.mark.parametrize(
    "last", [{"type": "rescale", "scale": 1, "offset": [0, 4]}, {"type": "clip", "low": [0, 3]}]
)
def test_one_entry_out_of_reach_is_refused(last):
    box = {"type": "box", "low": -2, "high": 2, "shape": [2]}
    layers = [dense(2, nonlinearity="tanh"), last]
    with pytest.raises(netspec.SpecError, match=r"stays within \[3, [35]\]"):
        netspec.policies.GaussianMLPPolicy(
            {"observation_space": box, "action_space": box}, mean_network=layers
        )


def test_an_op_in_tensorflow_only_acts_and_is_held_to_its_shape():
    x = normal(2, 3)
    source = L.InputLayer((None, 3))
    layer = L.OpLayer(source, lambda x: tf.cumsum(x, axis=1)[:, 1:])
    assert layer.output_shape == (None, 2)
    assert_close(netspec.Network(layer).predict(x), x.cumsum(1)[:, 1:])
    with pytest.raises(
        NetspecError, match=r"declares the output_shape \(None, 5\), but gave shape \(2, 3\)"
    ):
        netspec.Network(L.OpLayer(source, tf.sin, output_shape=(None, 5))).predict(x)


@pytest.mark.parametrize(
    "name",
    [
        *("abs", "negative", "sign", "square", "exp", "sin", "cos", "round", "floor", "ceil"),
        *("trunc", "add", "subtract", "multiply", "divide", "remainder", "maximum", "minimum"),
        *("less", "less_equal", "equal"),
    ],
)
def test_a_named_op_is_numpy_s(name):
    x = np.float32([[-2.5, -0.5, 0, 1.5], [2, 0.25, -1, 3]])
    function = getattr(np, name.replace("round", "rint"))
    fixed = [[-2, 0.25, 1, 1.5]] * (function.nin - 1)
    network = built([4], {"type": "op", "op": name, "operands": ["incoming", *fixed]})
    assert_close(network.predict(x), function(x, *fixed).astype(float))


def test_operands_must_name_each_incoming():
    with pytest.raises(netspec.SpecError, match="once for each of its 1 incoming layers"):
        built([4], {"type": "op", "op": "add", "operands": [1, {"param": [4]}]})
