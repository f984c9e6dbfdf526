"""Images that may come in either order of their axes."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.registry import register
from netspec.spaces.box import Box


@register("image")
class Image(Box):
    """A Box of `[channels, height, width]` that also takes `[height, width, channels]`, as stable-baselines3 does."""

    def takes(self, shape: tuple[int, ...]) -> bool:
        return shape in (self.shape, (*self.shape[1:], *self.shape[:1]))

    def _checked(self, x: Any, batch: bool) -> NDArray[Any]:
        with contextlib.suppress(ValueError):  # ragged, which the Box will say
            if (shape := tuple(np.shape(x)[batch:])) != self.shape and self.takes(shape):
                x = np.moveaxis(np.asarray(x), -1, int(batch))
        return super()._checked(x, batch)
