"""The observation statistics that stable-baselines3's `VecNormalize` keeps in a pickle of its own.

They describe what `VecNormalize` saw. Wrappers outside it may then have stacked frames, moved an image's channels or
joined a goal to the observation. `statistics_for` finds out which from the shapes, and does the same to the statistics.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import show
from netspec.importers.pickles.machine import Call
from netspec.importers.pickles.snapshot import opened
from netspec.importers.pickles.streams import Unreadable
from netspec.importers.sb3.saved import Saved
from netspec.importers.sb3.spaces import Key, arrays_of, from_parts, parts_of
from netspec.spaces import Box, Space
from netspec.spaces.goals import GOAL_KEYS, GoalBox
from netspec.spaces.images import Image
from netspec.support import paths

Floats = NDArray[np.float64]


class Misfit(Unreadable):
    """The file is sound, but another model's."""


@dataclass
class Part:
    """The policy sees clip((x - mean) / √(variance + epsilon), ±clip). All three have one shape."""

    mean: Floats
    variance: Floats
    clip: Floats


@dataclass
class VecNormalize:
    """The content of a file.

    Attributes:
        parts: Those that it normalizes.
        bounds: The low and high bounds of each Box that it passed on.
        last_raw: The observations that it was given last, with an axis of environments.
        action_space: That of its environment, as it was stored.
    """

    parts: dict[Key, Part]
    epsilon: float
    count: float
    bounds: dict[Key, Floats]
    last_raw: dict[Key, Any]
    action_space: Any


@dataclass
class Statistics:
    """A file's statistics, laid out as the policy observes.

    Attributes:
        space: That of the raw observations.
        frames: If frames were stacked afterwards: the frame, from 0 for the oldest, of each flattened entry.
        is_confirmed: Whether they turn a raw observation into the one that the policy saw last.
    """

    space: Space
    parts: dict[Key, Part] = field(default_factory=dict)
    epsilon: float = 0.0
    count: float = 0.0
    frames: NDArray[np.int64] | None = None
    is_confirmed: bool = False


def read_vecnormalize(path: paths.Path, max_bytes: int) -> VecNormalize:
    with opened(path, max_bytes) as snapshot:
        root = snapshot.root
        name = str(root.function) if isinstance(root, Call) and root.name else type(root).__name__
        if not re.fullmatch(r"stable_baselines3\.[\w.]+\.VecNormalize", name):
            raise Unreadable(
                f"vecnormalize holds a {show(name)}, not stable-baselines3's own VecNormalize"
            )
        stored = snapshot.plain(root)
        try:
            return _content(stored)
        except Unreadable:
            raise
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
            raise Unreadable("it is damaged: its statistics are incomplete") from error


def _content(stored: Any) -> VecNormalize:
    if not stored.norm_obs:
        return VecNormalize({}, 0.0, 0.0, {}, {}, stored.get("action_space"))
    moments = stored.obs_rms if type(stored.obs_rms) is dict else {None: stored.obs_rms}
    if None not in moments and stored.get("norm_obs_keys") is not None:
        moments = {key: moments[key] for key in stored.norm_obs_keys}
    parts = {key: _part(key, x, stored.clip_obs) for key, x in moments.items()}
    epsilon = float(stored.epsilon)
    count = min((float(x.count) for x in moments.values()), default=0)
    if not (0 <= epsilon < 1e30 and 0 <= count < 1e30):
        raise ValueError
    spaces = stored.observation_space.get("spaces", {None: stored.observation_space})
    bounds = {key: _floats([x.low, x.high]) for key, x in spaces.items() if "low" in x}
    last_raw = arrays_of(stored.get("old_obs"))
    return VecNormalize(parts, epsilon, count, bounds, last_raw, stored.get("action_space"))


def _floats(arrays: list[Any]) -> Floats:
    return np.stack(arrays).astype(np.float64, casting="same_kind")


