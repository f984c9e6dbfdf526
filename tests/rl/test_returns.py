"""Returns and advantages, of paths and of segments."""

import numpy as np
import pytest

from netspec import NetspecError, rl
from tests.helpers import assert_close, normal
from tests.rl.envs import Counter


@pytest.mark.parametrize("terminated", [True, False])
def test_returns_and_gae_match_their_definitions(terminated):
    class FirstFeature:
        def predict(self, path):
            return path["observations"][:, 0]

    rewards = normal(6)
    values = normal(7, seed=1)
    path = {
        "rewards": rewards,
        "observations": values[:6, None],
        "last_observation": values[6:],
        "terminated": terminated,
    }
    rl.add_advantages([path], FirstFeature(), discount=0.9, gae_lambda=0.8, normalize=False)
    values = values * np.append(np.ones(6), not terminated)
    deltas = rewards + 0.9 * values[1:] - values[:-1]
    assert_close(
        path["advantages"],
        np.array([sum(0.72**k * d for k, d in enumerate(deltas[t:])) for t in range(6)]),
    )
    assert_close(
        path["returns"],
        np.array(
            [sum(0.9**k * r for k, r in enumerate([*rewards[t:], values[6]])) for t in range(6)]
        ),
    )


def test_gae_and_returns_on_a_segment_are_those_of_stable_baselines3():
    import torch
    from stable_baselines3.common.buffers import RolloutBuffer

    rewards, values, following = normal(3, 5, 20)
    terminated, truncated = normal(2, 5, 20, seed=1) > 0.9
    done = terminated | truncated
    ends = {"terminated": terminated, "truncated": truncated}
    assert (terminated & truncated).any()

    def theirs(gae_lambda):
        buffer = RolloutBuffer(
            20, Counter.action_space, Counter.action_space, "cpu", gae_lambda, 0.9, n_envs=5
        )
        # As its collector does.
        buffer.rewards[:] = (rewards + 0.9 * following * (truncated & ~terminated)).T
        buffer.values[:] = values.T
        buffer.episode_starts[1:] = done.T[:-1]
        buffer.compute_returns_and_advantage(torch.tensor(following[:, -1]), done[:, -1])
        return buffer

    unread = np.where(terminated | ~(truncated | (np.arange(20) == 19)), np.nan, following)
    assert_close(rl.gae(rewards, values, 0.9, 0.8, unread, **ends), theirs(0.8).advantages.T)
    assert_close(rl.discounted_returns(rewards, 0.9, unread, **ends), theirs(1).returns.T)
    truncated[:, :-1] = False
    done[:, :-1] = terminated[:, :-1]
    assert_close(
        rl.gae(rewards, values, 0.9, 0.8, following[:, -1], **ends), theirs(0.8).advantages.T
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"terminated": None}, "expected terminated="),
        ({"truncated": np.zeros((3, 2))}, "expected truncated="),
        ({"truncated": np.full((2, 3), 0.5)}, "a boolean for each"),
        ({"truncated": np.ones((2, 3))}, "truncated before the last step"),
        ({"last_value": 0.0}, r"last_value of shape \(2, 3\) or \(2,\)"),
        ({"last_value": np.zeros(3)}, "last_value of shape"),
        ({"discount": 2}, "discount"),
    ],
)
def test_what_gae_refuses(options, cause):
    x = np.zeros((2, 3))
    with pytest.raises(NetspecError, match=cause):
        rl.gae(
            x,
            x,
            **{
                "discount": 1,
                "gae_lambda": 1,
                "last_value": x[:, 0],
                "terminated": x,
                "truncated": x,
            }
            | options,
        )
