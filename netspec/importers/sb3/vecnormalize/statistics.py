"""`VecNormalize`'s observation statistics, in the form in which they go into the imported models.

A *part* is one entry of a Dict observation, or else the whole observation.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.importers.sb3.parts import PartKey, parts_of
from netspec.spaces import Space


class Moments(NamedTuple):
    """The statistics of one part of an observation. All three arrays have that part's shape."""

    mean: NDArray[np.float64]
    variance: NDArray[np.float64]
    clip: NDArray[np.float64]

    def normalize(self, raw: NDArray[Any], epsilon: float) -> NDArray[np.float64]:
        """What `VecNormalize` makes of a raw value of the part."""
        standardized = (raw - self.mean) / np.sqrt(self.variance + epsilon)
        return np.clip(standardized, -self.clip, self.clip)


@dataclass
class Statistics:
    """A file's statistics, laid out as the policy observes. `Statistics(space)` changes nothing.

    Attributes:
        raw_space: The space of the observations before they are normalized.
        parts: The moments of each part that is normalized.
        count: The number of observations that they were taken from.
        frame_numbers: If frames were stacked afterwards: for each entry of the flattened
            observation, the frame that it belongs to, from 0 for the oldest.
        is_confirmed: Whether they turn a raw observation into the one that the policy saw last.
        path: The file that they come from.
    """

    raw_space: Space
    parts: dict[PartKey, Moments] = field(default_factory=dict)
    epsilon: float = 0.0
    count: float = 0.0
    frame_numbers: NDArray[np.int64] | None = None
    is_confirmed: bool = False
    path: str | None = None

    @property
    def suits_normalizer(self) -> bool:
        """Whether a model's own normalizer can apply these statistics.

        It normalizes every entry, so it can neither skip a part nor keep padded frames at zero.
        """
        covers_all_parts = self.parts.keys() == parts_of(self.raw_space).keys()
        return covers_all_parts and self.frame_numbers is None

    @property
    def common_clip(self) -> float | None:
        """The bound on normalized entries, if all have the same and it is positive and finite."""
        clips = np.unique(np.concatenate([part.clip.ravel() for part in self.parts.values()]))
        if len(clips) == 1 and 0 < clips[0] < math.inf:
            return float(clips[0])
        return None
