"""Policies for choices."""

from typing import Any

from netspec import ops
from netspec.core.kinds import Flag, Forwarded, Function, Number, Size, Sizes, SomeSizes
from netspec.core.registry import register
from netspec.distributions import Categorical
from netspec.layers import Layer
from netspec.networks import MLP, GRUNetwork, LSTMNetwork, Network
from netspec.networks.network import NetworkLike
from netspec.networks.stacks import INITIALIZERS
from netspec.policies.base import Policy
from netspec.spaces import Discrete
from netspec.spaces.env_spec import EnvSpecLike


class _CategoricalPolicy(Policy):
    def __init__(
        self, env_spec: EnvSpecLike, *, hidden_nonlinearity: Function | None = ops.tanh, **options: Forwarded
    ) -> None:
        super().__init__(env_spec, **options)
        self._require_actions(Discrete, instead="use a Gaussian policy for a Box")
        self._stack: dict[str, Any] = self._inits | {
            "output_dim": self.action_space.flat_dim,
            "hidden_nonlinearity": hidden_nonlinearity,
        }

    def _choose_by(self, network: Network, features: Layer) -> None:
        space: Any = self.action_space
        logits = self._attach_to("prob_network", network, features, space.flat_dim, ops.softmax)
        self._complete(Categorical(space.n, space.start), [logits])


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
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        if not isinstance(network, Network):
            network = network(hidden_dim=hidden_dim, hidden_dims=hidden_dims, **cell, **self._stack)
        self._choose_by(network, self._recurrent_features(state_include_action))


@register
class CategoricalGRUPolicy(_CategoricalRecurrentPolicy):
    """A GRU gives the logits."""

    _supersedes = {"hidden_dims": ("hidden_dim",)}  # noqa: RUF012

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
