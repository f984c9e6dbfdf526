"""Where the `VecNormalize` file of a model may lie. This module looks only at names.

    name.zip                      name_vecnormalize.pkl, or name/vecnormalize.pkl
    name_500_steps.zip            name_vecnormalize_500_steps.pkl, from `CheckpointCallback`
    Env-v1_1/any.zip              Env-v1_1/Env-v1/vecnormalize.pkl, in a run of the RL Zoo
    any.zip beside config.yml     vec_normalize.pkl, in such a run on a model hub

A file at one of those paths belongs to that model. A *bare* file, called just `vecnormalize.pkl`,
that merely lies near a model may belong to another.
"""

import os
import re
from pathlib import Path

_WORD = r"(?i:vec_?norm(alize)?)"
_BARE_NAME = rf"{_WORD}\.pkl"


def files_named_after(model: Path) -> list[Path]:
    """The files whose path ties them to this model. The first rule that finds any decides."""
    return (
        _files_with_model_name(model)
        or _files(model.parent / _stem(model), _BARE_NAME)
        or _files_of_zoo_run(model)
    )


def files_near(model: Path) -> list[Path]:
    """The bare files in the model's folder, and in its subfolders if a callback saved the model."""
    folders = [model.parent]
    if _is_from_callback(model):
        folders += _entries(model.parent)
    return _bare_files_in(folders)


def is_only_model_in_folder(model: Path) -> bool:
    """Whether no zip of another name lies beside the model."""
    zips = _files(model.parent, r"(?i).*\.zip")
    return all(_stem(other) == _stem(model) for other in zips)


def _files_with_model_name(model: Path) -> list[Path]:
    """The files beside a model whose name is the model's, joined with the word "vecnormalize"."""
    stem = re.escape(_stem(model))
    patterns = [rf"{stem}[-_.]{_WORD}\.pkl", rf"{_WORD}[-_.]{stem}\.pkl"]
    checkpoint = re.fullmatch(r"(?P<name>.*)_(?P<steps>\d+_steps)", _stem(model))
    if checkpoint:
        patterns.append(rf"{re.escape(checkpoint['name'])}_{_WORD}_{checkpoint['steps']}\.pkl")
    return _files(model.parent, "|".join(patterns))


def _files_of_zoo_run(model: Path) -> list[Path]:
    """The one file that the RL Zoo keeps for all the models of a run, beside the run's settings.

    The settings are in a folder with the environment's name, or on a model hub beside the model.
    """
    run = model.parent
    environment = re.sub(r"_\d+(_[-0-9a-f]+)?$", "", run.name)  # without its number and any UUID
    folders = []
    for entry in _entries(run):
        # A run may have been renamed. The final model, Env-v1.zip, still names the folder Env-v1.
        is_in_renamed_run = _is_from_callback(model) and (
            _has_zoo_settings(entry) or os.path.isfile(f"{entry}.zip")
        )
        if entry.name == environment or is_in_renamed_run:
            folders.append(entry)
    if _has_zoo_settings(run):
        folders.append(run)
    return _bare_files_in(folders)


def _has_zoo_settings(folder: Path) -> bool:
    return os.path.isfile(folder / "config.yml") and os.path.isfile(folder / "args.yml")


def _is_from_callback(model: Path) -> bool:
    """Whether a model has the name that `EvalCallback` or `CheckpointCallback` gives by default."""
    return bool(re.fullmatch(r"best_model|rl_model_\d+_steps", _stem(model)))


def _stem(model: Path) -> str:
    """A model's name without its suffix. `Path.stem` would cut a name such as "lr0.001"."""
    return re.sub(r"(?i)\.(zip|pt|pth|pkl)$", "", model.name)


def _bare_files_in(folders: list[Path]) -> list[Path]:
    """The files in these folders that are called just "vecnormalize.pkl", in any spelling."""
    files = []
    for folder in folders:
        files += _files(folder, _BARE_NAME)
    return files


def _files(folder: Path, pattern: str) -> list[Path]:
    """The regular files in a folder whose whole name matches a regular expression."""
    matches = [path for path in _entries(folder) if re.fullmatch(pattern, path.name)]
    return [path for path in matches if os.path.isfile(path)]


def _entries(folder: Path) -> list[Path]:
    """A folder's files and subfolders, sorted; none if it is not a folder or cannot be listed."""
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []
