import pickle
import re

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec import MLP, NetspecError
from netspec.optimizers import ConjugateGradientOptimizer, FiniteDifferenceHvp, MeanKL
from netspec.optimizers.batch import Batch
from netspec.optimizers.functions import constraint_function
from netspec.optimizers.watching.traces import Traces
from tests.helpers import ROOT, assert_close, assert_equal, mean_kl, normal, random_batch, surrogate
from tests.table import make


def trpo(policy, loss=None, **options):
    dist_info, surrogate_loss = surrogate(policy)
    optimizer = ConjugateGradientOptimizer(**options)
    optimizer.update_opt(
        loss=loss or surrogate_loss,
        target=policy,
        leq_constraint=(MeanKL(dist_info, policy.distribution), 0.01),
    )
    return optimizer


@pytest.mark.parametrize("name", ["gaussian_adaptive", "gaussian_gru", "categorical_lstm"])
def test_the_fisher_product_is_the_kl_s_curvature(name):
    policy = make(name)
    batch, params = random_batch(policy), policy.get_param_values()
    kl = constraint_function(MeanKL(surrogate(policy)[0], policy.distribution), Traces(policy))
    pair, v = kl.measured_from(Batch.of(batch), params), normal(params.size) / np.sqrt(params.size)
    above, below = (kl.value_and_grad(pair, params + e * v)[1] for e in (0.01, -0.01))
    assert_close(kl.hvp(pair, params, v)[0], (above - below) / 0.02, 1e-3)


@pytest.mark.parametrize("name", ["gaussian_mlp", "categorical_gru"])
def test_steps_stay_within_the_bound_and_trace_once(name):
    policy, traces = make(name), []
    fixed, loss = policy.get_param_values(trainable=False), surrogate(policy)[1]
    optimizer = trpo(
        policy, lambda params, batch: traces.append(1) or batch["scale"] * loss(params, batch)
    )
    for i, bound in enumerate([0.01, 0.001, 0.02]):
        batch = random_batch(policy, rows=30 + i, time=4 + i, seed=i) | {
            "scale": [1, 0.5, np.float64(2)][i]
        }
        result = optimizer.optimize(batch, step_size=bound if i else None)
        assert result.accepted
        assert result.loss_after < result.loss_before
        assert result.loss_after == pytest.approx(optimizer.loss(batch))
        assert bound / 5 < result.constraint <= bound
        assert_close(result.constraint, mean_kl(policy, batch))
        assert len(traces) == 2  # the loss, and the loss with its gradient
    assert_equal(policy.get_param_values(trainable=False), fixed)


def test_padding_has_no_effect():
    policies = make("gaussian_lstm"), make("gaussian_lstm")
    batch = random_batch(policies[0])
    other = batch | {"observations": batch["observations"] * batch["valids"][..., None]}
    for policy, data in zip(policies, (batch, other), strict=True):
        assert trpo(policy, reg_coeff=0.1).optimize(data).accepted
    assert_close(*(policy.get_param_values() for policy in policies))


def test_any_constraint_gets_the_exact_newton_step():
    model = MLP(1, input_shape=3, hidden_sizes=[], output_W_init=0)
    A, g = np.diag([1, 2, 3, 4]).astype(np.float32) + 0.5, np.float32([1, -2, 0.5, 1])
    optimizer = ConjugateGradientOptimizer(reg_coeff=0.1)
    quadratic = (lambda p, _: tf.reduce_sum(p * tf.linalg.matvec(A, p)) / 2, 0.3)
    optimizer.update_opt(lambda p, _: tf.reduce_sum(p * g), model, quadratic)
    assert optimizer.optimize(None).accepted
    x = np.linalg.solve(A + 0.1 * np.eye(4), g)
    assert_close(model.get_param_values(), -x * np.sqrt(2 * 0.3 / (x @ g)))


