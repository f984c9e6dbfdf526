"""Records the entries of each step's `info` that a `Collector`'s `info_keys` name.

A vector environment gives its `info` in one of two forms: a list with a dict for each environment,
or one dict of batches, where `info["_cost"]` marks the environments that have an `info["cost"]`.
A key such as "episode/r" leads into a nested dict.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, at, expected, show
from netspec.core.kinds import is_list
from netspec.rl.envs import EnvMask

Defaults = dict[str, NDArray[Any] | None]
"""Each key with the value for a step that lacks it, or None if every step must have it."""

_StepValues = NDArray[Any] | list[NDArray[Any] | None]
"""One key's value for each environment at one step. None where the environment only reset."""


def to_defaults(info_keys: Any) -> Defaults:
    """Checks the `info_keys` argument: a list of keys, or a dict of keys and defaults."""
    with at("info_keys"):
        is_collection = isinstance(info_keys, Mapping) or is_list(info_keys)
        if not is_collection or not all(isinstance(key, str) for key in info_keys):
            raise expected("a list of names, or a dict of names and defaults", info_keys)
    if not isinstance(info_keys, Mapping):
        return dict.fromkeys(info_keys)
    return {
        key: None if default is None else _as_numbers(default, key)
        for key, default in info_keys.items()
    }


class InfoRecord:
    """The values that the keys of `defaults` had in the steps of one segment."""

    def __init__(self, defaults: Defaults) -> None:
        self._defaults = defaults
        self._steps: dict[str, list[_StepValues]] = {key: [] for key in defaults}

    def add(self, infos: Any, resetting: EnvMask, reset_keys: Collection[str]) -> None:
        """Records one step's `infos`.

        `resetting` marks the environments that the step only reset, and `reset_keys` are the keys
        that the `info` of a reset has.
        """
        for key, steps in self._steps.items():
            values = _whole_batch(infos, key, resetting)
            if values is None:
                steps.append(self._read_each_env(infos, key, resetting, reset_keys))
            else:
                steps.append(values)

    def _read_each_env(
        self, infos: Any, key: str, resetting: EnvMask, reset_keys: Collection[str]
    ) -> _StepValues:
        reset_has_key = key in reset_keys or key.partition("/")[0] in reset_keys
        values: list[NDArray[Any] | None] = []
        for env, only_resets in enumerate(resetting.tolist()):
            is_batched = isinstance(infos, dict)
            info = infos if is_batched else infos[env]
            value = _value_of_step(info, key, env if is_batched else None, reset_has_key)
            if only_resets:
                values.append(None)
                continue
            if value is None:
                value = self._defaults[key]
            if value is None:
                raise _missing(key, info)
            values.append(_as_numbers(value, key))
        return values

    def stacked(self) -> dict[str, NDArray[Any]]:
        """`[time, envs, ...]` by key. Where an environment only reset, it has the default, or 0."""
        return {key: _stack(steps, key, self._defaults[key]) for key, steps in self._steps.items()}


def _whole_batch(infos: Any, key: str, resetting: EnvMask) -> NDArray[Any] | None:
    """The usual case, which is quick: one array holds the value of every environment. Else None."""
    if not isinstance(infos, dict) or "final_info" in infos or resetting.any():
        return None
    values = infos.get(key)
    if not isinstance(values, np.ndarray) or values.shape[:1] != resetting.shape:
        return None
    is_given = infos.get(f"_{key}")
    if is_given is not None and not is_given.all():
        return None
    return _as_numbers(values.tolist() if values.dtype == object else values, key)


def _value_of_step(info: Any, key: str, row: int | None, reset_has_key: bool) -> Any:
    """One environment's value under `key`, or None. `row` is as in `_find`.

    After a same-step autoreset, the step's own entries are under `final_info`. Outside it are the
    reset's, which must not be taken for the step's, and those of vector wrappers, which count.
    """
    value = _find(info, ["final_info", key], row)
    if value is not None:
        return value
    if reset_has_key and _find(info, ["final_info"], row) is not None:
        return None
    return _find(info, [key], row)


def _find(info: Any, keys: list[str], row: int | None) -> Any:
    """The value that `keys` lead to through nested dicts, or None.

    `row` is the environment to read from a dict of batches, or None in one environment's own dict.
    """
    if not keys:
        is_batch = row is not None and isinstance(info, np.ndarray | list) and np.ndim(info)
        return info[row] if is_batch else info
    if not isinstance(info, Mapping):
        return None
    key, *inner_keys = keys
    if key not in info:
        return _find(info, [*key.split("/", 1), *inner_keys], row) if "/" in key else None
    if row is not None and f"_{key}" in info and not info[f"_{key}"][row]:
        return None
    return _find(info[key], inner_keys, row)


def _stack(steps: list[_StepValues], key: str, default: NDArray[Any] | None) -> NDArray[Any]:
    if default is None:
        recorded = (value for step in steps for value in step if value is not None)
        default = np.zeros_like(next(recorded, np.float32(0)))
    filled: list[_StepValues] = []
    for step in steps:
        if isinstance(step, list):
            filled.append([default if value is None else value for value in step])
        else:
            filled.append(step)
    array = _as_numbers(filled, key)
    return array.astype(np.result_type(array, default), copy=False)


def _as_numbers(values: Any, key: str) -> NDArray[Any]:
    """A new array of the values under `key`, which must be numbers."""
    try:
        array = np.array(values)
        if array.dtype.kind in "fiub":
            return array
    except ValueError:  # they have several shapes
        pass
    raise NetspecError(
        f"info_keys: expected numbers of one shape under {key!r}, found {show(values)}; "
        "a dict's entry is 'outer/inner'"
    )


def _missing(key: str, info: Any) -> NetspecError:
    present = [name for name in info if not str(name).startswith("_")]
    return NetspecError(
        f"info_keys: a step's info has no {key!r}, only {show(present)}; "
        f"if only some steps have it, give a default, as in info_keys={{{key!r}: 0.0}}"
    )
