"""Keeping NumPy's threads out of TensorFlow's way."""

import functools
from contextlib import AbstractContextManager
from typing import Any

from netspec.core.imports import require, tf


def one_blas_thread() -> AbstractContextManager[Any]:
    """For code that alternates between NumPy and TensorFlow.

    OpenBLAS's idle threads spin after each call, on the cores that TensorFlow's threads need next.
    """
    return _controller().limit(limits=1, user_api="blas")


@functools.cache
def _controller() -> Any:
    tf.executing_eagerly()  # if packages are missing, this is the one to name first
    require(
        "scipy.linalg", "optimizing"
    )  # it has an OpenBLAS of its own, which must be loaded to be found
    return require("threadpoolctl", "optimizing").ThreadpoolController()
