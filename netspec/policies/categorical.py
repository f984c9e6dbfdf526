"""The categorical policies, for `Discrete`, `MultiDiscrete` and `MultiBinary` actions.

They differ only in the network that gives the logits.
"""

from typing import Annotated

from netspec import ops
from netspec.core.kinds import Forwarded, Nonlinearity, Sizes, SomeSizes, take
from netspec.core.registry import register
from netspec.distributions import Distribution
from netspec.distributions.base import Formulas
from netspec.distributions.joint import family_for
from netspec.layers import Layer
from netspec.models.observer import require_actions
from netspec.models.observing import Observing
from netspec.networks import MLP, ConvNetwork, Network
from netspec.networks.network import NetworkLike
from netspec.networks.stacks import INITIALIZERS, MLP_OPTIONS, STACK_SUPERSEDES, Pads, Pairs
from netspec.policies.base import Policy
from netspec.policies.cells import Gru, Lstm
from netspec.spaces import Discrete, MultiBinary, MultiDiscrete
from netspec.spaces.env_spec import EnvSpecLike


def _distribution_for(policy: Policy) -> Distribution:
    """The distribution for the policy's action space, which must be one of choices."""
    require_actions(
        policy,
        Discrete,
        MultiDiscrete,
        MultiBinary,
        instead="use MLPPolicy, which takes any action space",
    )
    return family_for(policy.action_space)


def _logits(
    wiring: Observing, distribution: Distribution, network: Network, features: Layer
) -> Layer:
    """Wires `network` to `features`, without any last softmax or sigmoid, and gives its output."""
    to_probabilities = Formulas(distribution).to_probabilities
    return wiring.attach_to("prob_network", network, features, distribution.dim, to_probabilities)


@register
class CategoricalMLPPolicy(Policy):
    """A policy for discrete actions, with an MLP for the logits.

    The action space is `Discrete`, `MultiDiscrete` or `MultiBinary`.

    Args:
        hidden_sizes: The width of each hidden layer.
        hidden_nonlinearity: The activation function of the hidden layers, or its name.
        prob_network: A network to use in place of the MLP. Its outputs are the logits; if it ends
            in a softmax, the inputs of that softmax are.
    """

    _supersedes = {"prob_network": MLP_OPTIONS}  # noqa: RUF012

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        hidden_sizes: Sizes = (32, 32),
        prob_network: NetworkLike | None = None,
        hidden_nonlinearity: Nonlinearity | None = ops.tanh,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        wiring = self._wiring
        distribution = _distribution_for(self)
        network = prob_network or wiring.stack(
            MLP,
            distribution.dim,
            hidden_sizes=hidden_sizes,
            hidden_nonlinearity=hidden_nonlinearity,
        )
        self._complete(distribution, [_logits(wiring, distribution, network, wiring.features)])


@register
class CategoricalConvPolicy(Policy):
    """A policy for discrete actions and image observations, with a CNN for the logits.

    The `conv_*` and `hidden_*` arguments are those of `ConvNetwork`.

    Args:
        prob_network: A network to use in place of the `ConvNetwork`.
    """

    _supersedes = {  # noqa: RUF012
        "prob_network": (
            "conv_filters",
            "conv_filter_sizes",
            "conv_strides",
            "conv_pads",
            "hidden_sizes",
            "hidden_nonlinearity",
            "output_nonlinearity",
            *INITIALIZERS,
        )
    }

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        conv_filters: Sizes = (),
        conv_filter_sizes: Pairs = (),
        conv_strides: Pairs = ((1, 1),),
        conv_pads: Pads = ("VALID",),
        hidden_sizes: Sizes = (),
        hidden_nonlinearity: Nonlinearity | None = ops.relu,
        output_nonlinearity: Nonlinearity | None = ops.softmax,
        prob_network: NetworkLike | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        wiring = self._wiring
        distribution = _distribution_for(self)
        network = prob_network or wiring.stack(
            ConvNetwork,
            distribution.dim,
            conv_filters=conv_filters,
            conv_filter_sizes=conv_filter_sizes,
            conv_strides=conv_strides,
            conv_pads=conv_pads,
            hidden_sizes=hidden_sizes,
            output_nonlinearity=None if output_nonlinearity is ops.softmax else output_nonlinearity,
            hidden_nonlinearity=hidden_nonlinearity,
        )
        self._complete(distribution, [_logits(wiring, distribution, network, wiring.features)])


@register
class CategoricalGRUPolicy(Policy):
    """A recurrent policy for discrete actions, with a GRU for the logits."""

    _supersedes = STACK_SUPERSEDES

    def __init__(self, env_spec: EnvSpecLike, **options: Annotated[Forwarded, Gru]) -> None:
        cells = take(Gru, options)
        super().__init__(env_spec, **options)
        wiring = self._wiring
        distribution = _distribution_for(self)
        logits = _logits(wiring, distribution, cells.network(wiring), cells.features(wiring))
        self._complete(distribution, [logits])


@register
class CategoricalLSTMPolicy(Policy):
    """A recurrent policy for discrete actions, with an LSTM for the logits.

    Args:
        prob_network: A network to use in place of the LSTM. It gets the same inputs.
    """

    _supersedes = {  # noqa: RUF012
        "hidden_dims": ("hidden_dim",),
        "prob_network": (
            "hidden_dim",
            "hidden_dims",
            "hidden_nonlinearity",
            "forget_bias",
            "use_peepholes",
            "layer_normalization",
            *INITIALIZERS,
        ),
    }

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        prob_network: NetworkLike | None = None,
        **options: Annotated[Forwarded, Lstm],
    ) -> None:
        cells = take(Lstm, options)
        super().__init__(env_spec, **options)
        wiring = self._wiring
        distribution = _distribution_for(self)
        network = prob_network or cells.network(wiring)
        logits = _logits(wiring, distribution, network, cells.features(wiring))
        self._complete(distribution, [logits])


@register
class RecurrentCategoricalPolicy(CategoricalGRUPolicy):
    """A recurrent policy for discrete actions, with a stack of GRUs for the logits."""

    _supersedes = STACK_SUPERSEDES

    def __init__(
        self, env_spec: EnvSpecLike, *, hidden_dims: SomeSizes = (32,), **options: Forwarded
    ) -> None:
        # The default is passed on as None, so that it does not contradict a `hidden_dim`.
        given_dims = None if hidden_dims == (32,) else hidden_dims
        super().__init__(env_spec, hidden_dims=given_dims, **options)
