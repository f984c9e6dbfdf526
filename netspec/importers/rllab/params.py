"""Sets a model's parameters from a flat vector in rllab's order.

Both libraries go layer by layer, and differ only inside a recurrent cell. rllab stores one gate
after another, each with its own `W_x`, `W_h` and `b`. netspec has one of each, with the gates side
by side along the last axis.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from netspec.core.errors import NetspecError
from netspec.engine.powered import LayersPowered, graph_of
from netspec.layers import GRULayer, Layer, LSTMLayer
from netspec.layers.base import declared_params, holds_statistics
from netspec.support.arrays import as_floats

_GRU_GATES = ("r", "u", "c")
_LSTM_GATES = ("i", "f", "c", "unused", "o")  # rllab's cell has a fifth, which nothing reads


class _Piece(NamedTuple):
    """One array in rllab's vector.

    Attributes:
        param: The name of the layer's parameter that it goes into; None if it is unused. In a cell
            several pieces go into one parameter, a piece for each gate.
    """

    layer: Layer
    param: str | None
    shape: tuple[int, ...]


def set_rllab_params(model: LayersPowered, flat: Any) -> None:
    """Sets a model's weights, in place, from a flat vector that rllab produced.

    rllab orders the weights of a GRU or LSTM differently, and this function converts them. The
    model's observation statistics stay as they are, since rllab keeps those outside the model.

    Args:
        model: A netspec model with the same architecture as the rllab model.
        flat: The result of rllab's `get_param_values()` with no tags, so that it includes the
            parameters that are not trainable.
    """
    graph = graph_of(model)
    pieces: list[_Piece] = []
    for layer in graph.layers:
        if not holds_statistics(layer):
            pieces += _pieces_of(layer)

    vector = as_floats(flat, "the vector")
    length = sum(math.prod(piece.shape) for piece in pieces)
    if vector.shape != (length,):
        raise NetspecError(
            f"expected rllab's vector for this model, of length {length}; "
            f"found shape {vector.shape}"
        )

    arrays_by_param: dict[str, list[Any]] = {}
    start = 0
    for piece in pieces:
        stop = start + math.prod(piece.shape)
        if piece.param is not None:
            name = f"{graph.names[piece.layer]}/{piece.param}"
            arrays_by_param.setdefault(name, []).append(vector[start:stop].reshape(piece.shape))
        start = stop
    values = {name: np.concatenate(arrays, axis=-1) for name, arrays in arrays_by_param.items()}
    model.set_param_dict(values, strict=False)


def _pieces_of(layer: Layer) -> list[_Piece]:
    """The arrays in rllab's vector that belong to one layer, in their order."""
    if isinstance(layer, GRULayer):
        return _pieces_of_cell(layer, initial_states=("h0",), gates=_GRU_GATES)
    if isinstance(layer, LSTMLayer):
        return _pieces_of_cell(layer, initial_states=("h0", "c0"), gates=_LSTM_GATES)
    return [_Piece(layer, name, param.shape) for name, param in declared_params(layer).items()]


def _pieces_of_cell(
    cell: GRULayer | LSTMLayer, initial_states: tuple[str, ...], gates: tuple[str, ...]
) -> list[_Piece]:
    """A cell's initial states, and then for each gate `W_x`, `W_h`, any peephole, and `b`."""
    if cell.layer_normalization:
        raise cell.error(
            "rllab's layer normalization has other parameters, so no vector of its fits"
        )
    units = cell.num_units
    pieces = [_Piece(cell, name, (units,)) for name in initial_states]
    for gate in gates:
        shapes: dict[str, tuple[int, ...]] = {
            "W_x": (cell.input_size, units),
            "W_h": (units, units),
        }
        peephole = f"w_c{gate}"
        if peephole in declared_params(cell):
            shapes[peephole] = (units,)
        shapes["b"] = (units,)
        for name, shape in shapes.items():
            pieces.append(_Piece(cell, None if gate == "unused" else name, shape))
    return pieces
