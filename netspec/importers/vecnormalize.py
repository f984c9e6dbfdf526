"""The observation statistics that stable-baselines3's `VecNormalize` keeps in a pickle of its own."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from netspec.core import paths
from netspec.core.errors import show
from netspec.importers.machine import Call
from netspec.importers.snapshot import opened
from netspec.importers.streams import Unreadable
from netspec.spaces import Box, Dict, Space
from netspec.spaces.images import Image


@dataclass
class Statistics:
    """The policy sees clip((x - mean) / √(variance + epsilon), ±clip).

    Attributes:
        parts: The flat mean and variance of each part that is normalized. A whole observation has the key None.
        action_space: That of its environment, as it was stored.
    """

    parts: dict[str | None, tuple[Any, Any]]
    epsilon: float = 0.0
    clip: float | None = None
    count: float = 0.0
    action_space: Any = None


def parts_of(space: Space) -> dict[str | None, Space]:
    return dict[Any, Space](space.spaces) if isinstance(space, Dict) else {None: space}


def read_statistics(path: paths.Path, space: Space, max_bytes: int) -> Statistics:
    with opened(path, max_bytes) as snapshot:
        root = snapshot.root
        name = str(root.function) if isinstance(root, Call) and root.name else type(root).__name__
        if not re.fullmatch(r"stable_baselines3\.[\w.]+\.VecNormalize", name):
            raise Unreadable(f"vecnormalize holds a {show(name)}, not stable-baselines3's own VecNormalize")
        stored = snapshot.plain(root)
        try:
            return _statistics(stored, parts_of(space)) if stored.norm_obs else Statistics({})
        except Unreadable:
            raise
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
            raise Unreadable("it is damaged: its statistics are incomplete") from error


def _statistics(stored: Any, spaces: dict[str | None, Space]) -> Statistics:
    moments = stored.obs_rms if type(stored.obs_rms) is dict else {None: stored.obs_rms}
    if None not in moments and stored.get("norm_obs_keys") is not None:
        moments = {key: moments[key] for key in stored.norm_obs_keys}
    parts = {key: _part(key, x.mean, x.var, spaces.get(key)) for key, x in moments.items()}
    epsilon, clip = float(stored.epsilon), float(stored.clip_obs)
    count = min((float(x.count) for x in moments.values()), default=0)
    if not (0 <= epsilon < 1e30 and clip > 0 and 0 <= count < 1e30):
        raise ValueError
    return Statistics(parts, epsilon, clip if clip < 1e30 else None, count, stored.get("action_space"))


def _part(key: str | None, mean: Any, variance: Any, space: Space | None) -> tuple[Any, Any]:
    what = "the whole observation" if key is None else f"the part {show(key)}"
    if not isinstance(space, Box):
        raise Unreadable(f"it is another model's: it normalizes {what}, which is no Box of the policy's")
    pair = np.stack([mean, variance]).astype(np.float64, casting="same_kind")
    if pair.shape[1:] != space.shape and isinstance(space, Image) and space.takes(pair.shape[1:]):
        pair = np.moveaxis(pair, -1, 1)
    if pair.shape[1:] != space.shape:
        raise Unreadable(
            f"its statistics of {what} have shape {pair.shape[1:]}, but the policy observes {space.shape}: it is "
            "another model's, or frames were stacked after it; then leave it out, and normalize each frame yourself"
        )
    if not (np.abs(pair) < 1e38).all() or (pair[1] < 0).any():
        raise Unreadable(f"its statistics of {what} are not finite, or have a negative variance")
    return pair[0].ravel(), pair[1].ravel()


def lying_beside(zip_path: str) -> Path | None:
    """The file where the RL Zoo, its upload to a model hub, or SB3's `CheckpointCallback` would have put it."""
    path = Path(zip_path).absolute()
    stem = glob.escape(path.stem)
    patterns = [
        f"{stem}/vecnormalize.pkl",
        f"{stem}_vecnormalize.pkl",
        re.sub(r"(\d+_steps)?$", r"vecnormalize_\1.pkl", stem, count=1),
        "vec*normalize.pkl",
        glob.escape(re.sub(r"_\d+(_[-0-9a-f]+)?$", "", path.parent.name) or "*") + "/vecnormalize.pkl",
    ]
    if re.fullmatch(r"best_model|rl_model_\d+_steps", stem):
        patterns.append("*/vecnormalize.pkl")
    return next((found for pattern in patterns for found in sorted(path.parent.glob(pattern))), None)
