"""Calling a user's function on NumPy arrays."""

import contextlib
from collections.abc import Callable

import numpy as np

from netspec.core import registry
from netspec.core.imports import tf
from netspec.ops.arrays import Array, is_numpy


def on_both_sides(function: Callable[..., Array]) -> Callable[..., Array]:
    """`function`, made to give NumPy for NumPy.

    A registered function is tried on the arrays themselves. Any other, and one that fails on them, runs in TensorFlow.
    """
    if registry.is_builtin(function):
        return function
    registered = registry.name_of(function) is not None

    def call(*xs: Array) -> Array:
        if not is_numpy(*xs):
            return function(*xs)
        if registered:
            with contextlib.suppress(Exception):
                return np.asarray(function(*map(np.copy, xs)), np.float32)  # copies, since `x *= 2` would write
        return np.asarray(function(*map(tf.constant, xs)), np.float32)

    return call
