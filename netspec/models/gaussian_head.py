"""The log standard deviation beside a mean, for Gaussian policies and regressors."""

import math
from typing import Any

import numpy as np

from netspec import ops
from netspec.core.kinds import Forwarded
from netspec.layers import Layer, ParamLayer
from netspec.layers.base import Params
from netspec.models.wiring import Wiring, last_hidden
from netspec.networks.stacks import MLP
from netspec.ops import Array


def std_to_raw(std: float, softplus: bool) -> float:
    """The value that stands for `std`: its logarithm, or its inverse softplus."""
    return std + math.log(-math.expm1(-std)) if softplus else math.log(std)


class LogStd(Layer):
    """log(max(std, min_std)), where std is the exponential or the softplus of the input."""

    broadcasts = _output_is_new = True

    def __init__(self, incoming: Layer, min_std: float | None, softplus: bool, **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        # Below 1e-30, softplus would underflow and its logarithm be infinite.
        self._floor, self._softplus = np.array(std_to_raw(min_std or 1e-30, softplus), np.float32), softplus

    def forward(self, params: Params, x: Array, /) -> Array:
        raw = ops.maximum(x, self._floor)
        return ops.log(ops.softplus(raw)) if self._softplus else raw


def raw_std(
    wiring: Wiring,
    mean: Layer,
    features: Layer,
    *,
    initial: float,
    learn: bool,
    shared: bool = False,
    adaptive: dict[str, Any] | None = None,
    name: str = "output_std_param",
) -> Layer:
    """A layer as wide as `mean` that starts at `initial`.

    It is an output on the mean's last hidden layer if `shared`, an MLP with the options `adaptive` on `features`, or
    else a parameter.
    """
    size: int = mean.output_shape[1]
    if shared:
        return wiring.linear(last_hidden(mean), size, "output_std", b=initial)
    if adaptive is not None:
        return wiring.attach("std_network", wiring.stack(MLP, size, **adaptive, output_b_init=initial), features)
    return ParamLayer(features, size, initial, trainable=learn, name=name)
