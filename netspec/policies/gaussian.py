"""The Gaussian policies, for a Box of actions: an MLP, a GRU or an LSTM gives the mean.

The options for the standard deviation are in `spread`, and those for the cells in `cells`.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from netspec import ops
from netspec.copies.stateful import State
from netspec.core.errors import SpecError
from netspec.core.imports import no_autograph
from netspec.core.kinds import (
    Flag,
    Forwarded,
    Nonlinearity,
    NonNegative,
    Sizes,
    one_of,
    take,
)
from netspec.core.registry import register
from netspec.distributions import Distribution
from netspec.distributions.base import Info
from netspec.distributions.gaussian import with_same_noise
from netspec.distributions.joint import family_for
from netspec.layers import Layer, ParamLayer
from netspec.layers.base import declared_params
from netspec.models.gaussian_head import raw_std, std_to_raw
from netspec.models.observer import require_actions
from netspec.models.observing import Observing
from netspec.networks import MLP
from netspec.networks.network import NetworkLike
from netspec.networks.stacks import MLP_OPTIONS, STACK_SUPERSEDES
from netspec.ops import Array
from netspec.policies.base import Policy
from netspec.policies.cells import Gru, Lstm
from netspec.policies.spread import MIN_STD, Spread
from netspec.spaces import Box
from netspec.spaces.env_spec import EnvSpecLike
from netspec.spaces.flattened import as_flattened_by
from netspec.support.arrays import framework_of


@dataclass(kw_only=True)
class _Gaussian(Spread):
    """The options that all Gaussian policies share.

    Args:
        output_nonlinearity: An activation function that is applied to the mean.
    """

    output_nonlinearity: Nonlinearity | None = None

    def distribution_for(self, policy: Policy) -> Distribution:
        """The Gaussian, squashed or not, for the policy's action space, which must be a Box."""
        require_actions(policy, Box, instead="use MLPPolicy, which takes any action space")
        return family_for(policy.action_space, self.squash)

    def recurrent_outputs(self, wiring: Observing, cells: Gru, adaptive_std: bool) -> list[Layer]:
        """Wires a recurrent policy's network, and gives its mean and its log standard deviation."""
        features = cells.features(wiring)
        min_std = MIN_STD if adaptive_std else None
        initial = self.initial_raw_std(wiring.env_spec.action_space.flat_dim, min_std)
        network = cells.network(wiring, output_nonlinearity=self.output_nonlinearity)
        mean = wiring.attach("mean_network", network, features)
        raw = raw_std(
            wiring,
            mean,
            features,
            initial=initial,
            learn=self.learn_std,
            shared=adaptive_std,
            name="output_log_std",
        )
        has_bounds = adaptive_std or self.max_std
        return [mean, self.log_std(raw, min_std) if has_bounds else raw]


# A method of each of the three classes below.
@no_autograph
def get_reparam_action_sym(
    self: Any,
    observations: Any,
    actions: Any,
    old_dist_info: Info,
    params: Array | None = None,
    **mode: Any,
) -> Array:
    """The actions that this policy would take with the noise that gave `actions` before.

    `old_dist_info` is the distribution that they were drawn from: a batch's `agent_infos`. The
    result is differentiable in the parameters.
    """
    observations = as_flattened_by(self.observation_space, observations)
    backend = framework_of(observations, actions, old_dist_info, params, mode)
    observations = backend.floats(observations, "observations")
    new_dist_info = self.dist_info_sym(observations, old_dist_info, params, **mode)
    return with_same_noise(self.distribution, actions, old_dist_info, new_dist_info)


