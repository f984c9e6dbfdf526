"""How well regressors learn, on real and made-up data."""

import numpy as np
import pytest
from scipy import stats
from sklearn import datasets, metrics

from netspec.regressors import (
    BernoulliMLPRegressor,
    CategoricalMLPRegressor,
    DeterministicMLPRegressor,
    GaussianMLPRegressor,
)
from tests.helpers import assert_close, normal
from tests.regressors.data import FREE, dynamics, r2, rewinder, scikit_learn_s_r2, scores

STDS = [{}, {"adaptive_std": True}, {"std_share_network": True}]


def held_out(xs, ys):
    test = np.arange(len(xs)) % 4 == 0
    return xs[~test], ys[~test], xs[test], ys[test]


def test_digits_and_breast_cancer_after_one_fit():
    xs, ys, test_xs, test_ys = held_out(*datasets.load_digits(return_X_y=True))
    digits = CategoricalMLPRegressor(64, 10, seed=0)
    digits.fit(xs, ys)
    assert (digits.predict(test_xs) == np.eye(10)[test_ys]).all(1).mean() >= 0.96
    xs, ys, test_xs, test_ys = held_out(*datasets.load_breast_cancer(return_X_y=True))
    cancer = BernoulliMLPRegressor(30, 1, seed=0)
    cancer.fit(xs, ys)
    assert (cancer.predict(test_xs)[:, 0] == test_ys).mean() >= 0.96


@pytest.mark.parametrize("cls", [GaussianMLPRegressor, DeterministicMLPRegressor])
def test_friedman_after_20_fits(cls):
    xs, ys, test_xs, test_ys = held_out(*datasets.make_friedman1(3000, noise=1.0, random_state=0))
    regressor = cls(10, 1, seed=0)
    for _ in range(20):
        regressor.fit(xs, ys)
    assert metrics.r2_score(test_ys, regressor.predict(test_xs)) >= 0.93


def check_dynamics(name, fits, spread, **options):
    xs, ys, test_xs, test_ys = dynamics(name)
    regressor = GaussianMLPRegressor(xs.shape[1], ys.shape[1], seed=0, **options)
    varies = ys.std(0) > 0
    for done in range(fits):
        before = regressor.dist_info(xs)
        regressor.fit(xs, ys)
        if done and options.get("use_trust_region", True):
            assert regressor.distribution.kl(before, regressor.dist_info(xs)).mean() <= 0.01 + 1e-7
    assert (r2(test_ys, regressor.predict(test_xs)) > scikit_learn_s_r2(name) - 0.03).all()
    if spread:
        assert np.abs(np.log(scores(regressor, test_xs, test_ys).std(0)[varies])).max() < np.log(
            spread
        )


@pytest.mark.parametrize("std", STDS)
def test_ten_fits_learn_every_output_of_a_pendulum(std):
    check_dynamics("Pendulum-v1", 10, 1.4, **FREE, **std)


def test_bounded_fits_learn_every_output_of_a_pendulum():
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


@pytest.mark.parametrize("cls", [GaussianMLPRegressor, DeterministicMLPRegressor])
def test_scale_does_not_matter_and_a_constant_column_is_met(cls, tmp_path):
    xs = np.c_[normal(100, 2), np.full(100, 5)]
    ys = np.c_[np.sin(xs[:, 0]), np.full(100, 3)]
    regressor = cls(3, 2, seed=0)
    rewind = rewinder(regressor, tmp_path)
    errors = []
    for scale in (1, 1e6):
        rewind()
        for _ in range(3):
            regressor.fit((xs * scale).tolist(), (ys + 1) * scale)
        errors.append(np.abs(regressor.predict(xs * scale) / scale - 1 - ys).mean(0))
    assert errors[1][0] == pytest.approx(errors[0][0], rel=0.2, abs=0.01)
    assert max(errors[0][1], errors[1][1]) < 1e-6


@pytest.mark.parametrize(
    ("options", "fits"), [({"step_size": 0.1}, 8), pytest.param({}, 25, marks=pytest.mark.slow)]
)
def test_an_adaptive_interval_covers_what_it_claims(options, fits):
    x = np.random.default_rng(0).uniform(-2, 2, 2400)
    xs, ys, test_xs, test_ys = held_out(
        x, np.sin(2 * x) + (0.1 + 0.25 * (x + 2)) * normal(2400, seed=1)
    )
    regressor = GaussianMLPRegressor(1, 1, adaptive_std=True, seed=0, **options)
    for _ in range(fits):
        regressor.fit(xs, ys)
    info = regressor.dist_info(test_xs)
    inside = np.abs(test_ys - info["mean"][:, 0]) < 1.645 * np.exp(info["log_std"][:, 0])
    assert all(
        0.85 <= part.mean() <= 0.95 for part in (inside, inside[test_xs < 0], inside[test_xs > 0])
    )
    expected = stats.norm.logpdf(test_ys, info["mean"][:, 0], np.exp(info["log_std"][:, 0]))
    assert_close(
        [
            regressor.predict_log_likelihood(test_xs, test_ys),
            regressor.log_likelihood_sym(test_xs[:, None], test_ys),
        ],
        [expected] * 2,
        1e-4,
    )
    assert scores(regressor, test_xs, regressor.sample_predict(test_xs)).std() == pytest.approx(
        1, abs=0.1
    )


@pytest.mark.parametrize("std", STDS[1:])
def test_one_long_fit_finds_how_the_noise_varies(std):
    x = np.linspace(-2, 2, 2000)
    noise = 0.1 + 0.1 * (x + 2)
    optimizer = {"type": "LbfgsOptimizer", "max_opt_itr": 100}
    regressor = GaussianMLPRegressor(1, 1, optimizer=optimizer, seed=0, **FREE, **std)
    regressor.fit(x, np.sin(2 * x) + noise * normal(2000))
    assert np.abs(regressor.dist_info(x)["log_std"][:, 0] - np.log(noise)).mean() < 0.1


def test_where_the_std_varies_noisy_rows_do_not_swamp_quiet_ones():
    xs = np.random.default_rng(0).uniform(-2, 2, (300, 2))
    truth = np.sin(2 * xs[:, :1])
    quiet = xs[:, 1] < -0.3
    ys = truth + np.where(xs[:, 1:] > 0, 3, 0.02) * normal(300, 1)
    regressor = GaussianMLPRegressor(2, 1, adaptive_std=True, seed=0, **FREE)
    for _ in range(10):
        regressor.fit(xs, ys)
    assert (regressor.predict(xs) - truth)[quiet].std() < 0.1  # unweighted, it is 0.19


def test_quiet_rows_do_not_starve_those_that_are_hard_to_fit():
    xs = np.random.default_rng(0).uniform(-2, 2, (400, 1))
    regressor = GaussianMLPRegressor(1, 1, adaptive_std=True, seed=0, **FREE)
    assert [regressor.fit(xs, np.where(xs > 0, np.sin(6 * xs), 0)) for _ in range(7)][-1].r2[
        0
    ] > 0.95
