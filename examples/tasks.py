"""Two tasks for any example's --env: one needs memory, and the other has illegal actions."""

import gymnasium as gym
import numpy as np


def cartpole_without_velocities() -> gym.Env:
    env = gym.make("CartPole-v1")
    high = env.observation_space.high[::2]
    return gym.wrappers.TransformObservation(env, lambda x: x[::2], gym.spaces.Box(-high, high))


class MaskedTaxi(gym.Wrapper):
    """Taxi, with the mask of legal actions moved from `info` into the observation."""

    def __init__(self) -> None:
        newest = max(name for name in gym.registry if name.startswith("Taxi-"))
        super().__init__(gym.make(newest))
        self.observation_space = gym.spaces.Dict(
            legal=gym.spaces.MultiBinary(6), state=self.env.observation_space
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        state, info = self.env.reset(seed=seed, options=options)
        return self.observe(state, info), info

    def step(self, action: int) -> tuple:
        state, reward, terminated, truncated, info = self.env.step(action)
        return self.observe(state, info), reward, terminated, truncated, info

    def observe(self, state: int, info: dict) -> dict:
        return {"legal": np.int8(info["action_mask"]), "state": state}


gym.register("CartPoleNoVelocity-v1", cartpole_without_velocities)
gym.register("MaskedTaxi-v0", lambda: MaskedTaxi())
