"""Calls to Gymnasium environments, which netspec takes by their methods and never imports.

This module checks seeds and the form of an environment's results, and knows the three ways in
which a vector environment starts the next episode: its autoreset modes.
"""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, at, expected, show
from netspec.core.kinds import SEED, each, is_list, to_list
from netspec.spaces import Space
from netspec.spaces.composite import leaves_of, nested, slices_of

Env = Any
"""Anything with the `reset` and `step` of a `gymnasium.Env`."""

VectorEnv = Any
"""Anything with the `reset`, `step` and `num_envs` of a `gymnasium.vector.VectorEnv`."""

Seeds = int | list[int | None] | None
"""What a vector environment's `reset` takes: one seed, one for each environment, or none."""

EnvMask = NDArray[np.bool_]
"""A flag for each environment of a vector environment."""

# The values of `gymnasium.vector.AutoresetMode`.
NEXT_STEP = "NextStep"  # the step after an episode's end only resets; this is the default
SAME_STEP = "SameStep"  # the step that ends an episode gives the next one's first observation
DISABLED = "Disabled"  # the caller resets, with a mask

# Gymnasium's classes whose `reset` and `step` stay right if, under next-step autoreset, the caller
# resets only some environments.
_ALLOW_PARTIAL_RESETS = {
    "SyncVectorEnv",
    "AsyncVectorEnv",
    "VectorWrapper",
    "VectorObservationWrapper",
    "VectorizeTransformObservation",
    "VectorActionWrapper",
    "VectorRewardWrapper",
    "RecordEpisodeStatistics",
    "DictInfoToList",
}
_AS_BATCH = {False: np.array([False]), True: np.array([True])}  # made once, not at each step


def to_seed(seed: Any) -> int | None:
    """A checked seed as Python's own integer, since Gymnasium takes no other."""
    if seed is None or (type(seed) is int and seed >= 0):
        return seed
    return SEED.convert(seed)


def to_seeds(seed: Any, num_envs: int) -> Seeds:
    """A checked seed, or a list with one for each environment."""
    with at("seed"):
        if not is_list(seed):
            return to_seed(seed)
        seeds = list(each(to_seed, to_list(seed)))
        if len(seeds) != num_envs:
            raise expected(f"a seed, or one for each of the {num_envs} environments", seed)
    if num_envs == 1 or all(one is None for one in seeds):
        return seeds[0]  # it means the same, and every vector environment takes it
    return seeds


def _not_gymnasium(problem: str) -> NetspecError:
    return NetspecError(
        f"this environment does not have Gymnasium's interface: {problem}. In place of a "
        "stable-baselines3 VecEnv, use gymnasium.make_vec; wrap an environment of the old gym with "
        "shimmy"
    )


def reset_env(env: Env, seed: Seeds) -> tuple[Any, Any]:
    """Calls `env.reset`, and gives the first observation and its info."""
    # A wrapper's signature does not tell what the environment inside takes, so go by the error.
    try:
        result = env.reset(seed=seed)
    except Exception as error:
        if isinstance(error, TypeError) and "unexpected keyword argument 'seed'" in str(error):
            raise _not_gymnasium("its reset takes no seed") from error
        if isinstance(seed, list) and "Seed must be a python integer" in str(error):
            raise NetspecError(
                f"seed: {type(env.unwrapped).__name__} draws for all its environments from one "
                "generator, so it takes one seed; pass an integer, or make it with "
                'vectorization_mode="sync"'
            ) from error
        raise
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not is_pair or isinstance(result[1], Number | np.ndarray):  # a bare observation of two parts
        raise _not_gymnasium(f"its reset gave {show(result)}, not an observation and an info")
    return result


def step_env(env: Env, action: Any) -> tuple[Any, Any, Any, Any, Any]:
    """Calls `env.step`, and gives the observation, reward, terminated, truncated and info."""
    result = env.step(action)
    if len(result) != 5:
        raise _not_gymnasium(f"its step gave {len(result)} values, not 5")
    return result


def autoreset_mode(envs: VectorEnv) -> str | None:
    """`NEXT_STEP`, `SAME_STEP` or `DISABLED`; None if `envs` declares no mode."""
    # The attribute comes first. All environments of a class share one `metadata` dict, so another
    # may have overwritten the entry there.
    mode = getattr(getattr(envs, "unwrapped", envs), "autoreset_mode", None)
    mode = mode or getattr(envs, "metadata", {}).get("autoreset_mode")
    return getattr(mode, "value", mode)


