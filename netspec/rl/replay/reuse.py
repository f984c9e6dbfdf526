"""Notices an environment that writes each observation into the array of the one before.

The earlier observation is then lost by the time that a buffer sees the step. A list, or just some
parts of a Tuple or Dict, may also be shared because they are constants, such as a goal. Those are
refused once one is seen to have changed in the middle of an episode.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from netspec.core.errors import NetspecError
from netspec.ops import Array
from netspec.spaces import Space
from netspec.spaces.composite import array_parts, leaves_of, slices_of
from netspec.support.arrays import backend_of


class Seen(NamedTuple):
    """An observation as the environment gave it, and a flattened copy from that moment."""

    observation: Any
    snapshot: Array


def require_two_observations(space: Space, before: Any, after: Any) -> None:
    """Refuses a step's two observations, or two batches of them, if they are the same memory."""
    shared = _compare_parts(space, before, after, _is_one_writable_array)
    if all(shared) or (before is after and any(shared)):
        raise _refusal("the observation and the next one are the same array")


def require_unchanged(space: Space, last_end: Seen, start: Seen, end: Any) -> None:
    """Refuses a step, from `start` to `end`, that wrote into a part of its first observation.

    `last_end` is what the step before led to, so within an episode `start` has the same values.
    If they differ only in parts that all three observations share, those were overwritten. If
    another part differs too, the step begins a new episode.
    """
    shared_now = _compare_parts(space, start.observation, end, _is_shared)
    if not any(shared_now):
        return
    shared_before = _compare_parts(space, last_end.observation, start.observation, _is_shared)
    part_sizes = [part.flat_dim for part in array_parts(space).values()]
    is_shared = np.repeat(np.logical_and(shared_now, shared_before), part_sizes)
    has_changed = start.snapshot != last_end.snapshot
    if has_changed.any() and not has_changed[~is_shared].any():
        raise _refusal(
            "a part of the observation and of the next one is the same array, and it changes"
        )


def _compare_parts(space: Space, a: Any, b: Any, test: Callable[[Any, Any], bool]) -> list[bool]:
    """The result of `test` for each part of two elements of `space`."""
    if not slices_of(space):
        return [test(a, b)]
    if not all(isinstance(element, Mapping | tuple) for element in (a, b)):
        return [False] * len(array_parts(space))
    pairs = zip(leaves_of(space, a, flat=False), leaves_of(space, b, flat=False), strict=True)
    return [test(part_of_a, part_of_b) for (_, part_of_a), (_, part_of_b) in pairs]


def _is_shared(a: Any, b: Any) -> bool:
    return a is b or _is_one_writable_array(a, b)


def _is_one_writable_array(a: Any, b: Any) -> bool:
    """Two views of the same entries count as one array.

    Windows that only overlap, as stacked frames may, do not.
    """
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        if not np.may_share_memory(a, b) or not (a.flags.writeable or b.flags.writeable):
            return False
        return a.ctypes.data == b.ctypes.data and a.strides == b.strides
    if backend_of(a).name == "PyTorch" and type(a) is type(b):
        return bool(a.data_ptr() == b.data_ptr())
    return False


def _refusal(problem: str) -> NetspecError:
    return NetspecError(
        f"{problem}; pass the observations from before the step, as a copy (copy.deepcopy) "
        "if the environment writes into them"
    )
