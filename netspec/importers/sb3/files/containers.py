"""Tells which kind of stable-baselines3 (SB3) file a path holds, and passes it to its reader.

`model.save` writes a zip, and `policy.save` a PyTorch file, which is usually a zip too. `Members`
are the files in a zip, or in the folder that it was unpacked to.
"""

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
    """Adds ".zip" to `path` if the model is found only under that name, as SB3's `load` does."""
    is_model = os.path.isfile(path) or os.path.isfile(os.path.join(path, "data"))
    if not is_model and os.path.isfile(f"{path}.zip"):
        return f"{path}.zip"
    return path


def read_saved(path: str, max_bytes: int) -> Saved:
    """Reads the file of `model.save` or `policy.save`, or the folder that it was unpacked to."""
    with opened_members(path, max_bytes) as members:
        if members is not None:
            return _read_members(_without_outer_zip(members, max_bytes), max_bytes)

    # It is not a zip, so it can only be from `policy.save`, in PyTorch's legacy format.
    reader = TorchReader(max_bytes)
    try:
        with open(path, "rb") as file:
            content = reader.read_file(file)
    except Unreadable as error:
        problem = f"it is not a zip, as stable-baselines3's `model.save` writes, and {error}"
        raise Unreadable(problem) from error
    return read_policy_file(content, reader.module_names)


def _without_outer_zip(members: Members, max_bytes: int) -> Members:
    """Opens the inner zip if it is the only member, as in some downloads; else gives `members`."""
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
    """Reads a model or a policy from its members. For anything else, the error says what it is."""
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
