"""`MLPPolicy`, the policy for any action space, Tuples and Dicts included."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np

from netspec import ops
from netspec.core.errors import SpecError
from netspec.core.kinds import Forwarded, Nonlinearity, NonNegative, Sizes, take
from netspec.core.registry import register
from netspec.distributions.joint import family_for
from netspec.layers import DenseLayer, Layer, ParamLayer
from netspec.models.observing import Observing
from netspec.ops import Array
from netspec.policies.base import Policy
from netspec.policies.spread import MIN_STD, Spread
from netspec.spaces import Box
from netspec.spaces.composite import array_parts
from netspec.spaces.env_spec import EnvSpecLike


@register
class MLPPolicy(Policy):
    """A policy for any action space, including a `Tuple` or `Dict` of mixed actions.

    An MLP has an output for each part of the action: a Gaussian for a `Box`, and logits for a
    discrete space. The parts are independent, and their keys in `info` are `<key>/mean` and so on.
    A recurrent layer in `feature_network` makes the policy recurrent. If `init_std` is a list, it
    covers all the `Box` parts in order.

    Args:
        hidden_sizes: The width of each hidden layer.
        hidden_nonlinearity: The activation function of the hidden layers, or its name.
        min_std: A lower bound on the standard deviation.
    """

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        hidden_sizes: Sizes = (32, 32),
        hidden_nonlinearity: Nonlinearity | None = ops.tanh,
        min_std: NonNegative | None = MIN_STD,
        **options: Annotated[Forwarded, Spread],
    ) -> None:
        spread = take(Spread, options)
        super().__init__(env_spec, **options)
        wiring = self._wiring
        parts = array_parts(self.action_space)
        distribution = family_for(self.action_space, spread.squash)
        box_sizes = [part.flat_dim for part in parts.values() if isinstance(part, Box)]
        initial_stds = _initial_raw_stds(spread, min_std, box_sizes)

        hidden = _hidden_layers(wiring, hidden_sizes, hidden_nonlinearity)
        outputs: list[Layer] = []
        for path, part in parts.items():
            prefix = "".join(f"{key}/" for key in path)
            outputs.append(wiring.linear(hidden, part.flat_dim, f"{prefix}output"))
            if isinstance(part, Box):
                initial = next(initial_stds)
                name = f"{prefix}log_std"
                raw = ParamLayer(hidden, part.flat_dim, initial, spread.learn_std, name=name)
                wiring.std_layers.append(raw)
                outputs.append(spread.log_std(raw, min_std))
        self._complete(distribution, outputs)


def _hidden_layers(wiring: Observing, sizes: Sizes, nonlinearity: Nonlinearity | None) -> Layer:
    """Stacks dense layers on the policy's features, and gives the last."""
    layer = wiring.features
    for index, size in enumerate(sizes):
        layer = DenseLayer(
            layer,
            size,
            nonlinearity,
            wiring.hidden_W_init,
            wiring.hidden_b_init,
            name=f"hidden_{index}",
        )
    return layer


def _initial_raw_stds(
    spread: Spread, min_std: float | None, box_sizes: list[int]
) -> Iterator[Array]:
    """The first raw standard deviations of each Box part. With no Box, it refuses those options."""
    if box_sizes:
        total = sum(box_sizes)
        all_parts = np.broadcast_to(spread.initial_raw_std(total, min_std), total)
        return iter(ops.split(all_parts, box_sizes))
    given = vars(spread) | {"min_std": min_std}
    defaults = vars(Spread()) | {"min_std": MIN_STD}
    for name, value in given.items():
        if value != defaults[name]:
            raise SpecError("has no effect, since no part of the action is a Box", (name,))
    return iter(())
