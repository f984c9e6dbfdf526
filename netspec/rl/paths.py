"""Paths, and batches made of them.

A path is a dict. For each step it has flattened `observations`, `actions`, `rewards` and `agent_infos`; for its
end, `terminated`, `truncated` and the flattened `last_observation`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError
from netspec.spaces.flattened import marked, order_in, reordered

Path = dict[str, Any]

_ENDING = ("terminated", "truncated", "last_observation")


def concat_paths(paths: Sequence[Path]) -> dict[str, Any]:
    """The paths' per-step entries end to end, as `[steps, ...]`, with `valids` of ones."""
    return _batch(paths, np.concatenate)


def pad_paths(paths: Sequence[Path]) -> dict[str, Any]:
    """The paths' per-step entries as `[paths, time, ...]`, padded with zeros; `valids` is 0 there.

    A choice that is never 0 may not have 0 in its space, so it is padded with its first value.
    """
    batch = _batch(paths, _padded)
    actions = batch.get("actions")
    if (
        isinstance(actions, np.ndarray)
        and actions.dtype.kind in "iu"
        and (real := batch["valids"] > 0).any()
    ):
        taken = actions[real]
        actions[~real] = np.where((taken == 0).any(0), 0, taken[0])
    return batch


def _padded(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    padded = np.zeros(
        (len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]),
        np.result_type(*{x.dtype for x in arrays}),
    )
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return padded


def _joined(entries: list[Any], join: Callable[[list[Any]], NDArray[Any]]) -> NDArray[Any]:
    """Real numbers become float32, and the parts of a Dict take one order."""
    order = next(filter(None, map(order_in, entries)), ())
    joined = join([reordered(np.asarray(x), order_in(x), order) for x in entries])
    if joined.dtype.kind == "f":
        joined = joined.astype(np.float32, copy=False)
    return marked(joined, order)


def _batch(paths: Sequence[Path], join: Callable[[list[Any]], NDArray[Any]]) -> dict[str, Any]:
    if isinstance(paths, Mapping) or not len(paths):
        raise NetspecError("expected a list of at least one path")
    lengths = [len(path["rewards" if "rewards" in path else "observations"]) for path in paths]

    def gather(nests: Sequence[Mapping[str, Any]], where: str) -> dict[str, Any]:
        batch = {}
        for key in dict.fromkeys(
            key for nest in nests for key in nest if where or key not in _ENDING
        ):
            name = f"{where}[{key!r}]"
            if lacking := [i for i, nest in enumerate(nests) if key not in nest]:
                raise NetspecError(
                    f"paths[{lacking[0]}]{name} is missing, though another path has it"
                )
            if isinstance(nests[0][key], Mapping):
                batch[key] = gather([nest[key] for nest in nests], name)
            elif np.ndim(nests[0][key]):  # a scalar describes the whole path
                arrays = [np.asarray(nest[key]) for nest in nests]
                for i, array in enumerate(arrays):
                    if array.shape != (wanted := (lengths[i], *arrays[0].shape[1:])):
                        raise NetspecError(
                            f"paths[{i}]{name} has shape {array.shape}, expected {wanted}"
                        )
                batch[key] = _joined([nest[key] for nest in nests], join)  # type: ignore[assignment]
        return batch

    return {"valids": join([np.ones(length, np.float32) for length in lengths])} | gather(paths, "")
