"""Whether a policy's bounded output can act inside its Box."""

import math
import warnings
from typing import Any

import numpy as np

from netspec import ops
from netspec.distributions import Distribution, SquashedGaussian
from netspec.layers import DropoutLayer, Layer, NonlinearityLayer, RescaleLayer, ReshapeLayer, SliceLayer
from netspec.layers.base import nonlinearity_of
from netspec.policies.actions import Actions
from netspec.spaces import Box
from netspec.spaces.box import compact_bounds

_RANGES: dict[Any, tuple[float, float]] = {
    ops.tanh: (-1, 1),
    ops.sigmoid: (0, 1),
    ops.softmax: (0, 1),
    ops.relu: (0, math.inf),
    ops.softplus: (0, math.inf),
    ops.elu: (-1, math.inf),
    ops.gelu: (-0.17, math.inf),
    ops.silu: (-0.279, math.inf),
}
_KEEP_THE_RANGE = (DropoutLayer, NonlinearityLayer, ReshapeLayer, SliceLayer)


def _range_of(layer: Layer) -> list[float]:
    """Bounds on a layer's output: those of its last nonlinearity, through any fixed scaling after it."""
    scale, offset = 1.0, 0.0
    while (function := nonlinearity_of(layer)) is ops.identity:
        if isinstance(layer, RescaleLayer):
            scale, offset = scale * layer.scale, offset + scale * layer.offset
        elif not isinstance(layer, _KEEP_THE_RANGE):
            break
        layer = layer.incoming[0]
    return sorted(scale * x + offset if scale else offset for x in _RANGES.get(function, (-math.inf, math.inf)))


def warn_if_out_of_reach(owner: str, actions: Actions, distribution: Distribution, output: Layer) -> None:
    """Warns if, whatever the parameters, some entry of the most likely action is clipped to one bound."""
    if not isinstance(actions.raw_space, Box):
        return
    least, most = (math.tanh(x) if isinstance(distribution, SquashedGaussian) else x for x in _range_of(output))
    space, (low, high) = actions.space, compact_bounds(actions.raw_space)
    if (least, most) != (-math.inf, math.inf) and np.any((low < high) & ((most <= low) | (least >= high))):
        warnings.warn(
            f"this {owner}'s output stays within [{least:g}, {most:g}], so some of its actions are "
            f"always clipped to a bound of {space!r}; rescale_actions=True maps [-1, 1] to a finite Box",
            stacklevel=5,
        )
