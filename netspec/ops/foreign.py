"""Calling a user's function on NumPy arrays."""

import warnings
from collections.abc import Callable

import numpy as np

from netspec.core import registry
from netspec.core.errors import printable
from netspec.core.imports import tf
from netspec.ops.arrays import Array, is_numpy

_need_tensorflow: set[int] = set()  # by identity; the registry keeps each function alive


def on_both_sides(function: Callable[..., Array]) -> Callable[..., Array]:
    """`function`, made to give NumPy for NumPy.

    A registered function is tried on the arrays themselves. Any other runs in TensorFlow, and so does, from then on and
    after one warning, one that fails on arrays but not on tensors.
    """
    if registry.is_builtin(function):
        return function
    name = registry.name_of(function)

    def in_tensorflow(xs: tuple[Array, ...]) -> Array:
        return np.asarray(function(*map(tf.constant, xs)), np.float32)

    def call(*xs: Array) -> Array:
        if not is_numpy(*xs):
            return function(*xs)
        if name is None or id(function) in _need_tensorflow:
            return in_tensorflow(xs)
        try:
            return np.asarray(function(*map(np.copy, xs)), np.float32)  # copies, since `x *= 2` would write
        except Exception as error:
            y = in_tensorflow(xs)  # if this fails too, the traceback shows both errors
            _need_tensorflow.add(id(function))
            warnings.warn(
                f"the function {name!r} fails on NumPy arrays ({type(error).__name__}: {printable(str(error))[:300]}), "
                "so it acts through TensorFlow, which is slower; write it with netspec.ops to avoid that",
                stacklevel=1,
            )
            return y

    return call
