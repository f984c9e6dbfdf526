"""Reads off a graph what its parameters mean, so that `params.transfer` can copy them rightly.

Two models may order the parts of a Dict observation differently, or normalize differently. To find
out, each column of the observation gets a number, and the numbers go through the layers that only
cut, join and reshape, up to the first layer with weights. That layer then knows what each of its
inputs stands for, and which normalizer it passed.

With the parts `{"pos": 2, "vel": 2}`, the observation is [0, 1, 2, 3]. A slice from 1 makes that
[1, 2, 3]. So the rows of the next dense layer's `W` stand for `pos[1:2]` and `vel[0:2]`.

In a history, each step of age adds the observation's width to the numbers. So two frames of that
observation are [4, 5, 6, 7] and [0, 1, 2, 3].
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from netspec.engine.graph import Graph, post_order
from netspec.layers import ConcatLayer, DenseLayer, DropoutLayer, InputLayer, Layer, ParamLayer
from netspec.layers.base import declared_params
from netspec.layers.history import History, StandardizeFrames
from netspec.layers.normalization import BatchNormLayer, LayerNormLayer, RMSNormLayer
from netspec.layers.recurrent import GRULayer, LSTMLayer
from netspec.layers.sets import ReduceLayer
from netspec.layers.shape import DimshuffleLayer, FlattenLayer, ReshapeLayer, SliceLayer
from netspec.layers.statistics import Clip, Standardize, Unstandardize
from netspec.params.transfer import Meaning, Run

# By exact type, since a subclass may compute anything.
_MOVE_COLUMNS = (ConcatLayer, DimshuffleLayer, FlattenLayer, ReshapeLayer, SliceLayer)
_NORMALIZERS = (Standardize, StandardizeFrames)
_KEEP_COLUMNS = (BatchNormLayer, Clip, DropoutLayer, LayerNormLayer, RMSNormLayer, *_NORMALIZERS)
_INPUT_WEIGHTS = {DenseLayer: ("W", "V"), GRULayer: ("W_x",), LSTMLayer: ("W_x",)}

_OTHER = -1  # the number of a column that is not the observation's


@dataclass(frozen=True)
class _Flow:
    """What is known of where a layer's output comes from.

    Attributes:
        columns: For each entry, the observation's column that it holds. None if no entry holds
            one, or if the observation has neither parts nor a history.
        in_place: False after a layer that may mix its entries. `columns` then says only which
            columns went into the output, and no longer where they are.
        scale: The name of the normalizer that it has passed, if any.
    """

    columns: NDArray[np.intp] | None = None
    in_place: bool = True
    scale: str | None = None


@dataclass(frozen=True)
class _Read:
    """What a parameter reads of the observation: a `Meaning`'s `inputs` and `ages`."""

    runs: tuple[Run, ...] = ()
    ages: frozenset[int] = frozenset()


def meanings_of(
    graph: Graph, observation: Layer | None, parts: Mapping[str, int]
) -> dict[str, Meaning]:
    """The meaning of each parameter that has one, by its full name.

    `parts` has the size of each part of the `observation` input, in order, or is empty.
    """
    flows: dict[Layer, _Flow] = {}
    meanings: dict[str, Meaning] = {}
    history = next((cell for cell in graph.cells if isinstance(cell, History)), None)
    width = observation.output_shape[1] if observation else 0
    for layer in graph.layers:
        if layer is observation and (parts or history):
            flows[layer] = _Flow(np.arange(width)[None])
            continue
        if isinstance(layer, InputLayer | ParamLayer):
            flows[layer] = _Flow()
            continue
        flow = _flow_into(layer, flows)
        if isinstance(layer, History) and flow.columns is not None:
            ages = np.arange(layer.length)[::-1, None]
            flows[layer] = _Flow(flow.columns[:, None] + width * ages)
            continue
        history_width = width if history else None
        meanings |= graph.full_names(layer, _layer_meanings(layer, flow, parts, history_width))
        flows[layer] = _flow_out_of(layer, graph.names[layer], flow)

    if history:
        all_ages = frozenset(range(history.length))
        for name in _first_to_join_frames(graph, history):
            meaning = meanings.get(name, Meaning())
            meanings[name] = replace(meaning, ages=meaning.ages or all_ages)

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
    if type(layer) in _NORMALIZERS:
        return replace(flow, scale=name)
    if type(layer) in _MOVE_COLUMNS + _KEEP_COLUMNS:
        return flow
    return replace(flow, in_place=False)


