"""`DeterministicMLPPolicy`, whose network gives the action itself, as DDPG and TD3 need."""

from typing import Any, NoReturn

from netspec import ops
from netspec.core.errors import NetspecError
from netspec.core.imports import no_autograph
from netspec.core.kinds import Flag, Forwarded, Nonlinearity, Sizes
from netspec.core.registry import register
from netspec.distributions.base import Distribution, Formulas, Info
from netspec.networks import MLP
from netspec.networks.network import NetworkLike
from netspec.networks.stacks import MLP_OPTIONS
from netspec.ops import Array
from netspec.policies.base import Policy
from netspec.spaces import Box
from netspec.spaces.env_spec import EnvSpecLike


class _NoDistribution(Distribution):
    """Stands in for a distribution, so that a deterministic policy acts as any other does.

    Its one value is the network's output. Choosing the action takes that out of `info`, which the
    caller of `get_action` then gets empty.
    """

    _keys = ()

    def _info(self, *outputs: Array) -> Info:
        return {"action": outputs[0]}

    def _sample(self, info: Info, source: Any) -> Array:
        return self._mode(info)

    def _mode(self, info: Info) -> Array:
        return self._shaped(info.pop("action"))

    def _read(self, dist_info: Info, convert: Any) -> NoReturn:
        raise NetspecError(
            "a deterministic policy has no distribution; use get_action_sym, or a Gaussian policy"
        )


@register
class DeterministicMLPPolicy(Policy):
    """A deterministic policy for continuous (`Box`) actions, as in DDPG and TD3.

    An MLP computes the action. The `info` from `get_action` is empty, and `dist_info` has only the
    flattened `action`.

    Args:
        hidden_sizes: The width of each hidden layer.
        hidden_nonlinearity: The activation function of the hidden layers, or its name.
        output_nonlinearity: The activation function of the output.
        bn: Applies batch normalization to the input and to each hidden layer.
        prob_network: A network to use in place of the MLP.
    """

    _supersedes = {"prob_network": (*MLP_OPTIONS, "output_nonlinearity", "bn")}  # noqa: RUF012

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        hidden_sizes: Sizes = (32, 32),
        hidden_nonlinearity: Nonlinearity | None = ops.relu,
        output_nonlinearity: Nonlinearity | None = ops.tanh,
        bn: Flag = False,
        prob_network: NetworkLike | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        self._require_actions(
            Box, instead="use a categorical policy or a DiscreteMLPQFunction for choices"
        )
        wiring = self._wiring
        distribution = _NoDistribution(env_spec.action_space.shape)
        network = prob_network or wiring.stack(
            MLP,
            distribution.dim,
            hidden_sizes=hidden_sizes,
            batch_normalization=bn,
            hidden_nonlinearity=hidden_nonlinearity,
            output_nonlinearity=output_nonlinearity,
        )
        action = wiring.attach_to("prob_network", network, wiring.features, distribution.dim)
        self._complete(distribution, [action])

    @no_autograph
    def get_action_sym(self, observations: Any, params: Array | None = None, **mode: Any) -> Array:
        """`get_actions` on tensors, for flattened observations.

        For the other arguments, see `get_output_sym`.
        """
        info = self.dist_info_sym(observations, None, params, **mode)
        return Formulas(self.distribution).mode(info)
