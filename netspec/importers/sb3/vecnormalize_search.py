"""Which `VecNormalize` file belongs to a saved model.

No model names its file. A file is taken if its place says that it is this model's. If it merely lies in the same
folder, the model's last observations must bear that out, or the model must be alone there. Any doubt is refused.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from netspec.core.errors import printable
from netspec.importers.pickles.streams import Unreadable, reading
from netspec.importers.sb3.saved import Saved
from netspec.importers.sb3.spaces import parts_of
from netspec.importers.sb3.vecnormalize import Misfit, Statistics, read_vecnormalize, statistics_for
from netspec.spaces import Box, Space

_WORD = r"(?i:vec_?norm(alize)?)"
_CHOICES = (
    "pass the file as vecnormalize (--vecnormalize); or vecnormalize=False (--no-vecnormalize) if its observations "
    "were not normalized, or if you keep the wrapper around the environment"
)


@dataclass
class Found:
    """The statistics, and their file if there is one."""

    statistics: Statistics
    path: str | None = None


def from_file(path: str, saved: Saved, observed: Space, max_bytes: int) -> Found:
    file = read_vecnormalize(path, max_bytes)
    with reading(path):
        return Found(statistics_for(file, saved, observed), path)


def search(model_path: str, saved: Saved, observed: Space, max_bytes: int) -> Found:
    model = Path(os.path.abspath(model_path))
    was_normalized = _was_normalized(saved, observed)
    if named := _named_after(model) or _named_after(Path(os.path.realpath(model))):
        found = from_file(str(_only(named)), saved, observed, max_bytes)
        if was_normalized is False and not found.statistics.is_confirmed:
            raise Unreadable(
                f"it was trained without VecNormalize, yet {_shown(named)} lies beside it; {_CHOICES}"
            )
        return found
    fitting = _fitting(_unnamed_near(model), saved, observed, max_bytes)
    if confirmed := [x for x in fitting if x.statistics.is_confirmed]:
        return confirmed[0]
    if not was_normalized:  # a file that normalized only rewards changes nothing, whoever's it is
        fitting = [x for x in fitting if x.statistics.parts]
    if fitting and was_normalized is not False:
        is_expected = was_normalized or not saved.last_seen
        if len(fitting) == 1 and is_expected and _is_alone(model):
            return fitting[0]
        files = _shown([Path(str(x.path)) for x in fitting])
        raise Unreadable(f"nothing says whether the statistics in {files} are its own; {_CHOICES}")
    if was_normalized:
        raise Unreadable(
            f"it was trained under VecNormalize, and no file of that lies beside it; {_CHOICES}"
        )
    return Found(Statistics(observed))


def _was_normalized(saved: Saved, observed: Space) -> bool | None:
    """Whether it was trained under `VecNormalize`; None if its last observations do not tell."""
    # On-policy algorithms keep a raw observation only for `VecNormalize`. It outlasts `load` and
    # `set_env`, which discard the other.
    if saved.last_raw and not saved.is_off_policy:
        return True
    if not saved.last_seen:
        return None
    if not saved.is_off_policy:
        return (
            False if saved.release >= (1, 4) else None
        )  # earlier, `set_env` overlooked the wrapper
    # The others always keep one. Without the wrapper, it is the observation before the last: of the same kind.
    spaces = parts_of(observed)
    for key in saved.last_seen.keys() & saved.last_raw.keys():
        seen = saved.last_seen[key]
        raw = saved.last_raw[key]
        if seen.dtype != raw.dtype or (
            _is_within(raw, spaces.get(key)) and not _is_within(seen, spaces.get(key))
        ):
            return True
    return None


def _is_within(rows: np.ndarray, space: Space | None) -> bool:
    """Up to a rounding error. What cannot be compared with bounds counts as within."""
    if not isinstance(space, Box) or rows.shape[1:] != space.shape:
        return True
    return bool(((rows >= space.low - 1e-3) & (rows <= space.high + 1e-3)).all())


def _stem(model: Path) -> str:
    return re.sub(r"(?i)\.(zip|pt|pth|pkl)$", "", model.name)


def _files(folder: Path, pattern: str) -> list[Path]:
    return [
        path
        for path in _entries(folder)
        if re.fullmatch(pattern, path.name) and os.path.isfile(path)
    ]


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:  # no folder, or one that may not be listed
        return []


def _named_after(model: Path) -> list[Path]:
    """The files whose place says that they are this model's, from the most telling kind of place that has any."""
    folder = model.parent
    stem = _stem(model)
    own = re.escape(stem)
    patterns = [rf"{own}[-_.]{_WORD}\.pkl", rf"{_WORD}[-_.]{own}\.pkl"]
    if checkpoint := re.fullmatch(r"(.*)_(\d+_steps)", stem):  # `CheckpointCallback`
        patterns.append(rf"{re.escape(checkpoint[1])}_{_WORD}_{checkpoint[2]}\.pkl")
    if found := _files(folder, "|".join(patterns)) or _files(folder / stem, rf"{_WORD}\.pkl"):
        return found
    # The RL Zoo keeps one file for all the models of a run, with the run's settings: in a folder that has the
    # environment's name, or on a model hub beside the model.
    environment = re.sub(r"_\d+(_[-0-9a-f]+)?$", "", folder.name)
    homes = [x for x in _entries(folder) if x.name == environment or _is_zoo_home(x, stem)]
    if _has_zoo_settings(folder):
        homes.append(folder)
    return [path for home in homes for path in _files(home, rf"{_WORD}\.pkl")]


def _has_zoo_settings(folder: Path) -> bool:
    return os.path.isfile(folder / "config.yml") and os.path.isfile(folder / "args.yml")


def _is_zoo_home(folder: Path, stem: str) -> bool:
    """In a run whose folder was renamed."""
    return _is_from_callback(stem) and (
        _has_zoo_settings(folder) or os.path.isfile(f"{folder}.zip")
    )


def _is_from_callback(stem: str) -> bool:
    return bool(re.fullmatch(r"best_model|rl_model_\d+_steps", stem))


def _unnamed_near(model: Path) -> list[Path]:
    folders = [model.parent]
    if _is_from_callback(_stem(model)):
        folders += _entries(model.parent)
    return [path for folder in folders for path in _files(folder, rf"{_WORD}\.pkl")]


def _is_alone(model: Path) -> bool:
    return all(_stem(other) == _stem(model) for other in _files(model.parent, r"(?i).*\.zip"))


def _fitting(files: list[Path], saved: Saved, observed: Space, max_bytes: int) -> list[Found]:
    fitting = []
    for path in files:
        file = read_vecnormalize(path, max_bytes)
        try:
            fitting.append(Found(statistics_for(file, saved, observed), str(path)))
        except Misfit:
            continue
    return fitting


def _only(files: list[Path]) -> Path:
    if len(files) > 1:
        raise Unreadable(
            f"several VecNormalize files could be its own, {_shown(files)}; {_CHOICES}"
        )
    return files[0]


def _shown(files: list[Path]) -> str:
    return " and ".join(printable(str(path)) for path in files[:3])
