"""A recurrent policy's memory as entries of `agent_infos`, so that it goes wherever a batch does.

Each step has the state that it started from, and whether it was an episode's first. So any stretch
of time that is cut from a segment still says where it begins.
"""

from collections.abc import Mapping
from typing import Any

from netspec.distributions.base import Info
from netspec.ops import Array

_STATE = "memory/state/"
_RESETS = "memory/resets"


def as_infos(state: Mapping[str, Array], starting: Array) -> Info:
    """One step's entries, from `get_state()` before it. The previous action is in `info` already."""
    cells = {_STATE + name: rows for name, rows in state.items() if name != "prev_action"}
    return cells | {_RESETS: starting.copy()}


def with_memory(state_info: Any, mode: Mapping[str, Any]) -> dict[str, Any]:
    """`mode`, with the `initial_state` and `resets` of `state_info` where it gives none itself."""
    mode = dict(mode)
    if not isinstance(state_info, Mapping) or _RESETS not in state_info:
        return mode
    if mode.get("resets") is None:
        mode["resets"] = state_info[_RESETS]
    if mode.get("initial_state") is None:
        names = [name for name in state_info if name.startswith(_STATE)]
        mode["initial_state"] = {
            name.removeprefix(_STATE): state_info[name][:, 0] for name in names
        }
    return mode
