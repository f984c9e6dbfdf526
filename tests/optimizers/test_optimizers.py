import functools
import io
import pickle
import sys

import numpy as np
import pytest
import scipy.optimize
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import netspec
from netspec import MLP, FlatObjective, JointParameterized, NetspecError, soft_update
from netspec.optimizers import (
    ConjugateGradientOptimizer,
    FirstOrderOptimizer,
    LbfgsOptimizer,
    MeanKL,
    PenaltyLbfgsOptimizer,
)
from netspec.optimizers.step import Step
from netspec.policies import GaussianMLPPolicy
from netspec.support.progress import progress
from tests.helpers import (
    BOX,
    assert_close,
    assert_equal,
    mean_kl,
    normal,
    random_batch,
    randomize,
    surrogate,
)
from tests.table import make

DATA = {"x": normal(40, 3), "y": normal(40, 1, seed=1)}
SOLUTION = np.linalg.lstsq(np.c_[DATA["x"], np.ones(40)], DATA["y"][:, 0], None)[0]


def linear():
    model = MLP(1, input_shape=3, hidden_sizes=[], seed=0)
    return model, lambda params, batch: tf.reduce_mean(
        (model.predict_sym(batch["x"], params) - batch["y"]) ** 2
    )


def attached(optimizer, loss=None):
    model, error = linear()
    ball = (
        (lambda p, _: tf.reduce_sum((p - start) ** 2), 0.04)
        if isinstance(optimizer, PenaltyLbfgsOptimizer | ConjugateGradientOptimizer)
        else None
    )
    start = model.get_param_values()
    optimizer.update_opt(loss or error, model, ball)
    return model, optimizer


EVERY = [
    ConjugateGradientOptimizer,
    PenaltyLbfgsOptimizer,
    LbfgsOptimizer,
    functools.partial(FirstOrderOptimizer, max_epochs=3, callback=lambda info: None),
]


@pytest.mark.parametrize(
    "optimizer",
    [
        LbfgsOptimizer(num_slices=3),
        FirstOrderOptimizer(learning_rate=0.03, batch_size=None, tolerance=0),
    ],
)
def test_least_squares(optimizer):
    model, _ = attached(optimizer)
    result = optimizer.optimize(DATA)
    assert result.accepted
    assert result.constraint is None
    assert result.loss_after == pytest.approx(optimizer.loss(DATA))
    assert_close(model.get_param_values(), SOLUTION, 2e-3)


def test_lbfgs_steps_back_from_a_nan():
    model, optimizer = attached(
        LbfgsOptimizer(),
        lambda p, _: tf.reduce_sum((p - start) * 50 - tf.math.log(p - start + 0.1)),
    )
    start = model.get_param_values()
    assert optimizer.optimize(None).accepted
    assert_close(model.get_param_values() - start, np.full(4, -0.08), 1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"initial_penalty": 1e4, "max_penalty_itr": 30},
        {"initial_penalty": 0.01, "max_penalty_itr": 1},
    ],
)
def test_the_penalty_finds_the_edge_and_is_remembered(options):
    _, optimizer = attached(PenaltyLbfgsOptimizer(**options))
    result = optimizer.optimize(DATA)
    assert result.accepted
    assert 0.01 < result.constraint <= 0.04
    assert pickle.loads(pickle.dumps(optimizer)).penalty == optimizer.penalty
    assert np.log2(optimizer.penalty / options.get("initial_penalty", 1)) % 1 == 0


@functools.cache
def bounded(cls):
    policy, optimizer = make("gaussian_adaptive"), cls()
    dist_info, loss = surrogate(policy)
    optimizer.update_opt(loss, policy, (MeanKL(dist_info, policy.distribution), 1))
    return policy, optimizer


