"""The layers behind a policy's `history` option. No spec names them.

`History` is a cell with no weights, so whatever carries, resets, stores or exports a cell's state
does so for the last observations too. It keeps them raw, and `StandardizeFrames` comes after it, so
new statistics apply to all of them at once.
"""

import math

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError
from netspec.core.kinds import Forwarded
from netspec.layers.base import Layer, Params
from netspec.layers.recurrent import Cell, CellState
from netspec.layers.statistics import Standardize
from netspec.ops import Array
from netspec.support.arrays import backend_of

EARLIER_OBSERVATIONS = "history/observations"
"""The entry of a policy's episode state that holds them."""


class History(Cell):
    """The last `length` vectors, oldest first, as `[length, size]`. Each is called a frame.

    An episode starts with its first frame repeated. The state has the earlier `observations` end to
    end, and whether the episode has `started`. So it is all zeros before the first step.

    Args:
        takes_infinity: Whether an infinite entry may come in, since a clip will bound it.
    """

    broadcasts = True

    def __init__(self, incoming: Layer, length: int, takes_infinity: bool) -> None:
        super().__init__(incoming, name="history")
        self.length = length
        self.output_shape = (None, length, self.input_size)
        self._largest = np.float32(math.inf) if takes_infinity else np.finfo(np.float32).max

    def initial_state(self, params: Params) -> CellState:
        size = (self.length - 1) * self.input_size
        return {"observations": np.zeros(size, np.float32), "started": np.zeros(1, np.float32)}

    def step(self, params: Params, x: Array, state: CellState) -> tuple[Array, CellState]:
        self._require_usable(x)
        present = x[..., None, :]
        earlier = ops.where(state["started"][..., None] > 0, self._earlier_frames(state), present)
        frames = ops.concat([earlier, present], -2)
        return frames, _state_after(frames, state)

    def unroll(self, xs: Array, resets: Array | None, state: CellState) -> tuple[Array, CellState]:
        """What a scan of `step` gives, with a loop over the frames' ages in place of one over time.

        The frames of each age are those of the age before, one step late. At an episode's first
        step they are the present ones.

        Args:
            xs: `[time, batch, size]`.
            resets: `[time, batch, 1]`, true where a step is the first of an episode.
        """
        is_first = ops.concat([(state["started"] <= 0)[None], ops.zeros_like(xs[1:, :, :1]) > 0], 0)
        if resets is not None:
            is_first = is_first | resets
        earlier = self._earlier_frames(state)
        by_age = [xs]
        for age in range(1, self.length):
            delayed = ops.concat([earlier[None, :, -age], by_age[-1][:-1]], 0)
            by_age.append(ops.where(is_first, xs, delayed))
        frames = ops.concat([x[..., None, :] for x in reversed(by_age)], -2)
        return frames, _state_after(frames[-1], state)

    def _earlier_frames(self, state: CellState) -> Array:
        flat = state["observations"]
        return ops.reshape(flat, (*ops.shape(flat)[:-1], self.length - 1, self.input_size))

    def _require_usable(self, x: Array) -> None:
        """Refuses a bad reading as it comes, since a network may read it only some steps later."""
        if not backend_of(x).holds(ops.abs(x) <= self._largest):
            cause = "NaN" if (x != x).any() else "infinity (observation_clip would bound it)"
            raise NetspecError(f"the observation holds {cause}, which would stay in the history")


def _state_after(frames: Array, state: CellState) -> CellState:
    kept = ops.flatten(frames[..., 1:, :], 2)
    return {"observations": kept, "started": ops.zeros_like(state["started"]) + 1}


class StandardizeFrames(Standardize):
    """Standardizes each frame of `[length, size]` by the same statistics, of `[size]`."""

    def __init__(self, incoming: Layer, **options: Forwarded) -> None:
        options["shape"] = incoming.output_shape[2:]
        super().__init__(incoming, **options)

    def forward(self, params: Params, /, *inputs: Array) -> Array:
        # A population's statistics have an axis of members, which must not meet that of frames.
        for_each_frame = {key: value[..., None, :] for key, value in params.items()}
        return super().forward(for_each_frame, *inputs)
