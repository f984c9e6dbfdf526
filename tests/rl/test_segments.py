"""A policy's head on a segment."""

import numpy as np
import pytest

from netspec import rl
from netspec.policies import GaussianMLPPolicy
from tests.helpers import assert_close, randomize
from tests.rl.envs import Counter, Opaque, counters, joined, recurrent


@pytest.mark.parametrize("wrap", [lambda x: x, Opaque])
@pytest.mark.parametrize(
    "policy", [recurrent(), randomize(GaussianMLPPolicy(Counter(1), heads={"value": 1}, seed=0))]
)
def test_head_values_are_those_of_each_episode_alone(policy, wrap):
    collector = rl.Collector(wrap(counters()), policy)
    segments = [collector.collect(length) for length in (5, 3, 9)]
    values, following = np.concatenate([rl.head_values(policy, segment) for segment in segments], 2)
    for i, t in np.argwhere(joined(segments, "valids")):
        start = t - int(joined(segments, "observations")[i, t, 1])
        seen = np.vstack(
            [
                joined(segments, "observations")[i, start : t + 1],
                joined(segments, "next_observations")[i, t],
            ]
        )
        done = np.vstack([[0], joined(segments, "actions")[i, start : t + 1]])
        expected = policy.head("value", seen[None], {"prev_action": done[None]})[0, -2:, 0]
        assert_close(np.array([values[i, t], following[i, t]]), expected)
