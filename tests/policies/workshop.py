"""An environment with Dict observations and Dict actions."""

import gymnasium as gym
import numpy as np


class Workshop(gym.Env):
    """A job has a place and needs one of three tools. The reward needs both to be right."""

    observation_space = gym.spaces.Dict(
        place=gym.spaces.Box(0, 4, (2,)), job=gym.spaces.Discrete(3)
    )
    action_space = gym.spaces.Dict(move=gym.spaces.Box(0, 4, (2,)), tool=gym.spaces.Discrete(3))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = {
            "place": np.float32(self.np_random.uniform(0, 4, 2)),
            "job": self.np_random.integers(3),
        }
        return self.seen, {}

    def step(self, action):
        assert self.action_space.contains(action)
        closeness = np.exp(-np.linalg.norm(action["move"] - self.seen["place"]))
        return self.seen, closeness * (action["tool"] == self.seen["job"]), True, False, {}
