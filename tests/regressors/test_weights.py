"""Rows with a `sample_weight`."""

import pickle

import numpy as np
import pytest

from netspec import NetspecError
from netspec.regressors import (
    BernoulliMLPRegressor,
    CategoricalMLPRegressor,
    DeterministicMLPRegressor,
    GaussianMLPRegressor,
)
from tests.helpers import assert_close, assert_equal, normal
from tests.regressors.data import rewinder


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (GaussianMLPRegressor, {"step_size": 0.1}),
        pytest.param(GaussianMLPRegressor, {}, marks=pytest.mark.slow),
        (
            GaussianMLPRegressor,
            {"optimizer": {"type": "ConjugateGradientOptimizer", "num_slices": 3}},
        ),
        (DeterministicMLPRegressor, {}),
        (CategoricalMLPRegressor, {}),
        (BernoulliMLPRegressor, {}),
    ],
)
def test_integer_weights_at_any_scale_are_repeated_or_dropped_rows(cls, options, tmp_path):
    regressor = cls(3, 2, hidden_sizes=(), seed=0, **options)
    rewind = rewinder(regressor, tmp_path)

    def after_two_fits(fit):
        rewind()
        for seed in range(2):
            xs = normal(60, 3, seed=seed) + seed
            ys = xs[:, :2] + normal(60, 2, seed=9)
            ys = {CategoricalMLPRegressor: ys.argmax(1), BernoulliMLPRegressor: ys > 0}.get(cls, ys)
            counts = np.random.default_rng(seed).integers(0, 5, 60)
            xs[counts == 0] = 1e30
            result = fit(xs, ys, counts)
        values = [x for name, x in regressor.get_param_dict().items() if not name.endswith("count")]
        return [*values, result.loss_before, result.loss_after, result.constraint or 0, result.r2]

    repeated = after_two_fits(lambda xs, ys, n: regressor.fit(xs.repeat(n, 0), ys.repeat(n, 0)))
    weighted = after_two_fits(lambda xs, ys, n: regressor.fit(xs, ys, 1e-60 * n))
    assert_close(repeated, weighted, 5e-3)


def test_minibatches_of_one_row_keep_the_weights():
    optimizer = {
        "type": "FirstOrderOptimizer",
        "batch_size": 1,
        "max_epochs": 20,
        "learning_rate": 0.01,
    }
    regressor = DeterministicMLPRegressor(1, 1, hidden_sizes=(), optimizer=optimizer, seed=0)
    ys = np.arange(20) % 2
    regressor.fit(np.zeros(20), ys, 1 + 8 * ys)
    assert regressor.predict([0]).item() == pytest.approx(0.9, abs=0.03)


def test_bad_weights_change_nothing():
    regressor = GaussianMLPRegressor(1, 1, seed=0)
    before = regressor.get_param_values(), pickle.dumps(regressor)
    for weights, message in [
        ([1, -2, 1], "cannot be negative, found -2 in row 1"),
        ([1, 1, np.nan], "sample_weight holds NaN, first in row 2"),
        ([np.inf, 1, 1], "sample_weight holds an infinite value"),
        ([1, 1], r"sample_weight of shape \(3,\).*found shape \(2,\)"),
        (2.0, r"found shape \(\)"),
        ([0, 0, 0], "zero for every row"),
        ("abc", "sample_weight must be an array of numbers"),
    ]:
        with pytest.raises(NetspecError, match=message):
            regressor.fit([1, 2, 3], [1, 2, 3], sample_weight=weights)
    assert_equal(regressor.get_param_values(), before[0])
    assert pickle.dumps(regressor) == before[1]
