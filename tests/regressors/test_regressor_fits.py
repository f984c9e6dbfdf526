"""How well regressors fit, what they say about it, and weighted rows."""

import functools
import pickle

import gymnasium
import numpy as np
import pytest
from sklearn import linear_model, metrics, neural_network, preprocessing

import netspec
from netspec import NetspecError
from netspec.optimizers import OptimizationResult
from netspec.regressors import (
    BernoulliMLPRegressor,
    CategoricalMLPRegressor,
    DeterministicMLPRegressor,
    GaussianMLPRegressor,
)
from tests.helpers import assert_close, assert_equal, normal

FREE = {"use_trust_region": False}
STDS = [{}, {"adaptive_std": True}, {"std_share_network": True}]


def r2(ys, predictions, weights=None):
    return metrics.r2_score(ys, predictions, sample_weight=weights, multioutput="raw_values")


@functools.cache
def dynamics(name):
    """1,000 transitions to fit, 1,000 held out, and scikit-learn's R² on those."""
    env, xs, ys = gymnasium.make(name), [], []
    env.action_space.seed(0)
    observation = env.reset(seed=0)[0]
    for _ in range(2000):
        following, _, ended, cut, _ = env.step(action := env.action_space.sample())
        xs.append(np.r_[observation, action])
        ys.append(following - observation)
        observation = env.reset()[0] if ended or cut else following
    order = np.random.default_rng(0).permutation(2000)
    xs, ys = np.array(xs, float)[order], np.array(ys, float)[order]
    x, y = preprocessing.scale(xs), preprocessing.scale(ys)
    other = neural_network.MLPRegressor(hidden_layer_sizes=(32, 32), max_iter=1000, random_state=0)
    return (
        xs[:1000],
        ys[:1000],
        xs[1000:],
        ys[1000:],
        r2(y[1000:], other.fit(x[:1000], y[:1000]).predict(x[1000:])),
    )


def scores(regressor, xs, ys):
    info = regressor.dist_info(xs)
    return (ys - info["mean"]) / np.exp(info["log_std"])


def check_dynamics(name, fits, spread, **options):
    xs, ys, test_xs, test_ys, reference = dynamics(name)
    regressor, varies = (
        GaussianMLPRegressor(xs.shape[1], ys.shape[1], seed=0, **options),
        ys.std(0) > 0,
    )
    for done in range(fits):
        before = regressor.dist_info(xs)
        regressor.fit(xs, ys)
        if done and options.get("use_trust_region", True):
            assert regressor.distribution.kl(before, regressor.dist_info(xs)).mean() <= 0.01 + 1e-7
    assert (r2(test_ys, regressor.predict(test_xs)) > reference - 0.03).all()
    if spread:
        assert np.abs(np.log(scores(regressor, test_xs, test_ys).std(0)[varies])).max() < np.log(
            spread
        )


@pytest.mark.parametrize("std", STDS)
def test_ten_fits_learn_every_output_of_a_pendulum(std):
    check_dynamics("Pendulum-v1", 10, 1.4, **FREE, **std)


def test_so_do_bounded_fits():
    check_dynamics("Pendulum-v1", 25, None)


@pytest.mark.slow
@pytest.mark.parametrize("std", STDS)
@pytest.mark.parametrize(
    "name", ["CartPole-v1", "Acrobot-v1", "MountainCarContinuous-v0", "Hopper-v5", "Reacher-v5"]
)
def test_other_dynamics(name, std):
    check_dynamics(name, 10, 1.6, **FREE, **std)


@pytest.mark.slow
def test_bounded_fits_end_calibrated():
    check_dynamics("Pendulum-v1", 150, 1.2)


@pytest.mark.parametrize("std", STDS[1:])
def test_one_long_fit_finds_how_the_noise_varies(std):
    x = np.linspace(-2, 2, 2000)
    noise, optimizer = 0.1 + 0.1 * (x + 2), {"type": "LbfgsOptimizer", "max_opt_itr": 100}
    regressor = GaussianMLPRegressor(1, 1, optimizer=optimizer, seed=0, **FREE, **std)
    regressor.fit(x, np.sin(2 * x) + noise * normal(2000))
    assert np.abs(regressor.dist_info(x)["log_std"][:, 0] - np.log(noise)).mean() < 0.1


