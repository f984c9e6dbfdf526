"""Policies for a Box of actions."""

from dataclasses import dataclass
from typing import Annotated, Any

from netspec import ops
from netspec.core.arrays import framework_of
from netspec.core.imports import no_autograph
from netspec.core.kinds import (
    Flag,
    Forwarded,
    Function,
    NonNegative,
    Positive,
    Sizes,
    one_of,
    take,
)
from netspec.core.registry import register
from netspec.distributions import DiagonalGaussian, SquashedGaussian
from netspec.distributions.base import Info
from netspec.distributions.gaussian import with_same_noise
from netspec.layers import Layer
from netspec.models.gaussian_head import LogStd, raw_std, std_to_raw
from netspec.models.observer import require_actions
from netspec.models.observing import Observing
from netspec.networks import MLP
from netspec.networks.network import NetworkLike
from netspec.networks.stacks import INITIALIZERS, STACK_SUPERSEDES
from netspec.ops import Array
from netspec.policies.base import Policy
from netspec.policies.cells import Gru, Lstm
from netspec.spaces import Box
from netspec.spaces.env_spec import EnvSpecLike


@dataclass(kw_only=True)
class _Gaussian:
    """A network gives the mean of a diagonal Gaussian.

    Args:
        output_nonlinearity: Applied to the mean.
        learn_std: Whether the standard deviation, where it is a parameter of its own, is trainable.
        init_std: The first standard deviation.
        squash: Passes each sample through tanh, so that actions lie in [-1, 1]; log-likelihoods allow for that.
    """

    output_nonlinearity: Function | None = None
    learn_std: Flag = True
    init_std: Positive = 1.0
    squash: Flag = False

    def family(self, policy: Any) -> DiagonalGaussian:
        require_actions(policy, Box, instead="use a categorical policy for choices")
        return (SquashedGaussian if self.squash else DiagonalGaussian)(policy.action_space.shape)

    def on_cells(self, wiring: Observing, cells: Gru) -> list[Layer]:
        features, initial = cells.features(wiring), std_to_raw(self.init_std, softplus=False)
        mean = wiring.attach(
            "mean_network", cells.network(wiring, output_nonlinearity=self.output_nonlinearity), features
        )
        return [mean, raw_std(wiring, mean, features, initial=initial, learn=self.learn_std, name="output_log_std")]


@no_autograph
def get_reparam_action_sym(
    self: Any, observations: Any, actions: Any, old_dist_info: Info, params: Array | None = None, **mode: Any
) -> Array:
    """The actions that this policy would take with the noise that gave `actions` under `old_dist_info`.

    `old_dist_info` is a batch's `agent_infos`. The result is differentiable in the parameters.
    """
    observations = framework_of(observations, actions, old_dist_info, params, mode).floats(observations, "observations")
    new = self.dist_info_sym(observations, old_dist_info, params, **mode)
    return with_same_noise(self.distribution, actions, old_dist_info, new)


@register
class GaussianMLPPolicy(Policy):
    """An MLP gives the mean. The standard deviation is a parameter, or depends on the observation.

    Args:
        min_std: A floor on the standard deviation.
        std_parametrization: Whether the standard deviation is the `exp` or the `softplus` of what is learned.
        adaptive_std: Gives it an MLP of its own, of `std_hidden_sizes` and `std_hidden_nonlinearity`.
        std_share_network: Makes it a second output on the mean's last hidden layer.
        mean_network: Takes the place of the MLP.
        std_network: Takes the place of the standard deviation's MLP.
    """

    _supersedes = {  # noqa: RUF012
        "mean_network": ("hidden_sizes", "hidden_nonlinearity", "output_nonlinearity", *INITIALIZERS),
        "adaptive_std": ("learn_std",),
        "std_share_network": ("learn_std", "std_hidden_sizes", "std_hidden_nonlinearity"),
        "std_network": ("learn_std", "init_std", "std_share_network", "std_hidden_sizes", "std_hidden_nonlinearity"),
    }
    _needs = {"std_hidden_sizes": "adaptive_std", "std_hidden_nonlinearity": "adaptive_std"}  # noqa: RUF012

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        hidden_sizes: Sizes = (32, 32),
        min_std: NonNegative | None = 1e-6,
        std_parametrization: Annotated[str, one_of("exp", "softplus")] = "exp",
        adaptive_std: Flag = False,
        std_share_network: Flag = False,
        std_hidden_sizes: Sizes = (32, 32),
        std_hidden_nonlinearity: Function | None = ops.tanh,
        mean_network: NetworkLike | None = None,
        std_network: NetworkLike | None = None,
        hidden_nonlinearity: Function | None = ops.tanh,
        **options: Annotated[Forwarded, _Gaussian],
    ) -> None:
        gaussian = take(_Gaussian, options)
        super().__init__(env_spec, **options)
        wiring, family, softplus = self._wiring, gaussian.family(self), std_parametrization == "softplus"
        nonlinearities = {
            "hidden_nonlinearity": hidden_nonlinearity,
            "output_nonlinearity": gaussian.output_nonlinearity,
        }
        network = mean_network or wiring.stack(MLP, family.dim, hidden_sizes=hidden_sizes, **nonlinearities)
        mean = wiring.attach_to("mean_network", network, wiring.features, family.dim)
        if std_network:
            raw = wiring.attach_to("std_network", std_network, wiring.features, family.dim)
        else:
            own = {"hidden_sizes": std_hidden_sizes, "hidden_nonlinearity": std_hidden_nonlinearity}
            raw = raw_std(
                wiring,
                mean,
                wiring.features,
                initial=std_to_raw(gaussian.init_std, softplus),
                learn=gaussian.learn_std,
                shared=std_share_network,
                adaptive=own if adaptive_std else None,
            )
        self._complete(family, [mean, LogStd(raw, min_std, softplus)])

    get_reparam_action_sym = get_reparam_action_sym


@register
class GaussianGRUPolicy(Policy):
    """A GRU gives the mean; the standard deviation is a parameter."""

    _supersedes = STACK_SUPERSEDES

    def __init__(self, env_spec: EnvSpecLike, **options: Annotated[Forwarded, Gru, _Gaussian]) -> None:
        cells, gaussian = take(Gru, options), take(_Gaussian, options)
        super().__init__(env_spec, **options)
        self._complete(gaussian.family(self), gaussian.on_cells(self._wiring, cells))

    get_reparam_action_sym = get_reparam_action_sym


@register
class GaussianLSTMPolicy(Policy):
    """An LSTM gives the mean; the standard deviation is a parameter."""

    _supersedes = STACK_SUPERSEDES

    def __init__(self, env_spec: EnvSpecLike, **options: Annotated[Forwarded, Lstm, _Gaussian]) -> None:
        cells, gaussian = take(Lstm, options), take(_Gaussian, options)
        super().__init__(env_spec, **options)
        self._complete(gaussian.family(self), gaussian.on_cells(self._wiring, cells))

    get_reparam_action_sym = get_reparam_action_sym
