"""Baselines that are fitted to paths."""

import pickle

import numpy as np
import pytest

from netspec import NetspecError, rl
from netspec.regressors import GaussianMLPRegressor
from tests.helpers import assert_close, normal


def test_the_linear_baseline_fits_its_own_features():
    def path(seed):
        x = 6 * normal(1000, 2, seed=seed)
        return {
            "observations": x,
            "returns": 3
            + np.clip(x[:, 0], -10, 10) ** 2
            - np.clip(x[:, 1], -10, 10)
            + (np.arange(1000) / 300) ** 3,
        }

    baseline = rl.LinearFeatureBaseline()
    assert not baseline.predict(path(0)).any()
    baseline.fit([path(0), path(1)])
    assert_close(pickle.loads(pickle.dumps(baseline)).predict(path(2)), path(2)["returns"], 1e-4)


def test_a_regressor_with_no_input_for_the_time_step_is_told_so():
    path = {"observations": normal(5, 3)}
    assert rl.RegressorBaseline(GaussianMLPRegressor(4, 1)).predict(path).shape == (5,)
    with pytest.raises(NetspecError, match="needs 4 inputs, for the observation and the time"):
        rl.RegressorBaseline(GaussianMLPRegressor(3, 1)).predict(path)
