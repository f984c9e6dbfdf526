"""Rewriting a model's outer layers so that its outputs stay the same when its statistics move.

This is the "preserving outputs precisely" of Pop-Art (van Hasselt et al., 2016). Both functions write into `values`, a
model's parameters by name, and leave them alone if the network's form does not allow it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netspec.engine.graph import Graph
from netspec.layers import Layer, ParamLayer
from netspec.layers.base import Params
from netspec.layers.dense import is_affine, is_linear
from netspec.layers.statistics import scale, standardized, unstandardized


def move_input_statistics(graph: Graph, values: Params, layer: Layer, new: Params) -> None:
    """Gives a `Standardize` layer new statistics, and makes up for that in the dense layers that it feeds."""
    old = _exchange(graph.params_of(layer, values), new)
    readers = [
        other
        for other in graph.layers
        if layer in other.incoming and not isinstance(other, ParamLayer)
    ]
    if all(map(is_affine, readers)):
        stored = _wide(graph.params_of(layer, values))
        ratio, shift = (
            scale(stored["std"]) / scale(old["std"]),
            standardized(old, [stored["mean"]])[0],
        )
        for reader in readers:
            own = graph.params_of(reader, values)
            own["b"][...] += shift.ravel() @ own["W"]
            own["W"][...] *= ratio.reshape(-1, 1)


def move_output_statistics(
    graph: Graph,
    values: Params,
    layer: Layer,
    new: Params,
    raw: Sequence[Layer],
    scaled: Sequence[Layer] = (),
) -> None:
    """Gives an `Unstandardize` layer new statistics, and makes up for that in `raw`: the mean, and any log std.

    `scaled` are linear layers that are added to the mean, such as a dueling head's advantages.
    """
    old = _exchange(graph.params_of(layer, values), new)
    if all(isinstance(x, ParamLayer) or (is_affine(x) and is_linear(x)) for x in raw):
        stored, own = (
            _wide(graph.params_of(layer, values)),
            [graph.params_of(x, values) for x in raw],
        )
        offsets = [params["b" if "b" in params else "param"] for params in own]
        for offset, moved in zip(
            offsets, standardized(stored, unstandardized(old, offsets)), strict=True
        ):
            offset[...] = moved
        weights = [own[0]["W"]] if "W" in own[0] else []
        for array in weights + [
            array for x in scaled for array in graph.params_of(x, values).values()
        ]:
            array *= scale(old["std"]) / scale(stored["std"])


def _exchange(stored: Params, new: Params) -> dict[str, Any]:
    old = _wide(stored)
    for name, value in new.items():
        stored[name][...] = value
    return old


def _wide(params: Params) -> dict[str, Any]:
    return {name: np.array(value, np.float64) for name, value in params.items()}
