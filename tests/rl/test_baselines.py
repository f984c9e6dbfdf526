"""Baselines that are fitted to paths."""

import pickle

import numpy as np

from netspec import rl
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
