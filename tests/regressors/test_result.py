"""What a fit's result says."""

import numpy as np
import pytest
from sklearn import linear_model, metrics

import netspec
from netspec.optimizers import OptimizationResult
from netspec.regressors import GaussianMLPRegressor
from tests.helpers import normal
from tests.regressors.data import FREE, dynamics, r2, scores


def test_a_weighted_line_is_scikit_learn_s_and_the_result_describes_it():
    xs = normal(200, 3)
    weights = np.exp(normal(200, seed=1))
    ys = np.c_[1e4 * (xs[:, 0] + normal(200, seed=2)), 1e-3 * np.sin(xs[:, 1]), np.full(200, 0.1)]
    optimizer = {"type": "LbfgsOptimizer", "max_opt_itr": 200, "num_slices": 3}
    regressor = GaussianMLPRegressor(3, 3, hidden_sizes=(), optimizer=optimizer, seed=0, **FREE)
    result = regressor.fit(xs, ys, weights)
    line = linear_model.LinearRegression().fit(xs, ys, weights).predict(xs)
    rmse = metrics.root_mean_squared_error(
        ys, line, sample_weight=weights, multioutput="raw_values"
    )[:2]
    assert isinstance(result, OptimizationResult)
    assert result.converged
    assert result.r2 == pytest.approx([*r2(ys, line, weights)[:2], 1], abs=1e-4)
    assert result.rmse[:2] == pytest.approx(rmse, rel=1e-4)
    assert np.exp(regressor.dist_info(xs)["log_std"][0, :2]) == pytest.approx(rmse, rel=1e-4)
    expected = -np.average(regressor.predict_log_likelihood(xs, ys), weights=weights)
    assert result.loss_after == pytest.approx(expected, abs=1e-3)
    again = regressor.fit(xs, ys, weights)
    assert again.converged
    assert again.r2 == pytest.approx(result.r2, abs=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"step_size": 1e-7},
        FREE,
        {"optimizer": {"type": "LbfgsOptimizer", "max_opt_itr": 1}, **FREE},
        {
            "optimizer": {"type": "FirstOrderOptimizer", "max_epochs": 2, "learning_rate": 1e-5},
            **FREE,
        },
        {"optimizer": {"type": "ConjugateGradientOptimizer", "max_backtracks": 1}, "step_size": 5},
    ],
)
def test_a_fit_that_is_cut_short_has_not_converged(options):
    xs, ys = dynamics("Pendulum-v1")[:2]
    regressor = GaussianMLPRegressor(4, 3, hidden_sizes=[8], seed=0, **options)
    assert not any(regressor.fit(xs, ys).converged for _ in range(2))


def test_bounded_fits_converge_in_the_end():
    xs = normal(200, 2)
    ys = xs[:, 0] + 0.5 * normal(200, seed=1)
    regressor = GaussianMLPRegressor(2, 1, hidden_sizes=(), step_size=0.05, seed=0)
    results = (regressor.fit(xs, ys) for _ in range(40))
    result = next(result for result in results if result.converged)
    assert result.r2[0] == pytest.approx(
        linear_model.LinearRegression().fit(xs, ys).score(xs, ys), abs=1e-3
    )
    assert scores(regressor, xs, ys[:, None]).std() == pytest.approx(1, abs=0.05)


def test_a_classifier_at_its_optimum_stays_converged():
    xs = normal(200, 2)
    regressor = netspec.regressors.CategoricalMLPRegressor(2, 2, hidden_sizes=[], seed=0)
    ys = xs[:, 0] + normal(200, seed=1) > 0
    assert [regressor.fit(xs, ys).converged for _ in range(3)][1:] == [True, True]
