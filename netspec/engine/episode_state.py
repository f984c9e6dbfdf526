"""What a recurrent model carries from one step of an episode to the next.

Everywhere inside netspec that is one flat dict, the one that `Policy.get_state` gives:

    {"mean_network/lstm/h": h, "mean_network/lstm/c": c, "prev_action": action}

A cell's entries are named `<layer>/<key>`. A feed-forward model's dict is empty. Only the exports
show another form, one array with the entries side by side, and `StateLayout` converts.
"""

from collections.abc import Mapping

import numpy as np

from netspec import ops
from netspec.ops import Array
from netspec.support.arrays import Floats

EpisodeState = dict[str, Array]
"""Each entry is `[rows, size]`, with a row for each episode, or `[size]` for a single episode."""

PREV_ACTION = "prev_action"
"""The entry of a policy that feeds its last action, flattened, back into its network."""


class StateLayout:
    """The entries of a model's episode state, and their values before an episode's first step.

    The start depends on the parameters, so a layout holds for the values that it was made from.
    It is false for a model with no state.

    Attributes:
        start: The state before the first step, with no batch axis.
        sizes: Each entry's size, by name, in the order of the packed array.
        size: Their sum.
    """

    def __init__(self, start: EpisodeState) -> None:
        self.start = start
        self.sizes: dict[str, int] = {name: entry.shape[-1] for name, entry in start.items()}
        self.size = sum(self.sizes.values())

    def __bool__(self) -> bool:
        return bool(self.sizes)

    def start_rows(self, rows: int) -> EpisodeState:
        """The start of `rows` episodes, as new NumPy arrays of `[rows, size]`."""
        return {name: np.tile(entry, (rows, 1)) for name, entry in self.start.items()}

    def packed_start(self) -> Floats:
        """The start as one NumPy array of `[size]`."""
        return np.concatenate(list(self.start.values()), dtype=np.float32)

    def pack(self, state: Mapping[str, Array]) -> Array:
        """The entries side by side, as one array of `[rows, size]` in their framework."""
        return ops.concat([state[name] for name in self.sizes])

    def unpack(self, packed: Array) -> EpisodeState:
        """The inverse of `pack`."""
        entries = ops.split(packed, list(self.sizes.values()))
        return dict(zip(self.sizes, entries, strict=True))
