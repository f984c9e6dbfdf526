"""One safetensors file with a checked JSON record: the container of saved models and of checkpoints."""

import contextlib
import functools
import hashlib
import json
import os
import re
import stat
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import LoadError, NetspecError, printable, show
from netspec.core.formats import FORMAT_VERSION
from netspec.core.imports import require
from netspec.io import streams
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

Tensors = dict[str, NDArray[Any]]


class NewerFormatError(LoadError):
    """The file is whole, but comes from a later release."""


class HeaderTooLargeError(NetspecError):
    """The record is more than a file's header may hold."""


@contextlib.contextmanager
def damage(what: str) -> Iterator[None]:
    """For code that reads a record, which may hold any JSON at all."""
    try:
        yield
    except NetspecError:
        raise
    except DAMAGE as error:
        raise NetspecError(f"{what} does not fit: {show(error)}") from error


def load_error(path: File, problem: str, kind: type[LoadError] = LoadError) -> LoadError:
    return kind(f"{streams.name_of(path)}: {problem}")


def looks_like_pickle(head: bytes) -> bool:
    """By its first bytes: a pickle, maybe compressed as joblib does it."""
    starts = (
        b"\x80",
        b"(d",
        b"(l",
        b"}",
        b"ccopy",
        b"ZF",
        b"x\x01",
        b"x^",
        b"x\x9c",
        b"x\xda",
        b"\x1f\x8b",
        b"BZh",
        b"\xfd7zXZ",
    )
    return head.startswith(starts) and not looks_like_container(head)


def looks_like_zip(head: bytes) -> bool:
    return head.startswith(b"PK\x03\x04")


