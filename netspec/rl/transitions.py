"""The real transitions in a path, a segment, or a vector environment's step."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netspec.core.errors import NetspecError, show
from netspec.rl.envs import autoreset_mode, final_observation, rows_of
from netspec.rl.paths import Path
from netspec.rl.reuse import require_two_observations
from netspec.rl.segments import Segment, per_step
from netspec.spaces.env_spec import EnvSpec

Endings = list[Any]
"""For each environment whose next step will only reset it, the flattened last observation. None for the others."""


class Transition(NamedTuple):
    env: int
    values: Sequence[Any]  # the observation, the action, the reward and the next observation
    terminated: bool
    truncated: bool
    first: bool = False  # whether it is known to start an episode


def of_path(path: Path) -> list[Transition]:
    """The last one ends the episode, even if the path was only cut."""
    following, last = (
        [*path["observations"][1:], path["last_observation"]],
        len(path["rewards"]) - 1,
    )
    steps = enumerate(
        zip(path["observations"], path["actions"], path["rewards"], following, strict=True)
    )
    return [
        Transition(0, values, t == last and bool(path["terminated"]), t == last)
        for t, values in steps
    ]


def of_segment(segment: Segment) -> list[Transition]:
    """In the order in which they were taken."""
    names = (
        "observations",
        "actions",
        "rewards",
        "next_observations",
        "terminated",
        "truncated",
        "resets",
        "valids",
    )
    *columns, terminated, truncated, resets, valids = per_step(segment, *names)
    return [
        Transition(
            i,
            [x[i, t] for x in columns],
            bool(terminated[i, t]),
            bool(truncated[i, t]),
            bool(resets[i, t]),
        )
        for t, i in np.argwhere(valids.T).tolist()
    ]


def of_vector_step(
    env_spec: EnvSpec,
    envs: Any,
    observations: Any,
    actions: Any,
    result: Sequence[Any],
    before: Endings,
) -> tuple[list[Transition], Endings]:
    """The transitions, and the endings after this step."""
    if not isinstance(result, tuple | list) or len(result) != 5:
        raise NetspecError(f"expected the five results of envs.step, found {show(result)}")
    following, rewards, terminated, truncated, extras = result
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
    require_two_observations(env_spec.observation_space, observations, following)
    late, flatten = (
        (autoreset_mode(envs) or "NextStep") == "NextStep",
        env_spec.observation_space.flatten,
    )
    if not late or len(before) != envs.num_envs:
        before = [None] * envs.num_envs
    steps, after = [], []
    for i, (*values, terminates, truncates) in enumerate(zip(*columns, strict=True)):
        if (terminates or truncates) and (final := final_observation(envs, extras, i)) is not None:
            values[3] = final
        # From any other observation than the last, the caller has reset the environment, and the step is real.
        if before[i] is None or not np.array_equal(before[i], flatten(values[0]), equal_nan=True):
            steps.append(Transition(i, values, bool(terminates), bool(truncates)))
        after.append(flatten(values[3]) if late and (terminates or truncates) else None)
    return steps, after


def _rows(space: Any, batch: Any, name: str, count: int) -> list[Any]:
    try:
        if len(rows := rows_of(space, batch)) == count:
            return rows
    except (TypeError, ValueError):  # not a batch, or one with parts of several lengths
        pass
    raise NetspecError(f"expected {name} for each of the {count} environments, found {show(batch)}")
