"""Keeps NumPy's threads out of TensorFlow's way while an optimizer or a regressor works."""

import functools
from contextlib import AbstractContextManager
from typing import Any

from netspec.core.imports import require, tf


def one_blas_thread() -> AbstractContextManager[Any]:
    """Limits BLAS to one thread within a block that alternates between NumPy and TensorFlow.

    OpenBLAS's idle threads spin after each call, on the cores that TensorFlow's threads need next.
    """
    return _controller().limit(limits=1, user_api="blas")


@functools.cache
def _controller() -> Any:
    """threadpoolctl's handle on the BLAS libraries that are loaded at the first call."""
    # This imports TensorFlow. If several packages are missing, it is the one to name first.
    tf.executing_eagerly()
    # scipy has an OpenBLAS of its own, which must be loaded to be found.
    require("scipy.linalg", "optimizing")
    return require("threadpoolctl", "optimizing").ThreadpoolController()
