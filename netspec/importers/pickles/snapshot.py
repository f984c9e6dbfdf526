"""Reads a file that holds one pickle, as `pickle.dump` or any version of `joblib.dump` writes it.

joblib keeps arrays out of the pickle, and pickles a small wrapper object in the place of each.
Since 0.10, the array's bytes follow the wrapper in the stream. Before, they lay in a file beside
the snapshot, in a *side file*.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import show
from netspec.importers.guards import Unreadable, reading
from netspec.importers.pickles.arrays import array_from_bytes, dtype_of, entry_count
from netspec.importers.pickles.reader import Reader
from netspec.importers.pickles.records import Call, Record
from netspec.importers.pickles.streams import Stream
from netspec.specs import limits
from netspec.support import paths

_INLINE_WRAPPER = "NumpyArrayWrapper"
_SIDE_FILE_WRAPPERS = ("NDArrayWrapper", "ZNDArrayWrapper")
_SIDE_FILE_NAME = re.compile(r"[^/\\\0:]+_\d+\.npy(\.z)?")  # with no way into another folder
_MOST_INNER_PICKLES = 4  # inside one another; joblib itself writes one
_STEPS_PER_BYTE = 4  # pickle instructions allowed for each byte; a real file has under one


def read_snapshot(path: paths.Path, *, max_bytes: int = limits.SNAPSHOT_BYTES) -> Any:
    """Reads a pickle or a joblib file as plain data, without running any code that it names.

    Args:
        path: The file.
        max_bytes: A limit on the size of the data. A file that exceeds it raises `LoadError`.

    Returns:
        The file's content, as dicts, lists, arrays and numbers. Sets and deques become lists, a
        class or function becomes its name, and any other object becomes a `StandIn`.
    """
    with opened_snapshot(path, max_bytes) as snapshot:
        return snapshot.to_plain(snapshot.root)


@contextlib.contextmanager
def opened_snapshot(path: paths.Path, max_bytes: int) -> Iterator["Snapshot"]:
    """Reads a file's records. An `Unreadable` inside the block becomes a `LoadError` for `path`."""
    with reading(path):
        yield Snapshot(Path(paths.to_path(path)), max_bytes)


class Snapshot(Reader):
    """A pickle or a joblib file that has been read.

    Attributes:
        root: Its records. `to_plain` converts them, or any part of them.
    """

    def __init__(self, path: Path, max_bytes: int) -> None:
        self._path = path
        self._open_inner_pickles = 0
        with open(path, "rb") as file:
            super().__init__(max_bytes, more_steps=_STEPS_PER_BYTE * _size_of(file))
            self._stream = Stream(file, self.byte_budget)
            self.root = self.next_pickle(self._stream)
            self._stream.verify_checksum()

    def _on_build(self, call: Call) -> None:
        """If `call` is joblib's wrapper, reads the array that follows it in the stream.

        The array is kept in `call.items` until `_convert_call` is asked for the wrapper.
        """
        if call.name == _INLINE_WRAPPER:
            call.items = [self._read_inline_array(call.state)]

    def _convert_call(self, call: Call, depth: int) -> Any:
        """Converts joblib's wrapper to its array, and any other call as `Reader` does."""
        if call.name == _INLINE_WRAPPER:
            return self._convert(call.items[0], depth)
        if call.name in _SIDE_FILE_WRAPPERS:
            return self._read_side_file(call.state)
        return super()._convert_call(call, depth)

    def _read_inline_array(self, wrapper: dict[str, Record]) -> Record:
        """Reads the array at the stream's position. `wrapper` has its dtype, shape and order.

        An array of objects is a pickle of its own, and is given as records.
        """
        dtype = dtype_of(wrapper["dtype"])
        if dtype is None or self._open_inner_pickles >= _MOST_INNER_PICKLES:
            raise Unreadable("it holds an array of a dtype that cannot be read")
        if dtype.hasobject:
            self._open_inner_pickles += 1
            records = self.next_pickle(self._stream)
            self._open_inner_pickles -= 1
            return records
        if wrapper.get("numpy_array_alignment_bytes") is not None:
            [padding_length] = self._stream.read(1)
            self._stream.read(padding_length)
        shape = wrapper["shape"]
        is_fortran = wrapper["order"] == "F"
        data = self._stream.read(entry_count(shape) * dtype.itemsize)
        return array_from_bytes(data, shape, dtype, is_fortran, self.array_budget)

    def _read_side_file(self, wrapper: dict[str, Record]) -> NDArray[Any]:
        """Reads the array from the side file that `wrapper`, the wrapper's attributes, names.

        That is a .npy file, or a .npy.z file, which has only the compressed bytes.
        """
        name = wrapper["filename"]
        if not _SIDE_FILE_NAME.fullmatch(name):
            raise Unreadable(
                f"it names the file {show(name)}, which is not an array of joblib's beside it"
            )
        is_compressed = name.endswith(".z")
        with open(self._path.with_name(name), "rb") as file:
            if is_compressed:
                shape, stored_dtype, is_fortran = wrapper["state"][-3:]
                dtype = dtype_of(stored_dtype)
            else:
                np.lib.format.read_magic(file)
                shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
            if dtype is None or dtype.hasobject:
                raise Unreadable(f"{show(name)} holds objects, which cannot be read")
            if is_compressed:
                data = Stream(file, self.byte_budget).read_to_end()
            else:
                self.byte_budget.spend(_size_of(file))
                data = file.read()
        return array_from_bytes(data, shape, dtype, bool(is_fortran), self.array_budget)


def _size_of(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size
