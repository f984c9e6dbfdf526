"""Discounted returns and advantages."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError
from netspec.rl.paths import Path


class Baseline(Protocol):
    def predict(self, path: Path, /) -> Any:
        """A value for each of the path's `observations`."""


def discounted_returns(rewards: Any, discount: float, last_value: float = 0.0) -> NDArray[np.float64]:
    """For each step, the discounted sum of the rewards from there on, and of `last_value` after the last."""
    rewards = np.asarray(rewards, np.float64)
    if rewards.ndim != 1 or not 0 <= discount <= 1:
        raise NetspecError(f"expected [time] rewards and a discount in [0, 1], found {rewards.shape} and {discount}")
    total = float(last_value)
    return np.array([total := reward + discount * total for reward in rewards[::-1].tolist()][::-1])


def gae(rewards: Any, values: Any, discount: float, gae_lambda: float, last_value: float = 0.0) -> NDArray[np.float64]:
    """Generalized advantage estimates (Schulman et al., 2016). `last_value` is 0 if the episode terminated."""
    rewards, values = np.asarray(rewards, np.float64), np.asarray(values, np.float64)
    if values.shape != rewards.shape:
        raise NetspecError(f"expected a value for each reward, {rewards.shape}, found shape {values.shape}")
    return discounted_returns(rewards + discount * np.append(values[1:], last_value) - values, discount * gae_lambda)


def add_advantages(
    paths: Sequence[Path], baseline: Baseline, discount: float = 0.99, gae_lambda: float = 0.97, normalize: bool = True
) -> None:
    """Gives each path its `returns` and `advantages`. One that did not terminate goes on with the baseline's value.

    With `normalize`, the advantages of all paths together get mean 0 and standard deviation 1.
    """
    estimates = []
    for path in paths:
        observations = np.concatenate([path["observations"], [path["last_observation"]]])
        values = np.ravel(baseline.predict(path | {"observations": observations}))
        last_value = 0.0 if path["terminated"] else values[-1]
        advantages = gae(path["rewards"], values[:-1], discount, gae_lambda, last_value)
        estimates.append((discounted_returns(path["rewards"], discount, last_value), advantages))
    together = np.concatenate([advantages for _, advantages in estimates]) if normalize and paths else None
    for path, (returns, advantages) in zip(paths, estimates, strict=True):
        path["returns"] = returns
        path["advantages"] = (
            advantages if together is None else (advantages - together.mean()) / (together.std() + 1e-8)
        )
