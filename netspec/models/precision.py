"""Refuses data whose variation float32 cannot hold, such as readings of 1e9 ± 1.

Models compute in float32, so a normalizer would see such a column as a constant, or as noise.
`update_normalizer` and a regressor's `fit` therefore look at the digits that they were given.
"""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError
from netspec.spaces import Space
from netspec.spaces.composite import boxes_of
from netspec.support.arrays import Floats

_MOST_ROUNDING = 0.1  # as a share of a column's standard deviation


def unrounded(values: Any) -> NDArray[Any] | None:
    """`values` in NumPy with all their digits; None if their dtype has no more than float32."""
    if hasattr(values, "dtype") and not re.search("float64|int32|int64", str(values.dtype)):
        return None
    is_torch_tensor = hasattr(values, "requires_grad")
    return np.asarray(values.numpy(force=True) if is_torch_tensor else values)


def unrounded_rows(space: Space, observations: Any, rows: Floats) -> NDArray[Any]:
    """`rows`, which are the flattened `observations`, with the digits that float32 took from them.

    The result is float32 only if no Box of the observations had more digits.
    """
    try:
        space.flatten_n(observations)
        boxes = list(boxes_of(space, observations))
    except NetspecError:  # they came flattened
        boxes = [(slice(None), observations)]
    exact: NDArray[Any] = rows
    for place, values in boxes:
        digits = unrounded(values)
        if digits is not None:
            exact = exact.astype(np.float64, copy=False)
            exact[:, place] = digits.reshape(exact[:, place].shape)
    return exact


def require_float32_resolves(
    rows: NDArray[Any], what: str, known_std: NDArray[Any] | float = 0.0
) -> None:
    """Raises if rounding `[n, columns]` finite numbers to float32 would blur how a column varies.

    A column that is known to vary by more than these rows show has that as its `known_std`.
    """
    if rows.dtype == np.float32:
        return
    rows = rows.astype(np.float64, copy=False)
    errors = rows - rows.astype(np.float32)
    if (np.abs(errors) <= _MOST_ROUNDING * known_std).all():  # spares a running normalizer the rest
        return
    std = (rows - rows[0]).std(0)
    rounding = np.sqrt(np.square(errors).mean(0))
    # A constant that was computed differs in its last digits. That is noise, and no loss.
    size = np.abs(rows[0])
    noise = np.clip(1e-4, 1e-15 * size, 1e-11 * size) + np.finfo(np.float32).tiny
    is_blurred = (std > noise) & (rounding > _MOST_ROUNDING * np.maximum(std, known_std))
    if is_blurred.any():
        column = is_blurred.argmax()
        raise NetspecError(
            f"column {column} of {what} is {rows[:, column].mean():.9g} ± {std[column]:.2g}, and "
            "float32, which models compute in, would round that variation away; subtract an "
            "offset first, here and wherever the model gets such values"
        )
