"""Batches of paths."""

import numpy as np
import pytest

from netspec import NetspecError, rl
from tests.helpers import assert_equal


def test_batches():
    paths = [
        {
            "rewards": np.ones(n),
            "infos": {"a": np.full((n, 2), n)},
            "terminated": True,
            "last_observation": np.ones(2),
            "score": 3,
        }
        for n in (1, 2)
    ]
    assert_equal(
        rl.concat_paths(paths),
        {
            "rewards": np.ones(3),
            "valids": np.ones(3),
            "infos": {"a": np.array([[1, 1], [2, 2], [2, 2]])},
        },
    )
    valids = np.array([[1, 0], [1, 1]])
    assert_equal(
        rl.pad_paths(paths),
        {
            "rewards": valids,
            "valids": valids,
            "infos": {"a": np.array([[[1, 1], [0, 0]], [[2, 2], [2, 2]]])},
        },
    )
    paths[1]["advantages"] = np.ones(3)
    with pytest.raises(NetspecError, match=r"paths\[0\]\['advantages'\] is missing"):
        rl.pad_paths(paths)
    with pytest.raises(NetspecError, match=r"has shape \(3,\), expected \(2,\)"):
        rl.concat_paths(paths[1:])
