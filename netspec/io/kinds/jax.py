"""JAX's arrays and keys. They are immutable, so their holders get new ones."""

from typing import Any

import numpy as np

from netspec.core.errors import NetspecError
from netspec.core.imports import is_a, require
from netspec.io.kinds.base import Kind, Node, Place, Reader, Writer


def _jax() -> Any:
    return require("jax", "opening a file that holds JAX's state")


class Key(Kind):
    name = "jax_key"

    def takes(self, value: Any) -> bool:
        return is_a(value, "jax", "Array") and _jax().dtypes.issubdtype(
            value.dtype, _jax().dtypes.prng_key
        )

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        random = _jax().random
        data = np.asarray(random.key_data(value))
        return {
            "tensor": writer.add_tensor(data, place),
            "implementation": str(random.key_impl(value)),
        }

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        data = _jax().numpy.asarray(reader.tensor(node["tensor"]))
        return _jax().random.wrap_key_data(data, impl=node["implementation"])


class Array(Kind):
    name = "jax_array"

    def takes(self, value: Any) -> bool:
        return is_a(value, "jax", "Array")

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        numbers = np.asarray(value)
        if numbers.dtype.kind == "V":  # such as bfloat16, which float32 holds exactly
            numbers = numbers.astype(np.float32)
        if numbers.ndim:
            writer.note_weights(numbers, place)
        return {
            "tensor": writer.add_tensor(numbers, place),
            "dtype": value.dtype.name,
            "is_weak": value.weak_type,
        }

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        jax, stored = _jax(), reader.tensor(node["tensor"])
        dtype = jax.numpy.dtype(node["dtype"])
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise NetspecError(f"it holds a JAX array of {dtype.name}, which needs jax_enable_x64")
        if (
            node["is_weak"] and not stored.ndim
        ):  # it was made from a Python number, and promotes as one
            weak = jax.numpy.asarray(stored.item())
            if weak.dtype == dtype:
                return weak
        return jax.numpy.asarray(stored, dtype)


KINDS = (Key(), Array())