def _part(key: Key, moments: Any, clip_obs: Any) -> Part:
    mean, variance = _floats([moments.mean, moments.var])
    if not (np.abs([mean, variance]) < 1e38).all() or (variance < 0).any():
        raise Unreadable(
            f"its statistics of {_named(key)} are not finite, or have a negative variance"
        )
    if not isinstance(clip_obs, int | float | np.number | np.ndarray):
        raise TypeError
    [clip] = np.broadcast_to(clip_obs, (1, *mean.shape)).astype(np.float64, casting="same_kind")
    if not (clip >= 0).all():
        raise ValueError
    return Part(np.asarray(mean), np.asarray(variance), np.where(clip < 1e30, clip, np.inf))


def _named(key: Key) -> str:
    return "the whole observation" if key is None else f"the part {show(key)}"


@dataclass
class Wrapping:
    """What became of a frame after `VecNormalize`: `VecFrameStack`, and then maybe `VecTransposeImage`."""

    frames: int
    axis: int
    is_transposed: bool

    def joined(self, frames: list[Any]) -> Any:
        stack = frames[0] if self.frames == 1 else np.concatenate(frames, self.axis)
        return np.moveaxis(stack, -1, 0) if self.is_transposed else stack

    def repeated(self, frame: Any) -> Any:
        return self.joined([frame] * self.frames)

    def frame_numbers(self, shape: tuple[int, ...]) -> Any:
        return self.joined([np.full(shape, i) for i in range(self.frames)])


def _wrappings(frame: tuple[int, ...], space: Box) -> list[Wrapping]:
    """Those that make the space's shape of a frame's. Only a cube has several; the plainest comes first."""
    frames, rest = divmod(space.flat_dim, max(int(np.prod(frame)), 1))
    if rest or not frames or 0 in frame or len(frame) != len(space.shape):
        return []
    axes = (-1, 0) if frames > 1 and len(frame) > 1 else (-1,)
    orders = (False, True) if len(frame) == 3 else (False,)
    tried = [Wrapping(frames, axis, is_transposed) for is_transposed in orders for axis in axes]
    return [x for x in tried if x.repeated(np.zeros(frame, bool)).shape == space.shape]


def statistics_for(file: VecNormalize, saved: Saved, observed: Space) -> Statistics:
    """The file's statistics for a policy that saw `observed`. It raises `Misfit` if they are another model's."""
    _require_same_actions(file, saved)
    if isinstance(observed, Box) and file.parts.keys() >= set(GOAL_KEYS):
        return _with_goal(file, observed)
    spaces = parts_of(observed)
    wrappings = {key: _wrapping(file, saved, key, spaces.get(key)) for key in file.parts}
    statistics = Statistics(observed, epsilon=file.epsilon, count=file.count)
    for key, wrapping in wrappings.items():
        part = file.parts[key]
        statistics.parts[key] = Part(*map(wrapping.repeated, (part.mean, part.variance, part.clip)))
    if any(wrapping.frames > 1 for wrapping in wrappings.values()):
        statistics.frames = _frame_numbers(file, spaces, wrappings)
    confirmations = [_reproduces(file, saved, key, wrapping) for key, wrapping in wrappings.items()]
    statistics.is_confirmed = bool(confirmations) and all(confirmations)
    if statistics.parts:
        raw = {key: _raw_space(space, statistics.parts.get(key)) for key, space in spaces.items()}
        statistics.space = from_parts(raw)
    return statistics


def _require_same_actions(file: VecNormalize, saved: Saved) -> None:
    """Bounds may differ, since a wrapper outside `VecNormalize` can rescale actions."""
    if file.action_space is None:
        return
    theirs = saved.spaces.convert(file.action_space, "action_space")
    ours = saved.space("action_space")
    if type(theirs) is not type(ours) or theirs.flat_dim != ours.flat_dim:
        raise Misfit(
            f"it is another model's: it was saved with another action space, {theirs!r}, than {ours!r}"
        )


def _wrapping(file: VecNormalize, saved: Saved, key: Key, space: Space | None) -> Wrapping:
    if not isinstance(space, Box):
        raise Misfit(
            f"it is another model's: it normalizes {_named(key)}, which is no Box of the policy's"
        )
    shape = file.parts[key].mean.shape
    possible = [
        x
        for x in _wrappings(shape, space)
        if x.frames == 1 or _was_stacked(file, saved, key, space)
    ]
    if not possible:
        raise Misfit(
            f"it is another model's: its statistics of {_named(key)} have shape {shape}, but the policy observes "
            f"{space.shape}, which is no stack of those"
        )
    if possible[0].frames > 1 and space.dtype.kind != "f":
        raise Unreadable(
            f"VecFrameStack cut its normalized frames to {space.dtype}, which no layer here does; pass "
            "vecnormalize=False (--no-vecnormalize), and keep both wrappers around the environment"
        )
    return next((x for x in possible if _reproduces(file, saved, key, x)), possible[0])


