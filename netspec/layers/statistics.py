"""Layers that put a model's inputs and outputs on a common scale."""

from collections.abc import Sequence

import numpy as np

from netspec import ops
from netspec.core.kinds import Forwarded
from netspec.layers.base import Layer, Params
from netspec.layers.initializers import ONES, ZEROS
from netspec.ops import Array

STATISTIC = {"trainable": False, "regularizable": False}


class Standardize(Layer):
    """(x - mean) / std, by the stored statistics of `count` rows. They have the shape of a row, or `shape`."""

    broadcasts = _params_last = True
    _statistics = ("mean", "std", "count")

    def __init__(
        self,
        incoming: Layer | Sequence[Layer],
        *,
        shape: tuple[int, ...] | None = None,
        epsilon: float = 0,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self._epsilon = epsilon
        self.add_param("mean", shape or self.input_shape[1:], ZEROS, **STATISTIC)
        self.add_param("std", shape or self.input_shape[1:], ONES, **STATISTIC)
        self.add_param("count", (1,), ZEROS, **STATISTIC)

    def forward(self, params: Params, /, *inputs: Array) -> Array:
        if self._epsilon:
            params = {**params, "std": ops.sqrt(ops.square(params["std"]) + self._epsilon)}
        return standardized(params, inputs)[0]


class Unstandardize(Standardize):
    """The reverse of `Standardize`, for an output. A second input is a log standard deviation, and follows it."""

    def __init__(self, incoming: Sequence[Layer], **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        self.output_shape = (None, len(incoming) * self.input_size)

    def forward(self, params: Params, /, *inputs: Array) -> Array:
        return ops.concat(unstandardized(params, inputs))


def unstandardized(statistics: Params, outputs: Sequence[Array]) -> list[Array]:
    std = scale(statistics["std"])
    return [
        outputs[0] * std + statistics["mean"],
        *(log_std + ops.log(std) for log_std in outputs[1:]),
    ]


def standardized(statistics: Params, outputs: Sequence[Array]) -> list[Array]:
    std = scale(statistics["std"])
    return [
        (outputs[0] - statistics["mean"]) / std,
        *(log_std - ops.log(std) for log_std in outputs[1:]),
    ]


class Clip(Layer):
    broadcasts = True

    def __init__(self, incoming: Layer, bound: float, **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        self.bound = bound

    def forward(self, params: Params, x: Array, /) -> Array:
        return ops.clip(x, -self.bound, self.bound)


def scale(std: Array) -> Array:
    """What to divide by: a column that never varied is only shifted."""
    return ops.where(std > 0, std, np.float32(1))


def statistics_of(rows: Array, weights: Array | None = None) -> dict[str, Array]:
    """The `mean`, `std` and `count` of `[n, features]` rows, which may have `weights`. In float64."""
    if weights is None:
        mean = rows.mean(0, dtype=np.float64)
        variance = rows.var(0, dtype=np.float64)
    else:
        mean = np.tensordot(weights / weights.sum(), rows, 1)
        variance = np.tensordot(weights / weights.sum(), np.square(rows - mean), 1)
    return {"mean": mean, "std": np.sqrt(variance), "count": np.array([float(len(rows))])}


def merged(old: Params, new: Params) -> dict[str, Array]:
    """The statistics of two sets of rows together, from those of each. `new` is in float64."""
    before = float(old["count"][0])
    if before <= 0:
        return dict(new)
    count = before + new["count"]
    share = before / count[0]
    shift = old["mean"] - new["mean"]
    variance = np.square(new["std"])
    variance += share * (
        np.square(old["std"], dtype=np.float64) - variance + (1 - share) * shift**2
    )
    return {"mean": new["mean"] + share * shift, "std": np.sqrt(variance), "count": count}