def looks_like_container(head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{"


def was_written_here(path: Path) -> bool:
    """Whether a file starts as netspec's do. It may still be damaged."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return b'"netspec":' in file.read(64)
    return False


def holds_dtype(dtype: np.dtype[Any]) -> bool:
    """Whether a tensor of the file can have this type."""
    return dtype.kind in "fiub" and dtype.itemsize <= 8


def write(path: File, record: Mapping[str, Any], tensors: Tensors) -> None:
    tensors = {
        name: np.asarray(x, x.dtype.newbyteorder("<"), order="C") for name, x in tensors.items()
    }
    record = {"format_version": FORMAT_VERSION, **record}
    if not is_json(record):
        raise NetspecError(
            "cannot save: an argument holds NaN, or a mapping whose keys are not text"
        )
    text = to_json({**record, "checksum": _checksum(to_json(record), tensors)})
    if (
        len(json.dumps(text)) + sum(len(json.dumps(name)) + 120 for name in tensors)
        > limits.HEADER_BYTES
    ):
        raise HeaderTooLargeError(
            f"cannot save: the spec{' with the metadata' * ('metadata' in record)} is above the limit of "
            f"{limits.HEADER_BYTES >> 20} MB; set large arrays with set_param_dict, not as an initializer"
        )
    safetensors = require("safetensors", "saving")
    if not isinstance(path, str | os.PathLike):
        streams.write_all(
            path, require("safetensors.numpy", "saving").save(tensors, {"netspec": text})
        )
        return
    with replacing(path) as draft:
        try:
            require("safetensors.numpy", "saving").save_file(tensors, draft, {"netspec": text})
        except safetensors.SafetensorError as error:
            code = re.search(r"os error (\d+)|code: (\d+)", str(error))
            if not code:
                raise
            number = int(code[1] or code[2])
            raise OSError(number, os.strerror(number), os.fspath(path)) from error


def most_bytes(max_params: int) -> int:
    """How much of a stream, which may have no end, is read."""
    return 8 + limits.HEADER_BYTES + 4 * max_params


def read(path: File, max_params: int = limits.PARAMS) -> tuple[dict[str, Any], Tensors]:
    """The record and tensors of a whole, unaltered file. `max_params` bounds only a file object."""
    safetensors = require("safetensors", "loading")
    try:
        if isinstance(path, str | os.PathLike):
            _check_path(path)
            with safetensors.safe_open(path, "np") as file:
                record = _record(path, text := (file.metadata() or {}).get("netspec"))
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        else:
            data = _content(path, most_bytes(max_params))
            tensors = require("safetensors.numpy", "loading").load(data)
            header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
            record = _record(path, text := (header.get("__metadata__") or {}).get("netspec"))
    except (
        safetensors.SafetensorError,
        OSError,
        TypeError,
        AttributeError,
        KeyError,
    ) as error:  # or an odd dtype
        raise load_error(path, f"truncated or damaged: {printable(str(error))[:200]}") from error
    body, _, ending = str(text).rpartition(',"checksum":')
    if ending != json.dumps(_checksum(body + "}", tensors)) + "}":
        raise load_error(path, "the checksum does not match: the file was altered or damaged")
    if (
        version := record["format_version"]
    ) > FORMAT_VERSION:  # only now, since damage may raise the number
        problem = f"format version {version} is newer than {FORMAT_VERSION}, which this netspec reads; upgrade netspec"
        raise load_error(path, problem, NewerFormatError)
    return record, tensors


def _content(file: File, limit: int) -> bytes:
    try:
        data = streams.read_up_to(file, 9)
        if looks_like_container(data):
            data = streams.read_up_to(file, limit + 1, data)
    except Exception as error:  # an archive or a connection has errors of its own
        raise load_error(file, f"cannot read it: {show(error)}") from error
    if len(data) > limit:
        raise load_error(
            file, f"it is above the limit of {limit:,} bytes; raise max_params to allow it"
        )
    _check_start(file, data[:9], len(data))
    return data


def _check_path(path: Path) -> None:
    try:
        if stat.S_IFMT(os.stat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
            raise load_error(path, "a pipe or device, not a file; copy its content to a file first")
        with open(path, "rb") as file:
            head, size = file.read(9), os.fstat(file.fileno()).st_size
    except OSError as error:
        raise load_error(path, f"cannot read it: {error.strerror}") from error
    _check_start(path, head, size)


def _check_start(path: File, head: bytes, size: int) -> None:
    if looks_like_pickle(head) and len(head) == 9:
        raise load_error(
            path,
            "a pickle, not a saved file; use pickle.load if you trust it, or `netspec import` if it is rllab's",
        )
    if looks_like_zip(head) and not looks_like_container(head):
        raise load_error(
            path,
            "a zip, not a saved file; use load_sb3 or `netspec import` if it is stable-baselines3's",
        )
    if not looks_like_container(head):
        raise load_error(path, "truncated, or not a saved file; for a spec, use netspec.build")
    claimed = int.from_bytes(head[:8], "little")
    if claimed > size - 8:
        raise load_error(
            path,
            f"truncated or damaged: its header claims {claimed:,} bytes, but the file has {size:,}",
        )
    if claimed > limits.HEADER_BYTES:
        raise load_error(path, f"its header is above the limit of {limits.HEADER_BYTES >> 20} MB")


def _record(path: File, text: str | None) -> dict[str, Any]:
    if text is None:
        raise load_error(
            path, "a safetensors file with no `netspec` record: it is damaged, or another program's"
        )
    try:
        record = json.loads(text)
        version = record["format_version"]
    except (ValueError, RecursionError, KeyError, TypeError):
        raise load_error(path, "its `netspec` record is damaged") from None
    if type(version) is not int or version < 1:
        raise load_error(path, f"its format version, {show(version)}, is damaged")
    return record


def _checksum(record: str, tensors: Tensors) -> str:
    digest = hashlib.sha256(record.encode())
    for name in sorted(tensors):
        digest.update(
            f"[{compact_json(name)},{_dtype_and_shape(tensors[name].dtype, tensors[name].shape)}]".encode()
        )
        digest.update(tensors[name].reshape(-1).data)
    return digest.hexdigest()


@functools.lru_cache(256)
def _dtype_and_shape(dtype: np.dtype[Any], shape: tuple[int, ...]) -> str:
    return compact_json([dtype.name, shape])[1:-1]
