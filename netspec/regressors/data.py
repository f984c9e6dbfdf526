"""The rows of one fit, and the checks on a regressor's inputs, targets and weights."""

import math
from typing import Any, NamedTuple

import numpy as np

from netspec.core.errors import NetspecError
from netspec.layers.base import Params
from netspec.layers.statistics import statistics_of
from netspec.models.precision import require_float32_resolves, unrounded
from netspec.ops import Array
from netspec.support.arrays import Floats, as_floats, non_finite_word


class Data(NamedTuple):
    """Checked inputs and targets, with a weight for each row.

    Attributes:
        xs: `[n, *input_shape]`.
        ys: `[n, output_dim]`, in float64 and in the targets' own units.
        weights: `[n]`. They are positive, and their mean is 1.
    """

    xs: Floats
    ys: Array
    weights: Array

    @staticmethod
    def of(xs: Floats, ys: Array, sample_weight: Any = None) -> "Data":
        """Checks and scales `sample_weight`, and drops the rows that have no weight."""
        if sample_weight is None:
            return Data(xs, ys, np.ones(len(xs)))
        weights = _relative_weights(sample_weight, len(xs))
        kept = weights > 0
        return Data(xs[kept], ys[kept], weights[kept] / weights[kept].mean())

    def mean(self, values: Array) -> Array:
        """The weighted mean of `[n, ...]` values over the rows, in float64."""
        return np.average(values, 0, self.weights)

    def statistics(self, values: Array, constant_std: Array | float) -> Params:
        """The weighted `mean` and `std` of each column of `values`, and the `count` of rows.

        A column that does not vary gets `constant_std`.
        """
        statistics = statistics_of(values, weights=self.weights)
        varies = statistics["std"] > resolution(statistics["mean"])
        return statistics | {"std": np.where(varies, statistics["std"], constant_std)}


def resolution(values: Array) -> Array:
    """The least difference from these values that float32 can be trusted to show."""
    return 1e-7 * np.abs(values) + 1e-30


def as_inputs(xs: Any, input_shape: tuple[int, ...]) -> Floats:
    """`xs` in float32. Flattened rows get `input_shape`, and a 1-D array is one column."""
    xs = as_floats(xs, "xs")
    has_flat_rows = len(input_shape) > 1 and xs.shape[1:] == (math.prod(input_shape),)
    if has_flat_rows and xs.shape != input_shape:
        return xs.reshape(len(xs), *input_shape)
    if xs.ndim == 1 and input_shape == (1,):
        return xs[:, None]
    return xs


def checked_rows(xs: Any, ys: Any, input_shape: tuple[int, ...]) -> tuple[Floats, Array]:
    """Finite inputs of `input_shape`, and as many finite targets, in float64 and of any shape."""
    xs = as_inputs(xs, input_shape)
    if xs.shape[1:] != input_shape or not len(xs):
        raise NetspecError(
            f"expected xs as one or more rows of shape {input_shape}, found shape {xs.shape}"
        )
    _require_finite(xs, "xs")
    rounded_ys = as_floats(ys, "ys")  # they must be finite in float32 too
    _require_finite(rounded_ys, "ys")
    if rounded_ys.shape[:1] != (len(xs),):
        raise NetspecError(f"xs has {len(xs)} rows, but ys has shape {rounded_ys.shape}")
    return xs, np.asarray(ys, np.float64)


def require_resolved(values: Any, name: str, sample_weight: Any) -> None:
    """Raises if float32 would blur how `values` vary over the rows that have some weight."""
    exact = unrounded(values)
    if exact is None:
        return
    if sample_weight is not None:
        exact = exact[_relative_weights(sample_weight, len(exact)) > 0]
    require_float32_resolves(exact.reshape(len(exact), -1), name)


def _require_finite(values: Array, name: str) -> None:
    if not np.isfinite(values).all():
        row = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0][0]
        raise NetspecError(f"{name} holds {non_finite_word(values)}, first in row {row}")


def _relative_weights(sample_weight: Any, rows: int) -> Array:
    """Each checked weight as a share of the largest. One that float32 would lose becomes 0."""
    shape = as_floats(sample_weight, "sample_weight").shape
    if shape != (rows,):
        raise NetspecError(
            f"expected sample_weight of shape ({rows},), one for each row of xs, "
            f"found shape {shape}"
        )
    weights = np.asarray(sample_weight, np.float64)
    _require_finite(weights, "sample_weight")
    lowest = weights.argmin()
    if weights[lowest] < 0:
        raise NetspecError(
            f"sample_weight cannot be negative, found {weights[lowest]:g} in row {lowest}"
        )
    if not weights.any():
        raise NetspecError("sample_weight is zero for every row, so there is nothing to fit")
    weights = weights / weights.max()
    return np.where(weights > 1e-30, weights, 0)
