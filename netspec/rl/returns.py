"""Discounted returns and advantages."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, show
from netspec.rl.paths import Path


class Baseline(Protocol):
    def predict(self, path: Path, /) -> Any:
        """A value for each of the path's `observations`."""


def discounted_returns(
    rewards: Any,
    discount: float,
    last_value: Any = 0.0,
    *,
    terminated: Any = None,
    truncated: Any = None,
) -> NDArray[np.float64]:
    """For each step, the discounted sum of the rewards from there on, and of `last_value` after the last.

    It takes one episode's `[time]` rewards, or a segment's `[envs, time]` with the other arguments as in `gae`.
    """
    rewards = np.asarray(rewards, np.float64)
    stops, beyond = _stops(rewards, last_value, terminated, truncated)
    return _accumulated(rewards + discount * beyond, discount, stops)


def gae(
    rewards: Any,
    values: Any,
    discount: float,
    gae_lambda: float,
    last_value: Any = 0.0,
    *,
    terminated: Any = None,
    truncated: Any = None,
) -> NDArray[np.float64]:
    """Generalized advantage estimates (Schulman et al., 2016), for an episode's `[time]` or a segment's `[envs, time]`.

    Args:
        last_value: For an episode, the value after its last step: 0 if it terminated. For a segment, the values of its
            `next_observations`, `[envs, time]`, of which only those at a truncation and at the last step are read. If
            nothing is truncated before the last step, `[envs]` will do.
        terminated: The segment's. Nothing follows such a step, even if it is truncated too.
        truncated: The segment's. Such a step is followed by its `last_value`.
    """
    rewards, values = np.asarray(rewards, np.float64), np.asarray(values, np.float64)
    if values.shape != rewards.shape:
        raise NetspecError(
            f"expected a value for each reward, {rewards.shape}, found shape {values.shape}"
        )
    stops, beyond = _stops(rewards, last_value, terminated, truncated)
    following = np.where(stops, beyond, np.roll(values, -1, -1))
    return _accumulated(rewards + discount * following - values, discount * gae_lambda, stops)


def _stops(
    rewards: NDArray[Any], last_value: Any, terminated: Any, truncated: Any
) -> tuple[Any, Any]:
    """The steps at which a sum stops, and the value that lies beyond each of those."""
    shape, last = rewards.shape, np.asarray(last_value, np.float64)
    if rewards.ndim not in (1, 2):
        raise NetspecError(f"expected [time] or [envs, time] rewards, found shape {shape}")
    if rewards.ndim == 1 and terminated is None and truncated is None:
        terminated = truncated = np.zeros(shape, bool)
    for name, flags in (("terminated", terminated), ("truncated", truncated)):
        if np.shape(flags) != shape or ((np.asarray(flags) != 0) & (np.asarray(flags) != 1)).any():
            raise NetspecError(
                f"expected {name}= with a boolean for each reward, {shape}; found {show(flags)}"
            )
    terminated, truncated = np.asarray(terminated, bool), np.asarray(truncated, bool)
    if last.shape != shape:
        if last.shape != shape[:-1] and not (rewards.ndim == last.size == 1):
            raise NetspecError(
                f"expected last_value of shape {shape} or {shape[:-1]}, found shape {last.shape}"
            )
        if (truncated & ~terminated)[..., :-1].any():
            raise NetspecError(
                f"an episode is truncated before the last step, so last_value must have shape {shape}: "
                "the values of the next_observations"
            )
        last = last.reshape(*shape[:-1], 1)
    stops = terminated | truncated
    stops[..., -1:] = True
    return stops, np.where(stops & ~terminated, last, 0.0)


def _accumulated(terms: NDArray[Any], discount: float, stops: NDArray[Any]) -> NDArray[np.float64]:
    """The discounted sum from each term to the next stop. Every row ends in one, so they can be taken end to end."""
    if not 0 <= discount <= 1:
        raise NetspecError(f"expected a discount in [0, 1], found {discount}")
    total, backwards = (
        0.0,
        zip(terms.ravel()[::-1].tolist(), stops.ravel()[::-1].tolist(), strict=True),
    )
    sums = [total := term if stop else term + discount * total for term, stop in backwards]
    return np.array(sums[::-1], np.float64).reshape(terms.shape)


def add_advantages(
    paths: Sequence[Path],
    baseline: Baseline,
    discount: float = 0.99,
    gae_lambda: float = 0.97,
    normalize: bool = True,
) -> None:
    """Gives each path its `returns` and `advantages`. One that did not terminate goes on with the baseline's value.

    With `normalize`, the advantages of all paths together get mean 0 and standard deviation 1.
    """
    if isinstance(paths, Mapping):
        raise NetspecError("expected a list of paths; for a Collector's segment, use gae")
    estimates = []
    for path in paths:
        observations = np.concatenate([path["observations"], [path["last_observation"]]])
        values = np.ravel(baseline.predict(path | {"observations": observations}))
        last_value = 0.0 if path["terminated"] else values[-1]
        advantages = gae(path["rewards"], values[:-1], discount, gae_lambda, last_value)
        estimates.append((discounted_returns(path["rewards"], discount, last_value), advantages))
    together = (
        np.concatenate([advantages for _, advantages in estimates]) if normalize and paths else None
    )
    for path, (returns, advantages) in zip(paths, estimates, strict=True):
        path["returns"] = returns
        path["advantages"] = (
            advantages
            if together is None
            else (advantages - together.mean()) / (together.std() + 1e-8)
        )
