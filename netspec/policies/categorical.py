"""Policies for choices."""

from typing import Any

from netspec import ops
from netspec.core.kinds import Flag, Forwarded, Function, Number, Size, Sizes, SomeSizes
from netspec.core.registry import register
from netspec.distributions import Bernoulli, Categorical, Distribution, MultiCategorical
from netspec.layers import Layer
from netspec.networks import MLP, ConvNetwork, GRUNetwork, LSTMNetwork, Network
from netspec.networks.network import NetworkLike
from netspec.networks.stacks import INITIALIZERS, STACK_SUPERSEDES, Pads, Pairs
from netspec.policies.base import Policy
from netspec.spaces import Discrete, MultiBinary, MultiDiscrete
from netspec.spaces.env_spec import EnvSpecLike


class _CategoricalPolicy(Policy):
    """A network gives the logits of a `Discrete` action, or of each part of a `MultiDiscrete` or `MultiBinary` one."""

    def __init__(
        self, env_spec: EnvSpecLike, *, hidden_nonlinearity: Function | None = ops.tanh, **options: Forwarded
    ) -> None:
        super().__init__(env_spec, **options)
        self._require_actions(Discrete, MultiDiscrete, MultiBinary, instead="use a Gaussian policy for a Box")
        self._stack: dict[str, Any] = self._inits | {
            "output_dim": self.action_space.flat_dim,
            "hidden_nonlinearity": hidden_nonlinearity,
        }

    def _choose_by(self, network: Network, features: Layer) -> None:
        space: Any = self.action_space
        if isinstance(space, MultiBinary):
            family: Distribution = Bernoulli(space.shape)
        else:
            family = (
                Categorical(space.n, space.start)
                if isinstance(space, Discrete)
                else MultiCategorical(space.nvec, space.start)
            )
        self._complete(family, [self._attach_to("prob_network", network, features, space.flat_dim, family._link)])


@register
class CategoricalMLPPolicy(_CategoricalPolicy):
    """An MLP gives the logits.

    Args:
        prob_network: Takes the place of the MLP. It gives logits; a final softmax is stepped over.
    """

    _supersedes = {"prob_network": ("hidden_sizes", "hidden_nonlinearity", *INITIALIZERS)}  # noqa: RUF012

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        hidden_sizes: Sizes = (32, 32),
        prob_network: NetworkLike | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        self._choose_by(prob_network or MLP(hidden_sizes=hidden_sizes, **self._stack), self._features())


@register
class CategoricalConvPolicy(_CategoricalPolicy):
    """A `ConvNetwork`, whose arguments it takes, gives the logits; or else `prob_network`."""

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
        hidden_nonlinearity: Function | None = ops.relu,
        output_nonlinearity: Function | None = ops.softmax,
        prob_network: NetworkLike | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, hidden_nonlinearity=hidden_nonlinearity, **options)
        network = prob_network or ConvNetwork(
            conv_filters=conv_filters,
            conv_filter_sizes=conv_filter_sizes,
            conv_strides=conv_strides,
            conv_pads=conv_pads,
            hidden_sizes=hidden_sizes,
            output_nonlinearity=None if output_nonlinearity is ops.softmax else output_nonlinearity,
            **self._stack,
        )
        self._choose_by(network, self._features())


class _CategoricalRecurrentPolicy(_CategoricalPolicy):
    def __init__(
        self,
        env_spec: EnvSpecLike,
        network: Any,
        cell: dict[str, Any],
        *,
        hidden_dim: Size = 32,
        hidden_dims: SomeSizes | None = None,
        state_include_action: Flag = True,
        layer_normalization: Flag = False,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        if not isinstance(network, Network):
            network = network(
                hidden_dim=hidden_dim,
                hidden_dims=hidden_dims,
                layer_normalization=layer_normalization,
                **cell,
                **self._stack,
            )
        self._choose_by(network, self._recurrent_features(state_include_action))


@register
class CategoricalGRUPolicy(_CategoricalRecurrentPolicy):
    """A GRU gives the logits."""

    _supersedes = STACK_SUPERSEDES

    def __init__(self, env_spec: EnvSpecLike, **options: Forwarded) -> None:
        super().__init__(env_spec, GRUNetwork, {}, **options)


@register
class CategoricalLSTMPolicy(_CategoricalRecurrentPolicy):
    """An LSTM gives the logits, or else `prob_network`, which is fed as the LSTM would be."""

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
        forget_bias: Number = 1.0,
        use_peepholes: Flag = False,
        prob_network: NetworkLike | None = None,
        **options: Forwarded,
    ) -> None:
        cell = {"forget_bias": forget_bias, "use_peepholes": use_peepholes}
        super().__init__(env_spec, prob_network or LSTMNetwork, cell, **options)


@register
class RecurrentCategoricalPolicy(CategoricalGRUPolicy):
    """A stack of GRUs gives the logits."""

    _supersedes = STACK_SUPERSEDES

    def __init__(self, env_spec: EnvSpecLike, *, hidden_dims: SomeSizes = (32,), **options: Forwarded) -> None:
        super().__init__(env_spec, hidden_dims=None if hidden_dims == (32,) else hidden_dims, **options)
