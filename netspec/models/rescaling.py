"""Rewrites a model's outer layers so that its outputs stay the same when its statistics move.

This is the "preserving outputs precisely" of Pop-Art (van Hasselt et al., 2016). Standardizing is
affine, so a dense layer beside it can absorb a change of the mean and the scale.

Regressors and `rl.PopArt` call these functions. Both write into the arrays of `values`, a model's
parameters by name. Where the layers are of another kind, only the statistics change.
"""

from collections.abc import Sequence

import numpy as np

from netspec.engine.graph import Graph
from netspec.layers import Layer, ParamLayer
from netspec.layers.base import Params, one_member
from netspec.layers.dense import is_affine, is_linear
from netspec.layers.statistics import nonzero_std, standardized, unstandardized


def move_input_statistics(graph: Graph, values: Params, layer: Layer, statistics: Params) -> None:
    """Gives a `Standardize` layer new `statistics`, and adjusts the dense layers that it feeds."""
    old, new = _exchange(graph.params_of(layer, values), statistics)
    readers = [other for other in graph.layers if layer in other.incoming]
    readers = [reader for reader in readers if not isinstance(reader, ParamLayer)]  # it reads none
    if not all(map(is_affine, readers)):
        return
    # The old standardized input is ratio * (the new one) + shift.
    ratio = nonzero_std(new["std"]) / nonzero_std(old["std"])
    [shift] = standardized(old, [new["mean"]])
    for reader in readers:
        dense = graph.params_of(reader, values)
        dense["b"][...] += shift.ravel() @ dense["W"]
        dense["W"][...] *= ratio.reshape(-1, 1)


def move_output_statistics(
    graph: Graph,
    values: Params,
    layer: Layer,
    statistics: Params,
    offsets: Sequence[Layer],
    summands: Sequence[Layer] = (),
) -> None:
    """Gives an `Unstandardize` layer new `statistics`, and adjusts the layers that feed it.

    Args:
        offsets: The layer that gives the mean, and any that gives a log std. Their biases move, and
            the mean's weights are scaled.
        summands: Linear layers whose outputs are added to the mean, such as a dueling head's
            advantages. They are only scaled.
    """
    old, new = _exchange(graph.params_of(layer, values), statistics)
    if not all(_has_plain_offset(one_member(offset)) for offset in offsets):
        return
    offset_params = [graph.params_of(offset, values) for offset in offsets]
    biases = [params["b" if "b" in params else "param"] for params in offset_params]
    moved_biases = standardized(new, unstandardized(old, biases))
    for bias, moved in zip(biases, moved_biases, strict=True):
        bias[...] = moved

    ratio = nonzero_std(old["std"]) / nonzero_std(new["std"])
    mean_params = offset_params[0]
    if "W" in mean_params:
        mean_params["W"][...] *= ratio
    for summand in summands:
        for array in graph.params_of(summand, values).values():
            array[...] *= ratio


def _has_plain_offset(layer: Layer) -> bool:
    """Whether the layer's output ends in the addition of a parameter, or is one."""
    return isinstance(layer, ParamLayer) or (is_affine(layer) and is_linear(layer))


def _exchange(stored: Params, statistics: Params) -> tuple[Params, Params]:
    """Writes `statistics` into the `stored` arrays, and gives those before and after, in float64.

    The new ones are read back, so that the layers make up for them as they were rounded.
    """
    old = _in_float64(stored)
    for name, value in statistics.items():
        stored[name][...] = value
    return old, _in_float64(stored)


def _in_float64(params: Params) -> Params:
    return {name: np.array(value, np.float64) for name, value in params.items()}
