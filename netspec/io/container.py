"""The container of saved files and checkpoints: one safetensors file with a checked JSON record.

A safetensors file is 8 bytes that give its header's length, the header as JSON, and the tensors.
The record is the text under the key `netspec` in the header's metadata. Its last entry is a
checksum of the rest of it and of all tensors. This module knows nothing else of what it holds.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import stat
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from netspec.core.errors import LoadError, NetspecError, printable, show
from netspec.core.formats import FORMAT_VERSION
from netspec.core.imports import require
from netspec.io import file_kinds, streams
from netspec.io.file_kinds import HEAD_BYTES, looks_like_container, looks_like_saved_file
from netspec.io.schema import Record, Tensors
from netspec.io.streams import File
from netspec.specs import limits
from netspec.support.atomic import replacing
from netspec.support.json_text import compact_json, is_json, to_json
from netspec.support.paths import Path

DAMAGE = (
    LookupError,
    TypeError,
    AttributeError,
    ValueError,
    RecursionError,
    ArithmeticError,
    SyntaxError,
    re.error,
)
"""What the code that reads a record raises when that holds other JSON than it expects."""

_BYTES_PER_TENSOR = 120  # in the header, for its dtype, shape and offsets


class NewerFormatError(LoadError):
    """The file is whole, but comes from a later release."""


class HeaderTooLargeError(NetspecError):
    """The record is more than a file's header may hold."""


@contextlib.contextmanager
def damage(what: str) -> Iterator[None]:
    """Turns the errors that unexpected JSON causes in the block into "`what` does not fit"."""
    try:
        yield
    except NetspecError:
        raise
    except DAMAGE as error:
        raise NetspecError(f"{what} does not fit: {show(error)}") from error


def load_error(file: File, problem: str, kind: type[LoadError] = LoadError) -> LoadError:
    """An error whose message starts with the file's name."""
    return kind(f"{streams.name_of(file)}: {problem}")


def looks_like_zip(head: bytes) -> bool:
    return head.startswith(b"PK\x03\x04")


def was_written_here(path: Path) -> bool:
    """Whether a file starts as netspec's do. It may still be damaged."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return looks_like_saved_file(file.read(HEAD_BYTES))
    return False


def holds_dtype(dtype: np.dtype[Any]) -> bool:
    """Whether a tensor of the file can have this type."""
    return dtype.kind in "fiub" and dtype.itemsize <= 8


def most_bytes(max_params: int) -> int:
    """The size of the largest file with so many parameters. It bounds the reading of a stream."""
    return 8 + limits.HEADER_BYTES + 4 * max_params


# Writing


def write(file: File, record: Mapping[str, Any], tensors: Tensors) -> None:
    """Adds the format version and the checksum to a record, and writes it with the tensors.

    A path is replaced atomically. A record that is refused leaves the file untouched.
    """
    tensors = {
        name: np.asarray(tensor, tensor.dtype.newbyteorder("<"), order="C")
        for name, tensor in tensors.items()
    }
    metadata = {"netspec": _record_text({"format_version": FORMAT_VERSION, **record}, tensors)}
    safetensors = require("safetensors", "saving")
    safetensors_numpy = require("safetensors.numpy", "saving")
    if not isinstance(file, str | os.PathLike):
        streams.write_all(file, safetensors_numpy.save(tensors, metadata))
        return
    with replacing(file) as draft:
        try:
            safetensors_numpy.save_file(tensors, draft, metadata)
        except safetensors.SafetensorError as error:
            # It reports a full disk and the like only in its message.
            match = re.search(r"(?:os error|code:) (\d+)", str(error))
            if not match:
                raise
            number = int(match[1])
            raise OSError(number, os.strerror(number), os.fspath(file)) from error


def _record_text(record: dict[str, Any], tensors: Tensors) -> str:
    """The record as JSON, with its checksum. It raises if `read` could not give that back."""
    if not is_json(record):
        raise NetspecError(
            "cannot save: an argument holds NaN, or a mapping whose keys are not text"
        )
    text = to_json({**record, "checksum": _checksum(to_json(record), tensors)})
    tensor_bytes = sum(len(json.dumps(name)) + _BYTES_PER_TENSOR for name in tensors)
    if len(json.dumps(text)) + tensor_bytes > limits.HEADER_BYTES:
        what = "the spec with the metadata" if "metadata" in record else "the spec"
        raise HeaderTooLargeError(
            f"cannot save: {what} is above the limit of {limits.HEADER_BYTES >> 20} MB; "
            "set large arrays with set_param_dict, not as an initializer"
        )
    return text


def _checksum(record_text: str, tensors: Tensors) -> str:
    """SHA-256 of the text, and then of each tensor's `[name, dtype, shape]` and bytes."""
    digest = hashlib.sha256(record_text.encode())
    for name in sorted(tensors):
        tensor = tensors[name]
        description = f"[{compact_json(name)},{_dtype_and_shape(tensor.dtype, tensor.shape)}]"
        digest.update(description.encode())
        digest.update(tensor.reshape(-1).data)
    return digest.hexdigest()


