"""Data whose variation float32 cannot hold, such as readings of 1e9 ± 1."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError

_MOST_ROUNDING = 0.1  # as a share of a column's standard deviation


def unrounded(values: Any) -> NDArray[Any] | None:
    """An array or tensor of numbers in NumPy, if it may have more digits than float32 keeps."""
    if hasattr(values, "dtype") and not re.search("float64|int32|int64", str(values.dtype)):
        return None
    return np.asarray(values.numpy(force=True) if hasattr(values, "requires_grad") else values)


def require_float32_resolves(rows: NDArray[Any], what: str, known_std: Any = 0.0) -> None:
    """Raises if rounding `[n, columns]` finite numbers to float32 would blur how a column varies.

    A column that is known to vary by more than these rows show has that as its `known_std`.
    """
    if rows.dtype == np.float32:
        return
    rows = rows.astype(np.float64, copy=False)
    errors = rows - rows.astype(np.float32)
    if (np.abs(errors) <= _MOST_ROUNDING * known_std).all():  # spares a running normalizer the rest
        return
    size = np.abs(rows[0])
    std = (rows - rows[0]).std(0)
    rounding = np.sqrt(np.square(errors).mean(0))
    # A constant that was computed differs in its last digits. That is noise, and no loss.
    noise = np.clip(1e-4, 1e-15 * size, 1e-11 * size) + np.finfo(np.float32).tiny
    blurred = (std > noise) & (rounding > _MOST_ROUNDING * np.maximum(std, known_std))
    if blurred.any():
        column = blurred.argmax()
        raise NetspecError(
            f"column {column} of {what} is {rows[:, column].mean():.9g} ± {std[column]:.2g}, and "
            "float32, which models compute in, would round that variation away; subtract an "
            "offset first, here and wherever the model gets such values"
        )
