"""The policy for any action space."""

from typing import Annotated

import numpy as np

from netspec import ops
from netspec.core.errors import SpecError
from netspec.core.kinds import Forwarded, Function, NonNegative, Sizes, take
from netspec.core.registry import register
from netspec.distributions.joint import family_for
from netspec.layers import DenseLayer, Layer, ParamLayer
from netspec.policies.base import Policy
from netspec.policies.gaussian import Spread
from netspec.spaces import Box
from netspec.spaces.composite import array_parts
from netspec.spaces.env_spec import EnvSpecLike

_MIN_STD = 1e-6


@register
class MLPPolicy(Policy):
    """An MLP with an output for each part of the action: a Gaussian for a Box, and logits for choices.

    The parts of a Tuple or a Dict are independent, and their `info` keys are `<key>/mean` and so on. A cell in
    `feature_network` makes it recurrent. A list as `init_std` runs over all Box parts.

    Args:
        min_std: A floor on the standard deviation.

    """

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        hidden_sizes: Sizes = (32, 32),
        hidden_nonlinearity: Function | None = ops.tanh,
        min_std: NonNegative | None = _MIN_STD,
        **options: Annotated[Forwarded, Spread],
    ) -> None:
        spread = take(Spread, options)
        super().__init__(env_spec, **options)
        wiring, parts = self._wiring, array_parts(self.action_space)
        family = family_for(self.action_space, spread.squash)
        sizes = [x.flat_dim for x in parts.values() if isinstance(x, Box)]
        defaults = vars(Spread()) | {"min_std": _MIN_STD}
        for name, value in (vars(spread) | {"min_std": min_std}).items():
            if not sizes and value != defaults[name]:
                raise SpecError("has no effect, since no part of the action is a Box", (name,))
        stds = np.broadcast_to(spread.initial(sum(sizes), min_std), sum(sizes)) if sizes else None
        initial = iter(ops.split(stds, sizes) if sizes else ())
        hidden, outputs = wiring.features, list[Layer]()
        for i, size in enumerate(hidden_sizes):
            hidden = DenseLayer(
                hidden,
                size,
                hidden_nonlinearity,
                wiring.hidden_W_init,
                wiring.hidden_b_init,
                name=f"hidden_{i}",
            )
        for path, part in parts.items():
            prefix = "".join(f"{key}/" for key in path)
            outputs.append(wiring.linear(hidden, part.flat_dim, f"{prefix}output"))
            if isinstance(part, Box):
                raw = ParamLayer(
                    hidden, part.flat_dim, next(initial), spread.learn_std, name=f"{prefix}log_std"
                )
                wiring.std_layers.append(raw)
                outputs.append(spread.log_std(raw, min_std))
        self._complete(family, outputs)
