"""Policies for a Box of actions."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from netspec import ops
from netspec.copies.stateful import State
from netspec.core.errors import SpecError
from netspec.core.formats import is_reading
from netspec.core.imports import no_autograph
from netspec.core.kinds import (
    POSITIVE,
    Flag,
    Forwarded,
    Function,
    Kind,
    NonNegative,
    Positive,
    Sizes,
    is_list,
    one_of,
    take,
    tuple_of,
)
from netspec.core.registry import register
from netspec.distributions import Distribution
from netspec.distributions.base import Info
from netspec.distributions.gaussian import with_same_noise
from netspec.distributions.joint import family_for
from netspec.layers import Layer, ParamLayer
from netspec.layers.base import declared_params
from netspec.models.gaussian_head import LogStd, raw_std, std_to_raw
from netspec.models.observer import require_actions
from netspec.models.observing import Observing
from netspec.networks import MLP
from netspec.networks.network import NetworkLike
from netspec.networks.stacks import MLP_OPTIONS, STACK_SUPERSEDES
from netspec.ops import Array
from netspec.policies.base import Policy
from netspec.policies.cells import Gru, Lstm
from netspec.spaces import Box
from netspec.spaces.env_spec import EnvSpecLike
from netspec.spaces.flattened import as_flattened_by
from netspec.support.arrays import framework_of

_SEVERAL = tuple_of(POSITIVE, 1)
_STDS = Kind(
    lambda value: (_SEVERAL if is_list(value) else POSITIVE).convert(value), _SEVERAL.schema
)


@dataclass(kw_only=True)
class Spread:
    """How a Gaussian lies around its mean.

    Args:
        learn_std: Whether the standard deviation, where it is a parameter of its own, is trainable.
        init_std: The first standard deviation, or a list with one for each entry of the flattened action.
        max_std: A ceiling on the standard deviation. Above it there is no gradient.
        squash: Passes each sample through tanh, whose range then spans the Box; log-likelihoods allow for that.
    """

    learn_std: Flag = True
    init_std: Annotated[float | Sequence[float], _STDS] = 1.0
    max_std: Positive | None = None
    squash: Flag = False

    def initial(self, size: int, min_std: float | None, softplus: bool = False) -> Any:
        """What `raw_std` starts at, for `size` actions."""
        stds = self.init_std if isinstance(self.init_std, Sequence) else [self.init_std] * size
        if len(stds) != size:
            raise SpecError(
                f"expected a number, or one for each of {size} actions, found {len(stds)}",
                ("init_std",),
            )
        if self.max_std is not None and max(stds) > self.max_std:
            raise SpecError(
                f"{self.max_std} is below the init_std of {max(stds)}; lower that too", ("max_std",)
            )
        if min(stds) < (min_std or 0) <= (self.max_std or math.inf) and not is_reading():
            problem = f"{min(stds)} is below the min_std of {min_std}, where it would never learn"
            raise SpecError(f"{problem}; raise it, or lower min_std", ("init_std",))
        return std_to_raw(self.init_std, softplus)

    def log_std(self, raw: Layer, min_std: float | None, softplus: bool = False) -> Layer:
        """The log standard deviation that `raw` stands for, within its bounds."""
        if self.max_std is not None and self.max_std < (min_std or 0):
            raise SpecError(f"{self.max_std} is below the min_std of {min_std}", ("max_std",))
        return LogStd(raw, min_std, softplus, self.max_std)


@dataclass(kw_only=True)
class _Gaussian(Spread):
    """A network gives the mean of a diagonal Gaussian.

    Args:
        output_nonlinearity: Applied to the mean.
    """

    output_nonlinearity: Function | None = None

    def family(self, policy: Any) -> Distribution:
        require_actions(policy, Box, instead="use MLPPolicy, which takes any action space")
        return family_for(policy.action_space, self.squash)

    def on_cells(self, wiring: Observing, cells: Gru, adaptive: bool = False) -> list[Layer]:
        features = cells.features(wiring)
        min_std = 1e-6 if adaptive else None
        initial = self.initial(wiring.env_spec.action_space.flat_dim, min_std)
        mean = wiring.attach(
            "mean_network",
            cells.network(wiring, output_nonlinearity=self.output_nonlinearity),
            features,
        )
        raw = raw_std(
            wiring,
            mean,
            features,
            initial=initial,
            learn=self.learn_std,
            shared=adaptive,
            name="output_log_std",
        )
        if adaptive or self.max_std:
            return [mean, self.log_std(raw, min_std)]
        return [mean, raw]


@no_autograph
def get_reparam_action_sym(
    self: Any,
    observations: Any,
    actions: Any,
    old_dist_info: Info,
    params: Array | None = None,
    **mode: Any,
) -> Array:
    """The actions that this policy would take with the noise that gave `actions` under `old_dist_info`.

    `old_dist_info` is a batch's `agent_infos`. The result is differentiable in the parameters.
    """
    observations = as_flattened_by(self.observation_space, observations)
    observations = framework_of(observations, actions, old_dist_info, params, mode).floats(
        observations, "observations"
    )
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
        wiring, family, softplus = (
            self._wiring,
            gaussian.family(self),
            std_parametrization == "softplus",
        )
        nonlinearities = {
            "hidden_nonlinearity": hidden_nonlinearity,
            "output_nonlinearity": gaussian.output_nonlinearity,
        }
        network = mean_network or wiring.stack(
            MLP, family.dim, hidden_sizes=hidden_sizes, **nonlinearities
        )
        mean = wiring.attach_to("mean_network", network, wiring.features, family.dim)
        if std_network:
            raw = wiring.attach_to("std_network", std_network, wiring.features, family.dim)
        else:
            own = {"hidden_sizes": std_hidden_sizes, "hidden_nonlinearity": std_hidden_nonlinearity}
            raw = raw_std(
                wiring,
                mean,
                wiring.features,
                initial=gaussian.initial(family.dim, min_std, softplus),
                learn=gaussian.learn_std,
                shared=std_share_network,
                adaptive=own if adaptive_std else None,
            )
        self._complete(family, [mean, gaussian.log_std(raw, min_std, softplus)])
        self._l_raw_std = raw
        self._softplus = softplus

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        """Under another `std_parametrization`, the same standard deviation is another number."""
        state = super()._state_for_clone(source, overridden)
        if self._softplus == source._softplus or "init_std" in overridden:
            return state
        kept = self._kept_by_clone(source, overridden)
        layer = self._l_raw_std
        names = self._graph.full_names(layer, declared_params(layer))
        if names and kept.keys().isdisjoint(names):
            return state
        if not isinstance(layer, ParamLayer):
            raise SpecError(
                "the network that gives the standard deviation would give another; "
                "pass init_std or std_network too, to start it anew",
                ("std_parametrization",),
            )
        [name] = names
        raw = self._param_layout.views(state["params"])[name]
        stds = np.logaddexp(0, np.float64(raw)) if source._softplus else np.exp(np.float64(raw))
        raw[...] = std_to_raw(np.maximum(stds, 1e-30).tolist(), self._softplus)
        return state

    get_reparam_action_sym = get_reparam_action_sym


@register
class GaussianGRUPolicy(Policy):
    """A GRU gives the mean; the standard deviation is a parameter.

    Args:
        adaptive_std: Makes it a second output on the last cell, with a floor of 1e-6.
    """

    _supersedes = STACK_SUPERSEDES | {"adaptive_std": ("learn_std",)}

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        adaptive_std: Flag = False,
        **options: Annotated[Forwarded, Gru, _Gaussian],
    ) -> None:
        cells, gaussian = take(Gru, options), take(_Gaussian, options)
        super().__init__(env_spec, **options)
        self._complete(gaussian.family(self), gaussian.on_cells(self._wiring, cells, adaptive_std))

    get_reparam_action_sym = get_reparam_action_sym


@register
class GaussianLSTMPolicy(Policy):
    """An LSTM gives the mean; the standard deviation is a parameter.

    Args:
        adaptive_std: Makes it a second output on the last cell, with a floor of 1e-6.
    """

    _supersedes = STACK_SUPERSEDES | {"adaptive_std": ("learn_std",)}

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        adaptive_std: Flag = False,
        **options: Annotated[Forwarded, Lstm, _Gaussian],
    ) -> None:
        cells, gaussian = take(Lstm, options), take(_Gaussian, options)
        super().__init__(env_spec, **options)
        self._complete(gaussian.family(self), gaussian.on_cells(self._wiring, cells, adaptive_std))

    get_reparam_action_sym = get_reparam_action_sym