@given(
    st.sampled_from(EVERY[:2]),
    st.integers(0, 99),
    st.integers(1, 40),
    st.floats(-4, 0),
    st.floats(-3, 3),
)
def test_no_step_ends_beyond_its_bound(cls, seed, rows, log_bound, log_scale):
    policy, optimizer = bounded(cls)
    batch = random_batch(randomize(policy, seed), rows, seed=seed)
    optimizer.optimize(
        batch | {"advantages": 10**log_scale * batch["advantages"]}, step_size=10**log_bound
    )
    assert mean_kl(policy, batch) <= 10**log_bound + 1e-6


@pytest.mark.parametrize("cls", EVERY)
def test_failures_change_nothing(cls, monkeypatch):
    for loss, reason in [
        (lambda p, b: tf.reduce_sum(p) * np.nan, "not finite"),
        (lambda p, b: 0 * tf.reduce_sum(p), "zero"),
    ]:
        model, optimizer = attached(cls(), loss)
        result = optimizer.optimize(DATA)
        assert not result.accepted
        assert reason in result.reason
        assert_equal(model.get_param_values(), linear()[0].get_param_values())
    for loss, message in [
        (lambda p, b: p, "scalar"),
        (lambda p, b: tf.reduce_sum(b["x"]), "does not depend on params"),
    ]:
        with pytest.raises(NetspecError, match=message):
            attached(cls(), loss)[1].optimize(DATA)

    def interrupted(self, *args):
        accept(self, *args)
        raise KeyboardInterrupt

    accept = Step.accept
    monkeypatch.setattr(Step, "accept", interrupted)
    model, optimizer = attached(cls(seed=0))
    before = pickle.dumps((model, optimizer))
    with pytest.raises(KeyboardInterrupt):
        optimizer.optimize(DATA)
    assert pickle.dumps((model, optimizer)) == before


@pytest.mark.parametrize(
    "make_keras",
    [
        None,
        lambda: tf.keras.optimizers.SGD(
            tf.keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5), momentum=0.9
        ),
        lambda: tf.keras.optimizers.RMSprop(0.01),
    ],
)
def test_first_order_steps_match_keras_across_a_pickle_and_a_spec(make_keras):
    twin, keras = linear()[0], (make_keras or (lambda: tf.keras.optimizers.Adam(epsilon=1e-8)))()
    optimizer = FirstOrderOptimizer(
        max_epochs=2,
        batch_size=None,
        max_grad_norm=0.5,
        weight_decay=0.1,
        optimizer=make_keras and make_keras(),
    )
    (model, loss), optimizer = linear(), netspec.from_yaml(optimizer.to_yaml())
    for _ in range(2):
        optimizer.update_opt(loss, model)
        optimizer.optimize(DATA)
        optimizer = pickle.loads(pickle.dumps(optimizer))
    for _ in range(4):
        W, b = twin.get_params()
        with tf.GradientTape() as tape:
            error = tf.reduce_mean((twin.predict_sym(DATA["x"]) - DATA["y"]) ** 2)
        (dW, db), _ = tf.clip_by_global_norm(tape.gradient(error, [W, b]), 0.5)
        keras.apply([dW + 0.1 * W, db], [W, b])
    assert_close(model.get_param_values(), twin.get_param_values())
    with pytest.raises(NetspecError, match="holds moments for the shapes"):
        optimizer.update_opt(loss, MLP(2, input_shape=3))


def test_a_spec_names_only_keras_s_own_optimizers():
    for bad in ("get", {"type": "SGD", "learning_rate": {"type": "deserialize"}}):
        with pytest.raises(netspec.SpecError, match="unknown Keras type"):
            FirstOrderOptimizer(optimizer=bad)


def test_minibatches_cover_each_row_once_and_get_scalars_whole():
    seen = []
    optimizer = FirstOrderOptimizer(
        batch_size=2,
        optimizer={"type": "sgd", "learning_rate": 1},
        callback=lambda info: seen.append(info) or info["itr"] == 1,
    )
    model, _ = attached(optimizer, lambda p, b: b["scale"] * tf.reduce_sum(b["rows"] * p))
    before = model.get_param_values()
    optimizer.optimize({"rows": np.eye(5, 4), "scale": 3})
    assert_close([seen[0]["params"], model.get_param_values()], [before - 3, before - 6])


