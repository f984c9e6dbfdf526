"""A pickle or a joblib file."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from netspec.core.errors import show
from netspec.importers.pickles.machine import Call
from netspec.importers.pickles.records import Reader, dtype_of, entry_count
from netspec.importers.pickles.streams import Stream, Unreadable, reading
from netspec.specs import limits
from netspec.support import paths


def read_snapshot(path: paths.Path, *, max_bytes: int = limits.SNAPSHOT_BYTES) -> Any:
    """The content of a pickle or a joblib file, as dicts, lists, arrays and numbers. Nothing that it names is run.

    Any other object becomes a `StandIn`, and a class or function its name. Sets and deques become lists.
    """
    with opened(path, max_bytes) as snapshot:
        return snapshot.plain(snapshot.root)


@contextlib.contextmanager
def opened(path: paths.Path, max_bytes: int) -> Iterator["Snapshot"]:
    with reading(path):
        yield Snapshot(Path(paths.to_path(path)), max_bytes)


class Snapshot(Reader):
    """A file's inert records, under `root`."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        with open(path, "rb") as file:
            super().__init__(
                max_bytes, 4 * os.fstat(file.fileno()).st_size
            )  # a real file has under one step a byte
            self._path, self._stream, self._level = path, Stream(file, self.bytes), 0
            self.root = self.next_pickle(self._stream)
            self._stream.finish()

    def _on_build(self, call: Call) -> None:
        """joblib 0.10 and later write an array's bytes right after its wrapper."""
        if call.name != "NumpyArrayWrapper":
            return
        state, stream = call.state, self._stream
        dtype = dtype_of(state["dtype"])
        if dtype is None or self._level > 3:
            raise Unreadable("it holds an array of a dtype that cannot be read")
        if dtype.hasobject:
            self._level += 1
            call.items = [self.next_pickle(stream)]
            self._level -= 1
            return
        if state.get("numpy_array_alignment_bytes") is not None:
            stream.read(stream.read(1)[0])
        call.items = [
            self._array(
                state["shape"],
                dtype,
                state["order"] == "F",
                stream.read(entry_count(state["shape"]) * dtype.itemsize),
            )
        ]

    def _call(self, call: Call, level: int) -> Any:
        if call.name == "NumpyArrayWrapper":
            return self._plain(call.items[0], level)
        if call.name in ("NDArrayWrapper", "ZNDArrayWrapper"):
            return self._from_side_file(call.state)
        return super()._call(call, level)

    def _from_side_file(self, state: dict[str, Any]) -> Any:
        """joblib 0.9 and earlier could put an array in a file beside the snapshot."""
        name = state["filename"]
        if not re.fullmatch(r"[^/\\\0:]+_\d+\.npy(\.z)?", name):
            raise Unreadable(
                f"it names the file {show(name)}, which is not an array of joblib's beside it"
            )
        with open(self._path.with_name(name), "rb") as file:
            if name.endswith(".z"):
                shape, dtype, fortran = state["state"][-3:]
                dtype = dtype_of(dtype)
            else:
                np.lib.format.read_magic(file)
                shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
            if dtype is None or dtype.hasobject:
                raise Unreadable(f"{show(name)} holds objects, which cannot be read")
            self.bytes.spend(0 if name.endswith(".z") else os.fstat(file.fileno()).st_size)
            return self._array(
                shape,
                dtype,
                bool(fortran),
                Stream(file, self.bytes).rest() if name.endswith(".z") else file.read(),
            )