@pytest.mark.parametrize(
    "options", [{"learn_std": False}, {"optimizer": {"type": "LbfgsOptimizer", "tags": "own"}}]
)
def test_a_frozen_std_stays(options):
    regressor = GaussianMLPRegressor(
        3, 1, param_tags={"mean_network/*": "own"}, seed=0, **FREE, **options
    )
    xs = normal(50, 3)
    assert regressor.fit(xs, xs[:, 0]).r2[0] > 0.99
    assert_close(np.exp(regressor.dist_info(xs)["log_std"]), np.full((50, 1), xs[:, 0].std()))


def test_a_weighted_line_is_scikit_learn_s_and_the_result_describes_it():
    xs, weights = normal(200, 3), np.exp(normal(200, seed=1))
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
    regressor = GaussianMLPRegressor(4, 3, seed=0, **options)
    assert not any(regressor.fit(xs, ys).converged for _ in range(2))


def test_bounded_fits_converge_in_the_end():
    xs = normal(200, 2)
    ys, regressor = (
        xs[:, 0] + 0.5 * normal(200, seed=1),
        GaussianMLPRegressor(2, 1, hidden_sizes=(), seed=0),
    )
    result = next(
        result for result in (regressor.fit(xs, ys) for _ in range(40)) if result.converged
    )
    assert result.r2[0] == pytest.approx(
        linear_model.LinearRegression().fit(xs, ys).score(xs, ys), abs=1e-3
    )
    assert scores(regressor, xs, ys[:, None]).std() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (GaussianMLPRegressor, {"step_size": 0.1}),
        (
            GaussianMLPRegressor,
            {"optimizer": {"type": "ConjugateGradientOptimizer", "num_slices": 3}},
        ),
        (DeterministicMLPRegressor, {}),
        (CategoricalMLPRegressor, {}),
        (BernoulliMLPRegressor, {}),
    ],
)
def test_integer_weights_at_any_scale_are_repeated_or_dropped_rows(cls, options):
    outcomes = []
    for scale in (None, 1e-60):
        regressor = cls(3, 2, hidden_sizes=(), seed=0, **options)
        for seed in range(2):
            xs, counts = (
                normal(60, 3, seed=seed) + seed,
                np.random.default_rng(seed).integers(0, 5, 60),
            )
            ys = xs[:, :2] + normal(60, 2, seed=9)
            ys = {CategoricalMLPRegressor: ys.argmax(1), BernoulliMLPRegressor: ys > 0}.get(cls, ys)
            xs[counts == 0] = 1e30
            rows = (
                (xs, ys, scale * counts) if scale else (xs.repeat(counts, 0), ys.repeat(counts, 0))
            )
            result = regressor.fit(*rows)
        values = [x for name, x in regressor.get_param_dict().items() if not name.endswith("count")]
        outcomes.append(
            [
                *values,
                np.array(
                    [result.loss_before, result.loss_after, result.constraint or 0, *result.r2]
                ),
            ]
        )
    assert_close(*outcomes, 5e-3)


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


def test_where_the_std_varies_noisy_rows_do_not_swamp_quiet_ones():
    xs = np.random.default_rng(0).uniform(-2, 2, (300, 2))
    truth, quiet = np.sin(2 * xs[:, :1]), xs[:, 1] < -0.3
    ys = truth + np.where(xs[:, 1:] > 0, 3, 0.02) * normal(300, 1)
    regressor = GaussianMLPRegressor(2, 1, adaptive_std=True, seed=0, **FREE)
    for _ in range(10):
        regressor.fit(xs, ys)
    assert (regressor.predict(xs) - truth)[quiet].std() < 0.1  # unweighted, it is 0.19


def test_a_classifier_at_its_optimum_stays_converged():
    xs, regressor = (
        normal(200, 2),
        netspec.regressors.CategoricalMLPRegressor(2, 2, hidden_sizes=[], seed=0),
    )
    ys = xs[:, 0] + normal(200, seed=1) > 0
    assert [regressor.fit(xs, ys).converged for _ in range(3)][1:] == [True, True]


def test_nor_do_quiet_rows_starve_those_that_are_hard_to_fit():
    xs = np.random.default_rng(0).uniform(-2, 2, (400, 1))
    regressor = GaussianMLPRegressor(1, 1, adaptive_std=True, seed=0, **FREE)
    assert [regressor.fit(xs, np.where(xs > 0, np.sin(6 * xs), 0)) for _ in range(7)][-1].r2[
        0
    ] > 0.95