@pytest.mark.parametrize(
    ("loss", "constraint", "reason"),
    [
        (lambda p, b: tf.reduce_sum(p * b["x"]) * np.nan, None, "loss is not finite"),
        (lambda p, b: tf.reduce_sum(tf.sqrt(0 * p)), None, "gradient is not finite"),
        (lambda p, b: tf.reduce_sum(0 * p), None, "gradient is zero"),
        (None, lambda p, b: -tf.reduce_sum(p**2), "negative curvature"),
        (None, lambda p, b: 1e3 + tf.reduce_sum(p**2), "the constraint was .*above its bound"),
        (lambda p, b: tf.reduce_sum(p - tf.stop_gradient(2 * p)), None, "the loss did not fall"),
    ],
)
def test_a_refused_step_says_why_and_changes_nothing(loss, constraint, reason):
    model = MLP(1, input_shape=3, hidden_sizes=[])
    before, optimizer = model.get_param_values(), ConjugateGradientOptimizer()
    optimizer.update_opt(
        loss or (lambda p, b: tf.reduce_sum(p)),
        model,
        (constraint or (lambda p, b: tf.reduce_sum(p**2)), 9),
    )
    result = optimizer.optimize({"x": 1.0})
    assert not result.accepted
    assert re.search(reason, result.reason)
    assert model.get_param_values().tobytes() == before.tobytes()


def test_bad_problems_and_batches_raise():
    policy = make("gaussian_mlp")
    batch, loss = random_batch(policy), surrogate(policy)[1]
    with pytest.raises(NetspecError, match=r"function of \(params, batch\)"):
        trpo(policy, lambda batch: 0)
    for optimizer, data, message in [
        (trpo(policy, lambda params, batch: params), batch, "must return a scalar, found shape"),
        (trpo(policy, lambda params, batch: loss(None, batch)), batch, "does not depend on params"),
        (trpo(policy), batch | {"advantages": np.zeros(3)}, r"batch\['advantages'\] has 3"),
        (trpo(policy), batch | {"valids": np.zeros(12)}, "no valid step"),
        (pickle.loads(pickle.dumps(trpo(policy))), batch, "call update_opt"),
    ]:
        with pytest.raises(NetspecError, match=message):
            optimizer.optimize(data)
    assert (
        "batch['advantages'] holds NaN"
        in trpo(policy).optimize(batch | {"advantages": np.full(12, np.nan)}).reason
    )


def test_a_loss_may_branch_on_a_tensor():
    def loss(params, batch):
        if batch["flip"]:
            params = -params
        return tf.reduce_sum(params)

    model, optimizer = (
        MLP(1, input_shape=1, hidden_sizes=[], output_W_init=0),
        ConjugateGradientOptimizer(),
    )
    optimizer.update_opt(loss, model, (lambda p, b: tf.reduce_sum(p**2), 1))
    assert optimizer.optimize({"flip": True}).accepted
    assert (model.get_param_values() > 0).all()


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"num_slices": 3}, 1e-4),
        ({"hvp_approach": FiniteDifferenceHvp()}, 2e-3),
        ({"hvp_approach": FiniteDifferenceHvp(1e-4, False)}, 1e-2),
    ],
)
def test_slices_and_finite_differences_give_the_same_step(options, tolerance):
    policies = make("gaussian_mlp"), make("gaussian_mlp")
    batch = random_batch(policies[0], rows=20) | {"valids": np.arange(20) > 9}
    for policy, more in zip(policies, ({}, options), strict=True):
        assert trpo(policy, reg_coeff=0.1, cg_iters=5, **more).optimize(batch).accepted
    assert_close(*(policy.get_param_values() for policy in policies), tolerance)


def test_a_subsample_gives_another_step_within_the_bound_and_tags_hold_the_rest_still():
    policies = make("gaussian_mlp"), make("gaussian_mlp")
    batch, biases = (
        random_batch(policies[0], rows=200),
        policies[0].get_param_values(regularizable=False),
    )
    for policy, factor in zip(policies, (1, 0.3), strict=True):
        assert (
            trpo(policy, subsample_factor=factor, tags="regularizable", seed=0)
            .optimize(batch)
            .accepted
        )
        assert 0.002 < mean_kl(policy, batch) <= 0.01
        assert_equal(policy.get_param_values(regularizable=False), biases)
    assert not np.allclose(*(policy.get_param_values() for policy in policies))


def test_a_conv_trunk_under_an_lstm_from_yaml_alone():
    policy = netspec.build(ROOT / "examples/specs/conv_lstm.yaml", seed=0)
    batch = random_batch(policy, rows=4, time=3)
    assert trpo(policy, reg_coeff=0.01).optimize(batch).accepted
    assert 0 < mean_kl(policy, batch) <= 0.01
    twin, observation = pickle.loads(pickle.dumps(policy)), policy.observation_space.sample(0)
    assert_equal(twin.get_action(observation), policy.get_action(observation))
