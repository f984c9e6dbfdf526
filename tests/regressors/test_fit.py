"""What a fit changes, and what it leaves behind."""

import gc
import pickle
import tracemalloc

import numpy as np
import pytest

import netspec
from netspec import NetspecError
from netspec.optimizers.tensors.traced import Traced
from netspec.regressors import CategoricalMLPRegressor, GaussianMLPRegressor
from tests.helpers import assert_close, assert_equal, normal
from tests.regressors.data import FREE, data_for
from tests.table import REGRESSORS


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


def test_bad_data_and_ctrl_c_change_nothing(monkeypatch):
    regressor = CategoricalMLPRegressor(3, 2, seed=0)
    xs, ys = data_for(regressor)
    before = pickle.dumps(regressor)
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


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_pickle_s_next_fit_is_the_original_s(name):
    regressor = netspec.build(REGRESSORS[name], seed=0)
    regressor.fit(*data_for(regressor, 50))
    twin = pickle.loads(pickle.dumps(regressor))
    results = [model.fit(*data_for(model, 60, seed=1)) for model in (regressor, twin)]
    assert results[0].accepted
    assert results[0] == results[1]
    assert_equal(twin.get_param_values(), regressor.get_param_values())


ONE_ITERATION = {"type": "PenaltyLbfgsOptimizer", "max_opt_itr": 1, "max_penalty_itr": 1}


@pytest.mark.parametrize(
    ("name", "options"),
    [("GaussianMLPRegressor", {"optimizer": ONE_ITERATION}), ("BernoulliMLPRegressor", {})],
)
def test_new_batch_sizes_trace_nothing_and_keep_no_memory(name, options, monkeypatch):
    regressor = netspec.build(REGRESSORS[name], seed=0, **options)
    regressor.fit(*data_for(regressor))
    monkeypatch.setattr(Traced, "_trace", lambda *args: pytest.fail("a new trace"))
    for rows in range(20, 60):
        if rows == 30:
            tracemalloc.start()
        regressor.fit(*data_for(regressor, rows, seed=rows))
    gc.collect()
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 100_000