def test_progress_shows_only_on_a_terminal_after_a_while(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    for stream, delay, shown in [
        (Terminal(), 0, True),
        (Terminal(), 60, False),
        (io.StringIO(), 0, False),
    ]:
        monkeypatch.setattr(sys, "stderr", stream)
        with progress(2, delay=delay) as report:
            report(1, "epoch 1")
        assert ("epoch 1" in stream.getvalue()) == shown


@pytest.mark.parametrize("method", [None, "L-BFGS-B", "TNC", "SLSQP"])
def test_scipy_minimizes_a_flat_objective(method):
    model, loss = linear()
    theta = model.get_param_values(trainable=True).astype(
        float if method in ("TNC", "SLSQP") else np.float32
    )
    found = scipy.optimize.minimize(
        FlatObjective(model, loss).value_and_grad, theta, args=(DATA,), jac=True, method=method
    )
    assert_close(found.x, SOLUTION, 5e-3)
    assert_equal(model.get_param_values(), theta)


@pytest.mark.parametrize("name", ["gaussian_mlp", "categorical_gru", "gaussian_lstm"])
def test_flat_derivatives_match_finite_differences(name):
    policy = make(name)
    objective, batch, theta = (
        FlatObjective(policy, surrogate(policy)[1]),
        random_batch(policy),
        policy.get_param_values(trainable=True),
    )
    v = normal(theta.size) / np.sqrt(theta.size)
    above, below = (objective.value_and_grad(theta + e * v, batch) for e in (3e-3, -3e-3))
    assert_close(objective.grad(theta, batch) @ v, (above[0] - below[0]) / 6e-3, 1e-3)
    assert_close(objective.hvp(theta, v, batch), (above[1] - below[1]) / 6e-3, 2e-3)
    assert (type(objective.value(theta, batch)), above[1].dtype) == (float, np.float64)
    with pytest.raises(
        NetspecError,
        match=f"length {policy.get_param_values().size}, expected a vector of length {theta.size}",
    ):
        objective.value(policy.get_param_values(), batch)


def test_a_joint_vector_is_its_members_in_order():
    a, b = GaussianMLPPolicy(BOX, learn_std=False), MLP(1, input_shape=2)
    joint = randomize(JointParameterized([a, b]))
    assert_equal(
        joint.split(joint.get_param_values()), [a.get_param_values(), b.get_param_values()]
    )
    joint.get_params()[-1].assign([5])
    joint.set_param_values([1, 2], trainable=False)
    assert_equal([a.get_param_values()[-2:], b.get_param_values()[-1]], [np.array([1, 2]), 5])
    twin, twin_b = pickle.loads(pickle.dumps((joint, b)))
    assert twin.components[1] is twin_b
    assert_equal(twin.get_param_values(), joint.get_param_values())
    assert netspec.build(joint.to_spec()).param_layout() == joint.param_layout()
    with pytest.raises(NetspecError, match="listed twice"):
        JointParameterized([joint, a])


@pytest.mark.parametrize("traced", [False, True])
def test_soft_update_averages_what_is_trainable_and_copies_the_rest(traced):
    target, source = make("gaussian_mlp"), randomize(make("gaussian_mlp"), seed=1)
    expected = 0.75**2 * target.get_param_values(trainable=True) + (
        1 - 0.75**2
    ) * source.get_param_values(trainable=True)
    update = (
        tf.function(lambda tau: soft_update(target, source, tau))
        if traced
        else functools.partial(soft_update, target, source)
    )
    for _ in range(2):
        update(tf.constant(0.25))
    assert_close(target.get_param_values(trainable=True), expected)
    assert_equal(target.get_param_values(trainable=False), source.get_param_values(trainable=False))
    for args, message in [
        ((target, source, 2), r"tau in \[0, 1\]"),
        ((target, GaussianMLPPolicy(BOX), 1), r"shape \(3, 4\).*\(3, 32\)"),
    ]:
        with pytest.raises(NetspecError, match=message):
            soft_update(*args)
