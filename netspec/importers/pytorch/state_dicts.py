"""What `torch.save` writes, in both its formats."""

import contextlib
import functools
import io
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from netspec.core.errors import at, show
from netspec.core.kinds import SIZE
from netspec.importers.archives import Members, members_of_folder, members_of_zip
from netspec.importers.pickles.machine import PERSISTENT, Call, hashable
from netspec.importers.pickles.records import Reader, entry_count
from netspec.importers.pickles.streams import Budget, Stream, Unreadable, reading
from netspec.io.container import looks_like_zip
from netspec.specs import limits
from netspec.support import paths

POLICY = "policy.pth"

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = {
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Untyped": "uint8",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_DTYPES = {*_STORAGES.values(), "uint16", "uint32", "uint64"}


def read_state_dict(path: paths.Path, *, max_bytes: int = limits.SNAPSHOT_BYTES) -> Any:
    """What `torch.save` wrote, with a NumPy array for each tensor. It needs no PyTorch, and runs nothing in the file.

    Each array owns its memory, and has the tensor's dtype; bfloat16 becomes float32. Any object that is not plain
    data becomes a `legacy.StandIn`. Of a stable-baselines3 zip, it reads the policy's. `path` may be the folder
    that either was unpacked to.
    """
    with at("max_bytes"):
        max_bytes = SIZE.convert(max_bytes)
    with reading(path), opened_members(paths.to_path(path), max_bytes) as members:
        if members is None:
            with open(paths.to_path(path), "rb") as file:
                return TorchFile(max_bytes).read(file)
        model = sb3_members(members)
        return (
            read_policy(model, max_bytes) if model else TorchFile(max_bytes).read_members(members)
        )


def looks_like_legacy_torch(head: bytes) -> bool:
    """By its first bytes: the pickle of a magic number."""
    return _LEGACY_MAGIC.to_bytes(10, "little") in head


@contextlib.contextmanager
def opened_members(path: str, max_bytes: int) -> Iterator[Members | None]:
    """Those of a zip or a folder; None for any other file."""
    budget = Budget(max_bytes, "bytes")
    if os.path.isdir(path):
        yield members_of_folder(path, budget)
        return
    with open(path, "rb") as file:
        yield members_of_zip(file, budget) if looks_like_zip(file.read(4)) else None


def sb3_members(members: Members) -> Members | None:
    """What stable-baselines3's `model.save` wrote, in whichever folder it now lies."""
    found = [members.inside(folder) for folder in members.folders_with("data")]
    if len(found) > 1 and "data" not in members.names:
        folders = show(members.folders_with("data"))
        raise Unreadable(
            f"it holds several models, in the folders {folders}; give one of those, unpacked"
        )
    return found[0] if found else None


def read_policy(members: Members, max_bytes: int) -> Any:
    """The state dict among what stable-baselines3's `model.save` wrote."""
    unpacked = members.inside(
        POLICY + "/"
    )  # it is a zip too, and some tools unpack all the way down
    if not unpacked.names and POLICY not in members.names:
        raise Unreadable(
            f"it lacks {POLICY}, where stable-baselines3's `model.save` writes the tensors"
        )
    try:
        if unpacked.names:
            return TorchFile(max_bytes).read_members(unpacked)
        return TorchFile(max_bytes).read(io.BytesIO(members.read(POLICY)))
    except Unreadable as error:
        raise Unreadable(f"{POLICY}: {error}") from error


class TorchFile(Reader):
    """Reads one file.

    Attributes:
        modules: The names of the modules that its state dicts came from, those without tensors too.
    """

    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self.modules: set[str] = set()
        self._order: Any = "<"
        self._persistent_ids: list[Any] = []

    def _on_build(self, call: Call) -> None:
        if call.function == PERSISTENT:
            self._persistent_ids += call.args
        elif call.name == "OrderedDict" and isinstance(call.state, dict):
            names = getattr(call.state.get("_metadata"), "entries", {})
            self.steps.spend(len(names))
            self.modules.update(name for name in names if isinstance(name, str))

    def read(self, file: BinaryIO) -> Any:
        file.seek(0)
        is_zip = looks_like_zip(file.read(4))
        file.seek(0)
        if is_zip:
            return self.read_members(members_of_zip(file, self.bytes))
        return self.plain(self._from_pickles(file))

    def read_members(self, members: Members) -> Any:
        """Since PyTorch 1.6: a zip of one pickle, and a member for each storage."""
        folders = members.folders_with("data.pkl")
        if len(folders) != 1:
            raise Unreadable("it is a zip or a folder, but not one that torch.save wrote")
        own = members.inside(folders[0])
        if "byteorder" in own.names and own.read("byteorder") == b"big":
            self._order = ">"
        self._storage: Any = functools.cache(lambda key: own.read(f"data/{key}"))
        return self.plain(self.next_pickle(Stream(io.BytesIO(own.read("data.pkl")), self.bytes)))

    def _from_pickles(self, file: BinaryIO) -> Any:
        """Before PyTorch 1.6: five pickles, and then each storage's length and entries."""
        stream = Stream(file, self.bytes)
        if self.next_pickle(stream) != _LEGACY_MAGIC:
            raise Unreadable(
                "it is a pickle, but not one that torch.save wrote; try netspec.legacy.read_snapshot"
            )
        _, _, root, keys = (self.next_pickle(stream) for _ in range(4))
        stored = {}
        try:
            kinds = {hashable(x[2]): x[1] for x in self._persistent_ids if x[0] == "storage"}
            for key in map(hashable, keys):
                count = int.from_bytes(stream.read(8), "little", signed=True)
                stored[key] = stream.read(count * self._dtype(kinds[key]).itemsize)
        except (LookupError, TypeError, AttributeError) as error:
            raise Unreadable("it is damaged: its storages are not those of its tensors") from error
        self._storage = stored.__getitem__
        return root

    def _dtype(self, kind: Any) -> np.dtype[Any]:
        """From the name of a storage's class, or of a dtype."""
        name = _STORAGES.get(kind.name.removesuffix("Storage"), kind.name)
        if name not in _DTYPES:
            raise Unreadable(f"it holds a tensor of {show(str(kind))}, which NumPy does not have")
        return np.dtype("uint16" if name == "bfloat16" else name).newbyteorder(self._order)

    def _call(self, call: Call, level: int) -> Any:
        name = call.name if call.name and call.function.module.partition(".")[0] == "torch" else ""
        if name == "Size" or name.startswith("_rebuild_parameter"):
            return self._plain(call.args[0], level)
        if name.startswith("_rebuild_from_type"):  # a subclass, or a tensor with attributes
            self._roots.append(Call(call.args[0], call.args[2]))
            return self._plain(self._roots[-1], level)
        if name in ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3"):
            kind = call.args[6] if name.endswith("3") else None
            storage, offset, shape, strides = call.args[:4]
            return self._tensor(
                storage, offset, shape, strides, kind, *call.args[7 if kind else 6 :]
            )
        if name.startswith("_rebuild_"):
            raise Unreadable(
                f"it holds a tensor made by {show(name)}; only dense ones with their values can be read"
            )
        return super()._call(call, level)

    def _tensor(
        self, storage: Call, offset: int, shape: Any, strides: Any, kind: Any, flags: Any = None
    ) -> Any:
        """Offsets and strides count entries. `flags` say whether a view is conjugated or negated."""
        _, own_kind, key, _, count, *view = storage.args[0]
        kind, offset = kind or own_kind, offset + (view[0][1] if view and view[0] else 0)
        data, dtype = self._storage(key if isinstance(key, str) else None), self._dtype(kind)
        if (
            storage.function != PERSISTENT
            or len(data) != entry_count((count,)) * self._dtype(own_kind).itemsize
        ):
            raise ValueError
        entry_count((offset, *strides))  # integers, and none negative
        size, is_brain_float = entry_count(shape), "bfloat16" in kind.name.lower()
        self._array_bytes.spend(size * (4 if is_brain_float else dtype.itemsize))
        last = offset + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
        if not size:
            array = np.zeros(shape, dtype)
        elif (last + 1) * dtype.itemsize > len(data):
            raise Unreadable("it is damaged: a tensor reaches beyond its storage")
        else:
            array = np.ndarray(
                shape, dtype, data, offset * dtype.itemsize, [x * dtype.itemsize for x in strides]
            )
        array = array.astype(dtype.newbyteorder("="), order="C")
        if is_brain_float:  # the upper half of a float32
            array = np.left_shift(array, 16, out=np.empty(shape, np.uint32), dtype=np.uint32).view(
                np.float32
            )
        for flag, change in (("conj", np.conjugate), ("neg", np.negative)):
            if flags and flags.get(flag):
                change(array, out=array)
        return array
