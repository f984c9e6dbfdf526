"""What a name in an ONNX graph stands for while the `interpreter` walks it: a value and a type."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from netspec.importers.onnx.drafts import Shape
from netspec.importers.onnx.tensors import Value


class Type(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape


class Lost(NamedTuple):
    """The value of a result that no layer gives, since it or something before it is random or
    not covered.

    Attributes:
        problems: Each operator that is not covered, with its node's name.
    """

    problems: frozenset[tuple[str, str]] = frozenset()
    is_random: bool = False


class Slot(NamedTuple):
    """What a name of the graph stands for. Only a `Lost` value may have no known type."""

    value: Value | Lost
    type: Type | None

    @staticmethod
    def of(array: Any) -> "Slot":
        return Slot(array, Type(array.dtype, array.shape))


Inputs = Sequence[Slot | None]
"""Those of a node, with None for one that is left out."""


def type_proto(slot: Slot) -> onnx.TypeProto:
    dtype, shape = slot.type or Type(np.dtype(np.float32), ())
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)


def known_type(proto: onnx.TypeProto | None) -> Type | None:
    if proto is None or not proto.tensor_type.HasField("shape"):
        return None
    dims = proto.tensor_type.shape.dim
    if not all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims):
        return None
    dtype = helper.tensor_dtype_to_np_dtype(proto.tensor_type.elem_type)
    return Type(dtype, tuple(dim.dim_value for dim in dims))
