"""`ConjugateGradientOptimizer`, and the Fisher products of a `MeanKL`."""

import pickle
import re

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec import MLP
from netspec.ops.transforms import transforms_of
from netspec.optimizers import ConjugateGradientOptimizer, FiniteDifferenceHvp, MeanKL
from netspec.optimizers.batch import Batch
from netspec.optimizers.functions import constraint_function
from netspec.optimizers.watching.traces import Traces
from tests.helpers import ROOT, assert_close, assert_equal, mean_kl, normal, random_batch, surrogate
from tests.optimizers.problems import attach_trpo, line
from tests.table import make


def trpo(policy, loss=None, **options):
    return attach_trpo(ConjugateGradientOptimizer(**options), policy, loss)


@pytest.mark.parametrize("name", ["gaussian_adaptive", "gaussian_gru", "categorical_lstm"])
def test_the_fisher_product_is_the_kl_s_curvature(name):
    policy = make(name)
    params = policy.get_param_values()
    dist_info, _ = surrogate(policy)
    kl = constraint_function(
        MeanKL(dist_info, policy.distribution), Traces(policy, transforms_of("tensorflow"))
    )
    batch = kl.measured_from(Batch.of(random_batch(policy)), params)
    v = normal(params.size) / np.sqrt(params.size)
    _, grad_above = kl.value_and_grad(batch, params + 0.01 * v)
    _, grad_below = kl.value_and_grad(batch, params - 0.01 * v)
    [product] = kl.hvp(batch, params, v)
    assert_close(product, (grad_above - grad_below) / 0.02, 1e-3)


@pytest.mark.parametrize("name", ["gaussian_mlp", "categorical_gru"])
def test_steps_stay_within_the_bound_ignore_padding_and_trace_once(name):
    policy = make(name)
    statistics = policy.get_param_values(trainable=False)
    _, surrogate_loss = surrogate(policy)
    traces = []

    def loss(params, batch):
        traces.append(1)
        return batch["scale"] * surrogate_loss(params, batch)

    optimizer = trpo(policy, loss)
    for i, (bound, scale) in enumerate([(0.01, 1), (0.001, 0.5), (0.02, np.float64(2))]):
        batch = random_batch(policy, rows=30 + i, time=4 + i, seed=i) | {"scale": scale}
        start = policy.get_param_values()
        result = optimizer.optimize(batch, step_size=bound if i else None)
        assert result.accepted
        assert result.loss_after < result.loss_before
        assert result.loss_after == pytest.approx(optimizer.loss(batch))
        assert bound / 5 < result.constraint <= bound
        assert_close(result.constraint, mean_kl(policy, batch))
    assert_equal(policy.get_param_values(trainable=False), statistics)

    # The last step again, with zeros in place of the garbage in a recurrent policy's padding.
    end = policy.get_param_values()
    policy.set_param_values(start)
    batch["observations"] = batch["observations"] * batch["valids"][..., None]
    assert optimizer.optimize(batch, step_size=bound).accepted
    assert_close(policy.get_param_values(), end)
    assert len(traces) == 2  # the loss, and the loss with its gradient


def test_any_constraint_gets_the_exact_newton_step():
    model = MLP(1, input_shape=3, hidden_sizes=[], output_W_init=0)
    A = np.diag([1, 2, 3, 4]).astype(np.float32) + 0.5
    g = np.float32([1, -2, 0.5, 1])
    optimizer = ConjugateGradientOptimizer(reg_coeff=0.1)
    quadratic = (lambda p, _: tf.reduce_sum(p * tf.linalg.matvec(A, p)) / 2, 0.3)
    optimizer.update_opt(lambda p, _: tf.reduce_sum(p * g), model, quadratic)
    assert optimizer.optimize(None).accepted
    x = np.linalg.solve(A + 0.1 * np.eye(4), g)
    assert_close(model.get_param_values(), -x * np.sqrt(2 * 0.3 / (x @ g)))


def total(params, batch):
    return tf.reduce_sum(params)


def ball(params, batch):
    return tf.reduce_sum(params**2)


@pytest.mark.parametrize(
    ("loss", "constraint", "reason"),
    [
        (lambda p, b: total(p, b) * np.nan, ball, "loss is not finite"),
        (lambda p, b: total(tf.sqrt(0 * p), b), ball, "gradient is not finite"),
        (lambda p, b: total(0 * p, b), ball, "gradient is zero"),
        (total, lambda p, b: -ball(p, b), "negative curvature"),
        (total, lambda p, b: 1e3 + ball(p, b), "the constraint was .*above its bound"),
        (lambda p, b: total(p - tf.stop_gradient(2 * p), b), ball, "the loss did not fall"),
    ],
)
def test_a_refused_step_says_why_and_changes_nothing(loss, constraint, reason):
    model = line()
    before = model.get_param_values()
    optimizer = ConjugateGradientOptimizer()
    optimizer.update_opt(loss, model, (constraint, 9))
    result = optimizer.optimize({"x": 1.0})
    assert not result.accepted
    assert re.search(reason, result.reason)
    assert model.get_param_values().tobytes() == before.tobytes()


def vector_after_a_step(**options):
    """The first half of this batch is padding, so one of three slices has nothing else."""
    policy = make("gaussian_mlp")
    batch = random_batch(policy, rows=20) | {"valids": np.arange(20) > 9}
    assert trpo(policy, reg_coeff=0.1, cg_iters=5, **options).optimize(batch).accepted
    return policy.get_param_values()


def test_slices_and_finite_differences_give_the_same_step():
    exact = vector_after_a_step()
    assert_close(vector_after_a_step(num_slices=3), exact, 1e-4)
    assert_close(vector_after_a_step(hvp_approach=FiniteDifferenceHvp()), exact, 2e-3)
    assert_close(vector_after_a_step(hvp_approach=FiniteDifferenceHvp(1e-4, False)), exact, 1e-2)


def test_each_subsample_gives_another_step_within_the_bound_and_tags_hold_the_rest_still():
    policy = make("gaussian_mlp")
    batch = random_batch(policy, rows=200)
    start = policy.get_param_values()
    biases = policy.get_param_values(regularizable=False)
    optimizer = trpo(policy, subsample_factor=0.3, tags="regularizable", seed=0)
    ends = []
    for _ in range(2):
        policy.set_param_values(start)
        assert optimizer.optimize(batch).accepted
        assert 0.002 < mean_kl(policy, batch) <= 0.01
        assert_equal(policy.get_param_values(regularizable=False), biases)
        ends.append(policy.get_param_values())
    assert not np.allclose(*ends)


def test_a_conv_trunk_under_an_lstm_from_yaml_alone():
    policy = netspec.build(ROOT / "examples/specs/conv_lstm.yaml", seed=0)
    batch = random_batch(policy, rows=4, time=3)
    assert trpo(policy, reg_coeff=0.01).optimize(batch).accepted
    assert 0 < mean_kl(policy, batch) <= 0.01
    twin = pickle.loads(pickle.dumps(policy))
    observation = policy.observation_space.sample(0)
    assert_equal(twin.get_action(observation), policy.get_action(observation))
