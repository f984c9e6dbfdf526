"""`read_state_dict`: the content of a PyTorch file, or of the one in a stable-baselines3 zip."""

import io
from typing import Any

from netspec.core.errors import at, show
from netspec.core.kinds import SIZE
from netspec.importers.archives import Members, opened_members
from netspec.importers.guards import Unreadable, reading
from netspec.importers.pytorch.reader import TorchReader
from netspec.specs import limits
from netspec.support import paths

SB3_POLICY = "policy.pth"
"""The member of a stable-baselines3 zip that holds the policy's state dict."""


def read_state_dict(path: paths.Path, *, max_bytes: int = limits.SNAPSHOT_BYTES) -> Any:
    """What `torch.save` wrote, with a NumPy array for each tensor.

    It needs no PyTorch, and runs nothing in the file. Each array owns its memory, and has the
    tensor's dtype; bfloat16 becomes float32. Any object that is not plain data becomes a
    `legacy.StandIn`. From a stable-baselines3 zip, it reads the policy's state dict. `path` may be
    the folder that either kind of file was unpacked to.
    """
    with at("max_bytes"):
        max_bytes = SIZE.convert(max_bytes)
    name = paths.to_path(path)
    with reading(path), opened_members(name, max_bytes) as members:
        if members is None:  # neither a zip nor a folder, so PyTorch's legacy format
            with open(name, "rb") as file:
                return TorchReader(max_bytes).read_file(file)
        sb3_model = find_sb3_model(members)
        if sb3_model is not None:
            return read_sb3_policy(sb3_model, max_bytes)
        return TorchReader(max_bytes).read_members(members)


def find_sb3_model(members: Members) -> Members | None:
    """The files that stable-baselines3's `model.save` wrote, or None if `members` has no model.

    A model is a folder with a file called "data". If the top folder is one, subfolders are not
    searched. Otherwise a single subfolder may be the model, as after unpacking and zipping again.
    """
    if "data" in members.names:
        return members
    folders = members.folders_with("data")
    if not folders:
        return None
    if len(folders) > 1:
        raise Unreadable(
            f"it holds several models, in the folders {show(folders)}; give one of those, unpacked"
        )
    return members.inside(folders[0])


def read_sb3_policy(model: Members, max_bytes: int) -> Any:
    """The policy's state dict, from the members that `find_sb3_model` gave."""
    unpacked = model.inside(f"{SB3_POLICY}/")  # it is a zip too, and some tools unpack those
    if not unpacked.names and SB3_POLICY not in model.names:
        raise Unreadable(
            f"it lacks {SB3_POLICY}, where stable-baselines3's `model.save` writes the tensors"
        )
    reader = TorchReader(max_bytes)
    try:
        if unpacked.names:
            return reader.read_members(unpacked)
        return reader.read_file(io.BytesIO(model.read(SB3_POLICY)))
    except Unreadable as error:
        raise Unreadable(f"{SB3_POLICY}: {error}") from error
