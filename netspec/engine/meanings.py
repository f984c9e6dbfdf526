"""Reads off a graph what its parameters mean, so that `params.transfer` can copy them rightly.

Two models may order the parts of a Dict observation differently, or normalize differently. To find
out, each column of the observation gets a number, and the numbers go through the layers that only
cut, join and reshape, up to the first layer with weights. That layer then knows what each of its
inputs stands for, and which normalizer it passed.

With the parts `{"pos": 2, "vel": 2}`, the observation is [0, 1, 2, 3]. A slice from 1 makes that
[1, 2, 3]. So the rows of the next dense layer's `W` stand for `pos[1:2]` and `vel[0:2]`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from netspec.engine.graph import Graph, post_order
from netspec.layers import ConcatLayer, DenseLayer, DropoutLayer, InputLayer, Layer, ParamLayer
from netspec.layers.base import declared_params
from netspec.layers.normalization import BatchNormLayer, LayerNormLayer, RMSNormLayer
from netspec.layers.recurrent import GRULayer, LSTMLayer
from netspec.layers.shape import DimshuffleLayer, FlattenLayer, ReshapeLayer, SliceLayer
from netspec.layers.statistics import Clip, Standardize, Unstandardize
from netspec.params.transfer import Meaning, Run

# By exact type, since a subclass may compute anything.
_MOVE_COLUMNS = (ConcatLayer, DimshuffleLayer, FlattenLayer, ReshapeLayer, SliceLayer)
_KEEP_COLUMNS = (BatchNormLayer, Clip, DropoutLayer, LayerNormLayer, RMSNormLayer, Standardize)
_INPUT_WEIGHTS = {DenseLayer: ("W", "V"), GRULayer: ("W_x",), LSTMLayer: ("W_x",)}

_OTHER = -1  # the number of a column that is not the observation's


@dataclass(frozen=True)
class _Flow:
    """What is known of where a layer's output comes from.

    Attributes:
        columns: For each entry, the observation's column that it holds. None if no entry holds
            one, or if the observation has no parts.
        in_place: False after a layer that may mix its entries. `columns` then says only which
            columns went into the output, and no longer where they are.
        scale: The name of the normalizer that it has passed, if any.
    """

    columns: NDArray[np.intp] | None = None
    in_place: bool = True
    scale: str | None = None


def meanings_of(
    graph: Graph, observation: Layer | None, parts: Mapping[str, int]
) -> dict[str, Meaning]:
    """The meaning of each parameter that has one, by its full name.

    `parts` has the size of each part of the `observation` input, in order, or is empty.
    """
    flows: dict[Layer, _Flow] = {}
    meanings: dict[str, Meaning] = {}
    for layer in graph.layers:
        if layer is observation and parts:
            flows[layer] = _Flow(np.arange(sum(parts.values()))[None])
            continue
        if isinstance(layer, InputLayer | ParamLayer):
            flows[layer] = _Flow()
            continue
        flow = _flow_into(layer, flows)
        meanings |= graph.full_names(layer, _layer_meanings(layer, flow, parts))
        flows[layer] = _flow_out_of(layer, graph.names[layer], flow)

    for scaler in graph.layers:
        if isinstance(scaler, Unstandardize):
            for name in _last_weights(graph, scaler):
                meaning = meanings.get(name, Meaning())
                meanings[name] = replace(meaning, output_scale=graph.names[scaler])
    return meanings


def _flow_into(layer: Layer, flows: Mapping[Layer, _Flow]) -> _Flow:
    """The flows of a layer's inputs as one, after any moving of columns that the layer does."""
    incoming = [flows[source] for source in layer.incoming]
    scale = next((flow.scale for flow in incoming if flow.scale), None)
    known_columns = [flow.columns for flow in incoming if flow.columns is not None]
    if not known_columns:
        return _Flow(scale=scale)
    in_place = all(flow.in_place for flow in incoming)
    if in_place and type(layer) in _MOVE_COLUMNS:
        inputs = []
        for source, flow in zip(layer.incoming, incoming, strict=True):
            others = np.full((1, *source.output_shape[1:]), _OTHER)
            inputs.append(others if flow.columns is None else flow.columns)
        return _Flow(layer.forward({}, *inputs), scale=scale)
    if len(incoming) == 1:
        return incoming[0]
    all_columns = np.concatenate([columns.ravel() for columns in known_columns])
    return _Flow(all_columns, in_place=False, scale=scale)


def _flow_out_of(layer: Layer, name: str, flow: _Flow) -> _Flow:
    """What is left of the `flow` into a layer once it has computed."""
    if _weights(layer):
        return _Flow()
    if type(layer) is Standardize:
        return replace(flow, scale=name)
    if type(layer) in _MOVE_COLUMNS + _KEEP_COLUMNS:
        return flow
    return replace(flow, in_place=False)


def _layer_meanings(layer: Layer, flow: _Flow, parts: Mapping[str, int]) -> dict[str, Meaning]:
    """The meaning of each of a layer's parameters that depends on its input."""
    params = declared_params(layer)
    if not params or (flow.columns is None and flow.scale is None):
        return {}
    is_known_type = type(layer) in _INPUT_WEIGHTS or type(layer) in _KEEP_COLUMNS
    # In any other layer, all parameters may depend on the input, but for a normalizer's count.
    reading_params = _INPUT_WEIGHTS.get(type(layer), params.keys() - {"count"})
    inputs = () if flow.columns is None else _runs(flow.columns.ravel(), parts)
    meanings = {}
    for name in params.keys() & reading_params:
        has_row_per_input = params[name].shape[0] == math.prod(layer.input_shape[1:])
        meanings[name] = Meaning(
            inputs=inputs,
            by_rows=is_known_type and flow.in_place and has_row_per_input,
            observed=frozenset(parts),
            input_scale=flow.scale if name in _weights(layer) else None,
        )
    return meanings


def _runs(columns: NDArray[np.intp], parts: Mapping[str, int]) -> tuple[Run, ...]:
    """Cuts a row of column numbers into runs of consecutive columns, each within one part."""
    names = list(parts)
    part_starts = np.cumsum([0, *parts.values()])
    part_of_column = np.searchsorted(part_starts, columns, side="right") - 1  # -1 for `_OTHER`
    enters_other_part = np.diff(part_of_column) != 0
    skips_columns = (np.diff(columns) != 1) & (columns[1:] != _OTHER)
    cuts = np.flatnonzero(enters_other_part | skips_columns) + 1

    runs = []
    for piece, part in zip(np.split(columns, cuts), part_of_column[[0, *cuts]], strict=True):
        if piece[0] == _OTHER:
            runs.append(Run("", 0, len(piece)))
        else:
            start = int(piece[0] - part_starts[part])
            runs.append(Run(names[part], start, start + len(piece)))
    return tuple(runs)


def _weights(layer: Layer) -> list[str]:
    """The names of a layer's matrices and filters. A normalizer's statistics are not weights."""
    if isinstance(layer, Standardize):
        return []
    return [name for name, param in declared_params(layer).items() if len(param.shape) > 1]


def _last_weights(graph: Graph, output: Layer) -> list[str]:
    """The full names of the weights that feed `output` with no other weights in between."""

    def sources(layer: Layer) -> tuple[Layer, ...]:
        return () if _weights(layer) or isinstance(layer, ParamLayer) else layer.incoming

    names = []
    for layer in post_order([output], sources):
        names += [graph.full_name(layer, name) for name in _weights(layer)]
    return names
