"""Lays a file's statistics out as one policy observes, or finds that they are another model's.

The statistics describe what `VecNormalize` saw. Wrappers outside it may then have stacked frames,
moved an image's channels to the front, or joined a goal to the observation. No file records that,
so it is worked out from the shapes, and the same is done to the statistics. For example, with a
mean of shape `(84, 84, 1)`, a policy that observes `(4, 84, 84)` had four frames, transposed.

A *part* is one entry of a Dict observation, or else the whole observation. *Seen* is what the
policy was given, and *raw* is what `VecNormalize` was given.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.importers.guards import Unreadable
from netspec.importers.sb3.parts import PartKey, describe_part, from_parts, parts_of
from netspec.importers.sb3.saved import Saved
from netspec.importers.sb3.spaces import PolicySpaces
from netspec.importers.sb3.vecnormalize.file import VecNormalizeFile
from netspec.importers.sb3.vecnormalize.statistics import Moments, Statistics
from netspec.spaces import Box, Space
from netspec.spaces.goals import GOAL_KEYS, GoalBox
from netspec.spaces.images import Image

_DRIFT = 0.05  # the statistics may have moved by a few steps between the two saves


class Misfit(Unreadable):
    """The file is sound, but another model's."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"it is another model's: {reason}")


class _Wrapping(NamedTuple):
    """What the wrappers outside `VecNormalize` did to one part of an observation.

    Attributes:
        frame_count: How many frames `VecFrameStack` joined along `axis`; 1 without it.
        is_transposed: Whether `VecTransposeImage` then moved the last axis to the front.
    """

    frame_count: int
    axis: int
    is_transposed: bool

    def apply(self, frames: list[NDArray[Any]]) -> NDArray[Any]:
        """Stacks and transposes `frames`, oldest first, as the wrappers did for the policy."""
        stack = frames[0] if self.frame_count == 1 else np.concatenate(frames, self.axis)
        return np.moveaxis(stack, -1, 0) if self.is_transposed else stack

    def repeat(self, frame: NDArray[Any]) -> NDArray[Any]:
        """As `apply`, with `frame` for every frame of the stack."""
        return self.apply([frame] * self.frame_count)

    def frame_numbers(self, frame_shape: tuple[int, ...]) -> NDArray[np.int64]:
        """For each entry that the policy saw, the frame that it came from; the oldest is 0."""
        return self.apply([np.full(frame_shape, number) for number in range(self.frame_count)])


def match_statistics(file: VecNormalizeFile, saved: Saved, spaces: PolicySpaces) -> Statistics:
    """Reshapes the file's statistics to the policy's spaces. It raises `Misfit` if it cannot."""
    _require_same_actions(file.action_space, spaces.actions)
    if isinstance(spaces.seen, Box) and file.parts.keys() >= set(GOAL_KEYS):
        return _joined_with_goal(file, spaces.seen)

    statistics = Statistics(spaces.seen, epsilon=file.epsilon, count=file.count, path=file.path)
    if not file.parts:
        return statistics
    seen_parts = parts_of(spaces.seen)
    wrappings = {key: _find_wrapping(file, saved, key, seen_parts.get(key)) for key in file.parts}
    for key, wrapping in wrappings.items():
        mean, variance, clip = (wrapping.repeat(array) for array in file.parts[key])
        statistics.parts[key] = Moments(mean, variance, clip)
    if any(wrapping.frame_count > 1 for wrapping in wrappings.values()):
        statistics.frame_numbers = _all_frame_numbers(file, seen_parts, wrappings)
    statistics.is_confirmed = all(
        _reproduces_last_seen(file, saved, key, wrapping) for key, wrapping in wrappings.items()
    )
    statistics.raw_space = from_parts(
        {key: _raw_space(space, statistics.parts.get(key)) for key, space in seen_parts.items()}
    )
    return statistics


def _require_same_actions(in_file: Space | None, in_model: Space) -> None:
    """Raises `Misfit` if the two action spaces differ in class or size.

    Their bounds may differ, since a wrapper outside `VecNormalize` can rescale actions.
    """
    if in_file is None:  # the file stored no action space
        return
    if type(in_file) is not type(in_model) or in_file.flat_dim != in_model.flat_dim:
        raise Misfit(f"it was saved with another action space, {in_file!r}, than {in_model!r}")


def _find_wrapping(
    file: VecNormalizeFile, saved: Saved, key: PartKey, seen: Space | None
) -> _Wrapping:
    """Works out how the file's part `key` was stacked and transposed into the policy's part `seen`.

    If the shapes allow several ways, it takes the first that reproduces the policy's last
    observation, or else the simplest.
    """
    if not isinstance(seen, Box):
        raise Misfit(f"it normalizes {describe_part(key)}, which is no Box of the policy's")
    frame_shape = file.parts[key].mean.shape
    candidates = [
        wrapping
        for wrapping in _possible_wrappings(frame_shape, seen)
        if wrapping.frame_count == 1 or _was_stacked(file, saved, key, seen)
    ]
    if not candidates:
        raise Misfit(
            f"its statistics of {describe_part(key)} have shape {frame_shape}, but the policy "
            f"observes {seen.shape}, which is no stack of those"
        )
    simplest = candidates[0]  # all candidates have the same number of frames
    if simplest.frame_count > 1 and seen.dtype.kind != "f":
        raise Unreadable(
            f"VecFrameStack cut its normalized frames to {seen.dtype}, which no layer here does; "
            "pass vecnormalize=False (--no-vecnormalize), and keep both wrappers around the "
            "environment"
        )
    for wrapping in candidates:
        if _reproduces_last_seen(file, saved, key, wrapping):
            return wrapping
    return simplest


