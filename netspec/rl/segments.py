"""Segments, which a `Collector` gives, and what an on-policy update makes of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netspec.core.errors import NetspecError, show
from netspec.policies import Policy
from netspec.spaces.composite import slices_of
from netspec.spaces.flattened import as_flattened_by

Segment = dict[str, Any]
"""The same number of steps from each environment. Users add entries of their own.

    observations, next_observations     [envs, time, flat_dim]
    actions                             [envs, time, ...], as in a path
    rewards, valids                     [envs, time], float32
    terminated, truncated, resets       [envs, time], bool
    agent_infos, env_infos              dicts of [envs, time, ...]
    initial_state                       a dict of [envs, size]; empty for a feed-forward policy
"""


def per_step(segment: Segment, name: str) -> Any:
    """The segment's entry `name`, checked to be `[envs, time, ...]` or a dict of such arrays."""
    if not isinstance(segment, Mapping):
        raise _not_a_segment(show(segment))
    shape = np.shape(segment.get("valids", 0))
    if len(shape) != 2:
        raise _not_a_segment(f"shape {shape}")
    return _checked_entry(segment, name, shape, where="segment")


def _not_a_segment(found: str) -> NetspecError:
    return NetspecError(f"expected a Collector's segment, with [envs, time] valids; found {found}")


def _checked_entry(holder: Mapping[str, Any], key: str, shape: tuple[int, ...], where: str) -> Any:
    """`holder[key]` as an array whose shape starts with `shape`, or as a dict of such arrays."""
    where = f"{where}[{key!r}]"
    if key not in holder:
        raise NetspecError(f"{where} is missing")
    entry = holder[key]
    if isinstance(entry, Mapping):
        return {inner: _checked_entry(entry, inner, shape, where) for inner in entry}
    array = np.asanyarray(entry)
    if array.shape[:2] != shape:
        raise NetspecError(
            f"{where} has shape {array.shape}, expected one that starts with {shape}"
        )
    return array


def flatten_segment(segment: Segment) -> dict[str, Any]:
    """Flattens a segment's `[envs, time, ...]` arrays to `[steps, ...]`, for a feed-forward model.

    Steps where `valids` is 0 are dropped, and so are `resets` and `initial_state`. Entries that you
    added are flattened too, and scalars are left as they are.
    """
    is_valid = per_step(segment, "valids") > 0
    batch = {}
    for name, entry in segment.items():
        if name in ("resets", "initial_state"):
            continue
        is_scalar = not isinstance(entry, Mapping) and np.ndim(entry) == 0
        batch[name] = entry if is_scalar else _valid_rows(per_step(segment, name), is_valid)
    return batch


def _valid_rows(entry: Any, is_valid: NDArray[np.bool_]) -> Any:
    """The valid steps of an array, or of each one in a dict. Real numbers become float32."""
    if isinstance(entry, dict):
        return {key: _valid_rows(inner, is_valid) for key, inner in entry.items()}
    rows = entry[is_valid]
    return rows.astype(np.float32, copy=False) if rows.dtype.kind == "f" else rows


def head_values(
    policy: Policy, segment: Segment, name: str = "value"
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Evaluates a policy's value head on a segment, and returns `(values, next_values)` for `gae`.

    They are the values of `observations` and of `next_observations`, each `[envs, time]`. The head
    must have size 1. A recurrent policy evaluates an episode's final observation with the hidden
    state of that episode.
    """
    observations = as_flattened_by(policy.observation_space, per_step(segment, "observations"))
    following = as_flattened_by(policy.observation_space, per_step(segment, "next_observations"))
    actions = per_step(segment, "actions")
    resets = per_step(segment, "resets")
    terminated = per_step(segment, "terminated")
    truncated = per_step(segment, "truncated")
    agent_infos = per_step(segment, "agent_infos")

    # A terminal observation may be infinite. Its value is not used.
    following = np.where(np.isinf(following) & (terminated[..., None] > 0), 0, following)
    stops = np.logical_or(terminated, truncated)
    stops[:, -1] = True
    timeline = _Timeline(stops)

    state_info = {}
    for key in policy.state_info_keys:  # the previous action, which after a stop is that step's
        last_actions = actions[stops]
        if not slices_of(policy.action_space):
            last_actions = policy.action_space.flatten_n(last_actions)
        state_info[key] = timeline.spread(agent_infos[key], last_actions)
    mode = {}
    if policy.recurrent:
        mode = {"resets": timeline.spread(resets, False), "initial_state": segment["initial_state"]}

    values = policy.head(name, timeline.spread(observations, following[stops]), state_info, **mode)
    if values.shape[-1] != 1:
        raise NetspecError(f"expected a head of size 1, but {name!r} has size {values.shape[-1]}")
    return timeline.at_steps(values[..., 0]), timeline.after_steps(values[..., 0])


class _Timeline:
    """A segment's time axis, with one more place after each step that `stops` marks.

    Mostly a step's next observation is the following step's observation. At an episode's end and at
    the segment's end it is not, so it is put in there. Then one pass of a recurrent policy sees
    every observation with the right memory. For an episode a that ends, and an episode b:

        observations        a0  a1      b0  b1
        spread out          a0  a1  a2  b0  b1  b2
    """

    def __init__(self, stops: NDArray[np.bool_]) -> None:
        self._stops = stops
        self._envs: NDArray[np.int64] = np.indices(stops.shape)[0]
        times = np.arange(stops.shape[1])
        earlier_stops: NDArray[np.int64] = np.cumsum(stops, 1) - stops
        self._places: NDArray[np.int64] = times + earlier_stops

    def spread(self, steps: NDArray[Any], after_stops: ArrayLike) -> NDArray[Any]:
        """`[envs, time, ...]` on the longer axis, with a row of `after_stops` after each stop."""
        length = self._places.max() + 2
        longer = np.zeros((len(steps), length, *steps.shape[2:]), steps.dtype)
        longer[self._envs, self._places] = steps
        longer[self._envs[self._stops], self._places[self._stops] + 1] = after_stops
        return longer

    def at_steps(self, longer: NDArray[Any]) -> NDArray[Any]:
        return longer[self._envs, self._places]

    def after_steps(self, longer: NDArray[Any]) -> NDArray[Any]:
        return longer[self._envs, self._places + 1]
