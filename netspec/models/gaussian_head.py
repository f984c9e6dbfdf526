"""The log standard deviation beside a mean, for Gaussian policies and regressors.

It comes in two layers. `raw_std` makes one whose output may be any number, and `LogStd` clips that
and turns it into a logarithm.
"""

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

_LEAST_STD = 1e-30  # below this, softplus would underflow, and its logarithm be infinite


def std_to_raw(std: float | Sequence[float], softplus: bool) -> Any:
    """The raw value for `std`, or for each in a list: its logarithm, or its inverse softplus."""
    if isinstance(std, Sequence):
        return [std_to_raw(one, softplus) for one in std]
    return std + math.log(-math.expm1(-std)) if softplus else math.log(std)


class LogStd(Layer):
    """log(clip(std, min_std, max_std)), where std is the input's exponential or its softplus."""

    broadcasts = True
    _output_is_new = True

    def __init__(
        self,
        incoming: Layer,
        min_std: float | None,
        softplus: bool,
        max_std: float | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self._softplus = softplus
        self._floor = np.array(std_to_raw(min_std or _LEAST_STD, softplus), np.float32)
        self._ceiling: Floats | None = None
        if max_std is not None:
            self._ceiling = np.array(std_to_raw(max_std, softplus), np.float32)

    def forward(self, params: Params, x: Array, /) -> Array:
        raw = ops.maximum(x, self._floor)
        if self._ceiling is not None:
            raw = ops.minimum(raw, self._ceiling)
        return ops.log(ops.softplus(raw)) if self._softplus else raw

    def _bound(self, params: Params, backend: Any) -> Callable[..., Array]:
        """For the speed of acting, the usual case is one call of the backend."""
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
    """A layer as wide as `mean` for the raw std, whose bias or parameter starts at `initial`.

    Args:
        learn: Whether the parameter called `name` is trainable. The layer is that parameter alone,
            unless one of the next two options is given.
        shared: Makes it a second output on the mean's last hidden layer.
        adaptive: Makes it an MLP with these options on `features`.
    """
    size: int = mean.output_shape[1]
    layer: Layer
    if shared:
        layer = wiring.linear(last_hidden(mean), size, "output_std", b=initial)
    elif adaptive is not None:
        network = wiring.stack(MLP, size, **adaptive, output_b_init=initial)
        layer = wiring.attach("std_network", network, features)
    else:
        layer = ParamLayer(features, size, initial, trainable=learn, name=name)
    wiring.std_layers.append(layer)
    return layer


def restart_std(graph: Graph, layers: Sequence[Layer], vector: Floats, first: Params) -> None:
    """Writes into `vector` what makes the standard deviation `init_std`, whatever the observation.

    `layers` give the raw std, and `first` has a new model's values. The weights of such a layer
    become 0, since any others would scale the deviation by what the hidden layers have learned.
    """
    views = graph.layout.views(vector)
    for layer in layers:
        for name, view in graph.params_of(layer, views).items():
            view[...] = 0 if name == "W" else graph.params_of(layer, first)[name]
