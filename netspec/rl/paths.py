"""Paths, and the batches that optimizers take, made of them.

`rollout` and `collect` give paths. `concat_paths` joins them for a feed-forward model, and
`pad_paths` for a recurrent one.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError
from netspec.spaces.flattened import marked, order_in, reordered
from netspec.support.arrays import Floats

Path = dict[str, Any]
"""One episode, or its start. Users add entries of their own, as `add_advantages` does.

    observations        [time, flat_dim]
    actions             [time, ...], as `get_action` gave them; those of a Tuple or Dict flattened
    rewards             [time]
    agent_infos         a dict of [time, ...]

It also has the three fields of its `Ending`.
"""

_Join = Callable[[list[NDArray[Any]]], NDArray[Any]]
"""Makes one array of several paths' `[time, ...]` arrays."""


class Ending(NamedTuple):
    """How a path ends. One that was only cut short is neither terminated nor truncated."""

    terminated: bool
    truncated: bool
    last_observation: Floats  # flattened


def concat_paths(paths: Sequence[Path]) -> dict[str, Any]:
    """Concatenates paths into one batch of `[steps, ...]` arrays, for a feed-forward model.

    The batch is a dict of the paths' per-step entries, and `valids`, which is all ones.
    """
    return _batch(paths, np.concatenate)


def pad_paths(paths: Sequence[Path]) -> dict[str, Any]:
    """Stacks paths into one batch of `[paths, time, ...]` arrays, for a recurrent model.

    Shorter paths are padded with zeros, and `valids` is 0 at the padding. A discrete action that is
    never 0 is padded with its first value instead, since 0 may be outside its space.
    """
    batch = _batch(paths, _padded)
    actions = batch.get("actions")
    if isinstance(actions, np.ndarray) and actions.dtype.kind in "iu":
        is_real = batch["valids"] > 0
        if is_real.any():
            taken = actions[is_real]
            actions[~is_real] = np.where((taken == 0).any(0), 0, taken[0])
    return batch


def _padded(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    longest = max(map(len, arrays))
    dtype = np.result_type(*{array.dtype for array in arrays})
    padded = np.zeros((len(arrays), longest, *arrays[0].shape[1:]), dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return padded


def _batch(paths: Sequence[Path], join: _Join) -> dict[str, Any]:
    if isinstance(paths, Mapping) or not len(paths):
        raise NetspecError("expected a list of at least one path")
    lengths = [len(path["rewards" if "rewards" in path else "observations"]) for path in paths]
    valids = join([np.ones(length, np.float32) for length in lengths])
    return {"valids": valids} | _joined_dicts(paths, lengths, join, where="")


def _joined_dicts(
    dicts: Sequence[Mapping[str, Any]], lengths: list[int], join: _Join, where: str
) -> dict[str, Any]:
    """Joins the per-step entries of the paths, or of the dicts that they hold at `where`."""
    batch: dict[str, Any] = {}
    for key in dict.fromkeys(key for one in dicts for key in one):
        if not where and key in Ending._fields:
            continue
        name = f"{where}[{key!r}]"
        for i, one in enumerate(dicts):
            if key not in one:
                raise NetspecError(f"paths[{i}]{name} is missing, though another path has it")
        entries = [one[key] for one in dicts]
        if isinstance(entries[0], Mapping):
            batch[key] = _joined_dicts(entries, lengths, join, name)
        elif np.ndim(entries[0]):  # a scalar describes the whole path, and is left out
            batch[key] = _joined_arrays(entries, lengths, join, name)
    return batch


def _joined_arrays(entries: list[Any], lengths: list[int], join: _Join, name: str) -> NDArray[Any]:
    """Joins one entry of each path. Real numbers become float32; a Dict's parts take one order."""
    arrays = [np.asarray(entry) for entry in entries]
    for i, array in enumerate(arrays):
        wanted = (lengths[i], *arrays[0].shape[1:])
        if array.shape != wanted:
            raise NetspecError(f"paths[{i}]{name} has shape {array.shape}, expected {wanted}")
    orders = [order_in(entry) for entry in entries]
    common = next((order for order in orders if order), ())
    joined = join([reordered(x, order, common) for x, order in zip(arrays, orders, strict=True)])
    if joined.dtype.kind == "f":
        joined = joined.astype(np.float32, copy=False)
    return marked(joined, common)