def _possible_wrappings(frame_shape: tuple[int, ...], seen: Box) -> list[_Wrapping]:
    """The wrappings that turn `frame_shape` into the shape of `seen`, with the simplest first.

    There are several only where axes have equal lengths, as in a cube.
    """
    if 0 in frame_shape or len(frame_shape) != len(seen.shape):
        return []
    frame_count, remainder = divmod(seen.flat_dim, math.prod(frame_shape))
    if remainder or frame_count == 0:
        return []
    # `VecFrameStack` joins along the last or the first axis. Only images are transposed.
    axes = (-1, 0) if frame_count > 1 and len(frame_shape) > 1 else (-1,)
    transpositions = (False, True) if len(frame_shape) == 3 else (False,)
    frame = np.zeros(frame_shape, bool)
    wrappings = []
    for is_transposed in transpositions:
        for axis in axes:
            wrapping = _Wrapping(frame_count, axis, is_transposed)
            if wrapping.repeat(frame).shape == seen.shape:
                wrappings.append(wrapping)
    return wrappings


def _was_stacked(file: VecNormalizeFile, saved: Saved, key: PartKey, seen: Box) -> bool:
    """Whether the part `seen` really is a stack of the file's frames, and not just of that size.

    A real stack has the same bounds as its frames, and the model's last raw observation, if it kept
    one, has the shape of a single frame.
    """
    if key in saved.last_raw and saved.last_raw[key].shape[1:] != file.parts[key].mean.shape:
        return False
    if key not in file.bounds:
        return False
    return np.array_equal(np.unique(file.bounds[key]), np.unique(seen.bounds))


def _reproduces_last_seen(
    file: VecNormalizeFile, saved: Saved, key: PartKey, wrapping: _Wrapping
) -> bool:
    """Whether the last raw observation in either file, normalized, is the policy's newest frame."""
    moments = file.parts[key]
    frame_shape = moments.mean.shape
    is_newest = wrapping.frame_numbers(frame_shape) == wrapping.frame_count - 1
    seen = _first_environment(saved.last_seen.get(key), is_newest.shape)
    if seen is None:
        return False
    for last_raw in (file.last_raw, saved.last_raw):
        raw = _first_environment(last_raw.get(key), frame_shape)
        if raw is not None:
            expected = wrapping.repeat(moments.normalize(raw, file.epsilon))
            if np.allclose(expected[is_newest], seen[is_newest], atol=_DRIFT):
                return True
    return False


def _first_environment(batch: NDArray[Any] | None, shape: tuple[int, ...]) -> NDArray[Any] | None:
    """The first of a stored batch of observations, if there is one and it has this shape."""
    if batch is None or batch.shape[1:] != shape or batch.size == 0:
        return None
    return batch[0]


def _all_frame_numbers(
    file: VecNormalizeFile, seen_parts: dict[PartKey, Space], known: dict[PartKey, _Wrapping]
) -> NDArray[np.int64]:
    """The frame of each entry of the whole flattened observation.

    `known` has the wrappings of the normalized parts, but `VecFrameStack` stacks the others too.
    """
    numbers = []
    frame_counts = set()
    for key, seen in seen_parts.items():
        candidates = []
        if key in file.bounds and isinstance(seen, Box):
            frame_shape = file.bounds[key].shape[1:]  # the first axis is `[low, high]`
            candidates = _possible_wrappings(frame_shape, seen)
        if not candidates:
            raise Misfit(f"{describe_part(key)} is no stack of its frames, as the others are")
        wrapping = known.get(key, candidates[0])
        frame_counts.add(wrapping.frame_count)
        numbers.append(wrapping.frame_numbers(frame_shape).ravel())
    if len(frame_counts) > 1:
        raise Misfit("the policy's parts would be stacks of different lengths")
    return np.concatenate(numbers)


def _raw_space(seen: Space, moments: Moments | None) -> Space:
    """The space of a part before it was normalized.

    That is `seen`, except for an image: `VecNormalize` replaces its bounds of [0, 255] by ±clip.
    So a part with three axes, those bounds and a mean within [0, 255] is taken for an image.
    """
    if moments is None or not isinstance(seen, Box) or isinstance(seen, Image):
        return seen
    if len(seen.shape) != 3:
        return seen
    has_bounds_of_clip = np.allclose(seen.bounds, [-moments.clip, moments.clip])
    has_mean_of_pixels = moments.mean.min() >= 0 and moments.mean.max() <= 255
    if not (has_bounds_of_clip and has_mean_of_pixels):
        return seen
    if np.argmin(seen.shape) == 0:  # how SB3 tells that the channels come first
        return Image(0, 255, seen.shape, "uint8")
    return Box(0, 255, seen.shape, "uint8")


def _joined_with_goal(file: VecNormalizeFile, seen: Box) -> Statistics:
    """The statistics for HER before 1.1, which normalized a Dict and then joined two parts."""
    parts = [file.parts[key] for key in GOAL_KEYS]
    are_vectors = all(part.mean.ndim == 1 for part in parts)
    if not are_vectors or seen.shape != (sum(part.mean.size for part in parts),):
        raise Misfit(f"its observation and goal do not add up to {seen.shape}")
    joined = Moments(
        mean=np.concatenate([part.mean for part in parts]),
        variance=np.concatenate([part.variance for part in parts]),
        clip=np.concatenate([part.clip for part in parts]),
    )
    raw_space = GoalBox(seen.low, seen.high, seen.shape, seen.dtype)
    return Statistics(raw_space, {None: joined}, file.epsilon, file.count, path=file.path)
