"""The range of a network's output, read from its last layers.

The walk goes back from the output through layers that only move or rescale entries, as far as the
last nonlinearity. That gives a range, which is then carried forward again, entry by entry. So
a tanh followed by `rescale(2)` reaches [-2, 2]. `units` uses this to stretch an output to the Box,
and to refuse one that can never get inside it.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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

_RANGES: dict[Any, tuple[float, float]] = {  # by nonlinearity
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
    """Each entry of an output lies in [least, most]. The arrays have its shape, with one row.

    Attributes:
        unitless: Where that is the range of a tanh or a sigmoid, which no `rescale` or `clip` has
            changed. Such a range is no statement about the action's unit.
    """

    least: Floats
    most: Floats
    unitless: NDArray[np.bool_]


def reach_of(output: Layer) -> Reach:
    """The range of a layer's output, whatever the parameters and inputs are."""
    reaches: dict[Layer, Reach] = {}
    for layer in post_order([output], _followed_sources):
        sources = [reaches[source] for source in _followed_sources(layer)]
        reaches[layer] = _carried_through(layer, sources) if sources else _of_nonlinearity(layer)
    return reaches[output]


def may_be_unitless(output: Layer) -> bool:
    """False if `reach_of` would surely find no tanh or sigmoid. It is much quicker than that."""
    return bool(_followed_sources(output)) or _last_function(output) in _UNITLESS


def _last_function(layer: Layer) -> Any:
    """The element-wise function that a layer ends in."""
    if isinstance(layer, OpLayer) and is_builtin(layer.op):
        return layer.op
    return nonlinearity_of(layer)


def _followed_sources(layer: Layer) -> tuple[Layer, ...]:
    """The layer's inputs if the walk goes on through it, or else none."""
    only_moves_or_scales = isinstance(layer, (*_MOVING, ClipLayer, RescaleLayer))
    if only_moves_or_scales and nonlinearity_of(layer) is ops.identity:
        return layer.incoming
    return ()


def _of_nonlinearity(layer: Layer) -> Reach:
    """The reach of a layer at which the walk ends."""
    function = _last_function(layer)
    least, most = _RANGES.get(function, (-math.inf, math.inf))
    shape = (1, *layer.output_shape[1:])
    return Reach(
        np.full(shape, least, np.float32),
        np.full(shape, most, np.float32),
        np.full(shape, function in _UNITLESS),
    )


def _carried_through(layer: Layer, sources: list[Reach]) -> Reach:
    """A layer's reach, found by running it on the ends of its inputs' reaches."""
    if isinstance(layer, _MOVING):
        return Reach(
            least=layer.forward({}, *(source.least for source in sources)),
            most=layer.forward({}, *(source.most for source in sources)),
            unitless=layer.forward({}, *(source.unitless for source in sources)),
        )
    [before] = sources
    with np.errstate(invalid="ignore", over="ignore"):
        ends = [layer.forward({}, before.least), layer.forward({}, before.most)]
    if isinstance(layer, RescaleLayer):  # a scale of 0 times an infinite end has given NaN
        ends = [np.where(layer.scale == 0, layer.offset, end) for end in ends]
    least = np.minimum(*ends)  # a negative scale swaps the ends
    most = np.maximum(*ends)
    is_unchanged = (least == before.least) & (most == before.most)
    return Reach(least, most, before.unitless & is_unchanged)
