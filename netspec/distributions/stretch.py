"""The affine map that takes the range of a tanh or a sigmoid to the bounds of a Box."""

import numpy as np
from numpy.typing import ArrayLike

from netspec.ops import Array
from netspec.ops.arrays import constant_like
from netspec.support.arrays import Floats


class Stretch:
    """x · scale + offset, which maps [least, 1] to [low, high] entry by entry.

    `least` is -1 for a tanh, or 0 for a sigmoid. The bounds and the scale are rounded toward the
    inside, so no result leaves the bounds, and none needs a clip.
    """

    def __init__(self, least: ArrayLike, low: ArrayLike, high: ArrayLike) -> None:
        low = float32_at_least(low).astype(float)
        high = np.maximum(float32_at_most(high).astype(float), low)
        is_centred = np.less(least, 0)
        self.offset = np.where(is_centred, 0.5 * low + 0.5 * high, low).astype(np.float32)
        room_above = high - self.offset
        room_below = self.offset - low  # it may differ, since the offset was rounded
        room = np.where(is_centred, np.minimum(room_above, room_below), room_above)
        self.scale = float32_at_most(room)
        self._shifts = bool(self.offset.any())
        self.is_identity = not self._shifts and bool((self.scale == 1).all())

    def __call__(self, x: Array) -> Array:
        if self.is_identity:
            return x
        if type(x) is np.ndarray:  # a shortcut for the speed of acting
            return x * self.scale + self.offset if self._shifts else x * self.scale
        return x * constant_like(self.scale, x) + constant_like(self.offset, x)

    def undo(self, y: Array) -> Array:
        """The input that gives `y`. An entry whose bounds are equal gives 0."""
        if self.is_identity:
            return y
        divisor = np.where(self.scale > 0, self.scale, np.float32(np.inf))
        return (y - constant_like(self.offset, y)) / constant_like(divisor, y)


def is_unit(low: Floats, high: Floats) -> bool:
    """Whether every `low` is -1 and every `high` is 1, which is the range of a tanh."""
    return bool((low == -1).all() and (high == 1).all())


def float32_at_most(x: ArrayLike) -> Floats:
    """The largest float32 that is not above `x`."""
    exact = np.asarray(x, float)
    with np.errstate(over="ignore"):
        nearest = exact.astype(np.float32)
        return np.where(nearest > exact, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def float32_at_least(x: ArrayLike) -> Floats:
    """The smallest float32 that is not below `x`."""
    # `0 - y`, since `-y` would turn a bound of 0 into -0.
    return np.asarray(0 - float32_at_most(-np.asarray(x, float)), np.float32)
