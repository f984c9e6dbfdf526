"""Converts NumPy operands for PyTorch, whose operators refuse them.

The backend converts its own operands with `as_tensor`. A user's layer may write `x * weights` with
a NumPy array, which works in the other frameworks. So while it runs, its tensors are of a subclass
whose operators convert too.
"""

import threading
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from netspec.core.nests import leaves, map_leaves
from netspec.ops.backends.base import Array

_Operator = Callable[[Array, Any], Array]

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "pow", "matmul", "mod", "and", "or")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


class _Precision(threading.local):
    dtype = torch.float32


PRECISION = _Precision()
"""Its `dtype` is what this thread computes in: float32, except within a module of float64."""


def as_tensor(value: Any, like: Array) -> Array:
    """A number or a NumPy array as a tensor on the device of `like`. A tensor stays as it is.

    If `like` is floating-point, any value except booleans takes its dtype. Otherwise a
    floating-point value becomes float32, and the rest keep their dtypes.
    """
    if isinstance(value, torch.Tensor):
        return value
    array = np.asarray(value)
    if like.is_floating_point():
        dtype = None if array.dtype.kind == "b" else like.dtype
    else:
        dtype = PRECISION.dtype if array.dtype.kind == "f" else None
    if not array.flags.c_contiguous:  # PyTorch refuses negative strides
        array = array.copy()
    return torch.tensor(array, dtype=dtype, device=like.device)


def as_tensors(*values: Any) -> list[Array]:
    """Converts each value with `as_tensor`, to suit the first tensor among them."""
    like = next(value for value in values if isinstance(value, torch.Tensor))
    return [as_tensor(value, like) for value in values]


def is_being_recorded(value: Any) -> bool:
    """Whether it is a stand-in for a tensor, on which `torch.compile` records operations."""
    return isinstance(value, (FakeTensor, FunctionalTensor))


def call_allowing_numpy(function: Callable[..., Any], *args: Any) -> Any:
    """Calls `function(*args)` on tensors whose operators take NumPy arrays.

    The tensors in the result are ordinary ones again.
    """
    for leaf in leaves(args):
        if is_being_recorded(leaf):
            # A view as another class would drop out of the record, so for this call the tensor's
            # own class gets the operators.
            with mock.patch.multiple(type(leaf), create=True, **_OPERATORS):
                return function(*args)
    result = function(*_as_subclass(_TakesNumPy, args))
    return _as_subclass(torch.Tensor, result)


def _as_subclass(cls: type, nest: Any) -> Any:
    """Views each tensor in nested tuples, lists and dicts as a `cls`. Gradients pass through."""

    def view(leaf: Any) -> Any:
        return leaf.as_subclass(cls) if isinstance(leaf, torch.Tensor) else leaf

    return map_leaves(view, nest)


def _converting(operator: _Operator) -> _Operator:
    """`operator`, made to convert a NumPy operand first."""
    return lambda x, y: operator(x, as_tensor(y, x) if isinstance(y, np.ndarray) else y)


def _converting_operators() -> dict[str, _Operator]:
    """A tensor's binary operators by name, made to convert a NumPy operand."""
    names = [*_ARITHMETIC, *_COMPARISONS, *(f"r{name}" for name in _ARITHMETIC)]
    operators = {f"__{name}__": _converting(getattr(torch.Tensor, f"__{name}__")) for name in names}
    # `x *= y` makes a new tensor, since writing in place would spoil the gradient.
    return operators | {f"__i{name}__": operators[f"__{name}__"] for name in _ARITHMETIC}


_OPERATORS: dict[str, Any] = _converting_operators()

_TakesNumPy = type("_TakesNumPy", (torch.Tensor,), _OPERATORS | {"__hash__": torch.Tensor.__hash__})
"""The tensors that a user's code is given."""
