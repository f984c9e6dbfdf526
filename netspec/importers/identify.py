"""Tells what kind of file or folder a path holds, by its contents.

`io.file_kinds` goes by the first bytes. This module looks further, at a zip's members and at the
names in a pickle. It only searches for those, and unpickles nothing: the importer checks the rest.
"""

import os
import re

from netspec.importers.archives import Members, opened_members
from netspec.importers.guards import reading
from netspec.importers.pytorch import looks_like_legacy_torch
from netspec.importers.pytorch.state_dicts import SB3_POLICY
from netspec.importers.sb3.files import locate
from netspec.io import file_kinds
from netspec.io.file_kinds import FileKind

_FROM_TORCH = "if you trust it, open it with {}, and give that to netspec.from_torch"

SB3_MODEL = FileKind("a model of stable-baselines3 or SBX")
SB3_POLICY_FILE = FileKind("a policy file of stable-baselines3")
TORCHSCRIPT = FileKind("a TorchScript module", _FROM_TORCH.format("torch.jit.load"))
TORCH_MODULE = FileKind("a whole pickled PyTorch module", _FROM_TORCH.format("torch.load"))
TORCH_PROGRAM = FileKind(
    "a program of torch.export", "convert it with torch.onnx.export, and import that"
)
STATE_DICT = FileKind(
    "a PyTorch state dict or checkpoint, with tensors but no network",
    "load it into its module and give that to netspec.from_torch, "
    "or take its arrays from netspec.read_state_dict",
)
VECNORMALIZE = FileKind(
    "the statistics of stable-baselines3's VecNormalize",
    "import the model, and give this file as --vecnormalize",
)
OWN_PICKLE = FileKind(
    "a pickle of a netspec model", "if you trust it, `netspec build --trust-pickle` converts it"
)
OTHER_ARCHIVE = FileKind(
    "a zip or a folder that is no model itself", "import a model's file from inside it"
)

_PICKLE_BYTES = 1 << 22  # how much is searched, of a file whose pickle has no known end
# The starts of rarer pickles, which could be a text's too, and that of joblib's lzma.
_RARE_PICKLE = re.compile(rb"[(\]]|c[\w.]+\r?\n")
# These kinds are told by a file that is anywhere in the zip or the folder, in this order.
_KIND_BY_MEMBER = {
    "data": SB3_MODEL,
    SB3_POLICY: SB3_MODEL,
    "parameter_list": SB3_MODEL,  # it is from the earlier stable-baselines, as the importer says
    "constants.pkl": TORCHSCRIPT,
    "archive_format": TORCH_PROGRAM,
    "serialized_exported_program.json": TORCH_PROGRAM,
    "model.weights.h5": file_kinds.KERAS,
    "model.weights.npz": file_kinds.KERAS,
    "saved_model.pb": file_kinds.SAVED_MODEL,
}


def identify(path: str, max_bytes: int) -> FileKind:
    """The kind of a file or a folder. A zip that is damaged or too large raises `LoadError`."""
    if locate(path) != path:  # a folder with SB3's zip of that name beside it
        return SB3_MODEL
    with reading(path), opened_members(path, max_bytes) as members:
        if members is not None:
            return _kind_by_members(members, is_folder=os.path.isdir(path))
        with open(path, "rb") as file:
            return _kind_by_start(file.read(_PICKLE_BYTES))


def _kind_by_members(members: Members, is_folder: bool) -> FileKind:
    for name, kind in _KIND_BY_MEMBER.items():
        if members.folders_with(name):
            return kind
    if folders := members.folders_with("data.pkl"):
        return _kind_of_torch_pickle(members.read(f"{folders[0]}data.pkl"))
    if any(name.endswith(".zip") for name in members.names):  # the importer opens or names those
        return SB3_MODEL
    is_npz = members.names and not is_folder and all(x.endswith(".npy") for x in members.names)
    return file_kinds.NUMPY if is_npz else OTHER_ARCHIVE


def _kind_by_start(start: bytes) -> FileKind:
    if looks_like_legacy_torch(start[:32]):
        return _kind_of_torch_pickle(start)
    kind = file_kinds.kind_by_head(start[: file_kinds.HEAD_BYTES])
    if kind is file_kinds.ZIP:  # one with no members
        return OTHER_ARCHIVE
    if kind is file_kinds.UNKNOWN and _RARE_PICKLE.match(start):
        return file_kinds.PICKLE
    # An object's pickle names its class first.
    if kind is file_kinds.PICKLE and b"vec_env.vec_normalize" in start[:100]:
        return VECNORMALIZE
    if kind is file_kinds.PICKLE and b"netspec." in start[:100]:
        return OWN_PICKLE
    return kind


def _kind_of_torch_pickle(pickled: bytes) -> FileKind:
    if file_kinds.looks_like_rsl_rl(pickled):
        return file_kinds.RSL_RL
    if b"observation_space" in pickled and b"\x0a\0\0\0state_dict" in pickled:
        return SB3_POLICY_FILE
    return TORCH_MODULE if b"_forward_hooks" in pickled else STATE_DICT
