"""Stacks of frames that are padded with zeros as an episode starts."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from netspec import ops
from netspec.core.kinds import COUNT, Forwarded, tuple_of
from netspec.core.registry import register
from netspec.layers.base import Incoming, Layer, Params
from netspec.ops import Array
from netspec.ops.arrays import beside

_MOST_CELLS = 1 << 24  # of each table of entries by frames


@register("frame_mask")
class FrameMaskLayer(Layer):
    """1 for each entry of a flat stack of frames, but 0 in its padding: the oldest frames, while they are all zeros.

    The newest frame is never padding.

    Args:
        frames: The frame that each entry belongs to, from 0 for the oldest.
    """

    def __init__(
        self,
        incoming: Incoming,
        frames: Annotated[Sequence[int], tuple_of(COUNT, 1)],
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        if self.input_shape[1:] != (len(frames),):
            raise self.error(
                f"frames has {len(frames)} entries, but the input has shape {self.input_shape}"
            )
        count = max(frames) + 1
        if count * len(frames) > _MOST_CELLS:
            raise self.error(f"{count} frames of {len(frames)} entries in all are too many")
        own = np.array(frames)[:, None]
        self._is_no_later = (own <= np.arange(count)).astype(np.float32)  # [entries, frames]
        self._members = np.ascontiguousarray(
            (own == np.arange(count)).T, np.float32
        )  # [frames, entries]
        self._is_newest = (np.arange(count) == count - 1).astype(np.float32)

    def forward(self, params: Params, x: Array, /) -> Array:
        nonzero_so_far = ops.matmul(ops.cast(ops.abs(x) > 0), beside(self._is_no_later, x))
        is_real = ops.cast(nonzero_so_far + beside(self._is_newest, x) > 0)
        return ops.matmul(is_real, beside(self._members, x))
