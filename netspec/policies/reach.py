"""The range of a network's output, read from its last layers.

The walk goes back from the output through layers that only move or rescale entries, as far as the
last nonlinearity. That gives a range, which is then carried forward again, entry by entry.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from netspec import ops
from netspec.core.registry import is_builtin
from netspec.engine.graph import post_order
from netspec.layers import (
    ClipLayer,
    ConcatLayer,
    DimshuffleLayer,
    DropoutLayer,
    Layer,
    NonlinearityLayer,
    OpLayer,
    RescaleLayer,
    ReshapeLayer,
    SliceLayer,
)
from netspec.layers.base import nonlinearity_of
from netspec.support.arrays import Floats

_RANGES: dict[Any, tuple[float, float]] = {
    ops.tanh: (-1, 1),
    ops.sigmoid: (0, 1),
    ops.softmax: (0, 1),
    ops.relu: (0, math.inf),
    ops.softplus: (0, math.inf),
    ops.elu: (-1, math.inf),
    ops.gelu: (-0.17, math.inf),
    ops.silu: (-0.279, math.inf),
    ops.selu: (-1.7581, math.inf),
    ops.mish: (-0.309, math.inf),
    ops.relu6: (0, 6),
}
_UNITLESS = (ops.tanh, ops.sigmoid)
_MOVING = (ConcatLayer, DimshuffleLayer, DropoutLayer, NonlinearityLayer, ReshapeLayer, SliceLayer)


class Reach(NamedTuple):
    """Each entry of an output lies in [least, most]. The arrays have the output's shape, with one row.

    Attributes:
        unitless: Where that is the range of a tanh or a sigmoid, which no `rescale` or `clip` has changed.
    """

    least: Floats
    most: Floats
    unitless: Any


def reach_of(output: Layer) -> Reach:
    found: dict[Layer, Reach] = {}
    for layer in post_order([output], _followed):
        sources = [found[source] for source in _followed(layer)]
        found[layer] = _carried(layer, sources) if sources else _of_nonlinearity(layer)
    return found[output]


def may_be_unitless(output: Layer) -> bool:
    """A quick test, which is false for most outputs that end in no tanh or sigmoid."""
    return bool(_followed(output)) or _function_of(output) in _UNITLESS


def _function_of(layer: Layer) -> Any:
    return (
        layer.op if isinstance(layer, OpLayer) and is_builtin(layer.op) else nonlinearity_of(layer)
    )


def _followed(layer: Layer) -> tuple[Layer, ...]:
    is_linear = nonlinearity_of(layer) is ops.identity
    return (
        layer.incoming
        if is_linear and isinstance(layer, (*_MOVING, ClipLayer, RescaleLayer))
        else ()
    )


def _of_nonlinearity(layer: Layer) -> Reach:
    function = _function_of(layer)
    least, most = _RANGES.get(function, (-math.inf, math.inf))
    shape = (1, *layer.output_shape[1:])
    return Reach(
        np.full(shape, least, np.float32),
        np.full(shape, most, np.float32),
        np.full(shape, function in _UNITLESS),
    )


def _carried(layer: Layer, sources: list[Reach]) -> Reach:
    if isinstance(layer, _MOVING):
        return Reach(*(layer.forward({}, *arrays) for arrays in zip(*sources, strict=True)))
    [before] = sources
    with np.errstate(invalid="ignore", over="ignore"):
        ends = [layer.forward({}, before.least), layer.forward({}, before.most)]
    if isinstance(layer, RescaleLayer):
        ends = [
            np.where(layer.scale == 0, layer.offset, end) for end in ends
        ]  # not 0 times infinity
    least = np.minimum(*ends)
    most = np.maximum(*ends)
    is_unchanged = (least == before.least) & (most == before.most)
    return Reach(least, most, before.unitless & is_unchanged)
