"""JAX's arrays and keys. They are immutable, so their holders get new ones."""

from typing import Any, TypedDict

import numpy as np

from netspec.core.errors import NetspecError
from netspec.core.imports import is_a, require
from netspec.io.kinds.base import Kind, Place, Reader, Writer


def _import_jax() -> Any:
    return require("jax", "opening a file that holds JAX's state")


class KeyFields(TypedDict):
    tensor: str
    implementation: str


class Key(Kind[KeyFields]):
    """A typed random key, from `jax.random.key`."""

    name = "jax_key"

    def takes(self, value: Any) -> bool:
        if not is_a(value, "jax", "Array"):
            return False
        dtypes = _import_jax().dtypes
        return dtypes.issubdtype(value.dtype, dtypes.prng_key)

    def write(self, value: Any, place: Place, writer: Writer) -> KeyFields:
        jax = _import_jax()
        data = np.asarray(jax.random.key_data(value))
        return {
            "tensor": writer.add_tensor(data, place),
            "implementation": str(jax.random.key_impl(value)),
        }

    def read(self, node: KeyFields, existing: Any, reader: Reader) -> Any:
        jax = _import_jax()
        data = jax.numpy.asarray(reader.take_tensor(node["tensor"]))
        return jax.random.wrap_key_data(data, impl=node["implementation"])


class ArrayFields(TypedDict):
    tensor: str
    dtype: str
    is_weak: bool  # whether it was made from a Python number, and promotes as one


class Array(Kind[ArrayFields]):
    name = "jax_array"

    def takes(self, value: Any) -> bool:
        return is_a(value, "jax", "Array")

    def write(self, value: Any, place: Place, writer: Writer) -> ArrayFields:
        numbers = np.asarray(value)
        if numbers.dtype.kind == "V":  # such as bfloat16, which float32 holds exactly
            numbers = numbers.astype(np.float32)
        if numbers.ndim > 0:  # a scalar is more likely a metric, which may well be NaN
            writer.note_weights(numbers, place)
        return {
            "tensor": writer.add_tensor(numbers, place),
            "dtype": value.dtype.name,
            "is_weak": value.weak_type,
        }

    def read(self, node: ArrayFields, existing: Any, reader: Reader) -> Any:
        jax = _import_jax()
        stored = reader.take_tensor(node["tensor"])
        dtype = jax.numpy.dtype(node["dtype"])
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise NetspecError(f"it holds a JAX array of {dtype.name}, which needs jax_enable_x64")
        if node["is_weak"] and stored.ndim == 0:
            weak = jax.numpy.asarray(stored.item())
            if weak.dtype == dtype:
                return weak
        return jax.numpy.asarray(stored, dtype)


KINDS = (Key(), Array())
