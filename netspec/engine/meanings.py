"""Reads off a graph what its parameters mean, for a copy into another model.

Each column of the observation gets a number, and the numbers go through the layers that only cut,
join and reshape, up to the first layer with weights. That layer then knows what each of its inputs
stands for, and which normalizer it passed.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from netspec.engine.graph import Graph, post_order
from netspec.layers import ConcatLayer, DenseLayer, DropoutLayer, InputLayer, Layer, ParamLayer
from netspec.layers.base import declared_params
from netspec.layers.normalization import BatchNormLayer, LayerNormLayer
from netspec.layers.recurrent import GRULayer, LSTMLayer
from netspec.layers.shape import DimshuffleLayer, FlattenLayer, ReshapeLayer, SliceLayer
from netspec.layers.statistics import Clip, Standardize, Unstandardize
from netspec.params.transfer import Meaning, Run

# By exact type, since a subclass may compute anything.
_MOVE_COLUMNS = (ConcatLayer, DimshuffleLayer, FlattenLayer, ReshapeLayer, SliceLayer)
_KEEP_COLUMNS = (BatchNormLayer, Clip, DropoutLayer, LayerNormLayer, Standardize)
_INPUT_WEIGHTS = {DenseLayer: ("W", "V"), GRULayer: ("W_x",), LSTMLayer: ("W_x",)}

_OTHER = -1  # the number of a column that is not the observation's


@dataclass(frozen=True)
class _Flow:
    """What a layer's output still has of the model's input.

    Attributes:
        columns: The observation's column in each place. None if it has none, or no parts.
        in_place: Whether `columns` lie as the output's entries do. If not, they only went into it.
        scale: The normalizer that it passed.
    """

    columns: NDArray[np.intp] | None = None
    in_place: bool = True
    scale: str | None = None


def meanings_of(
    graph: Graph, observation: Layer | None, parts: Mapping[str, int]
) -> dict[str, Meaning]:
    """`parts` has the size of each part of the `observation` input, in order, or is empty."""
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
        meanings |= graph.full_names(layer, _of_reader(layer, flow, parts))
        if _weights(layer):
            flow = _Flow()
        elif type(layer) is Standardize:
            flow = replace(flow, scale=graph.names[layer])
        elif type(layer) not in _MOVE_COLUMNS + _KEEP_COLUMNS:
            flow = replace(flow, in_place=False)
        flows[layer] = flow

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
    found = [flow.columns for flow in incoming if flow.columns is not None]
    if not found:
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
    return _Flow(np.concatenate([columns.ravel() for columns in found]), False, scale)


def _of_reader(layer: Layer, flow: _Flow, parts: Mapping[str, int]) -> dict[str, Meaning]:
    """The meaning of each of a layer's parameters that depends on its input."""
    params = declared_params(layer)
    if not params or (flow.columns is None and flow.scale is None):
        return {}
    is_known = type(layer) in _INPUT_WEIGHTS or type(layer) in _KEEP_COLUMNS
    readers = _INPUT_WEIGHTS.get(type(layer), params.keys() - {"count"})
    inputs = () if flow.columns is None else _runs(flow.columns.ravel(), parts)
    meanings = {}
    for name in params.keys() & readers:
        has_rows = params[name].shape[0] == math.prod(layer.input_shape[1:])
        meanings[name] = Meaning(
            inputs=inputs,
            by_rows=is_known and flow.in_place and has_rows,
            observed=frozenset(parts),
            input_scale=flow.scale if name in _weights(layer) else None,
        )
    return meanings


def _runs(columns: NDArray[np.intp], parts: Mapping[str, int]) -> tuple[Run, ...]:
    """The columns as stretches that each lie within one part."""
    names = list(parts)
    starts = np.cumsum([0, *parts.values()])
    owners = np.searchsorted(starts, columns, side="right") - 1
    jumps = (np.diff(columns) != 1) & (columns[1:] != _OTHER)
    breaks = np.flatnonzero(jumps | (np.diff(owners) != 0)) + 1
    runs = []
    for piece, owner in zip(np.split(columns, breaks), owners[[0, *breaks]], strict=True):
        if piece[0] == _OTHER:
            runs.append(Run("", 0, len(piece)))
        else:
            first = int(piece[0] - starts[owner])
            runs.append(Run(names[owner], first, first + len(piece)))
    return tuple(runs)


def _weights(layer: Layer) -> list[str]:
    """Its matrices and filters."""
    if isinstance(layer, Standardize):
        return []
    return [name for name, param in declared_params(layer).items() if len(param.shape) > 1]


def _last_weights(graph: Graph, output: Layer) -> list[str]:
    """The full names of the weights that feed `output` with no other weights in between."""

    def sources(layer: Layer) -> tuple[Layer, ...]:
        return () if _weights(layer) or isinstance(layer, ParamLayer) else layer.incoming

    layers = post_order([output], sources)
    return [f"{graph.names[layer]}/{name}" for layer in layers for name in _weights(layer)]
