"""Reads the pickle that stable-baselines3's `VecNormalize.save` writes.

A *part* is one entry of a Dict observation. Any other observation is one part, with the key None.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import show
from netspec.importers.guards import Unreadable, refusing_damage, unnested
from netspec.importers.pickles.records import Call, Record
from netspec.importers.pickles.snapshot import opened_snapshot
from netspec.importers.pickles.stand_in import StandIn
from netspec.importers.sb3.parts import ArraysByPart, PartKey, arrays_by_part, describe_part
from netspec.importers.sb3.spaces import SpaceReader
from netspec.importers.sb3.vecnormalize.statistics import Moments
from netspec.spaces import Space

_STOCK_CLASS = re.compile(r"stable_baselines3\.[\w.]+\.VecNormalize")
_LARGEST_FLOAT32 = 1e38
_AS_GOOD_AS_INFINITE = 1e30


@dataclass
class VecNormalizeFile:
    """The content of a file. It describes what the wrapper saw, which later wrappers may change.

    Attributes:
        action_space: The environment's action space, if it was stored.
        parts: The moments of each normalized part. It is empty if only rewards were normalized.
        bounds: `[low, high]` for each Box part of the wrapper's observation space.
        last_raw: The observations that it was given last, as `[environments, ...]`.
    """

    path: str
    action_space: Space | None = None
    parts: dict[PartKey, Moments] = field(default_factory=dict)
    epsilon: float = 0.0
    count: float = 0.0
    bounds: ArraysByPart = field(default_factory=dict)
    last_raw: ArraysByPart = field(default_factory=dict)


def read_vecnormalize(path: str, max_bytes: int) -> VecNormalizeFile:
    """Reads a file, or raises a `LoadError` that names it."""
    with opened_snapshot(path, max_bytes) as snapshot:
        _require_stock_class(snapshot.root)
        stored = snapshot.to_plain(snapshot.root)
        with refusing_damage("it is damaged: its statistics are incomplete"):
            file = _read_statistics(path, stored) if stored.norm_obs else VecNormalizeFile(path)
        if stored.get("action_space") is not None:
            file.action_space = SpaceReader(max_bytes).read(stored.action_space, "action_space")
    return file


def _require_stock_class(root: Record) -> None:
    """Refuses anything except SB3's `VecNormalize`. Even a subclass may normalize differently."""
    name = str(root.function) if isinstance(root, Call) and root.name else type(root).__name__
    if not _STOCK_CLASS.fullmatch(name):
        raise Unreadable(
            f"vecnormalize holds a {show(name)}, not stable-baselines3's own VecNormalize"
        )


def _read_statistics(path: str, stored: StandIn) -> VecNormalizeFile:
    """Reads a wrapper that normalizes observations. Damage raises any of `DAMAGE_ERRORS`."""
    running = _running_statistics(stored)
    parts = {key: _read_moments(key, part, stored.clip_obs) for key, part in running.items()}
    epsilon = float(stored.epsilon)
    count = min((float(part.count) for part in running.values()), default=0)
    if not (0 <= epsilon < _AS_GOOD_AS_INFINITE and 0 <= count < _AS_GOOD_AS_INFINITE):
        raise ValueError
    spaces = stored.observation_space.get("spaces", {None: stored.observation_space})
    bounds = {key: _stacked(box.low, box.high) for key, box in spaces.items() if "low" in box}
    return VecNormalizeFile(
        path,
        parts=parts,
        epsilon=epsilon,
        count=count,
        bounds=bounds,
        last_raw=arrays_by_part(stored.get("old_obs")),
    )


def _running_statistics(stored: StandIn) -> dict[PartKey, Any]:
    """The stored `RunningMeanStd` of each part that the wrapper normalizes."""
    running = stored.obs_rms if type(stored.obs_rms) is dict else {None: stored.obs_rms}
    is_one_part = None in running
    if is_one_part or stored.get("norm_obs_keys") is None:
        return running
    return {key: running[key] for key in stored.norm_obs_keys}


def _read_moments(key: PartKey, running: StandIn, clip_obs: Any) -> Moments:
    """The moments in a `RunningMeanStd`. `clip_obs` is a number, or broadcasts to their shape.

    `read_vecnormalize` reports a bare `TypeError` or `ValueError` from here as a damaged file.
    """
    mean, variance = _stacked(running.mean, running.var)
    is_finite = (np.abs([mean, variance]) < _LARGEST_FLOAT32).all()
    if not is_finite or (variance < 0).any():
        raise Unreadable(
            f"its statistics of {describe_part(key)} are not finite, or have a negative variance"
        )
    if not isinstance(clip_obs, int | float | np.number | np.ndarray):
        raise TypeError
    batch_of_clips = np.broadcast_to(clip_obs, (1, *mean.shape))  # SB3 clips a batch by it
    [clip] = batch_of_clips.astype(np.float64, casting="same_kind")
    if not (clip >= 0).all():
        raise ValueError
    clip = np.where(clip < _AS_GOOD_AS_INFINITE, clip, np.inf)
    return Moments(np.asarray(mean), np.asarray(variance), clip)


def _stacked(first: Any, second: Any) -> NDArray[np.float64]:
    """Two stored arrays as one. It raises unless they are real numbers of the same shape."""
    return np.stack([unnested(first), unnested(second)]).astype(np.float64, casting="same_kind")
