"""What a user of PyTorch or JAX does with a model, beyond its main method."""

import jax
import numpy as np
import pytest
import tensorflow as tf
import torch

import netspec
from netspec import NetspecError, ops
from netspec.policies import GaussianMLPPolicy
from tests.calls import inputs_for
from tests.frameworks import TENSORS, quick_xla_options, run_on, slopes
from tests.helpers import BOX, assert_close, assert_equal, normal, random_batch, run_python
from tests.table import MODELS, graph, make

both = pytest.mark.parametrize("framework", ["torch", "jax"])
X = normal(5, 3)


@both
def test_the_other_methods(framework):
    policy = make("squashed")
    actor = make("deterministic")
    critic = make("discrete_q")
    scaled_critic = netspec.build(MODELS["discrete_q"], normalize_outputs=True)
    regressor = make("GaussianMLPRegressor")
    info = policy.dist_info(X)
    actions = policy.distribution.sample(info, 0)
    rows = normal(5, 7)
    ys = X[:, :2]
    for method, argument, expected in [
        (lambda x: policy.head_sym("value", x), X, policy.head("value", X)),
        (lambda x: policy.get_reparam_action_sym(X, x, info), actions, actions),
        (lambda x: actor.get_action_sym(X, x), actor.get_param_values(), actor.get_actions(X)[0]),
        (critic.get_qvals_sym, rows, critic.get_qvals(rows)),
        (scaled_critic.output_scale_sym, scaled_critic.get_param_values(), 1),
        (lambda y: regressor.log_likelihood_sym(X, y), ys, regressor.predict_log_likelihood(X, ys)),
    ]:
        assert_close(run_on(framework, method, argument), expected, 1e-3)


@both
def test_training_mode(framework):
    batch_norm = {"type": "batch_norm", "name": "bn", "epsilon": 1e-9}
    network = netspec.build(graph([3], batch_norm, {"type": "dropout", "p": 0.25}))
    x = normal(400, 3) * 3 + 1

    def with_three_seeds(x):
        return [network.predict_sym(x, training=True, seed=seed) for seed in (1, 1, 2)]

    first, again, other = run_on(framework, with_three_seeds, x)
    assert_equal(first, again)
    assert (first != other).any()
    assert_close(first, np.where(first == 0, 0, (x - x.mean(0)) / x.std(0) / 0.75), 1e-4)
    assert (first == 0).mean() == pytest.approx(0.25, abs=0.04)
    network.update_statistics(TENSORS[framework](x))
    assert_close(network.get_param_dict()["bn/mean"], 0.1 * x.mean(0))


@pytest.mark.parametrize("name", ["gaussian_mlp", "multi_discrete", "conv"])
def test_vmap_of_grad(name):
    policy = make(name)
    inputs = inputs_for(policy)
    thetas = 0.3 * normal(3, policy.get_param_values(trainable=True).size)

    def entropy(theta):
        info = policy.dist_info_sym(*inputs, policy.params_from(theta, trainable=True))
        return ops.mean(policy.distribution.entropy_sym(info))

    expected = np.stack([slopes("tensorflow", entropy, theta).gradient for theta in thetas])
    assert_close(run_on("jax", jax.vmap(jax.grad(entropy)), thetas), expected, 1e-4)
    assert_close(run_on("torch", torch.func.vmap(torch.func.grad(entropy)), thetas), expected, 1e-4)


def test_jax_s_program_does_not_grow_with_the_sequence():
    network = make("LSTMNetwork")
    gradient = jax.grad(lambda params, x: network.predict_sym(x, params).sum())
    programs = [
        jax.make_jaxpr(gradient)(network.get_param_values(), normal(2, length, 3))
        for length in (3, 300)
    ]
    assert len(programs[0].eqns) == len(programs[1].eqns)


def test_two_frameworks_in_one_call_raise():
    policy = make("gaussian_mlp")
    with pytest.raises(NetspecError, match="tensors of both TensorFlow and PyTorch"):
        policy.dist_info_sym(tf.constant(X), params=torch.tensor(policy.get_param_values()))
    with pytest.raises(NetspecError, match="tensors of both JAX and PyTorch"):
        policy.distribution.sample_sym(policy.dist_info_sym(torch.tensor(X)), jax.random.key(0))


@pytest.mark.parametrize("name", ["gaussian_gru", "conv", "multi_discrete", "squashed"])
def test_the_result_is_on_the_device_of_the_arguments(name):
    """The meta device computes no values, but refuses to mix with the CPU as a GPU does."""
    policy = make(name)
    batch = random_batch(policy)
    params = torch.empty(policy.get_param_values(trainable=True).size, device="meta")
    new = policy.dist_info_sym(
        batch["observations"], batch["agent_infos"], policy.params_from(params, trainable=True)
    )
    ratio = policy.distribution.likelihood_ratio_sym(batch["actions"], batch["agent_infos"], new)
    assert (ratio + policy.distribution.entropy_sym(new)).device.type == "meta"


@both
def test_no_other_framework_is_imported(framework):
    """It is also a run of a whole policy on JAX's arrays outside `jit`."""
    code = """
        import os, sys, netspec
        os.environ["XLA_FLAGS"] = sys.argv[2]
        loaded = lambda: sorted({"tensorflow", "keras", "torch", "jax"} & set(sys.modules))
        print(loaded())
        tensor = __import__("torch").tensor if sys.argv[1] == "torch" else __import__("jax").numpy.asarray
        policy = netspec.policies.CategoricalGRUPolicy("CartPole-v1", feature_network=["dropout"], state_include_action=False)
        params = policy.params_from(tensor(policy.get_param_values(trainable=True)), trainable=True)
        policy.distribution.sample_sym(policy.dist_info_sym([[[0] * 4]], params=params, training=True, seed=1), 0)
        policy.set_param_values(params)
        print(loaded())
    """
    flags = [f"--{name}={value}".lower() for name, value in quick_xla_options().items()]
    assert run_python(code, framework, " ".join(flags)) == f"[]\n['{framework}']\n"


@both
def test_params_in_the_place_of_state_info_raise(framework):
    policy = GaussianMLPPolicy(BOX)
    with pytest.raises(NetspecError, match="pass that by name, as params="):
        policy.dist_info_sym(X, TENSORS[framework](policy.get_param_values()))


def test_observations_may_need_a_gradient_or_have_another_precision():
    policy = GaussianMLPPolicy(BOX, normalize_observations=True)
    policy.update_normalizer(torch.full((4, 3), 2.0, dtype=torch.bfloat16, requires_grad=True))
    assert_close(policy.get_param_dict()["normalizer/mean"], np.full(3, 2))
    with pytest.raises(NetspecError, match="outside jit"):
        jax.jit(policy.get_action)(X[0])
