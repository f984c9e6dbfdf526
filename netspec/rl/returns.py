"""Discounted returns and advantages, for one episode, a segment, or a list of paths.

Both are discounted sums of one term for each step, taken backwards in time. A sum stops where an
episode or the segment ends, and the value of what lies beyond is added to that last term.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netspec.core.errors import NetspecError, show
from netspec.q_functions import MLPValueFunction
from netspec.q_functions.critic import mean_of_members
from netspec.rl.paths import Path


class Baseline(Protocol):
    def predict(self, path: Path, /) -> Any:
        """A value for each of the path's `observations`."""


class _Stops(NamedTuple):
    """Where the sums stop. Both arrays have the shape of the rewards."""

    here: NDArray[np.bool_]
    value_beyond: NDArray[np.float64]  # 0 after a termination, and wherever no sum stops


def discounted_returns(
    rewards: ArrayLike,
    discount: float,
    last_value: ArrayLike = 0.0,
    *,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
) -> NDArray[np.float64]:
    """Returns the discounted reward-to-go of each step, bootstrapped from `last_value`.

    `rewards` is `[time]` for one episode, or `[envs, time]` for a segment, and the result has the
    same shape. The other arguments are those of `gae`.
    """
    rewards = np.asarray(rewards, np.float64)
    stops = _stops(rewards.shape, last_value, terminated, truncated)
    return _discounted_sums(rewards + discount * stops.value_beyond, discount, stops.here)


def gae(
    rewards: ArrayLike,
    values: ArrayLike,
    discount: float,
    gae_lambda: float,
    last_value: ArrayLike = 0.0,
    *,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
) -> NDArray[np.float64]:
    """Returns generalized advantage estimates (Schulman et al., 2016), in the shape of `rewards`.

    Args:
        rewards: `[time]` for one episode, or `[envs, time]` for a segment from a `Collector`.
        values: The value of each observation, in the same shape.
        discount: The discount factor, γ.
        gae_lambda: λ, from 0 for one-step TD errors to 1 for Monte Carlo returns.
        last_value: The values to bootstrap from. For one episode, it is the value after the last
            step, or 0 if the episode terminated. For a segment, pass the values of
            `next_observations`, `[envs, time]`; only those at truncations and at the last step are
            used. If nothing is truncated before the last step, `[envs]` is enough.
        terminated: The segment's flags. Such a step is not bootstrapped, even if it is also
            truncated.
        truncated: The segment's flags. Such a step is bootstrapped from its `last_value`.
    """
    rewards = np.asarray(rewards, np.float64)
    values = np.asarray(values, np.float64)
    if values.shape != rewards.shape:
        raise NetspecError(
            f"expected a value for each reward, {rewards.shape}, found shape {values.shape}"
        )
    stops = _stops(rewards.shape, last_value, terminated, truncated)
    next_values = np.where(stops.here, stops.value_beyond, np.roll(values, -1, axis=-1))
    td_errors = rewards + discount * next_values - values
    return _discounted_sums(td_errors, discount * gae_lambda, stops.here)


def _stops(
    shape: tuple[int, ...],
    last_value: ArrayLike,
    terminated: ArrayLike | None,
    truncated: ArrayLike | None,
) -> _Stops:
    """Checks the arguments of `gae` that say where episodes end, for rewards of this `shape`."""
    last_value = np.asarray(last_value, np.float64)
    if len(shape) not in (1, 2):
        raise NetspecError(f"expected [time] or [envs, time] rewards, found shape {shape}")
    is_one_episode = len(shape) == 1
    if is_one_episode and terminated is None and truncated is None:
        terminated = truncated = np.zeros(shape, bool)
    terminated = _as_flags(terminated, "terminated", shape)
    truncated = _as_flags(truncated, "truncated", shape)

    if last_value.shape != shape:  # then it is only for the last step of each row
        if last_value.shape != shape[:-1] and not (is_one_episode and last_value.size == 1):
            raise NetspecError(
                f"expected last_value of shape {shape} or {shape[:-1]}, "
                f"found shape {last_value.shape}"
            )
        if (truncated & ~terminated)[..., :-1].any():
            raise NetspecError(
                "an episode is truncated before the last step, so last_value must have shape "
                f"{shape}: the values of the next_observations"
            )
        last_value = last_value.reshape(*shape[:-1], 1)

    stops = terminated | truncated
    stops[..., -1:] = True
    return _Stops(stops, np.where(stops & ~terminated, last_value, 0.0))


def _as_flags(given: ArrayLike | None, name: str, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    flags = np.asarray(given)
    if flags.shape != shape or ((flags != 0) & (flags != 1)).any():
        raise NetspecError(
            f"expected {name}= with a boolean for each reward, {shape}; found {show(given)}"
        )
    return np.asarray(flags, bool)


def _discounted_sums(
    terms: NDArray[np.float64], discount: float, stops: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """The discounted sum from each term up to the next stop."""
    if not 0 <= discount <= 1:
        raise NetspecError(f"expected a discount in [0, 1], found {discount}")
    # Every row ends in a stop, so all rows can be taken end to end. Lists loop faster than arrays.
    backwards = zip(terms.ravel()[::-1].tolist(), stops.ravel()[::-1].tolist(), strict=True)
    sums = []
    total = 0.0
    for term, stop in backwards:
        total = term if stop else term + discount * total
        sums.append(total)
    return np.array(sums[::-1], np.float64).reshape(terms.shape)


def add_advantages(
    paths: Sequence[Path],
    baseline: Baseline | MLPValueFunction,
    discount: float = 0.99,
    gae_lambda: float = 0.97,
    normalize: bool = True,
) -> None:
    """Adds `returns` and GAE `advantages`, both `[time]`, to each path in place.

    A path that did not terminate is bootstrapped from the baseline's value.

    Args:
        paths: Paths from `collect` or `rollout`.
        baseline: An object with `predict(path)`, such as a `LinearFeatureBaseline`, or an
            `MLPValueFunction`. For an ensemble, the mean of its members is used.
        normalize: Standardizes the advantages of all paths together, to mean 0 and standard
            deviation 1.
    """
    if isinstance(paths, Mapping):
        raise NetspecError("expected a list of paths; for a Collector's segment, use gae")
    returns = []
    advantages = []
    for path in paths:
        observations = np.concatenate([path["observations"], [path["last_observation"]]])
        values = _values_along(path | {"observations": observations}, baseline)
        last_value = 0.0 if path["terminated"] else values[-1]
        advantages.append(gae(path["rewards"], values[:-1], discount, gae_lambda, last_value))
        returns.append(discounted_returns(path["rewards"], discount, last_value))
    if normalize and paths:
        together = np.concatenate(advantages)
        mean = together.mean()
        std = together.std() + 1e-8
        advantages = [(estimates - mean) / std for estimates in advantages]
    for path, path_returns, path_advantages in zip(paths, returns, advantages, strict=True):
        path["returns"] = path_returns
        path["advantages"] = path_advantages


def _values_along(path: Path, baseline: Baseline | MLPValueFunction) -> NDArray[Any]:
    if not isinstance(baseline, MLPValueFunction):
        return np.ravel(baseline.predict(path))
    observations = path["observations"]
    values = baseline.get_value(observations[None] if baseline.recurrent else observations)
    return np.ravel(mean_of_members(baseline, values))
