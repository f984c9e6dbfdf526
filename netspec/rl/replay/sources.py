"""The real steps in a path, a segment, or the results of a vector environment's `step`.

`ReplayBuffer` takes all three, and these functions bring them into one form: a list of `RawStep`.
They leave out autoreset steps, and find each episode's true last observation.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netspec.core.errors import NetspecError, show
from netspec.rl.envs import NEXT_STEP, VectorEnv, autoreset_mode, final_observation, rows_of
from netspec.rl.paths import Path
from netspec.rl.replay.reuse import require_two_observations
from netspec.rl.segments import Segment, per_step
from netspec.spaces import Space
from netspec.spaces.env_spec import EnvSpec
from netspec.support.arrays import Floats

Endings = list[Floats | None]
"""For each environment, the flattened last observation if its next step only resets; else None."""


class RawStep(NamedTuple):
    """One step of one environment, with values that are not checked or copied yet."""

    observation: Any
    action: Any
    reward: Any
    next_observation: Any
    terminated: bool
    truncated: bool
    env: int = 0  # its index in a vector environment
    starts_episode: bool = False  # False also where the source does not tell


def steps_of_path(path: Path) -> list[RawStep]:
    """The last step ends the episode, even if the path was only cut short."""
    next_observations = [*path["observations"][1:], path["last_observation"]]
    columns = (path["observations"], path["actions"], path["rewards"], next_observations)
    steps = [
        RawStep(observation, action, reward, following, terminated=False, truncated=False)
        for observation, action, reward, following in zip(*columns, strict=True)
    ]
    steps[-1] = steps[-1]._replace(terminated=bool(path["terminated"]), truncated=True)
    return steps


def steps_of_segment(segment: Segment) -> list[RawStep]:
    """The valid steps, in the order in which they were taken."""
    observations = per_step(segment, "observations")
    actions = per_step(segment, "actions")
    rewards = per_step(segment, "rewards")
    next_observations = per_step(segment, "next_observations")
    terminated = per_step(segment, "terminated")
    truncated = per_step(segment, "truncated")
    resets = per_step(segment, "resets")
    valids = per_step(segment, "valids")
    return [
        RawStep(
            observations[env, t],
            actions[env, t],
            rewards[env, t],
            next_observations[env, t],
            bool(terminated[env, t]),
            bool(truncated[env, t]),
            env,
            starts_episode=bool(resets[env, t]),
        )
        for t, env in np.argwhere(valids.T).tolist()
    ]


def steps_of_vector_env(
    env_spec: EnvSpec,
    envs: VectorEnv,
    observations: Any,
    actions: Any,
    result: Sequence[Any],
    endings: Endings,
) -> tuple[list[RawStep], Endings]:
    """The real steps in the `result` of `envs.step`, and the `endings` to pass to the next call.

    With next-step autoreset, the step after an episode's end only resets the environment. It is
    known by starting from that episode's last observation. From any other observation, the caller
    has reset the environment, and the step is real.
    """
    steps = _split_by_env(env_spec, envs, observations, actions, result)
    resets_in_next_step = (autoreset_mode(envs) or NEXT_STEP) == NEXT_STEP
    if not resets_in_next_step or len(endings) != envs.num_envs:
        endings = [None] * envs.num_envs
    flatten = env_spec.observation_space.flatten
    real_steps = []
    new_endings: Endings = []
    for step, ending in zip(steps, endings, strict=True):
        if ending is None or not np.array_equal(ending, flatten(step.observation), equal_nan=True):
            real_steps.append(step)
        will_reset = resets_in_next_step and (step.terminated or step.truncated)
        new_endings.append(flatten(step.next_observation) if will_reset else None)
    return real_steps, new_endings


def _split_by_env(
    env_spec: EnvSpec, envs: VectorEnv, observations: Any, actions: Any, result: Sequence[Any]
) -> list[RawStep]:
    """A step for each environment. One that ends an episode leads to its last observation."""
    if not isinstance(result, tuple | list) or len(result) != 5:
        raise NetspecError(f"expected the five results of envs.step, found {show(result)}")
    next_observations, rewards, terminations, truncations, infos = result
    count = envs.num_envs
    columns = (
        _rows(observations, "observations", count, env_spec.observation_space),
        _rows(actions, "actions", count, env_spec.action_space),
        _rows(rewards, "rewards", count),
        _rows(next_observations, "next observations", count, env_spec.observation_space),
        _rows(terminations, "terminations", count),
        _rows(truncations, "truncations", count),
    )
    require_two_observations(env_spec.observation_space, observations, next_observations)
    steps = []
    for env, row in enumerate(zip(*columns, strict=True)):
        observation, action, reward, following, terminated, truncated = row
        final = final_observation(envs, infos, env) if terminated or truncated else None
        if final is not None:
            following = final
        steps.append(
            RawStep(observation, action, reward, following, bool(terminated), bool(truncated), env)
        )
    return steps


def _rows(batch: Any, name: str, count: int, space: Space | None = None) -> list[Any]:
    """The `count` elements of a batch of `space`, or of a batch of plain values."""
    try:
        rows = list(batch) if space is None else rows_of(space, batch)
        if len(rows) == count:
            return rows
    except (TypeError, ValueError):  # not a batch, or one with parts of several lengths
        pass
    raise NetspecError(f"expected {name} for each of the {count} environments, found {show(batch)}")
