"""Decides which `VecNormalize` file belongs to a saved model.

A model does not record the path of its file. A file is taken if it is named after the model, or
lies where a known tool puts it. A file that merely lies nearby is taken if it is *confirmed*, which
means that it reproduces the model's last normalized observation, or if the model is alone in its
folder. In any doubt the import raises, since a policy with the wrong statistics fails silently.
"""

import contextlib
import enum
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from netspec.core.errors import printable
from netspec.importers.guards import Unreadable, reading
from netspec.importers.sb3.parts import parts_of
from netspec.importers.sb3.saved import Saved
from netspec.importers.sb3.spaces import PolicySpaces
from netspec.importers.sb3.vecnormalize import places
from netspec.importers.sb3.vecnormalize.file import read_vecnormalize
from netspec.importers.sb3.vecnormalize.matching import Misfit, match_statistics
from netspec.importers.sb3.vecnormalize.statistics import Statistics
from netspec.spaces import Box, Space

_WAYS_OUT = (
    "pass the file as vecnormalize (--vecnormalize); or vecnormalize=False (--no-vecnormalize) if "
    "its observations were not normalized, or if you keep the wrapper around the environment"
)


class _Training(enum.Enum):
    """What a saved model itself shows of whether it was trained under `VecNormalize`."""

    WRAPPED = enum.auto()
    NOT_WRAPPED = enum.auto()
    UNCLEAR = enum.auto()  # it has last observations, which could have come about either way
    UNRECORDED = enum.auto()  # it has no last observations


def statistics_from_file(
    path: str, saved: Saved, spaces: PolicySpaces, max_bytes: int
) -> Statistics:
    """The statistics in a file that is known to be the model's. Any error names that file."""
    file = read_vecnormalize(path, max_bytes)
    with reading(path):
        return match_statistics(file, saved, spaces)


def find_statistics(
    model_path: str, saved: Saved, spaces: PolicySpaces, max_bytes: int
) -> Statistics:
    """The statistics in the model's own file, or empty ones if it has no file and needs none."""
    model = Path(os.path.abspath(model_path))
    training = _training_of(saved, spaces.seen)

    link_target = Path(os.path.realpath(model))
    named = places.files_named_after(model) or places.files_named_after(link_target)
    if len(named) > 1:
        raise _doubt_error(f"several VecNormalize files could be its own, {_listed(named)}")
    if named:
        statistics = statistics_from_file(str(named[0]), saved, spaces, max_bytes)
        if training is _Training.NOT_WRAPPED and not statistics.is_confirmed:
            raise _doubt_error(
                f"it was trained without VecNormalize, yet {_listed(named)} lies beside it"
            )
        return statistics

    fitting = []
    for path in places.files_near(model):
        file = read_vecnormalize(str(path), max_bytes)
        with contextlib.suppress(Misfit):
            fitting.append(match_statistics(file, saved, spaces))
    return _choose_among_unnamed(fitting, model, training) or Statistics(spaces.seen)


def _choose_among_unnamed(
    fitting: list[Statistics], model: Path, training: _Training
) -> Statistics | None:
    """Picks the model's statistics from those of the nearby files that fit its spaces.

    It returns None if the model needs none, and raises if that cannot be decided.
    """
    for statistics in fitting:
        if statistics.is_confirmed:
            return statistics
    if training is _Training.NOT_WRAPPED:
        return None
    if training is _Training.WRAPPED:
        if not fitting:
            raise _doubt_error(
                "it was trained under VecNormalize, and no file of that lies beside it"
            )
    else:
        # A file that normalized only rewards changes nothing, whoever's it is.
        fitting = [statistics for statistics in fitting if statistics.parts]
        if not fitting:
            return None

    is_only_pair = len(fitting) == 1 and places.is_only_model_in_folder(model)
    if is_only_pair and training is not _Training.UNCLEAR:
        return fitting[0]
    files = _listed([statistics.path for statistics in fitting])
    raise _doubt_error(f"nothing says whether the statistics in {files} are its own")


def _training_of(saved: Saved, seen: Space) -> _Training:
    """Tells from a model's last observations whether it was trained under `VecNormalize`."""
    # On-policy algorithms keep `last_raw` only under `VecNormalize`. It outlasts `load` and
    # `set_env`, which discard `last_seen`.
    if saved.last_raw and not saved.is_off_policy:
        return _Training.WRAPPED
    if not saved.last_seen:
        return _Training.UNRECORDED
    if not saved.is_off_policy:  # before 1.4, `set_env` overlooked the wrapper
        return _Training.NOT_WRAPPED if saved.release >= (1, 4) else _Training.UNCLEAR

    # Off-policy algorithms always keep `last_raw`. Without the wrapper, it is the observation
    # before `last_seen`, so the two have the same dtype and bounds.
    spaces = parts_of(seen)
    for key in saved.last_seen.keys() & saved.last_raw.keys():
        last_seen = saved.last_seen[key]
        last_raw = saved.last_raw[key]
        space = spaces.get(key)
        left_bounds = _is_within(last_raw, space) and not _is_within(last_seen, space)
        if left_bounds or last_seen.dtype != last_raw.dtype:
            return _Training.WRAPPED
    return _Training.UNCLEAR


def _is_within(batch: NDArray[Any], space: Space | None) -> bool:
    """Whether a batch is in `space`'s bounds, up to rounding; True if they cannot be compared."""
    if not isinstance(space, Box) or batch.shape[1:] != space.shape:
        return True
    return bool(((batch >= space.low - 1e-3) & (batch <= space.high + 1e-3)).all())


def _doubt_error(problem: str) -> Unreadable:
    return Unreadable(f"{problem}; {_WAYS_OUT}")


def _listed(paths: Sequence[object]) -> str:
    """The first few paths, for a message."""
    return " and ".join(printable(str(path)) for path in paths[:3])
