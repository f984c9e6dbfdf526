"""A traced function sees a model's present values, and cannot write them."""

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec import NetspecError
from netspec.policies import GaussianMLPPolicy
from tests.helpers import BOX, assert_close, assert_equal, normal, randomize

jax = pytest.importorskip("jax")
X = normal(2, 3)


def new_policy(seed=0):
    return GaussianMLPPolicy(BOX, hidden_sizes=[], normalize_observations=True, seed=seed)


def mean_of(policy):
    return policy.dist_info(X)["mean"]


def counted(function):
    """`function` under `jit`, and a list that grows with each trace."""
    traces = []

    def traced(*args):
        traces.append(None)
        return function(*args)

    return jax.jit(traced), traces


def test_every_write_reaches_a_jitted_call_which_is_traced_again_only_once():
    policy = new_policy()
    jitted, traces = counted(lambda x: policy.dist_info_sym(x)["mean"])
    writes = [
        lambda: policy.set_param_values(policy.get_param_values()),
        lambda: randomize(policy, 1),
        lambda: policy.update_normalizer(normal(5, 3)),
        lambda: netspec.soft_update(policy, new_policy(2), 0.5),
        lambda: randomize(netspec.JointParameterized([new_policy(), policy]), 3),
        lambda: policy.get_params()[0].assign(normal(3, 2)),
    ]
    jitted(X)
    counts = []
    for write in writes:
        write()
        assert_close(jitted(X), mean_of(policy))
        counts.append(len(traces))
    assert counts == [1, 2, 2, 2, 2, 2]


def test_variables_that_are_made_after_the_trace_are_followed():
    policy = new_policy()
    jitted = jax.jit(jax.vmap(lambda x: policy.dist_info_sym(x[None])["mean"][0]))
    jitted(X)
    variable = policy.get_params()[0]
    for seed in (1, 2):
        variable.assign(normal(3, 2, seed=seed))
        assert_close(jitted(X), X @ normal(3, 2, seed=seed))


@pytest.mark.parametrize("joint", [False, True])
def test_putting_theta_back_costs_no_trace_and_new_statistics_are_seen(joint):
    policy = new_policy()
    model = netspec.JointParameterized([new_policy(), policy]) if joint else policy

    def total(theta):
        params = model.params_from(theta, trainable=True)
        params = model.split(params)[1] if joint else params
        return policy.dist_info_sym(X, params=params)["mean"].sum()

    jitted, traces = counted(jax.value_and_grad(total))
    theta = model.get_param_values(trainable=True)
    for _ in range(3):
        theta = theta - 0.1 * np.asarray(jitted(theta)[1])
        model.set_param_values(theta, trainable=True)
    assert len(traces) == 1
    for seed in (1, 2):
        policy.update_normalizer(normal(5, 3, seed=seed))
        assert_close(jitted(theta)[0], mean_of(policy).sum())


def test_numpy_inputs_and_numpy_reads_under_jit():
    policy = new_policy()
    jitted = jax.jit(lambda: (policy.dist_info_sym(X)["mean"], policy.get_param_values()))
    for seed in (1, 2, 3):
        randomize(policy, seed)
        assert_close(jitted(), (mean_of(policy), policy.get_param_values()))


def test_a_call_that_is_still_queued_gets_the_values_from_before_a_write():
    model = netspec.MLP(1, input_shape=1, hidden_sizes=[])
    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 10, lambda _, x: jax.numpy.tanh(x @ x), x))
    bias = jax.jit(lambda x: model.predict_sym(0 * x[:1, :1])[0, 0])
    found = []
    for value in range(6):
        model.set_param_values([0, value])
        found.append(bias(slow(np.ones((200, 200), np.float32))))
    assert_equal(np.array(found), np.arange(6))


def test_a_tf_function_sees_new_statistics_and_later_variables():
    policy = new_policy()
    theta = tf.constant(policy.get_param_values(trainable=True))

    @tf.function(autograph=False)
    def mean():
        return policy.dist_info_sym(X, params=policy.params_from(theta, trainable=True))["mean"]

    mean()
    policy.update_normalizer(normal(5, 3))
    assert_close(mean(), mean_of(policy))
    policy.get_params(trainable=False)[0].assign([1, 2, 3])
    assert_close(mean(), mean_of(policy))


@pytest.mark.parametrize(
    "write",
    [
        lambda policy: netspec.soft_update(policy, new_policy(1), 0.5),
        lambda policy: policy.copy_params_from(new_policy(1)),
        lambda policy: policy.update_normalizer(X),
        lambda policy: randomize(netspec.JointParameterized([policy])),
    ],
)
def test_a_write_under_jit_is_refused(write):
    policy = new_policy()
    with pytest.raises(NetspecError, match=r"cannot be set under jax\.jit"):
        jax.jit(jax.grad(lambda x: (write(policy), x)[1]))(1.0)
    assert_equal(policy.get_param_values(), new_policy().get_param_values())


def test_a_soft_update_by_a_traced_share_is_refused():
    target = new_policy()
    with pytest.raises(NetspecError, match=r"cannot be set under jax\.jit"):
        jax.jit(lambda tau: netspec.soft_update(target, new_policy(2), tau))(0.5)


def test_a_write_in_a_tf_function_is_refused_too():
    policy = new_policy()
    with pytest.raises(NetspecError, match=r"cannot be set inside a tf\.function"):
        tf.function(lambda: randomize(policy), autograph=False)()


def test_a_write_that_happens_at_every_call_or_fills_a_new_model_is_taken():
    policy = new_policy()
    jax.grad(lambda x: (randomize(policy), x)[1])(1.0)
    jitted = jax.jit(lambda x: randomize(new_policy()).dist_info_sym(x)["mean"])
    assert_close(jitted(X), mean_of(policy))


def test_a_draw_with_no_seed_under_vmap_is_refused():
    def draw(seed):
        return netspec.ops.random_normal(jax.numpy.zeros(2), seed)

    with pytest.raises(NetspecError, match="the same for all members"):
        jax.vmap(jax.grad(lambda x: x * draw(None).sum()))(np.ones(3))
    assert len(np.unique(jax.vmap(draw)(jax.random.split(jax.random.key(0), 3)))) == 6
    assert jax.grad(lambda x: x * draw(None).sum())(1.0) != 0
