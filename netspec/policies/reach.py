"""Whether a policy's bounded output can act inside its Box."""

import math
import warnings
from typing import Any

import numpy as np

from netspec import ops
from netspec.distributions import Distribution, SquashedGaussian
from netspec.layers import ClipLayer, DropoutLayer, Layer, NonlinearityLayer, RescaleLayer, ReshapeLayer, SliceLayer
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
    ops.selu: (-1.7581, math.inf),
    ops.mish: (-0.309, math.inf),
    ops.relu6: (0, 6),
}
_FOLLOWED = (ClipLayer, DropoutLayer, NonlinearityLayer, RescaleLayer, ReshapeLayer, SliceLayer)


def _range_of(layer: Layer) -> list[Any]:
    """Bounds on a layer's output, or on each entry: its last nonlinearity's, through any fixed steps after it."""
    after = []
    while (function := nonlinearity_of(layer)) is ops.identity and isinstance(layer, _FOLLOWED):
        after.append(layer)
        layer = layer.incoming[0]
    ends: list[Any] = list(_RANGES.get(function, (-math.inf, math.inf)))
    for step in reversed(after):
        if isinstance(step, RescaleLayer):
            ends = [np.where(step.scale == 0, 0.0, x) * step.scale + step.offset for x in ends]
        elif isinstance(step, ClipLayer):
            ends = [np.clip(x, step.low, step.high) for x in ends]
        elif isinstance(step, ReshapeLayer | SliceLayer) and np.ndim(ends[0]):
            ends = [step.forward({}, np.broadcast_to(x, step.input_shape[1:])) for x in ends]
    return [np.minimum(*ends), np.maximum(*ends)]


def warn_if_out_of_reach(owner: str, actions: Actions, distribution: Distribution, output: Layer) -> None:
    """Warns if, whatever the parameters, some entry of the most likely action is clipped to one bound."""
    if not isinstance(actions.raw_space, Box):
        return
    least, most = (np.tanh(x) if isinstance(distribution, SquashedGaussian) else x for x in _range_of(output))
    space, (low, high) = actions.space, compact_bounds(actions.raw_space)
    if np.ndim(least):
        least, most = (
            np.broadcast_to(x, output.output_shape[1:]).reshape(actions.raw_space.shape) for x in (least, most)
        )
    if np.any(stuck := (low < high) & ((most <= low) | (least >= high))):
        least, most = (np.broadcast_to(x, np.shape(stuck))[stuck][0] for x in (least, most))
        warnings.warn(
            f"this {owner}'s output stays within [{least:g}, {most:g}], so some of its actions are "
            f"always clipped to a bound of {space!r}; rescale_actions=True maps [-1, 1] to a finite Box",
            stacklevel=5,
        )
