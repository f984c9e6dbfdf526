"""Two tasks that every example's --env knows: one needs memory, and the other has illegal actions."""

import gymnasium as gym
import numpy as np


def cartpole_without_velocities() -> gym.Env:
    env = gym.make("CartPole-v1")
    high = env.observation_space.high[::2]
    return gym.wrappers.TransformObservation(env, lambda x: x[::2], gym.spaces.Box(-high, high))


class MaskedTaxi(gym.Wrapper):
    """Taxi, with the mask of legal actions moved from `info` into the observation."""

    def __init__(self) -> None:
        super().__init__(gym.make(max(name for name in gym.registry if name.startswith("Taxi-"))))
        self.observation_space = gym.spaces.Dict(
            legal=gym.spaces.MultiBinary(6), state=self.env.observation_space
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        return self.joined(*self.env.reset(seed=seed, options=options))

    def step(self, action: int) -> tuple:
        return self.joined(*self.env.step(action))

    def joined(self, state: int, *rest: object) -> tuple:
        return {"legal": np.int8(rest[-1]["action_mask"]), "state": state}, *rest


gym.register("CartPoleNoVelocity-v1", cartpole_without_velocities)
gym.register("MaskedTaxi-v0", lambda: MaskedTaxi())
