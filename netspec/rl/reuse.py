"""Notices an environment that writes each observation into the array of the one before.

The earlier observation is then lost by the time that a buffer sees the step. A list, or just some
parts of a Tuple or Dict, may also be shared because they are constants, such as a goal. Those are
refused once one is seen to have changed in the middle of an episode.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError
from netspec.spaces import Space
from netspec.spaces.composite import array_parts, leaves_of, slices_of
from netspec.support.arrays import backend_of


class Seen(NamedTuple):
    """An observation, and a flattened copy from when it was given."""

    observation: Any
    row: NDArray[Any]


def require_two_observations(space: Space, before: Any, after: Any) -> None:
    """Refuses a step's two observations, or two batches of them, if they are the same memory."""
    shared = _compare_parts(space, before, after, _is_one_writable_array)
    if all(shared) or (before is after and any(shared)):
        raise _refusal("the observation and the next one are the same array")


def require_unchanged(space: Space, latest: Seen, before: Seen, after: Any) -> None:
    """Refuses a step that wrote into a part of `latest`, which is what the step before led to."""
    shared_now = _compare_parts(space, before.observation, after, _is_shared)
    if not any(shared_now):
        return
    shared_then = _compare_parts(space, latest.observation, before.observation, _is_shared)
    shared = np.logical_and(shared_now, shared_then)
    changed = before.row != latest.row
    sizes = [part.flat_dim for part in array_parts(space).values()]
    if changed.any() and not changed[~np.repeat(shared, sizes)].any():  # else it is a new episode
        raise _refusal(
            "a part of the observation and of the next one is the same array, and it changes"
        )


def _compare_parts(space: Space, a: Any, b: Any, test: Callable[[Any, Any], bool]) -> list[bool]:
    """`test` on each part of two elements."""
    if not slices_of(space):
        return [test(a, b)]
    if not all(isinstance(x, Mapping | tuple) for x in (a, b)):
        return [False] * len(array_parts(space))
    pairs = zip(leaves_of(space, a, flat=False), leaves_of(space, b, flat=False), strict=True)
    return [test(ours, theirs) for (_, ours), (_, theirs) in pairs]


def _is_shared(a: Any, b: Any) -> bool:
    return a is b or _is_one_writable_array(a, b)


def _is_one_writable_array(a: Any, b: Any) -> bool:
    """Two views of the same entries count. Windows that only overlap, as stacked frames may, do not."""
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
