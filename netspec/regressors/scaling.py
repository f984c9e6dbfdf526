"""A regressor's statistics, and how a fit moves them.

A regressor's graph is `xs -> normalizer -> network -> scaler`, where either end may be absent. So
the network and its optimizer see standardized units, and the user sees those of the data.

`Scaling` holds no values. Its methods take the regressor's parameters by name, as `get_param_dict`
gives them, and those that change anything write into that dict.
"""

from collections.abc import Sequence

import numpy as np

from netspec.engine.graph import Graph
from netspec.layers import Layer
from netspec.layers.base import Params
from netspec.layers.statistics import STATISTIC, Unstandardize, standardized
from netspec.models.rescaling import move_input_statistics, move_output_statistics
from netspec.ops import Array
from netspec.regressors.data import Data


class Scaling:
    """The layers that hold a regressor's statistics.

    Args:
        normalizer: The layer that standardizes the inputs, if there is one.
        outputs: The network's outputs: the prediction, and for a Gaussian the log std too.
        offsets: If the targets are standardized, the layer whose bias shifts each output.

    Attributes:
        scaler: The layer that brings `outputs` into the targets' units, side by side, or None.
        counter: The layer whose `count` is the number of rows that were fitted: 0 before any fit.
        graph_outputs: The layers at which the regressor's graph ends.
    """

    def __init__(
        self, normalizer: Layer | None, outputs: Sequence[Layer], offsets: Sequence[Layer]
    ) -> None:
        self.normalizer = normalizer
        self.offsets = offsets
        self.scaler = Unstandardize(outputs, name="output_normalizer") if offsets else None
        self.counter: Layer
        self.graph_outputs: list[Layer]
        if self.scaler:
            self.counter = self.scaler
            self.graph_outputs = [self.scaler]
        elif normalizer:
            self.counter = normalizer
            self.graph_outputs = list(outputs)
        else:
            self.counter = _RowCount(outputs[0])
            self.graph_outputs = [self.counter, *outputs[1:]]

    def has_been_fitted(self, graph: Graph, values: Params) -> bool:
        return bool(graph.params_of(self.counter, values)["count"] > 0)

    def standardized(self, graph: Graph, values: Params, outputs: list[Array]) -> list[Array]:
        """Targets or predictions in the network's units: in float64, if there is a scaler."""
        if self.scaler is None:
            return outputs
        statistics = graph.params_of(self.scaler, values)
        return standardized(statistics, [np.float64(output) for output in outputs])

    def start(self, graph: Graph, values: dict[str, Array], data: Data) -> None:
        """Takes the statistics of a first fit's `data`, and lets the predictions move with them."""
        values.update(graph.full_names(self.counter, {"count": np.array([len(data.xs)])}))
        for layer, columns in ((self.normalizer, data.xs), (self.scaler, data.ys)):
            if layer:
                new = _statistics_toward(graph.params_of(layer, values), data, columns, share=1.0)
                values.update(graph.full_names(layer, new))

    def move(self, graph: Graph, values: Params, data: Data, share: float) -> None:
        """Moves the statistics a `share` of the way to those of `data`.

        Where the network begins and ends in plain dense layers, the predictions stay as they were.
        """
        if self.normalizer:
            old = graph.params_of(self.normalizer, values)
            new = _statistics_toward(old, data, data.xs, share)
            move_input_statistics(graph, values, self.normalizer, new)
        if self.scaler:
            old = graph.params_of(self.scaler, values)
            new = _statistics_toward(old, data, data.ys, share)
            move_output_statistics(graph, values, self.scaler, new, self.offsets)


def _statistics_toward(old: Params, data: Data, columns: Array, share: float) -> Params:
    """A `share` of the way from `old` to the statistics of `columns`, the data's `xs` or `ys`.

    A column that does not vary keeps its scale.
    """
    new = data.statistics(columns, constant_std=old["std"])
    return {name: (1 - share) * old[name].astype(np.float64) + share * new[name] for name in new}


def fit_line(dense: Params, outputs: Array, targets: Array, data: Data) -> None:
    """Follows each of a dense layer's `outputs` by the best straight line to its target, in place.

    The line is nearly flat for random weights, whose noise would take many bounded steps to undo,
    and nearly the identity for weights that were trained.
    """
    output_mean = data.mean(outputs)
    target_mean = data.mean(targets)
    covariance = data.mean((outputs - output_mean) * (targets - target_mean))
    variance = data.mean((outputs - output_mean) ** 2)
    slope = covariance / (variance + 1e-12)
    dense["W"][...] = slope * dense["W"]
    dense["b"][...] = slope * (dense["b"] - output_mean) + target_mean


class _RowCount(Layer):
    """Passes its input on, and holds the count for a regressor that has no statistics."""

    _params_last = True

    def __init__(self, incoming: Layer) -> None:
        super().__init__(incoming, name="first_fit")
        self.add_param("count", (1,), 0, **STATISTIC)

    def forward(self, params: Params, x: Array, /) -> Array:
        return x
