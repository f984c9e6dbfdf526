"""The rows of one fit, and their weights."""

from typing import Any, NamedTuple

import numpy as np

from netspec.core.errors import NetspecError
from netspec.layers.statistics import statistics_of
from netspec.models.precision import require_float32_resolves, unrounded
from netspec.ops import Array
from netspec.support.arrays import Floats, as_floats, non_finite_word


class Data(NamedTuple):
    """Checked inputs and targets. The `weights` are positive, and their mean is 1."""

    xs: Floats
    ys: Array
    weights: Array

    @staticmethod
    def of(xs: Floats, ys: Array, sample_weight: Any = None) -> "Data":
        """Without the rows that have no weight."""
        if sample_weight is None:
            return Data(xs, ys, np.ones(len(xs)))
        weights = _relative(sample_weight, len(xs))
        kept = weights > 0
        return Data(xs[kept], ys[kept], weights[kept] / weights[kept].mean())

    def mean(self, values: Array) -> Array:
        """The weighted mean over the rows, in float64."""
        return np.average(values, 0, self.weights)

    def statistics(self, values: Array, constant_std: Any) -> dict[str, Array]:
        """The weighted `mean` and `std` of each column, and the `count`. One that does not vary has `constant_std`."""
        found = statistics_of(values, weights=self.weights)
        return found | {
            "std": np.where(found["std"] > resolution(found["mean"]), found["std"], constant_std)
        }


def resolution(values: Array) -> Array:
    """The least difference from these values that float32 can be trusted to show."""
    return 1e-7 * np.abs(values) + 1e-30


def require_finite(values: Array, name: str) -> None:
    if not np.isfinite(values).all():
        row = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0][0]
        raise NetspecError(f"{name} holds {non_finite_word(values)}, first in row {row}")


def require_resolved(values: Any, name: str, sample_weight: Any) -> None:
    """Raises if float32 would blur how the rows that have some weight vary."""
    exact = unrounded(values)
    if exact is None:
        return
    if sample_weight is not None:
        exact = exact[_relative(sample_weight, len(exact)) > 0]
    require_float32_resolves(exact.reshape(len(exact), -1), name)


def _relative(sample_weight: Any, rows: int) -> Array:
    """Each weight as a share of the largest. One that float32 would lose is 0."""
    if (shape := as_floats(sample_weight, "sample_weight").shape) != (rows,):
        raise NetspecError(
            f"expected sample_weight of shape ({rows},), one for each row of xs, found shape {shape}"
        )
    weights = np.asarray(sample_weight, np.float64)
    require_finite(weights, "sample_weight")
    if weights[row := weights.argmin()] < 0:
        raise NetspecError(f"sample_weight cannot be negative, found {weights[row]:g} in row {row}")
    if not weights.any():
        raise NetspecError("sample_weight is zero for every row, so there is nothing to fit")
    weights = weights / weights.max()
    return np.where(weights > 1e-30, weights, 0)
