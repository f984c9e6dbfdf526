"""Makes a NumPy array of a pickled tensor.

A tensor is a view of a storage, which is a flat run of entries that many tensors may share. The
pickle holds the view's offset, shape and strides, and a persistent id for the storage. The
storage's bytes lie outside the pickle, where `TorchReader` finds them.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import show
from netspec.importers.guards import Budget, Unreadable
from netspec.importers.pickles.arrays import check_sizes, entry_count
from netspec.importers.pickles.records import PERSISTENT, Call, Global, Record

DENSE_TENSOR_FUNCTIONS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3")

_DTYPE_OF_STORAGE = {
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
_DTYPES = {*_DTYPE_OF_STORAGE.values(), "uint16", "uint32", "uint64"}


class StoredTensor(NamedTuple):
    """What a pickle says of a dense tensor. None of it has been checked yet.

    Attributes:
        storage_key: Names the storage's bytes in the file.
        storage_type: A class such as `torch.FloatStorage`.
        storage_length: In entries of that type.
        entry_type: The tensor's own type: `storage_type`, or a dtype such as `torch.uint16`.
        offset: Where the tensor starts in the storage. Like `strides`, it counts entries.
        flags: Has "conj" or "neg" if the view is conjugated or negated.
    """

    storage_key: str | None
    storage_type: Global
    storage_length: int
    entry_type: Global
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    flags: Record


def stored_tensor(call: Call) -> StoredTensor:
    """Takes apart a call of one of the `DENSE_TENSOR_FUNCTIONS`.

    Their arguments are `(storage, offset, shape, strides, requires_grad, hooks, dtype, flags)`. The
    first version ends after the strides, only the third has the dtype, and the flags are optional.
    """
    storage, offset, shape, strides = call.args[:4]
    if call.name == "_rebuild_tensor_v3":
        dtype, *optional = call.args[6:]
    else:
        dtype = None
        optional = call.args[6:]
    [flags] = optional or [None]

    if storage.function != PERSISTENT:
        raise ValueError  # `Reader` reports it as a damaged tensor
    _tag, storage_type, key, _device, length, *legacy_items = storage.args[0]
    # The legacy format adds one item: None, or (key, offset, length) if the storage is a view too.
    view = legacy_items[0] if legacy_items else None
    if view:
        offset += view[1]
    return StoredTensor(
        storage_key=key if isinstance(key, str) else None,  # anything else may be slow to hash
        storage_type=storage_type,
        storage_length=length,
        entry_type=dtype or storage_type,
        offset=offset,
        shape=shape,
        strides=strides,
        flags=flags,
    )


def numpy_dtype(entry_type: Global, is_big_endian: bool = False) -> np.dtype[Any]:
    """NumPy's dtype for a PyTorch storage class or dtype. bfloat16 is read as its bits, uint16."""
    name = _dtype_name(entry_type)
    if name not in _DTYPES:
        raise Unreadable(f"it holds a tensor of {show(str(entry_type))}, which NumPy does not have")
    dtype = np.dtype("uint16" if name == "bfloat16" else name)
    return dtype.newbyteorder(">" if is_big_endian else "<")


def to_array(
    tensor: StoredTensor, storage: bytes, is_big_endian: bool, budget: Budget
) -> NDArray[Any]:
    """A contiguous copy of the tensor's entries in `storage`. Its size is charged to `budget`."""
    dtype = numpy_dtype(tensor.entry_type, is_big_endian)
    storage_length = entry_count((tensor.storage_length,))
    if len(storage) != storage_length * numpy_dtype(tensor.storage_type).itemsize:
        raise ValueError  # `Reader` reports it as a damaged tensor
    check_sizes((tensor.offset, *tensor.strides))
    is_bfloat16 = _dtype_name(tensor.entry_type) == "bfloat16"
    bytes_per_entry = 4 if is_bfloat16 else dtype.itemsize  # bfloat16 becomes float32
    budget.spend(entry_count(tensor.shape) * bytes_per_entry)

    array = _view(tensor, storage, dtype).astype(dtype.newbyteorder("="), order="C")
    if is_bfloat16:  # its bits are the upper half of a float32's
        bits = np.empty(tensor.shape, np.uint32)
        np.left_shift(array, 16, out=bits, dtype=np.uint32)
        array = bits.view(np.float32)
    if tensor.flags and tensor.flags.get("conj"):
        np.conjugate(array, out=array)
    if tensor.flags and tensor.flags.get("neg"):
        np.negative(array, out=array)
    return array


def _view(tensor: StoredTensor, storage: bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The tensor as a view of `storage`. It raises if any entry would lie beyond the storage."""
    axes = zip(tensor.shape, tensor.strides, strict=True)
    last_entry = tensor.offset + sum((length - 1) * stride for length, stride in axes)
    if 0 in tensor.shape:
        return np.zeros(tensor.shape, dtype)
    if (last_entry + 1) * dtype.itemsize > len(storage):
        raise Unreadable("it is damaged: a tensor reaches beyond its storage")
    byte_strides = [stride * dtype.itemsize for stride in tensor.strides]
    return np.ndarray(tensor.shape, dtype, storage, tensor.offset * dtype.itemsize, byte_strides)


def _dtype_name(entry_type: Global) -> str:
    """The name "float32", for `torch.FloatStorage` and for `torch.float32` alike."""
    return _DTYPE_OF_STORAGE.get(entry_type.name.removesuffix("Storage"), entry_type.name)
