"""A recurrent policy's episode state as entries of `agent_infos`, so that it travels with a batch.

Each step has the state that it started from, and whether it was an episode's first. So any stretch
of time that is cut from a segment still says where it begins. `rl.Collector` writes the entries,
and `Policy.dist_info` reads them from its `state_info`.
"""

from collections.abc import Mapping
from typing import Any

from netspec import ops
from netspec.core.errors import NetspecError, show
from netspec.distributions.base import Info
from netspec.engine.episode_state import PREV_ACTION
from netspec.ops import Array
from netspec.ops.backends.base import Backend

_STATE = "memory/state/"
_RESETS = "memory/resets"


def as_infos(state: Mapping[str, Array], starting: Array) -> Info:
    """One step's entries, from `get_state()` before it and the rows that start an episode.

    The previous action is left out, since the policy's `info` has it already.
    """
    cells = {_STATE + name: rows for name, rows in state.items() if name != PREV_ACTION}
    return cells | {_RESETS: starting.copy()}


def with_memory(state_info: Any, mode: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords `mode`, with `initial_state` and `resets` from `state_info` if it lacks them."""
    mode = dict(mode)
    if not isinstance(state_info, Mapping) or _RESETS not in state_info:
        return mode
    if mode.get("resets") is None:
        mode["resets"] = state_info[_RESETS]
    if mode.get("initial_state") is None:
        keys = [key for key in state_info if key.startswith(_STATE)]
        mode["initial_state"] = {key.removeprefix(_STATE): state_info[key][:, 0] for key in keys}
    return mode


def previous_actions(state_info: Any, resets: Any, backend: Backend) -> Array:
    """The `prev_action` of `state_info`, with zeros at each step that is an episode's first."""
    if not isinstance(state_info, Mapping) or PREV_ACTION not in state_info:
        raise NetspecError(
            f"this policy needs state_info with {PREV_ACTION!r}, found {show(state_info)}"
        )
    if resets is None:
        return state_info[PREV_ACTION]
    actions = backend.floats(state_info[PREV_ACTION], PREV_ACTION)
    is_first = backend.floats(resets, "resets")
    has_unknown_size = None in (*is_first.shape, *actions.shape)
    if not has_unknown_size and tuple(is_first.shape) != tuple(actions.shape[:-1]):
        return state_info[PREV_ACTION]  # the run will say which shape is wrong
    return ops.where(is_first[..., None] > 0, ops.zeros_like(actions), actions)
