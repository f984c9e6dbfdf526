"""The log standard deviation beside a mean, for Gaussian policies and regressors."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netspec import ops
from netspec.core.kinds import Forwarded
from netspec.engine.graph import Graph
from netspec.layers import Layer, ParamLayer
from netspec.layers.base import Params
from netspec.models.wiring import Wiring, last_hidden
from netspec.networks.stacks import MLP
from netspec.ops import Array
from netspec.support.arrays import Floats


def std_to_raw(std: float | Sequence[float], softplus: bool) -> Any:
    """The value that stands for `std`, or for each in a list: its logarithm, or its inverse softplus."""
    if isinstance(std, Sequence):
        return [std_to_raw(x, softplus) for x in std]
    return std + math.log(-math.expm1(-std)) if softplus else math.log(std)


class LogStd(Layer):
    """log(clip(std, min_std, max_std)), where std is the exponential or the softplus of the input."""

    broadcasts = _output_is_new = True

    def __init__(
        self,
        incoming: Layer,
        min_std: float | None,
        softplus: bool,
        max_std: float | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        # Below 1e-30, softplus would underflow and its logarithm be infinite.
        self._floor, self._softplus = (
            np.array(std_to_raw(min_std or 1e-30, softplus), np.float32),
            softplus,
        )
        self._ceiling = (
            None if max_std is None else np.array(std_to_raw(max_std, softplus), np.float32)
        )

    def forward(self, params: Params, x: Array, /) -> Array:
        raw = ops.maximum(x, self._floor)
        if self._ceiling is not None:
            raw = ops.minimum(raw, self._ceiling)
        return ops.log(ops.softplus(raw)) if self._softplus else raw

    def _bound(self, params: Params, backend: Any) -> Callable[..., Array]:
        if self._softplus or self._ceiling is not None:
            return super()._bound(params, backend)
        maximum = backend.maximum
        return lambda x: maximum(x, self._floor)


def raw_std(
    wiring: Wiring,
    mean: Layer,
    features: Layer,
    *,
    initial: float | Sequence[float],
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
    layer: Layer
    if shared:
        layer = wiring.linear(last_hidden(mean), size, "output_std", b=initial)
    elif adaptive is not None:
        layer = wiring.attach(
            "std_network", wiring.stack(MLP, size, **adaptive, output_b_init=initial), features
        )
    else:
        layer = ParamLayer(features, size, initial, trainable=learn, name=name)
    wiring.std_layers.append(layer)
    return layer


def restart_std(graph: Graph, layers: Sequence[Layer], vector: Floats, first: Params) -> None:
    """Writes into `vector` what makes the standard deviation `init_std`, whatever the observation.

    `layers` give it, and `first` has a new model's values. The weights of such a layer become 0,
    since any others would scale the deviation by what the hidden layers have learned.
    """
    views = graph.layout.views(vector)
    for layer in layers:
        for name, view in graph.params_of(layer, views).items():
            view[...] = 0 if name == "W" else graph.params_of(layer, first)[name]
