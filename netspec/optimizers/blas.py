"""Keeps NumPy's threads out of the framework's way while an optimizer or a regressor works."""

import functools
from contextlib import AbstractContextManager
from typing import Any

from netspec.core.imports import require


def one_blas_thread() -> AbstractContextManager[Any]:
    """Limits BLAS to one thread within a block that alternates between NumPy and a framework.

    OpenBLAS's idle threads spin after each call, on the cores that the framework needs next.
    """
    return _controller().limit(limits=1, user_api="blas")


@functools.cache
def _controller() -> Any:
    """threadpoolctl's handle on the BLAS libraries that are loaded at the first call."""
    # scipy has an OpenBLAS of its own, which must be loaded to be found.
    require("scipy.linalg", "optimizing")
    return require("threadpoolctl", "optimizing").ThreadpoolController()