def _layer_meanings(
    layer: Layer, flow: _Flow, parts: Mapping[str, int], history_width: int | None
) -> dict[str, Meaning]:
    """The meaning of each of a layer's parameters that depends on its input.

    `history_width` is the observation's width, if the model has a history.
    """
    params = declared_params(layer)
    if not params or (flow.columns is None and flow.scale is None):
        return {}
    is_known_type = type(layer) in _INPUT_WEIGHTS or type(layer) in _KEEP_COLUMNS
    # In any other layer, all parameters may depend on the input, but for a normalizer's count.
    reading_params = _INPUT_WEIGHTS.get(type(layer), params.keys() - {"count"})
    meanings = {}
    for name in params.keys() & reading_params:
        has_row_per_input = _has_row_per_input(layer, name)
        if flow.columns is None:
            read = _Read()
        elif history_width:
            read = _read_of_frames(flow.columns.ravel(), parts, history_width, has_row_per_input)
        else:
            read = _Read(_runs(flow.columns.ravel(), parts))
        has_rows = has_row_per_input or type(layer) is StandardizeFrames
        meanings[name] = Meaning(
            inputs=read.runs,
            ages=read.ages,
            by_rows=is_known_type and flow.in_place and has_rows,
            observed=frozenset(parts),
            input_scale=flow.scale if name in _weights(layer) else None,
        )
    return meanings


def _read_of_frames(
    numbers: NDArray[np.intp], parts: Mapping[str, int], width: int, has_row_per_input: bool
) -> _Read:
    """What a parameter reads of a history.

    A part's entries are counted through its frames, from the oldest that is read. That is how they
    lie if the environment stacks them, so weights can come from a policy for such an environment.
    """
    is_observed = numbers != _OTHER
    ages, columns = np.divmod(numbers[is_observed], width)
    if not ages.size:
        return _Read()
    if not has_row_per_input:  # it serves each frame alike, so the newest stands for all
        newest = int(ages.min())
        return _Read(_runs(columns[ages == newest], parts) if parts else (), frozenset([newest]))
    ages_read = frozenset(np.unique(ages).tolist())
    if not parts:
        return _Read(ages=ages_read)

    sizes = np.array(list(parts.values()))
    part_start = np.repeat(np.cumsum(sizes) - sizes, sizes)[columns]
    part_size = np.repeat(sizes, sizes)[columns]
    frame = ages.max() - ages
    frame_count = int(frame.max()) + 1
    stacked = numbers.copy()
    stacked[is_observed] = frame_count * part_start + frame * part_size + (columns - part_start)
    stacked_parts = {name: frame_count * size for name, size in parts.items()}
    return _Read(_runs(stacked, stacked_parts), ages_read)


def _first_to_join_frames(graph: Graph, history: History) -> list[str]:
    """The full names of the first weights that have rows for each frame.

    Filters may come before them. Then it is not known which frames they read: with a stride of 2,
    four frames and five give as many rows. Past a `reduce` layer there are no frames.
    """
    in_frames: set[Layer] = {history}
    names = []
    for layer in graph.layers:
        if in_frames.isdisjoint(layer.incoming) or isinstance(layer, ReduceLayer):
            continue
        joining = [name for name in _weights(layer) if _has_row_per_input(layer, name)]
        names += [graph.full_name(layer, name) for name in joining]
        if not joining:
            in_frames.add(layer)
    return names


def _has_row_per_input(layer: Layer, name: str) -> bool:
    return declared_params(layer)[name].shape[0] == math.prod(layer.input_shape[1:])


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