@functools.lru_cache(256)  # a dtype's name is slow to get, and few forms recur
def _dtype_and_shape(dtype: np.dtype[Any], shape: tuple[int, ...]) -> str:
    """Such as `"float32",[3,2]`."""
    return compact_json([dtype.name, shape])[1:-1]


# Reading


class _Unchecked(NamedTuple):
    """What a file holds, before its checksum is compared."""

    record_text: str
    record: Record
    tensors: Tensors


def read(file: File, max_params: int = limits.PARAMS) -> tuple[Record, Tensors]:
    """The record and tensors of a whole, unaltered file, or else a `LoadError`.

    `max_params` only bounds how much of a file object is read.
    """
    safetensors = require("safetensors", "loading")
    try:
        if isinstance(file, str | os.PathLike):
            text, record, tensors = _read_path(file)
        else:
            text, record, tensors = _read_stream(file, most_bytes(max_params))
    # A dtype that NumPy lacks causes one of the last three.
    except (safetensors.SafetensorError, OSError, TypeError, AttributeError, KeyError) as error:
        raise load_error(file, f"truncated or damaged: {printable(str(error))[:200]}") from error

    body, _, ending = text.rpartition(',"checksum":')
    if ending != json.dumps(_checksum(body + "}", tensors)) + "}":
        raise load_error(file, "the checksum does not match: the file was altered or damaged")
    version = record["format_version"]
    if version > FORMAT_VERSION:  # only after the checksum, since damage may raise the number
        problem = (
            f"format version {version} is newer than {FORMAT_VERSION}, which this netspec reads; "
            "upgrade netspec"
        )
        raise load_error(file, problem, NewerFormatError)
    return record, tensors


def _read_path(path: Path) -> _Unchecked:
    try:
        # Opening a pipe would block. A directory passes, and fails below with the system's words.
        if stat.S_IFMT(os.stat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
            raise load_error(path, "a pipe or device, not a file; copy its content to a file first")
        with open(path, "rb") as file:
            head = file.read(HEAD_BYTES)
            size = os.fstat(file.fileno()).st_size
    except OSError as error:
        raise load_error(path, f"cannot read it: {error.strerror}") from error
    _check_head(path, head, size)

    with require("safetensors", "loading").safe_open(path, "np") as file:
        text = _text_in(path, file.metadata())
        record = _parse_record(path, text)
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    return _Unchecked(text, record, tensors)


def _read_stream(stream: File, limit: int) -> _Unchecked:
    try:
        data = streams.read_up_to(stream, HEAD_BYTES)
        if looks_like_container(data):
            data = streams.read_up_to(stream, limit + 1, start=data)
    except Exception as error:  # an archive or a connection has errors of its own
        raise load_error(stream, f"cannot read it: {show(error)}") from error
    if len(data) > limit:
        raise load_error(
            stream, f"it is above the limit of {limit:,} bytes; raise max_params to allow it"
        )
    _check_head(stream, data[:HEAD_BYTES], len(data))

    tensors = require("safetensors.numpy", "loading").load(data)
    header = json.loads(data[8 : 8 + _header_length(data)])  # `load` does not give the metadata
    text = _text_in(stream, header.get("__metadata__"))
    return _Unchecked(text, _parse_record(stream, text), tensors)


def _header_length(head: bytes) -> int:
    return int.from_bytes(head[:8], "little")


def _check_head(file: File, head: bytes, file_size: int) -> None:
    """Raises, with what to do instead, unless the file starts as a container of its size can."""
    if not looks_like_container(head):
        kind = file_kinds.kind_by_head(head)
        if kind is file_kinds.UNKNOWN:
            raise load_error(file, "truncated, or not a saved file; for a spec, use netspec.build")
        raise load_error(file, f"{kind.what}, not a saved file; {kind.advice}")
    claimed = _header_length(head)
    if claimed > file_size - 8:
        problem = f"its header claims {claimed:,} bytes, but the file has {file_size:,}"
        raise load_error(file, f"truncated or damaged: {problem}")
    if claimed > limits.HEADER_BYTES:
        raise load_error(file, f"its header is above the limit of {limits.HEADER_BYTES >> 20} MB")


def _text_in(file: File, metadata: dict[str, str] | None) -> str:
    """The record's text, from the metadata of a safetensors header."""
    if not metadata or "netspec" not in metadata:
        raise load_error(
            file, "a safetensors file with no `netspec` record: it is damaged, or another program's"
        )
    return metadata["netspec"]


def _parse_record(file: File, text: str) -> Record:
    try:
        record = json.loads(text)
        version = record["format_version"]
    except (ValueError, RecursionError, KeyError, TypeError):
        raise load_error(file, "its `netspec` record is damaged") from None
    if type(version) is not int or version < 1:
        raise load_error(file, f"its format version, {show(version)}, is damaged")
    return record
