"""Chosen entries of a vector environment's `info`."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, at, expected, show
from netspec.core.kinds import is_list


def to_defaults(keys: Any) -> dict[str, Any]:
    """Each key with the value for a step that lacks it, or None if every step must have it."""
    with at("info_keys"):
        if not (isinstance(keys, Mapping) or is_list(keys)) or not all(
            isinstance(key, str) for key in keys
        ):
            raise expected("a list of names, or a dict of names and defaults", keys)
    defaults = dict(keys) if isinstance(keys, Mapping) else dict.fromkeys(keys)
    return {key: x if x is None else _numbers(x, key) for key, x in defaults.items()}


class InfoRecord:
    """Some steps' values under the keys of `defaults`."""

    def __init__(self, defaults: dict[str, Any]) -> None:
        self._columns = [(key, default, list[Any]()) for key, default in defaults.items()]

    def add(self, extras: Any, resetting: NDArray[np.bool_], reset_keys: Collection[str]) -> None:
        """`reset_keys` are those that the `info` of a reset has."""
        for key, default, steps in self._columns:
            in_reset = key in reset_keys or key.partition("/")[0] in reset_keys
            steps.append(_read(extras, key, default, resetting, in_reset))

    def stacked(self) -> dict[str, NDArray[Any]]:
        return {key: _stack(steps, key, default) for key, default, steps in self._columns}


def _numbers(values: Any, key: str) -> NDArray[Any]:
    """A new array of an entry's values."""
    try:
        if (array := np.array(values)).dtype.kind in "fiub":
            return array
    except ValueError:
        pass
    raise NetspecError(
        f"info_keys: expected numbers of one shape under {key!r}, found {show(values)}; a dict's entry is 'outer/inner'"
    )


def _read(
    extras: Any, key: str, default: Any, resetting: NDArray[np.bool_], in_reset: bool
) -> list[Any] | NDArray[Any]:
    """A step's entry for each environment. It is None for those that only reset."""
    if isinstance(extras, dict) and "final_info" not in extras and not resetting.any():
        values, given = extras.get(key), extras.get(f"_{key}")
        if (
            isinstance(values, np.ndarray)
            and values.shape[:1] == resetting.shape
            and (given is None or given.all())
        ):
            return _numbers(values.tolist() if values.dtype == object else values, key)
    rows = []
    for i, skipped in enumerate(resetting.tolist()):
        info, env = (extras, i) if isinstance(extras, dict) else (extras[i], None)
        # After a same-step autoreset, the step's entries are under final_info. Outside are a wrapper's and the reset's.
        value = _find(info, ["final_info", key], env)
        if value is None and not (in_reset and _find(info, ["final_info"], env) is not None):
            value = _find(info, [key], env)
        value = default if value is None else value
        if value is None and not skipped:
            raise NetspecError(
                f"info_keys: a step's info has no {key!r}, only {show([x for x in info if str(x)[:1] != '_'])}; "
                f"if only some steps have it, give a default, as in info_keys={{{key!r}: 0.0}}"
            )
        rows.append(None if skipped else _numbers(value, key))
    return rows


def _find(info: Any, path: list[str], env: int | None) -> Any:
    """From one environment's dict, or else from row `env` of a dict of batches, in which `_key` marks who has `key`."""
    if not path:
        return (
            info[env]
            if env is not None and isinstance(info, np.ndarray | list) and np.ndim(info)
            else info
        )
    if not isinstance(info, Mapping):
        return None
    if (key := path[0]) not in info:
        return _find(info, [*key.split("/", 1), *path[1:]], env) if "/" in key else None
    if env is not None and f"_{key}" in info and not info[f"_{key}"][env]:
        return None
    return _find(info[key], path[1:], env)


def _stack(steps: list[Any], key: str, default: Any) -> NDArray[Any]:
    """`[time, envs, ...]` from what `_read` gave. Where an environment only reset, it has the default, or 0."""
    if default is None:
        default = np.zeros_like(
            next((x for step in steps for x in step if x is not None), np.float32(0))
        )
    filled = [
        [default if x is None else x for x in step] if isinstance(step, list) else step
        for step in steps
    ]
    array = _numbers(filled, key)
    return array.astype(np.result_type(array, default), copy=False)
