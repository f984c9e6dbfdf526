"""The layers that put a model's inputs and outputs on a common scale, and their statistics.

No spec names these layers. A model adds them for options such as `normalize_observations`. The
statistics are a `mean`, a `std` and the `count` of the rows behind them. They are parameters, so
they travel in the flat vector, but no gradient changes them. They come from `statistics_of` and
`merged_statistics`.
"""

import math
from collections.abc import Sequence

import numpy as np

from netspec import ops
from netspec.core.kinds import Forwarded
from netspec.layers.base import Layer, Params
from netspec.layers.initializers import ONES, ZEROS
from netspec.ops import Array
from netspec.support.arrays import backend_of

STATISTIC = {"trainable": False, "regularizable": False}
"""The tags of a parameter that is measured, not learned."""


class Standardize(Layer):
    """(x - mean) / std, by the stored statistics.

    Args:
        shape: That of the statistics; by default, that of a row.
        epsilon: Is added to the variance.
        std_epsilon: Is added to the standard deviation, after that.
    """

    broadcasts = True
    _params_last = True
    _statistic_names = ("mean", "std", "count")

    def __init__(
        self,
        incoming: Layer | Sequence[Layer],
        *,
        shape: tuple[int, ...] | None = None,
        epsilon: float = 0,
        std_epsilon: float = 0,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self._epsilon = epsilon
        self._std_epsilon = std_epsilon
        self.add_param("mean", shape or self.input_shape[1:], ZEROS, **STATISTIC)
        self.add_param("std", shape or self.input_shape[1:], ONES, **STATISTIC)
        self.add_param("count", (1,), ZEROS, **STATISTIC)

    def forward(self, params: Params, /, *inputs: Array) -> Array:
        if self._epsilon:
            params = {**params, "std": ops.sqrt(ops.square(params["std"]) + self._epsilon)}
        if self._std_epsilon:
            params = {**params, "std": params["std"] + self._std_epsilon}
        return standardized(params, inputs)[0]


class Unstandardize(Standardize):
    """The reverse of `Standardize`, for a model's output.

    A second incoming is the log standard deviation of the first. The two come out side by side.
    """

    def __init__(self, incoming: Sequence[Layer], **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        self.output_shape = (*self.input_shape[:-1], len(incoming) * self.input_shape[-1])
        self.broadcasts = len(self.input_shape) == 2

    def forward(self, params: Params, /, *inputs: Array) -> Array:
        return ops.concat(unstandardized(params, inputs))


def standardized(statistics: Params, outputs: Sequence[Array]) -> list[Array]:
    """Converts `outputs` from the data's units to those with mean 0 and standard deviation 1.

    `outputs` is `[values]`, or a Gaussian's `[mean, log_std]`. The result has the same form.
    """
    values, *log_stds = outputs
    std = nonzero_std(statistics["std"])
    converted = [(values - statistics["mean"]) / std]
    for log_std in log_stds:
        converted.append(log_std - ops.log(std))
    return converted


def unstandardized(statistics: Params, outputs: Sequence[Array]) -> list[Array]:
    """The reverse of `standardized`: converts `outputs` back to the data's units."""
    values, *log_stds = outputs
    std = nonzero_std(statistics["std"])
    converted = [values * std + statistics["mean"]]
    for log_std in log_stds:
        converted.append(log_std + ops.log(std))
    return converted


class Clip(Layer):
    """Holds normalized observations within ±`bound`."""

    broadcasts = True

    def __init__(self, incoming: Layer, bound: float, **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        self.bound = bound

    def forward(self, params: Params, x: Array, /) -> Array:
        return ops.clip(x, -self.bound, self.bound)


def nonzero_std(std: Array) -> Array:
    """`std` with each 0 replaced by 1, so that standardizing only shifts a constant column."""
    return ops.where(std > 0, std, np.float32(1))


def statistics_of(rows: Array, weights: Array | None = None) -> dict[str, Array]:
    """The `mean`, `std` and `count` of `[n, features]` rows: in float64, if they are NumPy's.

    `weights` is `[n]`, and only for NumPy.
    """
    if not ops.is_numpy(rows):
        return _statistics_of_tensor(rows)
    if weights is None:
        mean = rows.mean(0, dtype=np.float64)
        variance = rows.var(0, dtype=np.float64)
    else:
        shares = weights / weights.sum()
        mean = np.tensordot(shares, rows, 1)
        variance = np.tensordot(shares, np.square(rows - mean), 1)
    return {"mean": mean, "std": np.sqrt(variance), "count": np.array([float(len(rows))])}


def _statistics_of_tensor(rows: Array) -> dict[str, Array]:
    """`statistics_of` in float32. A column that holds infinity gets NaN, which no clip hides.

    The rows are measured from the first. So a large offset costs no digits, and a constant column
    has a `std` of exactly 0.
    """
    rows = ops.where(ops.abs(rows) == math.inf, np.float32(math.nan), rows)
    offsets = rows - rows[0]
    mean_offset = ops.mean(offsets, 0)
    variance = ops.mean(ops.square(offsets - mean_offset), 0)
    count = backend_of(rows).on_device_of([rows]).floats(ops.shape(rows)[0])
    return {"mean": rows[0] + mean_offset, "std": ops.sqrt(variance), "count": count[None]}


def merged_statistics(old: Params, new: Params) -> dict[str, Array]:
    """The statistics of two sets of rows together, from those of each. NumPy's are in float64.

    The variance is the weighted mean of the two variances, plus the variance of the two means. Each
    result is the larger set's value plus a correction, so that float32 tensors lose no digits to
    cancellation, even when one set is millions of times the other.
    """
    if ops.is_numpy(*old.values()):
        old = {key: np.asarray(value, np.float64) for key, value in old.items()}
    old = {**old, "count": ops.relu(old["count"])}
    old_is_larger = old["count"] > new["count"]
    larger = {key: ops.where(old_is_larger, old[key], new[key]) for key in new}
    smaller = {key: ops.where(old_is_larger, new[key], old[key]) for key in new}

    count = larger["count"] + smaller["count"]
    share = smaller["count"] / count
    shift = smaller["mean"] - larger["mean"]
    variance = ops.square(larger["std"])
    change = ops.square(smaller["std"]) - variance + (1 - share) * ops.square(shift)
    std = ops.sqrt(variance + share * change)
    return {"mean": larger["mean"] + share * shift, "std": std, "count": count}