def keeps_autoresets(envs: VectorEnv) -> bool:
    """Whether a pending autoreset outlasts a `reset`: in `AsyncVectorEnv(shared_memory=False)`."""
    return not getattr(getattr(envs, "unwrapped", envs), "shared_memory", True)


def allows_partial_resets(envs: VectorEnv) -> bool:
    """Whether `reset_some` can take the place of a next-step autoreset.

    Only Gymnasium's own classes are trusted with it, through every wrapper. Another may ignore the
    mask, and reset all its environments.
    """
    for method in (envs.reset, envs.step):
        defining_class = getattr(method, "__qualname__", "").partition(".")[0]
        if defining_class not in _ALLOW_PARTIAL_RESETS:
            return False
    wraps_observations = hasattr(type(envs), "observations")
    if wraps_observations and not envs.observations.__module__.startswith("gymnasium."):
        return False  # a user's wrapper may remember what it saw, and would see some rows twice
    if envs.unwrapped is not envs:
        return allows_partial_resets(envs.env)
    if hasattr(envs, "shared_memory") and not envs.copy:
        return False  # a wrapper would transform the other rows again, in place
    knows_masks = hasattr(envs, "autoreset_mode")  # Gymnasium 1.0 has neither modes nor masks
    return knows_masks and not keeps_autoresets(envs)


def reset_some(envs: VectorEnv, mask: EnvMask) -> Any:
    """Resets the environments that `mask` marks, and gives the observations of all."""
    observations, _ = envs.reset(options=_PartialReset(mask))
    return observations


def final_observation(envs: VectorEnv, infos: Any, env: int) -> Any:
    """The last observation of the episode that `env` has just ended, from the step's `infos`.

    It is None unless the step has already replaced that observation by the next episode's first.
    """
    mode = autoreset_mode(envs)
    if mode == SAME_STEP:
        if isinstance(infos, list | tuple):
            return infos[env]["final_obs"]
        return infos["final_obs"][env]
    if not mode and isinstance(infos, dict) and "final_observation" in infos:
        raise _not_gymnasium(
            "it resets within a step, as the vector environments before Gymnasium 1.0 did"
        )
    return None


def rows_of(space: Space, batch: Any) -> list[Any]:
    """Each environment's element of a batch of `space`, which may be a dict or tuple of batches."""
    if not (slices_of(space) and isinstance(batch, Mapping | tuple)):
        return list(batch)
    columns = [column for _, column in leaves_of(space, batch, flat=False)]
    return [nested(space, iter(row)) for row in zip(*columns, strict=True)]


class AsVectorEnv:
    """One environment as a vector environment with no autoreset, and no `SyncVectorEnv` copies.

    A stored `Collector` holds one, so its attributes keep their names.
    """

    num_envs = 1
    autoreset_mode = DISABLED

    def __init__(self, env: Env, action_space: Space) -> None:
        self._env = env
        self._acted = action_space
        self.single_action_space = getattr(env, "action_space", None)

    def reset(self, *, seed: Seeds = None, options: Any = None) -> tuple[Any, Any]:
        observation, _ = reset_env(self._env, seed)
        return [observation], [{}]

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        action = actions[0] if type(actions) is np.ndarray else rows_of(self._acted, actions)[0]
        observation, reward, terminated, truncated, info = step_env(self._env, action)
        return (
            observation[None] if type(observation) is np.ndarray else [observation],
            [float(reward)],
            _AS_BATCH[bool(terminated)],
            _AS_BATCH[bool(truncated)],
            [info],
        )


class _PartialReset(dict[str, Any]):
    """The `options` of a reset of some environments: `{"reset_mask": mask}`.

    Gymnasium's vector environments pop the mask, and wrappers such as `RecordEpisodeStatistics`
    look for it afterwards. So it can still be found and popped once it is gone.
    """

    def __init__(self, mask: EnvMask) -> None:
        super().__init__(reset_mask=mask)
        self._mask = mask

    def __contains__(self, key: object) -> bool:
        return key == "reset_mask" or super().__contains__(key)

    def __missing__(self, key: str) -> EnvMask:
        if key != "reset_mask":
            raise KeyError(key)
        return self._mask

    def pop(self, key: str, /, *default: Any) -> Any:
        if key == "reset_mask":
            return super().pop(key, self._mask)
        return super().pop(key, *default)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # a worker process gets a plain dict
