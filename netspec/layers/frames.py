"""Stacks of frames that are padded with zeros as an episode starts."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from netspec import ops
from netspec.core.kinds import COUNT, Forwarded, tuple_of
from netspec.core.registry import register
from netspec.layers.base import Incoming, Layer, Params
from netspec.ops import Array
from netspec.ops.arrays import constant_like

_LARGEST_TABLE = 1 << 24  # entries times frames


@register("frame_mask")
class FrameMaskLayer(Layer):
    """Computes a mask for a stack of frames that is padded with zeros at the start of an episode.

    The input is the flattened stack, `[batch, features]`. The output has the same shape, with 0 for
    padding and 1 elsewhere. A frame counts as padding if it and all older frames are all zeros,
    except that the newest frame never does.

    Args:
        frames: For each feature, the index of the frame that it belongs to; 0 is the oldest.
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
        if count * len(frames) > _LARGEST_TABLE:
            raise self.error(f"{count} frames of {len(frames)} entries in all are too many")
        # Tables of 0 and 1, so that `forward` is two matrix products, which every backend has.
        frame_of_entry = np.array(frames)[:, None]
        every_frame = np.arange(count)
        self._is_no_later = (frame_of_entry <= every_frame).astype(np.float32)  # [entries, frames]
        belongs = frame_of_entry == every_frame
        self._entries_of_frame = np.ascontiguousarray(belongs.T, np.float32)  # [frames, entries]
        self._is_newest = (every_frame == count - 1).astype(np.float32)  # [frames]

    def forward(self, params: Params, x: Array, /) -> Array:
        is_nonzero = ops.cast(ops.abs(x) > 0)  # [batch, entries]
        # For each frame, how many entries of it and of the older frames are not 0.
        nonzero_so_far = ops.matmul(is_nonzero, constant_like(self._is_no_later, x))
        is_real_frame = ops.cast(nonzero_so_far + constant_like(self._is_newest, x) > 0)
        return ops.matmul(is_real_frame, constant_like(self._entries_of_frame, x))
