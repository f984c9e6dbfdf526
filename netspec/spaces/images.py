"""Images that may come in either order of their axes."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.registry import register
from netspec.spaces.box import Box


@register("image")
class Image(Box):
    """A Box of `[channels, height, width]`.

    It also takes `[height, width, channels]`, as stable-baselines3 does.
    """

    def takes(self, shape: tuple[int, ...]) -> bool:
        """Whether `shape` is its own, with the channels first or last."""
        channels_last = (*self.shape[1:], *self.shape[:1])
        return shape in (self.shape, channels_last)

    def _checked(self, x: Any, batch: bool) -> NDArray[Any]:
        channel_axis = 1 if batch else 0
        with contextlib.suppress(ValueError):  # ragged, which the Box will say
            shape = tuple(np.shape(x)[channel_axis:])
            if shape != self.shape and self.takes(shape):
                x = np.moveaxis(np.asarray(x), -1, channel_axis)
        return super()._checked(x, batch)
