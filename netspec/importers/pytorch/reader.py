"""Reads a file that `torch.save` wrote, in either of its formats.

A tensor is a view of a flat buffer, its *storage*. The file's pickle refers to each storage by a
persistent id with a key in it, and the storages' bytes lie outside the pickle:

- Since PyTorch 1.6, the file is a zip. The pickle is `data.pkl`, and a storage is `data/KEY`.
- The legacy format has five pickles in a row: a magic number, a version, facts about the machine,
  the content, and the list of the storages' keys. Then come each storage's length and bytes.

The pickle is first read as inert records (see `pickles`), and those are then converted.
"""

import functools
import io
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

from netspec.core.errors import show
from netspec.importers.archives import Members, members_of_zip
from netspec.importers.guards import Unreadable, refusing_damage
from netspec.importers.pickles.reader import Reader
from netspec.importers.pickles.records import PERSISTENT, Call, Record, safe_key
from netspec.importers.pickles.streams import Stream
from netspec.importers.pytorch import tensors
from netspec.io.container import looks_like_zip

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


def looks_like_legacy_torch(head: bytes) -> bool:
    """Whether a file that starts with these bytes is in the format from before PyTorch 1.6."""
    return _LEGACY_MAGIC.to_bytes(10, "little") in head


class _Storages(NamedTuple):
    """The storages of one file. `read(key)` gives the bytes of the storage with that key."""

    read: Callable[[Record], bytes]
    is_big_endian: bool


class TorchReader(Reader):
    """Reads one file of PyTorch's, as plain data with an array for each tensor.

    Attributes:
        module_names: Once the file is read, the names of all modules that its state dicts came
            from. That includes modules without tensors, such as activations.
    """

    _storages: _Storages  # see `_to_plain_with_tensors`

    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self.module_names: set[str] = set()
        self._persistent_ids: list[Record] = []

    def read_file(self, file: BinaryIO) -> Any:
        """The content of an open file, in either format."""
        file.seek(0)
        is_zip = looks_like_zip(file.read(4))
        file.seek(0)
        if is_zip:
            return self.read_members(members_of_zip(file, self.byte_budget))
        return self._read_legacy(Stream(file, self.byte_budget))

    def read_members(self, members: Members) -> Any:
        """The content of a file in the zip format, or of the folder that it was unpacked to."""
        folders = members.folders_with("data.pkl")
        if len(folders) != 1:
            raise Unreadable("it is a zip or a folder, but not one that torch.save wrote")
        archive = members.inside(folders[0])
        storages = _Storages(
            read=functools.cache(lambda key: archive.read(f"data/{key}")),  # tensors may share one
            is_big_endian="byteorder" in archive.names and archive.read("byteorder") == b"big",
        )
        stream = Stream(io.BytesIO(archive.read("data.pkl")), self.byte_budget)
        return self._to_plain_with_tensors(self.next_pickle(stream), storages)

    def _read_legacy(self, stream: Stream) -> Any:
        """The content of a file in the legacy format."""
        if self.next_pickle(stream) != _LEGACY_MAGIC:
            raise Unreadable(
                "it is a pickle, but not one that torch.save wrote; "
                "try netspec.legacy.read_snapshot"
            )
        self.next_pickle(stream)  # the version
        self.next_pickle(stream)  # facts about the machine
        content = self.next_pickle(stream)
        storage_keys = self.next_pickle(stream)
        with refusing_damage("it is damaged: its storages are not those of its tensors"):
            bytes_by_key = self._read_legacy_storages(stream, storage_keys)
        storages = _Storages(read=bytes_by_key.__getitem__, is_big_endian=False)
        return self._to_plain_with_tensors(content, storages)

    def _to_plain_with_tensors(self, content: Record, storages: _Storages) -> Any:
        """Converts `content` to plain data, and takes its tensors' values from `storages`."""
        # `to_plain` calls back into `_convert_call` for each tensor, which reads this attribute.
        self._storages = storages
        return self.to_plain(content)

    def _read_legacy_storages(self, stream: Stream, keys: Record) -> dict[Record, bytes]:
        """The bytes of each storage, by key. They follow the pickles in the order of `keys`."""
        # A stored length counts entries, and only the persistent ids tell an entry's size in bytes.
        storage_types = {}
        for persistent_id in self._persistent_ids:
            if persistent_id[0] == "storage":  # the other kind, "module", holds a class's source
                _tag, storage_type, key = persistent_id[:3]
                storage_types[safe_key(key)] = storage_type
        storages = {}
        for key in map(safe_key, keys):
            length = int.from_bytes(stream.read(8), "little", signed=True)
            storages[key] = stream.read(length * tensors.numpy_dtype(storage_types[key]).itemsize)
        return storages

    def _on_build(self, call: Call) -> None:
        """Notes each storage's persistent id, and the modules in each state dict's `_metadata`."""
        if call.function == PERSISTENT:
            self._persistent_ids += call.args
        elif call.name == "OrderedDict" and isinstance(call.state, dict):
            metadata = call.state.get("_metadata")
            if isinstance(metadata, Call):
                self.step_budget.spend(len(metadata.entries))
                self.module_names.update(name for name in metadata.entries if isinstance(name, str))

    def _convert_call(self, call: Call, depth: int) -> Any:
        """Gives an array for a tensor or a parameter, and a tuple for a `torch.Size`."""
        name = call.name if call.package == "torch" else ""
        if name == "Size" or name.startswith("_rebuild_parameter"):
            return self._convert(call.args[0], depth)
        if name.startswith("_rebuild_from_type"):  # a subclass, or a tensor with attributes
            function, _subclass, args = call.args[:3]
            bare_tensor = Call(function, args)
            self._kept_alive.append(bare_tensor)
            return self._convert(bare_tensor, depth)
        if name in tensors.DENSE_TENSOR_FUNCTIONS:
            tensor = tensors.stored_tensor(call)
            storage = self._storages.read(tensor.storage_key)
            is_big_endian = self._storages.is_big_endian
            return tensors.to_array(tensor, storage, is_big_endian, self.array_budget)
        if name.startswith("_rebuild_"):
            raise Unreadable(
                f"it holds a tensor made by {show(name)}; "
                "only dense ones with their values can be read"
            )
        return super()._convert_call(call, depth)
