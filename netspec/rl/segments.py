"""What is made from a segment: the dict of `[envs, time, ...]` arrays that a `Collector` gives."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, show
from netspec.policies import Policy
from netspec.spaces.composite import slices_of
from netspec.spaces.flattened import as_flattened_by

Segment = dict[str, Any]


def per_step(segment: Segment, *names: str) -> list[Any]:
    """These entries, each checked to be `[envs, time, ...]` or a dict of such."""
    if not isinstance(segment, Mapping) or np.ndim(segment.get("valids", 0)) != 2:
        found = (
            f"shape {np.shape(segment.get('valids', 0))}"
            if isinstance(segment, Mapping)
            else show(segment)
        )
        raise NetspecError(
            f"expected a Collector's segment, with [envs, time] valids; found {found}"
        )
    shape = np.shape(segment["valids"])

    def checked(nest: Any, key: str, where: str) -> Any:
        where = f"{where}[{key!r}]"
        if key not in nest:
            raise NetspecError(f"{where} is missing")
        if isinstance(nest[key], Mapping):
            return {inner: checked(nest[key], inner, where) for inner in nest[key]}
        if (array := np.asanyarray(nest[key])).shape[:2] != shape:
            raise NetspecError(
                f"{where} has shape {array.shape}, expected one that starts with {shape}"
            )
        return array

    return [checked(segment, name, "segment") for name in names]


def flatten_segment(segment: Segment) -> dict[str, Any]:
    """A segment's valid steps as a batch of `[steps, ...]` for a feed-forward model, with the entries that you added.

    It leaves out `resets` and `initial_state`. A scalar stays as it is.
    """
    real = per_step(segment, "valids")[0] > 0

    def rows(x: Any) -> Any:
        if isinstance(x, dict):
            return {key: rows(value) for key, value in x.items()}
        return x[real].astype(np.float32, copy=False) if x.dtype.kind == "f" else x[real]

    return {
        name: rows(per_step(segment, name)[0]) if isinstance(x, Mapping) or np.ndim(x) else x
        for name, x in segment.items()
        if name not in ("resets", "initial_state")
    }


def head_values(
    policy: Policy, segment: Segment, name: str = "value"
) -> tuple[NDArray[Any], NDArray[Any]]:
    """A head of size 1 at a segment's `observations`, and at its `next_observations`: `[envs, time]` each, for `gae`.

    A recurrent policy sees an episode's last observation with that episode's memory.
    """
    names = (
        "observations",
        "next_observations",
        "actions",
        "resets",
        "terminated",
        "truncated",
        "agent_infos",
    )
    observations, following, actions, resets, terminated, truncated, infos = per_step(
        segment, *names
    )
    observations = as_flattened_by(policy.observation_space, observations)
    following = as_flattened_by(policy.observation_space, following)
    # One pass gives both: each row is drawn out, with the next observation put in after each step that ends a stretch.
    stops = np.logical_or(terminated, truncated)
    stops[:, -1] = True
    following = np.where(
        np.isinf(following) & (terminated[..., None] > 0), 0, following
    )  # its value is not used
    envs, places = np.indices(stops.shape)
    places += np.cumsum(stops, 1) - stops

    def drawn_out(x: NDArray[Any], after_stops: Any) -> NDArray[Any]:
        longer = np.zeros((len(x), places.max() + 2, *x.shape[2:]), x.dtype)
        longer[envs, places], longer[envs[stops], places[stops] + 1] = x, after_stops
        return longer

    mode, state_info, space = {}, {}, policy.action_space
    if policy.recurrent:
        mode = {"resets": drawn_out(resets, False), "initial_state": segment["initial_state"]}
    for key in policy.state_info_keys:
        state_info[key] = drawn_out(
            infos[key], actions[stops] if slices_of(space) else space.flatten_n(actions[stops])
        )
    values = policy.head(name, drawn_out(observations, following[stops]), state_info, **mode)
    if values.shape[-1] != 1:
        raise NetspecError(f"expected a head of size 1, but {name!r} has size {values.shape[-1]}")
    return values[envs, places, 0], values[envs, places + 1, 0]