def _was_stacked(file: VecNormalize, saved: Saved, key: Key, space: Box) -> bool:
    """Whether more than the sizes says so: a stack has its frames' bounds, and the raw observation was one frame."""
    if key in saved.last_raw and saved.last_raw[key].shape[1:] != file.parts[key].mean.shape:
        return False
    return key in file.bounds and np.array_equal(
        np.unique(file.bounds[key]), np.unique(space.bounds)
    )


def _reproduces(file: VecNormalize, saved: Saved, key: Key, wrapping: Wrapping) -> bool:
    """Whether a raw observation from either file, normalized, is the newest frame that the policy saw."""
    part = file.parts[key]
    is_newest = wrapping.frame_numbers(part.mean.shape) == wrapping.frames - 1
    seen = saved.last_seen.get(key)
    if seen is None or seen.shape[1:] != is_newest.shape or not seen.size:
        return False
    for raw in (file.last_raw.get(key), saved.last_raw.get(key)):
        if raw is None or raw.shape[1:] != part.mean.shape or not raw.size:
            continue
        frame = np.clip(
            (raw[0] - part.mean) / np.sqrt(part.variance + file.epsilon), -part.clip, part.clip
        )
        # The statistics may have moved by a few steps between the two saves.
        if np.allclose(wrapping.repeated(frame)[is_newest], seen[0][is_newest], atol=0.05):
            return True
    return False


def _frame_numbers(file: VecNormalize, spaces: dict[Key, Space], known: dict[Key, Wrapping]) -> Any:
    """Of the whole flattened observation, since `VecFrameStack` also stacks the parts that are not normalized."""
    numbers = []
    counts = set()
    for key, space in spaces.items():
        frame = file.bounds[key].shape[1:] if key in file.bounds else (0,)
        possible = _wrappings(frame, space) if isinstance(space, Box) else []
        if not possible:
            raise Misfit(
                f"it is another model's: {_named(key)} is no stack of its frames, as the others are"
            )
        wrapping = known[key] if key in known else possible[0]
        counts.add(wrapping.frames)
        numbers.append(wrapping.frame_numbers(frame).ravel())
    if len(counts) > 1:
        raise Misfit(
            "it is another model's: the policy's parts would be stacks of different lengths"
        )
    return np.concatenate(numbers)


def _raw_space(space: Space, part: Part | None) -> Space:
    """`VecNormalize` gives an image the bounds ±clip, but the imported models take its pixels."""
    if (
        part is None
        or not isinstance(space, Box)
        or len(space.shape) != 3
        or isinstance(space, Image)
    ):
        return space
    if (
        not np.allclose(space.bounds, [-part.clip, part.clip])
        or part.mean.min() < 0
        or part.mean.max() > 255
    ):
        return space
    is_channels_first = np.argmin(space.shape) == 0
    return (Image if is_channels_first else Box)(0, 255, space.shape, "uint8")


def _with_goal(file: VecNormalize, observed: Box) -> Statistics:
    """Before 1.1, HER normalized the Dict of a goal environment, and then joined two of its parts."""
    parts = [file.parts[key] for key in GOAL_KEYS]
    if any(x.mean.ndim != 1 for x in parts) or (sum(x.mean.size for x in parts),) != observed.shape:
        raise Misfit(
            f"it is another model's: its observation and goal do not add up to {observed.shape}"
        )
    joined = Part(
        np.concatenate([x.mean for x in parts]),
        np.concatenate([x.variance for x in parts]),
        np.concatenate([x.clip for x in parts]),
    )
    space = GoalBox(observed.low, observed.high, observed.shape, observed.dtype)
    return Statistics(space, {None: joined}, file.epsilon, file.count)
