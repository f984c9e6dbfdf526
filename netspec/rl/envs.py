"""Gymnasium's interface: seeds, autoreset modes, and the forms of a vector environment's results."""

from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, at, expected, show
from netspec.core.kinds import SEED, each, is_list, to_list
from netspec.spaces import Space
from netspec.spaces.composite import leaves_of, nested, slices_of

# Gymnasium's classes whose `reset` and `step` are right if only some environments are reset, with next-step autoreset.
_RESET_SINGLY = {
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
_FLAGS = np.array([False]), np.array([True])


def to_seed(seed: Any) -> int | None:
    """Python's own integer, since Gymnasium takes no other."""
    return seed if seed is None or (type(seed) is int and seed >= 0) else SEED.convert(seed)


def to_seeds(seed: Any, count: int) -> int | list[int | None] | None:
    """A seed, or one for each of `count` environments."""
    with at("seed"):
        seeds = list(each(to_seed, to_list(seed))) if is_list(seed) else to_seed(seed)
        if isinstance(seeds, list) and len(seeds) != count:
            raise expected(f"a seed, or one for each of the {count} environments", seed)
    if isinstance(seeds, list) and (count == 1 or all(x is None for x in seeds)):
        return seeds[0]  # it means the same, and every vector environment takes it
    return seeds


def other_interface(problem: str) -> NetspecError:
    return NetspecError(
        f"this environment does not have Gymnasium's interface: {problem}. In place of a stable-baselines3 VecEnv, use "
        "gymnasium.make_vec; wrap an environment of the old gym with shimmy"
    )


def reset_env(env: Any, seed: Any) -> Any:
    """The first observation."""
    return reset_with_info(env, seed)[0]


def reset_with_info(env: Any, seed: Any) -> Any:
    try:
        result = env.reset(seed=seed)
    except (
        Exception
    ) as error:  # a wrapper's signature does not tell what the environment inside takes
        if isinstance(error, TypeError) and "unexpected keyword argument 'seed'" in str(error):
            raise other_interface("its reset takes no seed") from error
        if isinstance(seed, list) and "Seed must be a python integer" in str(error):
            raise NetspecError(
                f"seed: {type(env.unwrapped).__name__} draws for all its environments from one generator, "
                'so it takes one seed; pass an integer, or make it with vectorization_mode="sync"'
            ) from error
        raise
    if (
        not isinstance(result, tuple | list)
        or len(result) != 2
        or isinstance(result[1], Number | np.ndarray)
    ):
        raise other_interface(f"its reset gave {show(result)}, not an observation and an info")
    return result


def step_env(env: Any, action: Any) -> Any:
    if len(result := env.step(action)) != 5:
        raise other_interface(f"its step gave {len(result)} values, not 5")
    return result


def autoreset_mode(envs: Any) -> str | None:
    # The attribute comes first: `metadata` is one dict for all environments of a class, so another may overwrite it.
    mode = getattr(getattr(envs, "unwrapped", envs), "autoreset_mode", None)
    mode = mode or getattr(envs, "metadata", {}).get("autoreset_mode")
    return getattr(mode, "value", mode)


def keeps_autoresets(envs: Any) -> bool:
    """Whether a pending autoreset outlasts a `reset`, as in `AsyncVectorEnv(shared_memory=False)`."""
    return not getattr(getattr(envs, "unwrapped", envs), "shared_memory", True)


def resets_singly(envs: Any) -> bool:
    """Whether `reset_some` can take the place of a next-step autoreset. Others may ignore the mask, and reset all."""
    owners = {getattr(x, "__qualname__", "").partition(".")[0] for x in (envs.reset, envs.step)}
    if not owners <= _RESET_SINGLY:
        return False
    if hasattr(type(envs), "observations") and not envs.observations.__module__.startswith(
        "gymnasium."
    ):
        return (
            False  # a user's wrapper may remember what it saw, and would see the other rows twice
        )
    if envs.unwrapped is not envs:
        return resets_singly(envs.env)
    if (
        hasattr(envs, "shared_memory") and not envs.copy
    ):  # a wrapper would transform the other rows again, in place
        return False
    return hasattr(envs, "autoreset_mode") and not keeps_autoresets(
        envs
    )  # Gymnasium 1.0 has neither modes nor masks


def reset_some(envs: Any, mask: Any) -> Any:
    """Every environment's observation, after those that `mask` marks were reset."""
    return envs.reset(options=_PartialReset(mask))[0]


def final_observation(envs: Any, extras: Any, env: int) -> Any:
    """The last observation of an episode that has just ended, if the step has already replaced it; else None."""
    if (mode := autoreset_mode(envs)) == "SameStep":
        return (
            extras[env]["final_obs"]
            if isinstance(extras, list | tuple)
            else extras["final_obs"][env]
        )
    if not mode and isinstance(extras, dict) and "final_observation" in extras:
        raise other_interface(
            "it resets within a step, as the vector environments before Gymnasium 1.0 did"
        )
    return None


def rows_of(space: Space, batch: Any) -> list[Any]:
    """Each environment's element of a batch of `space`, which may be a dict or a tuple of batches."""
    if not (slices_of(space) and isinstance(batch, Mapping | tuple)):
        return list(batch)
    columns = [column for _, column in leaves_of(space, batch, flat=False)]
    return [nested(space, iter(row)) for row in zip(*columns, strict=True)]


class AsVectorEnv:
    """One environment as a vector environment that is reset by hand. It spares `SyncVectorEnv`'s copies."""

    num_envs, autoreset_mode = 1, "Disabled"

    def __init__(self, env: Any, action_space: Space) -> None:
        self._env, self._acted = env, action_space
        self.single_action_space = getattr(env, "action_space", None)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Any]:
        return [reset_env(self._env, seed)], [{}]

    def step(self, actions: Any) -> tuple[Any, ...]:
        action = actions[0] if type(actions) is np.ndarray else rows_of(self._acted, actions)[0]
        observation, reward, terminated, truncated, info = step_env(self._env, action)
        batch = observation[None] if type(observation) is np.ndarray else [observation]
        return batch, [float(reward)], _FLAGS[bool(terminated)], _FLAGS[bool(truncated)], [info]


class _PartialReset(dict[str, Any]):
    """The options that reset some environments.

    Gymnasium's vector environments pop the mask, and wrappers such as `RecordEpisodeStatistics` look for it afterwards.
    So it can still be found and popped once it is gone.
    """

    def __init__(self, mask: Any) -> None:
        super().__init__(reset_mask=mask)
        self._mask = mask

    def __contains__(self, key: object) -> bool:
        return key == "reset_mask" or super().__contains__(key)

    def __missing__(self, key: str) -> Any:
        return {"reset_mask": self._mask}[key]

    def pop(self, key: str, /, *default: Any) -> Any:
        return super().pop(key, *((self._mask,) if key == "reset_mask" else default))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # for a worker
