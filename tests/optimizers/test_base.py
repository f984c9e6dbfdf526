"""What holds for every optimizer: a bound is kept, and a failure changes nothing."""

import functools
import pickle

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from netspec import NetspecError
from netspec.optimizers import (
    ConjugateGradientOptimizer,
    FirstOrderOptimizer,
    LbfgsOptimizer,
    PenaltyLbfgsOptimizer,
)
from netspec.optimizers.step import Step
from tests.helpers import assert_close, assert_equal, mean_kl, random_batch, randomize
from tests.optimizers.problems import DATA, LEAST_SQUARES, attach_line, attach_trpo, line
from tests.table import make

CONSTRAINED = [ConjugateGradientOptimizer, PenaltyLbfgsOptimizer]
EVERY = [
    *CONSTRAINED,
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
    model = attach_line(optimizer)
    result = optimizer.optimize(DATA)
    assert result.accepted
    assert result.constraint is None
    assert result.loss_after == pytest.approx(optimizer.loss(DATA))
    assert_close(model.get_param_values(), LEAST_SQUARES, 2e-3)


@functools.cache
def traced_once(cls):
    policy = make("gaussian_adaptive")
    return policy, attach_trpo(cls(), policy)


@given(
    st.sampled_from(CONSTRAINED),
    st.integers(0, 99),
    st.integers(1, 40),
    st.floats(-4, 0),
    st.floats(-3, 3),
)
def test_no_step_ends_beyond_its_bound(cls, seed, rows, log_bound, log_scale):
    policy, optimizer = traced_once(cls)
    batch = random_batch(randomize(policy, seed), rows, seed=seed)
    batch["advantages"] = 10**log_scale * batch["advantages"]
    optimizer.optimize(batch, step_size=10**log_bound)
    assert mean_kl(policy, batch) <= 10**log_bound + 1e-6


@pytest.mark.parametrize("cls", EVERY)
def test_a_nan_or_a_zero_gradient_is_refused(cls):
    optimizer = cls()
    model = attach_line(optimizer, lambda params, batch: batch["scale"] * tf.reduce_sum(params))
    for scale, reason in [(np.nan, "not finite"), (0, "zero")]:
        result = optimizer.optimize(DATA | {"scale": scale})
        assert not result.accepted
        assert reason in result.reason
        assert_equal(model.get_param_values(), line().get_param_values())


@pytest.mark.parametrize("cls", EVERY)
@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda batch: 0, r"function of \(params, batch\)"),
        (lambda params, batch: params, "must return a scalar, found shape"),
        (lambda params, batch: tf.reduce_sum(batch["x"]), "does not depend on params"),
    ],
)
def test_a_bad_loss_raises(cls, loss, message):
    optimizer = cls()
    with pytest.raises(NetspecError, match=message):
        attach_line(optimizer, loss)
        optimizer.optimize(DATA)


def test_a_loss_that_does_not_pass_params_on_raises():
    model = line()
    optimizer = LbfgsOptimizer()
    optimizer.update_opt(lambda _, batch: tf.reduce_sum(model.predict_sym(batch["x"])), model)
    with pytest.raises(NetspecError, match="does not depend on params"):
        optimizer.optimize(DATA)


def test_a_bad_batch_is_named():
    optimizer = ConjugateGradientOptimizer()
    attach_line(optimizer)
    with pytest.raises(NetspecError, match=r"batch\['y'\] has 3"):
        optimizer.optimize(DATA | {"y": np.zeros(3)})
    with pytest.raises(NetspecError, match="no valid step"):
        optimizer.optimize(DATA | {"valids": np.zeros(40)})
    assert "batch['y'] holds NaN" in optimizer.optimize(DATA | {"y": DATA["y"] * np.nan}).reason


def test_a_pickle_has_no_loss():
    optimizer = ConjugateGradientOptimizer()
    attach_line(optimizer)
    with pytest.raises(NetspecError, match="call update_opt"):
        pickle.loads(pickle.dumps(optimizer)).optimize(DATA)


@pytest.mark.parametrize("cls", EVERY)
def test_ctrl_c_after_the_target_was_written_changes_nothing(cls, monkeypatch):
    accept = Step.accept

    def interrupted(self, *args):
        accept(self, *args)
        raise KeyboardInterrupt

    monkeypatch.setattr(Step, "accept", interrupted)
    optimizer = cls(seed=0)
    model = attach_line(optimizer)
    before = pickle.dumps((model, optimizer))
    with pytest.raises(KeyboardInterrupt):
        optimizer.optimize(DATA)
    assert pickle.dumps((model, optimizer)) == before


def test_a_loss_may_branch_on_a_tensor():
    def loss(params, batch):
        if batch["flip"]:
            params = -params
        return tf.reduce_sum(params)

    optimizer = ConjugateGradientOptimizer()
    model = attach_line(optimizer, loss)
    assert optimizer.optimize({"flip": True}).accepted
    assert (model.get_param_values() > line().get_param_values()).all()
