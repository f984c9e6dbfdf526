"""rllab's order of parameters."""

import math
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError
from netspec.engine.powered import LayersPowered, graph_of
from netspec.layers import GRULayer, Layer, LSTMLayer
from netspec.layers.base import declared_params, holds_statistics
from netspec.support.arrays import as_floats

Piece = tuple[str | None, tuple[int, ...]]
"""The parameter that a stretch of rllab's vector is, or is the next gate of, and its shape. None: it is unused."""


def set_rllab_params(model: LayersPowered, flat: Any) -> None:
    """Sets a model's values from a vector in rllab's order, with all tags.

    rllab stores a cell's gates apart, and an LSTM has a fifth that it never uses. Observation statistics, which rllab
    keeps outside the model, stay as they are.
    """
    graph = graph_of(model)
    pieces = [
        (layer, *piece)
        for layer in graph.layers
        if not holds_statistics(layer)
        for piece in _pieces(layer)
    ]
    flat, sizes = as_floats(flat, "the vector"), [math.prod(shape) for _, _, shape in pieces]
    if flat.shape != (sum(sizes),):
        raise NetspecError(
            f"expected rllab's vector for this model, of length {sum(sizes)}; found shape {flat.shape}"
        )
    gates: dict[str, list[Any]] = {}
    for (layer, name, shape), values in zip(
        pieces, np.split(flat, np.cumsum(sizes)[:-1]), strict=True
    ):
        if name:
            gates.setdefault(f"{graph.names[layer]}/{name}", []).append(values.reshape(shape))
    model.set_param_dict(
        {name: np.concatenate(parts, -1) for name, parts in gates.items()}, strict=False
    )


def _pieces(layer: Layer) -> list[Piece]:
    if not isinstance(layer, GRULayer | LSTMLayer):
        return [(name, param.shape) for name, param in declared_params(layer).items()]
    if layer.layer_normalization:
        raise layer.error(
            "rllab's layer normalization has other parameters, so no vector of its fits"
        )
    n = layer.num_units
    pieces: list[Piece] = [
        (name + "0", (n,)) for name in ("h" if isinstance(layer, GRULayer) else "hc")
    ]
    for gate in "ruc" if isinstance(layer, GRULayer) else "ifc_o":
        peephole = [(f"w_c{gate}", (n,))] if f"w_c{gate}" in declared_params(layer) else []
        own = [("W_x", (layer.input_size, n)), ("W_h", (n, n)), *peephole, ("b", (n,))]
        pieces += [(None if gate == "_" else name, shape) for name, shape in own]
    return pieces
