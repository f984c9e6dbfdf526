"""The policy for any action space."""

from netspec import ops
from netspec.core.errors import SpecError
from netspec.core.kinds import Flag, Forwarded, Function, NonNegative, Positive, Sizes
from netspec.core.registry import register
from netspec.distributions.joint import family_for
from netspec.layers import DenseLayer, Layer
from netspec.models.gaussian_head import LogStd, raw_std, std_to_raw
from netspec.policies.base import Policy
from netspec.spaces import Box
from netspec.spaces.composite import array_parts
from netspec.spaces.env_spec import EnvSpecLike


@register
class MLPPolicy(Policy):
    """An MLP with an output for each part of the action: a Gaussian for a Box, and logits for choices.

    The parts of a Tuple or a Dict are independent, and their `info` keys are `<key>/mean` and so on. A cell in
    `feature_network` makes it recurrent. The options on the standard deviation are `GaussianMLPPolicy`'s.
    """

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        hidden_sizes: Sizes = (32, 32),
        hidden_nonlinearity: Function | None = ops.tanh,
        init_std: Positive = 1.0,
        learn_std: Flag = True,
        min_std: NonNegative | None = 1e-6,
        squash: Flag = False,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        wiring, family, parts = self._wiring, family_for(self.action_space, squash), array_parts(self.action_space)
        changed = {"init_std": init_std != 1, "learn_std": not learn_std, "min_std": min_std != 1e-6, "squash": squash}
        if any(changed.values()) and not any(isinstance(part, Box) for part in parts.values()):
            raise SpecError(
                "has no effect, since no part of the action is a Box", (max(changed, key=changed.__getitem__),)
            )
        hidden, outputs = wiring.features, list[Layer]()
        for i, size in enumerate(hidden_sizes):
            hidden = DenseLayer(
                hidden, size, hidden_nonlinearity, wiring.hidden_W_init, wiring.hidden_b_init, name=f"hidden_{i}"
            )
        for path, part in parts.items():
            prefix = "".join(f"{key}/" for key in path)
            outputs.append(output := wiring.linear(hidden, part.flat_dim, f"{prefix}output"))
            if isinstance(part, Box):
                raw = raw_std(
                    wiring,
                    output,
                    hidden,
                    initial=std_to_raw(init_std, False),
                    learn=learn_std,
                    name=f"{prefix}log_std",
                )
                outputs.append(LogStd(raw, min_std, False))
        self._complete(family, outputs)
