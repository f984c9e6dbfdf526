"""Tells which kind of file a path holds, and passes it to the reader of that kind."""

import io
import os

from netspec.core.errors import show
from netspec.importers.archives import Members, members_of_zip, opened_members
from netspec.importers.guards import Budget, Unreadable
from netspec.importers.pytorch.reader import TorchReader
from netspec.importers.pytorch.state_dicts import SB3_POLICY, find_sb3_model
from netspec.importers.sb3.files.model_zip import read_model_zip
from netspec.importers.sb3.files.policy_file import read_policy_file
from netspec.importers.sb3.saved import Saved
from netspec.io.container import looks_like_zip


def locate(path: str) -> str:
    """`path`, or `path.zip` if only that is a model: SB3's own `load` takes it so."""
    is_model = os.path.isfile(path) or os.path.isfile(os.path.join(path, "data"))
    if not is_model and os.path.isfile(f"{path}.zip"):
        return f"{path}.zip"
    return path


def read_saved(path: str, max_bytes: int) -> Saved:
    """Reads the file of `model.save` or `policy.save`, or the folder that it was unpacked to."""
    with opened_members(path, max_bytes) as members:
        if members is not None:
            return _read_members(_without_outer_zip(members, max_bytes), max_bytes)

    reader = TorchReader(max_bytes)  # only `policy.save` in PyTorch's legacy format is no zip
    try:
        with open(path, "rb") as file:
            content = reader.read_file(file)
    except Unreadable as error:
        problem = f"it is not a zip, as stable-baselines3's `model.save` writes, and {error}"
        raise Unreadable(problem) from error
    return read_policy_file(content, reader.module_names)


def _without_outer_zip(members: Members, max_bytes: int) -> Members:
    """The members of the inner zip, if a download service put that, alone, into another."""
    if len(members.names) != 1:
        return members
    [name] = members.names
    if not name.endswith(".zip"):
        return members
    content = members.read(name)
    if not looks_like_zip(content):
        return members
    return members_of_zip(io.BytesIO(content), Budget(max_bytes, "bytes"))


def _read_members(members: Members, max_bytes: int) -> Saved:
    """Reads either kind of file by its members, or says what the zip or folder is instead."""
    if "parameter_list" in members.names:
        raise Unreadable(
            "it is from the earlier stable-baselines, on TensorFlow, and not from stable-baselines3"
        )
    model = find_sb3_model(members)
    if model is not None:
        return read_model_zip(model, max_bytes)
    zips = sorted(name for name in members.names if name.endswith(".zip"))
    if zips:
        raise Unreadable(
            f"it is no model itself, but holds {show(zips)}; give one of those, as a file"
        )
    if not members.folders_with("data.pkl"):
        raise Unreadable(
            f"it lacks data and {SB3_POLICY}, which stable-baselines3's `model.save` writes"
        )
    reader = TorchReader(max_bytes)
    content = reader.read_members(members)
    return read_policy_file(content, reader.module_names)