@register
class GaussianMLPPolicy(Policy):
    """A Gaussian policy for continuous (`Box`) actions, with an MLP for the mean.

    By default, the standard deviation is a learned vector that does not depend on the observation.

    Args:
        hidden_sizes: The width of each hidden layer.
        hidden_nonlinearity: The activation function of the hidden layers, or its name.
        min_std: A lower bound on the standard deviation.
        std_parametrization: Whether the standard deviation is the `exp` or the `softplus` of the
            learned value.
        adaptive_std: Computes the standard deviation from the observation, with a second MLP of
            `std_hidden_sizes` and `std_hidden_nonlinearity`.
        std_share_network: Computes the standard deviation as a second output of the mean's last
            hidden layer.
        mean_network: A network to use in place of the mean's MLP.
        std_network: A network to use in place of the standard deviation's MLP.
    """

    _supersedes = {  # noqa: RUF012
        "mean_network": (*MLP_OPTIONS, "output_nonlinearity"),
        "adaptive_std": ("learn_std",),
        "std_share_network": ("learn_std", "std_hidden_sizes", "std_hidden_nonlinearity"),
        "std_network": (
            "learn_std",
            "init_std",
            "std_share_network",
            "std_hidden_sizes",
            "std_hidden_nonlinearity",
        ),
    }
    _needs = {  # noqa: RUF012
        "std_hidden_sizes": "adaptive_std",
        "std_hidden_nonlinearity": "adaptive_std",
    }

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        hidden_sizes: Sizes = (32, 32),
        min_std: NonNegative | None = MIN_STD,
        std_parametrization: Annotated[str, one_of("exp", "softplus")] = "exp",
        adaptive_std: Flag = False,
        std_share_network: Flag = False,
        std_hidden_sizes: Sizes = (32, 32),
        std_hidden_nonlinearity: Nonlinearity | None = ops.tanh,
        mean_network: NetworkLike | None = None,
        std_network: NetworkLike | None = None,
        hidden_nonlinearity: Nonlinearity | None = ops.tanh,
        **options: Annotated[Forwarded, _Gaussian],
    ) -> None:
        gaussian = take(_Gaussian, options)
        super().__init__(env_spec, **options)
        wiring = self._wiring
        distribution = gaussian.distribution_for(self)
        size = distribution.dim
        softplus = std_parametrization == "softplus"

        network = mean_network or wiring.stack(
            MLP,
            size,
            hidden_sizes=hidden_sizes,
            hidden_nonlinearity=hidden_nonlinearity,
            output_nonlinearity=gaussian.output_nonlinearity,
        )
        mean = wiring.attach_to("mean_network", network, wiring.features, size)

        if std_network:
            raw = wiring.attach_to("std_network", std_network, wiring.features, size)
        else:
            std_mlp = {
                "hidden_sizes": std_hidden_sizes,
                "hidden_nonlinearity": std_hidden_nonlinearity,
            }
            raw = raw_std(
                wiring,
                mean,
                wiring.features,
                initial=gaussian.initial_raw_std(size, min_std, softplus),
                learn=gaussian.learn_std,
                shared=std_share_network,
                adaptive=std_mlp if adaptive_std else None,
            )
        self._complete(distribution, [mean, gaussian.log_std(raw, min_std, softplus)])
        self._l_raw_std = raw
        self._std_is_softplus = softplus

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        """Under another `std_parametrization`, converts the raw values so that the spread stays."""
        state = super()._state_for_clone(source, overridden)
        if self._std_is_softplus == source._std_is_softplus or "init_std" in overridden:
            return state
        copied = self._kept_by_clone(source, overridden)
        layer = self._l_raw_std
        names = self._graph.full_names(layer, declared_params(layer))
        if names and copied.keys().isdisjoint(names):  # the standard deviation starts anew
            return state
        if not isinstance(layer, ParamLayer):
            raise SpecError(
                "the network that gives the standard deviation would give another; "
                "pass init_std or std_network too, to start it anew",
                ("std_parametrization",),
            )
        [name] = names
        raw = self._param_layout.views(state["params"])[name]
        stds = (
            np.logaddexp(0, np.float64(raw)) if source._std_is_softplus else np.exp(np.float64(raw))
        )
        raw[...] = std_to_raw(np.maximum(stds, 1e-30).tolist(), self._std_is_softplus)
        return state

    get_reparam_action_sym = get_reparam_action_sym


@register
class GaussianGRUPolicy(Policy):
    """A recurrent Gaussian policy for continuous (`Box`) actions, with a GRU for the mean.

    Args:
        adaptive_std: Computes the standard deviation as a second output of the last recurrent
            layer, with a lower bound of 1e-6. By default, it is a learned vector.
    """

    _supersedes = STACK_SUPERSEDES | {"adaptive_std": ("learn_std",)}

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        adaptive_std: Flag = False,
        **options: Annotated[Forwarded, Gru, _Gaussian],
    ) -> None:
        cells = take(Gru, options)
        gaussian = take(_Gaussian, options)
        super().__init__(env_spec, **options)
        distribution = gaussian.distribution_for(self)
        self._complete(distribution, gaussian.recurrent_outputs(self._wiring, cells, adaptive_std))

    get_reparam_action_sym = get_reparam_action_sym


@register
class GaussianLSTMPolicy(Policy):
    """A recurrent Gaussian policy for continuous (`Box`) actions, with an LSTM for the mean.

    Args:
        adaptive_std: Computes the standard deviation as a second output of the last recurrent
            layer, with a lower bound of 1e-6. By default, it is a learned vector.
    """

    _supersedes = STACK_SUPERSEDES | {"adaptive_std": ("learn_std",)}

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        adaptive_std: Flag = False,
        **options: Annotated[Forwarded, Lstm, _Gaussian],
    ) -> None:
        cells = take(Lstm, options)
        gaussian = take(_Gaussian, options)
        super().__init__(env_spec, **options)
        distribution = gaussian.distribution_for(self)
        self._complete(distribution, gaussian.recurrent_outputs(self._wiring, cells, adaptive_std))

    get_reparam_action_sym = get_reparam_action_sym
