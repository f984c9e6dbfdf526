"""A normalizer keeps its statistics more exactly than its float32 parameters do."""

import pickle

import numpy as np
import pytest

import netspec
from netspec.policies import GaussianMLPPolicy
from tests.helpers import BOX, assert_close


def test_statistics_from_single_rows_are_not_rounded_away():
    spaces = netspec.EnvSpec(netspec.spaces.Box(0, 2000, (1,)), BOX.action_space)
    policy = GaussianMLPPolicy(spaces, hidden_sizes=[], normalize_observations=True)
    rows = np.linspace(1000, 1001, 100_000)
    policy.update_normalizer(rows[:90_000, None])
    for i, row in enumerate(rows[90_000:]):
        policy.update_normalizer([[row]])
        policy = pickle.loads(pickle.dumps(policy)) if i % 500 == 0 else policy
    mean, std, count = policy.get_param_values(trainable=False)
    assert (mean, std, count) == (
        pytest.approx(1000.5, abs=1e-4),
        pytest.approx(12**-0.5, abs=1e-4),
        100_000,
    )
    # These count, not what was remembered of the others.
    policy.set_param_values([5, 1, 2**24], trainable=False)
    for _ in range(4):
        policy.update_normalizer([[5]])
    assert_close(policy.get_param_values(trainable=False)[:2], np.array([5, 1]))
    assert policy.get_param_values()[-1] == 2**24 + 4
