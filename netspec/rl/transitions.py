"""The real transitions in a vector environment's step, or in a segment."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netspec.core.errors import NetspecError, show
from netspec.rl.envs import autoreset_mode, final_observation, rows_of
from netspec.rl.segments import Segment, per_step
from netspec.spaces.env_spec import EnvSpec


class Transition(NamedTuple):
    env: int
    values: Sequence[Any]  # the observation, the action, the reward and the next observation
    terminated: bool
    truncated: bool
    first: bool = False  # whether it is known to start an episode


def of_segment(segment: Segment) -> list[Transition]:
    """In the order in which they were taken."""
    names = "observations", "actions", "rewards", "next_observations", "terminated", "truncated", "resets", "valids"
    *columns, terminated, truncated, resets, valids = per_step(segment, *names)
    return [
        Transition(i, [x[i, t] for x in columns], bool(terminated[i, t]), bool(truncated[i, t]), bool(resets[i, t]))
        for t, i in np.argwhere(valids.T).tolist()
    ]


def of_vector_step(
    env_spec: EnvSpec, envs: Any, observations: Any, actions: Any, result: Sequence[Any], resetting: list[bool]
) -> tuple[list[Transition], list[bool]]:
    """The transitions, and which environments will only reset in the next step. `resetting` is that for this one."""
    if not hasattr(envs, "num_envs"):
        raise NetspecError(f"add_step takes a vector environment first, found {show(envs)}; for a single one, use add")
    if not isinstance(result, tuple | list) or len(result) != 5:
        raise NetspecError(f"expected the five results of envs.step, found {show(result)}")
    following, rewards, terminated, truncated, extras = result
    if observations is following:
        raise NetspecError("pass the observations from before the step; a copy, if the environment writes into them")
    columns = [
        _rows(space, batch, name, envs.num_envs)
        for space, batch, name in (
            (env_spec.observation_space, observations, "observations"),
            (env_spec.action_space, actions, "actions"),
            (None, rewards, "rewards"),
            (env_spec.observation_space, following, "next observations"),
            (None, terminated, "terminations"),
            (None, truncated, "truncations"),
        )
    ]
    late = (autoreset_mode(envs) or "NextStep") == "NextStep"
    skipped = resetting if late and len(resetting) == envs.num_envs else [False] * envs.num_envs
    steps = []
    for i, (*values, terminates, truncates) in enumerate(zip(*columns, strict=True)):
        if (terminates or truncates) and (final := final_observation(envs, extras, i)) is not None:
            values[3] = final
        if not skipped[i]:
            steps.append(Transition(i, values, bool(terminates), bool(truncates)))
    return steps, (np.logical_or(terminated, truncated) & late).tolist()


def _rows(space: Any, batch: Any, name: str, count: int) -> list[Any]:
    try:
        if len(rows := rows_of(space, batch)) == count:
            return rows
    except (TypeError, ValueError):  # not a batch, or one with parts of several lengths
        pass
    raise NetspecError(f"expected {name} for each of the {count} environments, found {show(batch)}")
