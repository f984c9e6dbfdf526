import functools
import gc
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import datasets, metrics

import netspec
from netspec import NetspecError, SpecError
from netspec.optimizers import LbfgsOptimizer
from netspec.optimizers.tensorflow.traced import Traced
from netspec.regressors import (
    BernoulliMLPRegressor,
    CategoricalMLPRegressor,
    DeterministicMLPRegressor,
    GaussianMLPRegressor,
)
from tests.helpers import assert_close, assert_equal, normal
from tests.table import REGRESSORS, dense


def held_out(xs, ys):
    test = np.arange(len(xs)) % 4 == 0
    return xs[~test], ys[~test], xs[test], ys[test]


def data_for(regressor, rows=30, seed=0):
    xs = normal(rows, 3, seed=seed)
    if isinstance(regressor, CategoricalMLPRegressor):
        return xs, (xs[:, 0] > xs[:, 1]).astype(int)
    return xs, xs[:, :2] > 0 if isinstance(regressor, BernoulliMLPRegressor) else np.sin(xs[:, :2])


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


def test_an_adaptive_interval_covers_what_it_claims():
    x = np.random.default_rng(0).uniform(-2, 2, 2400)
    xs, ys, test_xs, test_ys = held_out(
        x, np.sin(2 * x) + (0.1 + 0.25 * (x + 2)) * normal(2400, seed=1)
    )
    regressor = GaussianMLPRegressor(1, 1, adaptive_std=True, seed=0)
    for _ in range(25):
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
    assert (
        abs(
            np.std((regressor.sample_predict(test_xs) - info["mean"]) / np.exp(info["log_std"])) - 1
        )
        < 0.1
    )


@pytest.mark.parametrize("cls", [GaussianMLPRegressor, DeterministicMLPRegressor])
def test_scale_does_not_matter_and_a_constant_column_is_met(cls):
    xs = np.c_[normal(100, 2), np.full(100, 5)]
    ys, errors = np.c_[np.sin(xs[:, 0]), np.full(100, 3)], []
    for scale in (1, 1e6):
        regressor = cls(3, 2, seed=0)
        for _ in range(3):
            regressor.fit((xs * scale).tolist(), (ys + 1) * scale)
        errors.append(np.abs(regressor.predict(xs * scale) / scale - 1 - ys).mean(0))
    assert errors[1][0] == pytest.approx(errors[0][0], rel=0.2, abs=0.01)
    assert max(errors[0][1], errors[1][1]) < 1e-6


@pytest.mark.parametrize("options", [{}, {"adaptive_std": True}, {"std_share_network": True}])
def test_new_statistics_leave_the_predictions_alone(options):
    regressor = GaussianMLPRegressor(3, 2, seed=0, **options)
    regressor.fit(*data_for(regressor))
    xs, ys = 3 * normal(50, 3) + 2, 10 * normal(50, 2) - 7
    before = regressor.dist_info(xs)
    regressor._move_statistics(xs, ys)
    values = regressor.get_param_dict()
    assert_close(
        [values["input_normalizer/mean"], values["output_normalizer/std"]], [xs.mean(0), ys.std(0)]
    )
    assert_close(regressor.dist_info(xs), before)


BOUNDED = [
    {
        "type": "GaussianMLPRegressor",
        "hidden_sizes": [4],
        "adaptive_std": True,
        "std_hidden_sizes": [],
        "subsample_factor": 0.5,
    },
    {
        "type": "GaussianMLPRegressor",
        "mean_network": [{"type": "nonlinearity"}, dense(2, nonlinearity="tanh")],
    },
    {"type": "CategoricalMLPRegressor", "prob_network": [dense(2, b=None)]},
    {"type": "BernoulliMLPRegressor", "hidden_sizes": [4]},
]


@functools.cache
def fitted(index):
    regressor = netspec.build(BOUNDED[index], input_shape=3, output_dim=2, step_size=0.02, seed=0)
    regressor.fit(*data_for(regressor))
    return regressor, regressor.get_param_values()


@given(
    st.integers(0, len(BOUNDED) - 1),
    st.integers(0, 99),
    st.integers(1, 40),
    st.floats(-3, 4),
    st.floats(-9, 9),
)
def test_no_later_fit_ends_beyond_step_size(index, seed, rows, log_scale, shift):
    regressor, start = fitted(index)
    regressor.set_param_values(start)
    xs, ys = data_for(regressor, rows, seed)
    xs, ys = xs * 10**log_scale + shift, ys * 10**log_scale - shift if index < 2 else 1 - ys
    before = regressor.dist_info(xs)
    result = regressor.fit(xs, ys)
    kl = regressor.distribution.kl(before, regressor.dist_info(xs)).mean()
    assert kl <= 0.02 + 1e-7
    assert result.constraint == pytest.approx(kl, abs=1e-6)


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_pickle_s_next_fit_is_the_original_s(name):
    regressor = netspec.build(REGRESSORS[name], seed=0)
    regressor.fit(*data_for(regressor, 50))
    twin = pickle.loads(pickle.dumps(regressor))
    results = [model.fit(*data_for(model, 60, seed=1)) for model in (regressor, twin)]
    assert results[0].accepted
    assert results[0] == results[1]
    assert_equal(twin.get_param_values(), regressor.get_param_values())


def test_bad_data_and_ctrl_c_change_nothing(monkeypatch):
    regressor = CategoricalMLPRegressor(3, 2, seed=0)
    (xs, ys), before = data_for(regressor), pickle.dumps(regressor)
    for bad, message in [
        ((xs, ys[1:]), "xs has 30 rows"),
        ((xs[:, :2], ys), r"rows of shape \(3,\)"),
        ((xs[:0], ys[:0]), "one or more rows"),
        ((np.where(np.arange(30)[:, None] == 7, np.nan, xs), ys), "xs holds NaN, first in row 7"),
        ((xs, ys + 1), "integers from 0 to 1, found 2"),
        ((xs, np.ones((30, 2))), "row 0 sums to 2"),
    ]:
        with pytest.raises(NetspecError, match=message):
            regressor.fit(*bad)

    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(Traced, "__call__", interrupt)
    with pytest.raises(KeyboardInterrupt):
        regressor.fit(xs, ys)
    assert pickle.dumps(regressor) == before


def test_an_optimizer_is_copied_and_must_suit_the_trust_region():
    optimizer = LbfgsOptimizer()
    with pytest.raises(SpecError, match="optimizer: .*set use_trust_region to false"):
        GaussianMLPRegressor(3, 2, optimizer=optimizer)
    pair = [
        GaussianMLPRegressor(3, 2, optimizer=optimizer, use_trust_region=False, seed=0)
        for _ in range(2)
    ]
    for regressor in pair:
        regressor.fit(*data_for(regressor))
    assert_equal(*(regressor.get_param_values() for regressor in pair))


@pytest.mark.parametrize("name", ["GaussianMLPRegressor", "BernoulliMLPRegressor"])
def test_200_batch_sizes_trace_nothing_and_keep_no_memory(name, monkeypatch):
    options = (
        {"optimizer": {"type": "PenaltyLbfgsOptimizer", "max_opt_itr": 1, "max_penalty_itr": 1}}
        if "Gauss" in name
        else {}
    )
    regressor = netspec.build(REGRESSORS[name], seed=0, **options)
    regressor.fit(*data_for(regressor))
    monkeypatch.setattr(Traced, "_trace", lambda *args: pytest.fail("a new trace"))
    for rows in range(20, 220):
        if rows == 190:
            tracemalloc.start()
        regressor.fit(*data_for(regressor, rows, seed=rows))
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 100_000
