"""Tasks for any example's --env: one needs memory, one has illegal actions, and one has images."""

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


class CentreTheDot(gym.Env):
    """The action moves a dot in an image. A step pays 1, less the dot's distance from the centre.

    The dot starts anywhere and the edges wrap around, so all blind policies earn the same.
    """

    SIZE = 12
    SPEED = 0.2  # the image spans [-1, 1]

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 255, (self.SIZE, self.SIZE, 1), np.uint8)
        self.action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 2)
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple:
        moved = self.position + self.SPEED * np.clip(action, -1, 1)
        self.position = (moved + 1) % 2 - 1
        reward = max(0.0, 1 - np.linalg.norm(self.position))
        return self.observe(), reward, False, False, {}

    def observe(self) -> np.ndarray:
        offsets = np.linspace(-1, 1, self.SIZE) - self.position[:, None]
        rows, columns = np.exp(-np.square(offsets / 0.25))
        return np.uint8(255 * np.outer(rows, columns))[..., None]


gym.register("CentreTheDot-v0", CentreTheDot, max_episode_steps=20)
gym.register("CartPoleNoVelocity-v1", cartpole_without_velocities)
gym.register("MaskedTaxi-v0", lambda: MaskedTaxi())
